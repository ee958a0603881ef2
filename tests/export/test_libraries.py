"""Each export that can run on this machine against Python, and the others as far as linking.

The tests are in one file, so that one process compiles the objects that they share.
"""

import base64
import ctypes
import functools
import http.server
import json
import math
import re
import runpy
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import msgspec
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from haarvest import Cascade, flat, write_image
from haarvest.export.platforms import PLATFORMS
from tests.cascade.verifiers import create_random_verifier
from tests.cli.commands import run_command
from tests.export import runners
from tests.export.runners import MACHINES, convert_to_rows, encode_image, encode_request, run_requests
from tests.scan.random_cascades import create_accepting_cascade, draw_cascade
from tests.studio.page import CHROMIUM_PATH, requires_chromium

SPECIAL_LABEL = "a\"\\\n\0 */ ??/ </script><b> ${x} ''' é😀\u2028"
DEFAULT_OPTIONS = (24, 24, math.inf, math.inf, 1.2, 0.5, 0)


def require_machine(machine):
    return pytest.mark.skipif(not runners.is_available(machine), reason=f"{MACHINES[machine][1][0]} is not installed")


def for_machines(*names):
    return pytest.mark.parametrize("machine", [pytest.param(name, marks=require_machine(name)) for name in names])


def compare_with_python(machine, detector, directory, images):
    expected = [convert_to_rows(detector.detect(image)) for image in images]
    return runners.measure_difference(runners.detect_images(machine, directory, images), expected)


def list_images(portrait):
    return [portrait, portrait[..., 1], np.dstack([portrait, portrait[..., 0]])[10:, :-9], portrait[:1, :1]]


def import_wrapper(directory):
    return runpy.run_path(str(directory / "haarvest_detector.py"))["Detector"]


@for_machines(*MACHINES)
def test_the_face_model_agrees_with_python(machine, export_detector, portrait):
    detector, directory = export_detector(MACHINES[machine][0], min_confidence=0.01)
    pixels, confidence = compare_with_python(machine, detector, directory, list_images(portrait))
    assert pixels < 0.1 and confidence < 1e-3


@for_machines(*MACHINES)
def test_a_cascade_alone_gives_the_same_boxes(machine, export_detector, portrait):
    detector, directory = export_detector(MACHINES[machine][0], verify=False, min_confidence=0)
    pixels, confidence = compare_with_python(machine, detector, directory, list_images(portrait))
    assert pixels == 0 and confidence < 1e-6


@for_machines("Node", "AArch64")
@pytest.mark.parametrize("kind", ["haar", "lbp"])
def test_an_opencv_cascade_gives_the_same_boxes(machine, kind, export_detector, portrait, stock_directory):
    lbp = draw_cascade(np.random.default_rng(0), "lbp", (24, 24))
    model = stock_directory / "haarcascade_frontalface_alt2.xml" if kind == "haar" else lbp
    detector, directory = export_detector(MACHINES[machine][0], model, min_neighbors=0)
    pixels, confidence = compare_with_python(machine, detector, directory, [portrait[40:130, 40:130]])
    assert pixels == 0 and confidence < 1e-6


@for_machines("Node")
def test_several_classes_keep_their_labels(machine, export_detector, portrait):
    verifier = msgspec.structs.replace(create_random_verifier(), class_count=3)
    model = Cascade.load("face").replace(verifier=verifier, labels=("a", SPECIAL_LABEL, "c"))
    detector, directory = export_detector(MACHINES[machine][0], model, min_confidence=0)
    (detections,) = runners.run_node(directory, [encode_image(portrait)])
    expected = detector.detect(portrait)
    assert [detection["label"] for detection in detections] == expected.label.tolist()
    assert len(set(expected.label)) > 1
    assert max(runners.measure_difference([convert_to_rows(detections)], [convert_to_rows(expected)])) < 0.1


@for_machines("Node")
def test_window_scaling_agrees_with_python(machine, export_detector, portrait):
    detector, directory = export_detector(MACHINES[machine][0], scaling="window", verify=False, min_confidence=0)
    assert compare_with_python(machine, detector, directory, [portrait])[0] == 0


@for_machines("Node")
def test_rotations_agree_with_python(machine, export_detector, portrait):
    detector, directory = export_detector(MACHINES[machine][0], rotations="all")
    pixels, confidence = compare_with_python(machine, detector, directory, [np.rot90(portrait)])
    assert pixels < 0.1 and confidence < 1e-3


