"""The child process of `haarvest compile`: it runs every feature on small inputs.

Numba compiles a kernel for the types of its arguments, which only a real call provides.
"""

import contextlib
import importlib.util
import io
import json
import sys
from pathlib import Path

import matplotlib.cbook
import numpy as np
from PIL import Image

from haarvest.cli.app import main
from haarvest.cli.console import EXIT_INTERRUPTED, print_message
from haarvest.entries import ENTRIES, load_entry
from haarvest.imaging import compute_integral_image, convert_to_gray, resize_image
from haarvest.imaging.files import read_image, write_image
lazy from haarvest.ensemble import AdaBoostClassifier, FilterBoostingClassifier

_SMALL_NATIVE = "--weak-count 8 --positive-count 200 --negative-count 400 --mining-pixel-count 500000"
_SMALL_CLASSIC = "--stage-count 2 --positive-count 100 --negative-count 100 --window-size 12x12 --label square"
# By feature: a module that it needs, and its command lines.
_COMMANDS: dict[str, tuple[str, ...]] = {
    "detection": (
        "haarvest",
        "detect photo.png --crop crops --crop-size 32 --draw drawn --skin-filter",
        "detect photo.png --crop faces --align --rotations 0,30",
        "detect photo.png --model face-classic --scaling window",
        "redact photo.png --output redacted.png",
        "skin photo.png --output masks --adapt",
        "inspect face-classic --image photo.png --report classic.html",
        "inspect face --image photo.png --report face.html",
    ),
    "training": (
        "haarvest",
        f"train scenes --output color.json --color --verifier --verifier-step-count 4 {_SMALL_NATIVE}",
        f"train scenes --output gray.json --no-color --no-verifier --label square --branch-count 2 {_SMALL_NATIVE}",
        f"train scenes --output logit.xml {_SMALL_CLASSIC}",
        f"train scenes --output exact.xml --boosting discrete --depth 1 --split-search exact {_SMALL_CLASSIC}",
        f"train scenes --output real.xml --boosting real --feature-set all {_SMALL_CLASSIC}",
        f"train scenes --output gentle.xml --boosting gentle --depth 1 {_SMALL_CLASSIC}",
        "evaluate scenes --model color.json --report color.html",
        "evaluate scenes --model logit.xml --report logit.html",
    ),
    "video": (
        "av",
        "track clip.gif --draw clip.mp4",
        "track clip.mp4",
        "track clip.mp4 --model face-classic --appearance camshift --rotations 0,30 --skin-filter",
        "redact clip.mp4 --output redacted.mp4 --model face --model face-classic",
    ),
    "ensembles": ("sklearn", *(f"compare table.csv --target c3 --rounds 3 --folds 2 --depth {d}" for d in (1, 3))),
}


def _write_scenes(rng: np.random.Generator) -> None:
    """Write noise with a square and a cross in each image, and their COCO annotations."""
    images, annotations = [], list[object]()
    for index in range(24):
        pixels, (x, y) = rng.integers(0, 256, (24, 32, 3), np.uint8).repeat(5, 0).repeat(5, 1), rng.integers(8, 40, 2)
        pixels[y : y + 40, x : x + 40] = pixels[y : y + 40, x + 70 : x + 110] = 200, 80, 40
        pixels[y + 10 : y + 30, x + 10 : x + 30] = 0
        pixels[y + 15 : y + 25, x + 70 : x + 110] = pixels[y : y + 40, x + 85 : x + 95] = 0
        write_image(f"scenes/{index}.png", pixels)
        images.append({"id": index, "file_name": f"{index}.png", "width": 160, "height": 120})
        for category in range(2):
            box = [int(x) + 70 * category, int(y), 40, 40]
            annotations.append({"id": len(annotations), "image_id": index, "category_id": category, "bbox": box})
    categories = [{"id": 0, "name": "square"}, {"id": 1, "name": "cross"}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    Path("scenes/annotations.json").write_text(json.dumps(document))


def _prepare_feature(feature: str, rng: np.random.Generator) -> None:
    """Write the inputs of a feature's commands, and call its functions that no command calls."""
    if feature == "detection":
        for name in ENTRIES:
            load_entry(name)
        photo = read_image(str(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
        write_image("photo.png", photo[::2, ::2])
        compute_integral_image(resize_image(convert_to_gray(photo), (24, 24)))
    elif feature == "training":
        _write_scenes(rng)
    elif feature == "video":
        frames = [Image.fromarray(np.roll(read_image("photo.png"), shift, axis=1)) for shift in range(12)]
        frames[0].save("clip.gif", append_images=frames[1:], duration=100)
    else:
        table = rng.normal(size=(60, 4))
        table[:, 3] = table[:, :2].sum(axis=1) > 0
        np.savetxt("table.csv", table, "%g", ",", header="c0,c1,c2,c3", comments="")
        FilterBoostingClassifier().fit(table[:, :3], table[:, 3])
        for row_count in (100, 10_000):  # A large table has its own search.
            values = rng.normal(size=(row_count, 3))
            for algorithm in ("discrete", "real", "gentle", "logit"):
                AdaBoostClassifier(algorithm=algorithm, n_estimators=3).fit(values, values.argmax(axis=1))


def _run_command(line: str) -> None:
    """Run a command line, and show its output only if it fails."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(messages := io.StringIO()):
            main(line.split())
    except SystemExit as result:
        if result.code == EXIT_INTERRUPTED:
            raise KeyboardInterrupt from None
        if result.code:
            sys.exit(f"`haarvest {line}` failed: {messages.getvalue()}")


def run_features(directory: str) -> None:
    """Run each installed feature, with its files in the empty `directory`."""
    with contextlib.chdir(directory):
        for feature, (module, *lines) in _COMMANDS.items():
            if importlib.util.find_spec(module):
                print_message(f"Compiling the kernels for {feature}")
                _prepare_feature(feature, np.random.default_rng(0))
                for line in lines:
                    _run_command(line)


if __name__ == "__main__":
    try:
        run_features(sys.argv[1])
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
