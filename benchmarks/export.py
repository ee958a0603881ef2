"""Exported libraries: their agreement with Python, WebAssembly beside its peers, and the cost on Cortex-M7.

python -m benchmarks.export agreement
python -m benchmarks.export wasm --peers DIRECTORY --yunet yunet_s_dynamic.onnx
python -m benchmarks.export cortex-m7

DIRECTORY is the prefix of `npm install onnxruntime-web @techstark/opencv-js`.
"""

import argparse
import gzip
import json
import subprocess
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import describe_machine, read_photos
from haarvest import Detector, export_model
from tests.export import runners

CASCADE_PATH = Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")
PHOTO_COUNT = 20


def export_detector(detector: Detector, target: str, parent: Path) -> Path:
    directory = Path(tempfile.mkdtemp(dir=parent))
    export_model(detector, target=target, output_directory=directory)
    return directory


def measure_agreement(parent: Path, model: str, machines: list[str]) -> None:
    photos = [cv2.cvtColor(photo, cv2.COLOR_BGR2RGB) for photo in read_photos(PHOTO_COUNT)]
    detectors = {
        "face": Detector(model),
        "face, verify=False": Detector(model, verify=False),
        "frontalface_alt2": Detector(CASCADE_PATH),
    }
    print("| Model | Detections | Machine | Largest difference: px | Confidence |\n|---|---|---|---|---|")
    for name, detector in detectors.items():
        expected = [runners.convert_to_rows(detector.detect(photo)) for photo in photos]
        for machine in machines:
            directory = export_detector(detector, runners.MACHINES[machine][0], parent)
            pixels, confidence = runners.measure_difference(runners.detect_images(machine, directory, photos), expected)
            print(f"| {name} | {sum(map(len, expected))} | {machine} | {pixels:.2g} | {confidence:.2g} |", flush=True)


def describe_download(paths: list[Path]) -> str:
    contents = [path.read_bytes() for path in paths]
    return f"{sum(map(len, contents)) / 1e6:.2f} | {sum(len(gzip.compress(item, 6)) for item in contents) / 1e6:.2f}"


def measure_wasm(parent: Path, model: str, peer_directory: Path, yunet_path: Path) -> None:
    face, cascade = (export_detector(Detector(item), "wasm", parent) for item in (model, CASCADE_PATH))
    settings = {
        "peerDirectory": peer_directory.resolve(),
        "yunetPath": yunet_path,
        "cascadePath": CASCADE_PATH,
        "faceDirectory": face,
        "cascadeDirectory": cascade,
        "images": [runners.encode_image(cv2.cvtColor(photo, cv2.COLOR_BGR2RGBA)) for photo in read_photos(PHOTO_COUNT)],
        "repeatCount": 3,
    }
    # Without the baseline compiler, no time depends on when a background thread finishes optimizing.
    command = ["node", "--no-liftoff", Path(__file__).with_suffix(".mjs")]
    results = json.loads(subprocess.check_output(command, input=json.dumps(settings, default=str).encode()))
    onnx, opencv = (peer_directory / "node_modules" / name for name in ("onnxruntime-web", "@techstark/opencv-js"))
    onnx_files = "ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm"
    downloads = {
        "face": [face / "haarvest.js", face / "haarvest.wasm"],
        "yunet": [yunet_path, *(onnx / "dist" / name for name in onnx_files)],
        "cascade": [cascade / "haarvest.js", cascade / "haarvest.wasm"],
        "opencv": [CASCADE_PATH, opencv / "dist/opencv.js"],
    }
    for package in onnx, opencv:
        print(package.name, json.loads((package / "package.json").read_bytes())["version"])
    print("| Detector | CPU ms | Boxes | MB | Gzipped |\n|---|---|---|---|---|")
    for name, result in results.items():
        print(
            f"| {name} | {result['milliseconds']:.1f} | {result['boxCount']} | {describe_download(downloads[name])} |"
        )
    for ours, theirs in ("face", "yunet"), ("cascade", "opencv"):
        print(f"{theirs} / {ours}: {results[theirs]['milliseconds'] / results[ours]['milliseconds']:.2f}")


def measure_cortex_m7(parent: Path, model: str) -> None:
    grays = [cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY) for photo in read_photos(PHOTO_COUNT)]
    crops = [gray[: gray.shape[1] * 3 // 4, : gray.shape[0] * 4 // 3] for gray in grays]
    frames = [cv2.resize(crop, (320, 240), interpolation=cv2.INTER_AREA) for crop in crops]
    detectors = {
        "face": Detector(model),
        "face, min_size=48": Detector(model, min_size=48),
        "face, verify=False": Detector(model, verify=False),
        "face-classic": Detector("face-classic"),
    }
    print("| Model | Workspace, kB | Stack, kB | Flash, kB | Million instructions: median | Largest |")
    print("|---|---|---|---|---|---|")
    for name, detector in detectors.items():
        directory = export_detector(detector, "cortex-m7", parent)
        responses = runners.run_requests("Cortex-M7", directory, list(map(runners.encode_request, frames)))
        assert [response.status for response in responses if response.status < 0] == []
        workspace, stack, instructions = np.transpose([response[2:] for response in responses])
        print(
            f"| {name} | {workspace.max() / 1e3:.0f} | {stack.max() / 1e3:.1f} | "
            f"{runners.measure_flash_size(directory) / 1e3:.0f} | "
            f"{np.median(instructions) / 1e6:.0f} | {instructions.max() / 1e6:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="face", help="the model of the rows named face")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("agreement").add_argument("machines", nargs="*", choices=list(runners.MACHINES))
    wasm = commands.add_parser("wasm")
    wasm.add_argument("--peers", type=Path, required=True)
    wasm.add_argument("--yunet", type=Path, required=True)
    commands.add_parser("cortex-m7")
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as directory:
        match arguments.command:
            case "agreement":
                measure_agreement(Path(directory), arguments.model, arguments.machines or list(runners.MACHINES))
            case "wasm":
                measure_wasm(Path(directory), arguments.model, arguments.peers, arguments.yunet)
            case "cortex-m7":
                measure_cortex_m7(Path(directory), arguments.model)


if __name__ == "__main__":
    main()