@for_machines("x86-64", "ARMv7", "Cortex-M7")
def test_invalid_arguments_are_error_codes(machine, export_detector, portrait):
    _, directory = export_detector(MACHINES[machine][0], verify=False, min_confidence=0)
    image, options = portrait[30:130, 40:130], np.array(DEFAULT_OPTIONS, object)
    (valid,) = run_requests(machine, directory, [encode_request(image)])
    assert valid.status > 1
    bad_images = [
        {"width": 0},
        {"height": -1},
        {"row_stride": 269},
        {"row_stride": -270},
        {"format": 5},
        {"format": -1},
    ]
    bad_images += [{"width": 2**31 - 1}, {"width": 2**30, "format": runners.RGBA}]
    bad_values = [(0, 0), (1, math.nan), (2, -1), (4, 1), (4, math.inf), (5, 1.5), (5, math.nan), (6, -1)]
    bad_options = [[*options[:index], value, *options[index + 1 :]] for index, value in bad_values]
    cases = [
        *((fields | {"workspace_size": valid.workspace_size}, flat.ERROR_IMAGE) for fields in bad_images),
        *(({"options": values, "workspace_size": valid.workspace_size}, flat.ERROR_OPTIONS) for values in bad_options),
        *(({"workspace_size": size}, flat.ERROR_WORKSPACE) for size in (1, 16, 17, 100, 1000, 10_000)),
        ({"options": [*options[:4], 1 + 1e-9, *options[5:]]}, flat.ERROR_LEVEL_COUNT),
        ({"capacity": -1}, flat.ERROR_ARGUMENT),
        ({"capacity": 0}, flat.ERROR_CAPACITY),
        ({"capacity": 1}, flat.ERROR_CAPACITY),
    ]
    responses = run_requests(machine, directory, [encode_request(image, **fields) for fields, _ in cases])
    assert [(fields, response.status) for (fields, _), response in zip(cases, responses, strict=True)] == cases
    np.testing.assert_array_equal(responses[-1].rows, valid.rows[:1])


@for_machines("x86-64")
def test_every_workspace_size_gives_the_result_or_an_error(machine, export_detector, portrait):
    _, directory = export_detector(MACHINES[machine][0], min_confidence=0.01)
    (valid,) = run_requests(machine, directory, [encode_request(portrait)])
    sizes = np.linspace(17, valid.workspace_size, 200).astype(int).tolist()
    responses = run_requests(machine, directory, [encode_request(portrait, workspace_size=size) for size in sizes])
    assert {response.status for response in responses} == {flat.ERROR_WORKSPACE, valid.status}
    assert all(np.array_equal(response.rows, valid.rows) for response in responses if response.status > 0)


@for_machines("x86-64")
def test_row_padding_and_channel_order_change_nothing(machine, export_detector, portrait):
    _, directory = export_detector(MACHINES[machine][0], min_confidence=0.01)
    padded = np.pad(portrait[..., ::-1], ((0, 0), (0, 5), (0, 1)), constant_values=200)
    requests = [encode_request(portrait), encode_request(padded, width=portrait.shape[1], format=runners.BGRA)]
    expected, actual = run_requests(machine, directory, requests)
    assert expected.status > 0
    np.testing.assert_array_equal(actual.rows, expected.rows)


@for_machines("Cortex-M7")
def test_a_microcontroller_needs_at_most_256_kb_of_workspace(machine, export_detector, portrait):
    _, directory = export_detector(MACHINES[machine][0], min_confidence=0.01)
    frame = np.pad(portrait[..., 1], ((0, 40), (0, 149)), "reflect")
    (response,) = run_requests(machine, directory, [encode_request(frame)])
    assert frame.shape == (240, 320) and response.status > 0
    assert response.workspace_size <= 256_000 and response.stack_size <= 16_000


