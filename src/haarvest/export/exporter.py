"""`export_model`."""

import tempfile
from pathlib import Path

from haarvest import flat
from haarvest.cascade.model import Cascade
from haarvest.detection.detector import Detector
from haarvest.detection.runtime.model import create_flat_model, list_steps
from haarvest.entries import ENTRIES
from haarvest.errors import ParameterError, require_extra
from haarvest.export.linking import build_libraries
from haarvest.export.platforms import PLATFORMS
from haarvest.export.sources import COMMAND, SOURCE_NAME, read_wrapper, render_c_files
from haarvest.files import PathLike, check_path, reserve_temporary_path, write_atomically
from haarvest.jit.objects import emit_object
from haarvest.jit.targets import create_target
from haarvest.overwrite import check_output

_MAIN_ENTRIES = ("detect", "get_workspace_size")


def _create_inputs(detector: Detector, target_name: str) -> dict[str, bytes]:
    """Return the files that the libraries are built from."""
    platform = PLATFORMS[target_name]
    targets = {
        f"haarvest_{level.replace('-', '_')}_": create_target(platform.system, level) for level in platform.levels
    }
    (lane_count,) = {target.lane_count for target in targets.values()}
    profile = flat.Target(lane_count)
    if platform.is_microcontroller:  # Packing would save a sixth of the instructions, for a third more memory.
        profile = flat.create_small_target(lane_count)._replace(packs_survivors=False)
    cascade = detector.cascade if detector.options.verify else detector.cascade.remove_verifier()
    steps = list_steps(cascade, profile, detector.options)
    files = render_c_files(detector, target_name, list(targets), steps)
    files["model.bin"] = create_flat_model(cascade, profile, detector.options)
    for prefix, target in targets.items():
        for name in (*_MAIN_ENTRIES, *steps):  # One object each, so that models share them in the cache.
            files[f"{prefix}{name}.o"] = emit_object({name: ENTRIES[name]}, target, prefix)
    return files


def export_model(model: PathLike | Cascade | Detector, *, target: str, output_directory: PathLike) -> list[Path]:
    """Compile a model to a library that runs without haarvest, and return the paths of its files.

    Args:
        model: A bundled model's name, a model file, a `Cascade`, or a `Detector`, whose options become the defaults.
        target: "wasm", "cortex-m7", "linux-armv7", or "linux", "macos" or "windows" with "-x86_64" or "-aarch64".
        output_directory: Is created if needed. Only the files of an earlier export are replaced in it.
    """
    if not isinstance(target, str) or target not in PLATFORMS:
        raise ParameterError(f"target={target!r} must be one of {', '.join(PLATFORMS)}")
    check_path("output_directory", output_directory)
    require_extra("export", "ziglang")
    detector = model if isinstance(model, Detector) else Detector(model)
    paths = [Path(output_directory, name) for name in PLATFORMS[target].list_files()]
    for path in paths:
        check_output(path, COMMAND)
    inputs = _create_inputs(detector, target)
    with reserve_temporary_path(Path(tempfile.gettempdir())) as directory:
        directory.mkdir(0o700)
        for name, content in inputs.items():
            (directory / name).write_bytes(content)
        build_libraries(directory, PLATFORMS[target], SOURCE_NAME, [name for name in inputs if name.endswith(".o")])
        for path in paths:
            built = directory / path.name
            write_atomically(path, built.read_bytes() if built.exists() else read_wrapper(path.name))
    return paths
