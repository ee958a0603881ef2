"""The C header, the C file behind it, and the wrappers for JavaScript and Python."""

import json
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from haarvest import flat
from haarvest.detection.detector import Detector, get_keypoint_count
from haarvest.detection.runtime.model import pack_options
from haarvest.detection.runtime.structs import OPTIONS, STEPS
from haarvest.export.platforms import HEADER_NAME
from haarvest.overwrite import format_signature

COMMAND = "export"
SOURCE_NAME = "haarvest.c"
_ERROR_MESSAGES = {
    "ERROR_ARGUMENT": "A pointer is NULL, capacity is negative, or haarvest_init_workspace was not called.",
    "ERROR_IMAGE": "The image has no pixels, or an invalid width, height, row stride or format.",
    "ERROR_OPTIONS": "An option is out of range, or needs another export.",
    "ERROR_WORKSPACE": "The workspace is too small for this image, or for its number of accepted windows.",
    "ERROR_CAPACITY": "There are more detections than capacity. The best ones were written.",
    "ERROR_LEVEL_COUNT": "The scale factor is too close to 1: the pyramid has too many levels.",
    "ERROR_LEVEL_SIZE": "The minimum size is too small for this image: the enlarged image has too many pixels.",
}
_OPTION_NAMES = (
    "min_width",
    "min_height",
    "max_width",
    "max_height",
    "scale_factor",
    "min_confidence",
    "min_neighbors",
)
_STRUCTS = {flat.IMAGE: "runtime_image", OPTIONS: "runtime_options"}


def quote_c_string(text: str) -> str:
    """Return a C string literal of `text` in UTF-8, in which no character has a meaning to the compiler."""
    characters = (chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(characters)}"'


def _declare_struct(struct: np.dtype[np.void]) -> str:
    fields = ""
    for name in struct.names or ():
        dtype = struct[name]
        fields += f"{_STRUCTS.get(dtype) or ('double' if dtype == np.float64 else f'{dtype.name}_t')} {name}; "
    size_check = f'_Static_assert(sizeof({_STRUCTS[struct]}) == {struct.itemsize}, "the layout of the runtime");'
    return f"typedef struct {{ {fields}}} {_STRUCTS[struct]};\n{size_check}"


def render_c_files(detector: Detector, target_name: str, prefixes: list[str], steps: list[str]) -> dict[str, bytes]:
    """Return the header and its implementation. The runtime's symbols have `prefixes`, and include `steps`."""
    cascade, options, signature = detector.cascade, detector.options, format_signature(COMMAND)
    keypoint_count = get_keypoint_count(detector)
    metadata = {"labels": cascade.labels, "keypoint_count": keypoint_count, "is_rotated": bool(options.rotations)}
    packed_options = np.array(pack_options(options))
    packed_options["angles"] = 0
    values: dict[str, Any] = metadata | {
        "signature": signature,
        "target_name": target_name,
        "metadata": json.dumps(metadata | {"generator": signature}),
        "errors": {name: (getattr(flat, name), message) for name, message in _ERROR_MESSAGES.items()},
        "option_statuses": {name: getattr(flat, name) for name in ("MISSING_SCANNER", "MISSING_STEP")},
        "struct_declarations": list(map(_declare_struct, _STRUCTS)),
        "row_size": 4 * (flat.KEYPOINTS + 2 * keypoint_count),
        "prefixes": prefixes,
        "steps": [step if step in steps else None for step in STEPS],
        "option_names": _OPTION_NAMES,
        "default_options": list(packed_options.tobytes()),
        "angles": [float(angle).hex() for angle in options.rotations or ()],
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("haarvest.export"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quote"] = quote_c_string
    names = HEADER_NAME, SOURCE_NAME
    return {name: environment.get_template(f"{name}.jinja").render(values).encode() for name in names}


def read_wrapper(name: str) -> bytes:
    """Return a file that is the same for every model. It reads the model's labels from the library."""
    return resources.files("haarvest.export").joinpath("templates", name).read_bytes()