@require_machine("x86-64")
def test_the_shared_library_checks_pointers_and_keeps_labels(export_detector):
    _, directory = export_detector("linux-x86_64", Cascade.load("face").replace(label=SPECIAL_LABEL))
    library = ctypes.CDLL(directory / "libhaarvest.so")
    library.haarvest_get_label.restype, library.haarvest_get_workspace_size.restype = ctypes.c_char_p, ctypes.c_size_t
    assert [library.haarvest_get_label(index) for index in (-1, 0, 1)] == [None, b'a"\\\n', None]
    assert import_wrapper(directory)().labels == (SPECIAL_LABEL,)
    assert library.haarvest_get_workspace_size(640, 480) > library.haarvest_get_workspace_size(64, 48) > 0
    assert library.haarvest_get_workspace_size(-1, 480) == 0
    workspace, zeros = ctypes.create_string_buffer(1000), ctypes.create_string_buffer(1000)
    assert library.haarvest_detect(workspace, zeros, None, zeros, 1) == flat.ERROR_ARGUMENT
    assert library.haarvest_init_workspace(workspace, ctypes.c_size_t(1000)) == 0
    for arguments in (None, zeros, None, zeros), (workspace, None, None, zeros), (workspace, zeros, None, None):
        assert library.haarvest_detect(*arguments, 1) == flat.ERROR_ARGUMENT
    subprocess.run(["g++", "-fsyntax-only", "-pedantic", "-Werror", "-x", "c++", directory / "haarvest.h"], check=True)


@require_machine("x86-64")
def test_the_python_wrapper_needs_only_numpy(export_detector, portrait, tmp_path):
    detector, directory = export_detector("linux-x86_64", min_confidence=0.01)
    options = {"min_size": (30, 32), "max_size": 150, "scale_factor": 1.3, "min_confidence": 0.2, "min_neighbors": 1}
    np.save(tmp_path / "image.npy", portrait[..., ::-1])
    script = f"""
import json, sys, numpy, haarvest_detector
detections = haarvest_detector.Detector(**{options}).detect(numpy.load(sys.argv[1]), is_bgr=True)
assert not {{"haarvest", "numba", "llvmlite"}} & set(sys.modules)
print(json.dumps([detection._asdict() for detection in detections]))
"""
    output = subprocess.check_output([sys.executable, "-B", "-c", script, tmp_path / "image.npy"], cwd=directory)
    expected = convert_to_rows(detector.replace(**options).detect(portrait))
    assert max(runners.measure_difference([convert_to_rows(json.loads(output))], [expected])) < 0.1
    wrapper = import_wrapper(directory)
    for image in portrait.astype(np.float32), portrait[..., :2], portrait[0, 0], portrait[:0], None:
        with pytest.raises(ValueError, match="image has dtype"):
            wrapper().detect(image)
    with pytest.raises(ValueError, match="option is out of range"):
        wrapper(scale_factor=0.5).detect(portrait)


@for_machines("Node", "x86-64")
def test_wrappers_grow_their_buffers(machine, export_detector):
    detector, directory = export_detector(MACHINES[machine][0], create_accepting_cascade(), min_neighbors=0)
    image = np.zeros((200, 200), np.uint8)
    if machine == "Node":
        (actual,) = runners.detect_images(machine, directory, [image])
    else:
        actual = convert_to_rows(import_wrapper(directory)().detect(image))
    assert len(actual) > 10_000
    np.testing.assert_array_equal(actual[:, :4], detector.detect(image).xyxy)


@require_machine("Node")
def test_javascript_passes_options_and_names_invalid_arguments(export_detector, portrait):
    detector, directory = export_detector("wasm", min_confidence=0.01)
    options = {"minSize": [30, 32], "maxSize": 150, "scaleFactor": 1.3, "minConfidence": 0.2, "minNeighbors": 1}
    errors = {
        "TypeError: min_size is not an option": {"options": {"min_size": 30}},
        "TypeError: minSize is of type string": {"options": {"minSize": "30"}},
        "TypeError: minNeighbors=1.5": {"options": {"minNeighbors": 1.5}},
        "RangeError: An option is out of range": {"options": {"scaleFactor": 1}},
        "RangeError: image.data has 102600 bytes": {"width": 172},
    }
    requests = [encode_image(portrait, **fields) for fields in (*errors.values(), {"options": options})]
    *messages, detections = runners.run_node(directory, requests)
    assert [message[: len(start)] for message, start in zip(messages, errors, strict=True)] == list(errors)
    changed = detector.replace(min_size=(30, 32), max_size=150, scale_factor=1.3, min_confidence=0.2, min_neighbors=1)
    expected = convert_to_rows(changed.detect(portrait))
    assert max(runners.measure_difference([convert_to_rows(detections)], [expected])) < 0.1
    assert sum(path.stat().st_size for path in directory.iterdir()) < 1_500_000


