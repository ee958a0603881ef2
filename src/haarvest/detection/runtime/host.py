"""Runs the runtime from Python. It supplies what a job lacks: memory, scanners, compiled steps and threads."""

import ctypes
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.trees import HaarTrees
from haarvest.detection.arrays import describe_image
from haarvest.detection.runtime.model import ScannerKey, describe_model, describe_variant, pack_model
from haarvest.detection.runtime.structs import JOB, OPTIONS, STEPS
from haarvest.entries import compile_entries, get_lane_count, load_entry
from haarvest.errors import ImageError
from haarvest.flat import ERROR_WORKSPACE, MISSING_SCANNER, MISSING_STEP, NEEDS_THREADS, Target, get_offset
from haarvest.scan.memory import Memory, acquire_workspace, copy_to_memory, release_workspace, run_in_threads
from haarvest.scan.structs import check_level_status

_STEP, _THREAD_COUNT, _RESULTS, _ROW_SIZE, _ARENA_TOP, _MISSING_SCANNER = (
    get_offset(JOB, name) // 8 for name in ("step", "thread_count", "results", "row_size", "arena", "missing_scanner")
)
_steps = (ctypes.c_void_p * len(STEPS))()
_STEPS_ADDRESS = ctypes.addressof(_steps)


class FlatModel:
    """The flat model of a cascade on this machine. It gains each scanner when an image first needs it."""

    def __init__(self, cascade: Cascade) -> None:
        self._target = Target(get_lane_count())
        self._fields = describe_model(cascade, self._target)
        self._scanners: dict[ScannerKey, dict[str, Any]] = {}
        self.memory = copy_to_memory(pack_model(self._fields, self._scanners))

    def add_scanner(self, cascade: Cascade, key: ScannerKey) -> None:
        """Replace `memory` by a model that has the scanner `key`. Running jobs keep the previous one."""
        scanner = describe_variant(cascade, key, self._target)
        self._scanners = scanners = self._scanners | {key: scanner}
        self.memory = copy_to_memory(pack_model(self._fields, scanners))


_models: weakref.WeakKeyDictionary[Cascade, FlatModel] = weakref.WeakKeyDictionary()


def _prepare_entries(cascade: Cascade, options: bytes) -> None:
    """In a source checkout, compile the entries that the first job is likely to need, all at once."""
    fields = np.frombuffer(options, OPTIONS)[0]
    names = ["scan_tables", "group_native_hits"] if cascade.is_native else ["group_opencv_hits"]
    names += ["scan_narrow_haar"] * isinstance(cascade.classifiers, HaarTrees)
    names += ["verify_candidates", "run_verifier"] * bool(fields["verify"]) + ["rotate_image"] * bool(
        fields["angle_count"]
    )
    compile_entries(*names, "plan_scan", "detect", "resume")


def _continue_job(status: int, workspace: Memory, inputs: object) -> int:
    """Run a job until it has ended, or needs another workspace or model."""
    while status in (MISSING_STEP, NEEDS_THREADS):
        step = workspace.words[_STEP]
        if status == MISSING_STEP:
            _steps[step] = ctypes.cast(load_entry(STEPS[step]), ctypes.c_void_p).value  # type: ignore[arg-type]
        else:
            run_in_threads(load_entry(STEPS[step]), workspace, workspace.words[_THREAD_COUNT], inputs)
        status = load_entry("resume")(workspace.address)
    return status


def run_job(
    cascade: Cascade, pixels: NDArray[np.uint8], options: bytes, is_bgr: bool = False, inputs: object = None
) -> NDArray[np.float32] | None:
    """Return the rows that `detect` finds with the `OPTIONS` `options`, or `None` if there are none.

    `inputs` holds the arrays to which the options point.
    """
    if (model := _models.get(cascade)) is None:
        _prepare_entries(cascade, options)
        model = _models.setdefault(cascade, FlatModel(cascade))
    (image, pixels), workspace = describe_image(pixels, is_bgr), acquire_workspace()
    while True:
        memory, address = model.memory, workspace.address
        status = load_entry("detect")(memory.address, _STEPS_ADDRESS, address, workspace.size, image, options, None, 0)
        if status >= 0 or (status := _continue_job(status, workspace, (memory, pixels, inputs))) >= 0:
            break
        if status == MISSING_SCANNER:
            model.add_scanner(cascade, ScannerKey(*workspace.words[_MISSING_SCANNER : _MISSING_SCANNER + 4]))
        elif status == ERROR_WORKSPACE:
            workspace = Memory(max(4 * workspace.size, 2 * (workspace.words[_ARENA_TOP] - address)))
        else:
            fields, size = np.frombuffer(options, OPTIONS)[0], (pixels.shape[1], pixels.shape[0])
            check_level_status(status, size, fields["scale_factor"], fields[["min_width", "min_height"]].item())
            raise ImageError(f"the runtime refuses an image of shape {pixels.shape} with the status {status}")
    rows = None
    if status:
        start, row_size = workspace.words[_RESULTS] - address, workspace.words[_ROW_SIZE]
        rows = np.ndarray((status, row_size), np.float32, workspace.bytes, start).copy()
    release_workspace(workspace)
    return rows