@for_machines("Node", "x86-64")
def test_the_examples_of_the_manual_run(machine, export_detector, portrait, tmp_path):
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text("utf-8")
    examples = dict(re.findall(r"(?ms)^```(\w+)[^\n]*\n(.*?)^```", page))  # The last one of each language.
    _, directory = export_detector(MACHINES[machine][0])
    if machine == "Node":
        shutil.copytree(directory, tmp_path / "web")
        subprocess.run(["node", "--input-type=module", "--eval", examples["js"]], cwd=tmp_path, check=True)
        return
    compiler = ["gcc", "-Wall", "-Werror", "-I", directory, "-x", "c", "-", "-x", "none", directory / "libhaarvest.a"]
    subprocess.run([*compiler, "-lm", "-o", tmp_path / "detect"], input=examples["c"].encode(), check=True)
    frame = np.pad(portrait, ((0, 280), (0, 469), (0, 0)))
    assert re.fullmatch(rb"face( \d+){4}\n", subprocess.check_output([tmp_path / "detect"], input=frame.tobytes()))
    write_image(tmp_path / "photo.png", portrait)
    event = {"body": base64.b64encode((tmp_path / "photo.png").read_bytes()).decode()}
    script = f"{examples['python']}\nimport json\nprint(json.dumps(handle_event({event}, None)))"
    output = subprocess.check_output([sys.executable, "-B", "-"], input=script.encode(), cwd=directory)
    assert [detection["label"] for detection in json.loads(output)] == ["face"]


@requires_chromium
def test_the_webcam_page_finds_a_face(export_detector, portrait, portrait_path, tmp_path):
    detector, directory = export_detector("wasm", Cascade.load("face").replace(label=SPECIAL_LABEL))
    camera = shutil.copy(portrait_path, tmp_path / "camera.mjpeg")
    arguments = ["--disable-gpu", "--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        arguments.append(f"--use-file-for-fake-video-capture={camera}")
        page = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=arguments).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/webcam.html")
        expect(page.locator("output")).to_contain_text("Objects: 1.")
        script = """async ({data, width, height}) => {
            const detector = await (await import("./haarvest.js")).loadDetector();
            return detector.detect(new ImageData(new Uint8ClampedArray(Uint8Array.fromBase64(data)), width, height));
        }"""
        detections = page.evaluate(script, encode_image(np.dstack([portrait, portrait[..., 0]])))
        server.shutdown()
    assert [detection["label"] for detection in detections] == [SPECIAL_LABEL]
    expected = convert_to_rows(detector.detect(portrait))
    assert max(runners.measure_difference([convert_to_rows(detections)], [expected])) < 0.1


@pytest.mark.parametrize(
    ("target", "header"),
    [
        ("macos-x86_64", "cffaedfe07000001"),
        ("macos-aarch64", "cffaedfe0c000001"),
        ("windows-x86_64", "504500006486"),
        ("windows-aarch64", "5045000064aa"),
    ],
)
def test_other_systems_link(target, header, export_detector):
    _, directory = export_detector(target)
    library = (directory / PLATFORMS[target].shared_library_name).read_bytes()
    assert bytes.fromhex(header) in library[:300] and b"workspace_size" in library
    assert (directory / PLATFORMS[target].static_library_name).read_bytes().startswith(b"!<arch>\n")


@pytest.mark.parametrize("target", ["wasm", "linux-armv7"])
def test_the_command_replaces_only_its_own_files(target, tmp_path):
    arguments = "export", "face", "--target", target, "--output", tmp_path / "new"
    assert run_command(*arguments).status == 0
    first = {path: path.read_bytes() for path in (tmp_path / "new").iterdir()}
    assert sorted(path.name for path in first) == sorted(PLATFORMS[target].list_files())
    assert run_command(*arguments, "--min-size", 60).status == 0
    assert first != {path: path.read_bytes() for path in first}
    assert run_command(*arguments).status == 0
    assert first == {path: path.read_bytes() for path in first}

    foreign = tmp_path / "new" / PLATFORMS[target].list_files()[-1]
    foreign.write_text("my own file")
    result = run_command(*arguments, "--min-size", 60)
    assert result.status == 1 and f"cannot replace {foreign}" in result.stderr
    assert first | {foreign: b"my own file"} == {path: path.read_bytes() for path in (tmp_path / "new").iterdir()}


def test_an_unknown_target_is_refused(tmp_path):
    result = run_command("export", "face", "--target", "arm", "--output", tmp_path / "new")
    assert result.status == 2 and "--target 'arm' must be one of wasm, " in result.stderr
    assert not (tmp_path / "new").exists()
