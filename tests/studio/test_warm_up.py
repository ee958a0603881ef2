import gc
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor

from numba.core.dispatcher import Dispatcher
from PIL import Image

from haarvest.datasets import Dataset, LabelledImage
from haarvest.studio.rounds import compile_kernels, run_round


def collect_signatures():
    kernels = [value for value in gc.get_objects() if issubclass(type(value), Dispatcher)]
    return {f"{kernel.__name__}{signature}" for kernel in kernels for signature in kernel.signatures}


def run_rounds_after_warm_up(datasets):
    """Return whether each model uses color, and the kernel signatures before and after the rounds."""
    compile_kernels(cancel := threading.Event())
    signatures = collect_signatures()
    options = {"time_limit": None, "threads": 2, "on_progress": lambda _: None, "cancel": cancel}
    detectors = [run_round(dataset, 0, **options)[0] for dataset in datasets]
    return [detector.cascade.uses_color for detector in detectors], signatures, collect_signatures()


def test_warm_up_loads_every_kernel_of_a_color_round_and_a_gray_round(photo_directory, truth):
    color_paths = sorted(photo_directory.iterdir())[:10]
    gray_paths = [path.with_suffix(".png") for path in color_paths]
    for color_path, gray_path in zip(color_paths, gray_paths, strict=True):
        with Image.open(color_path) as image:
            image.convert("L").save(gray_path)
    datasets = [
        Dataset(list(map(LabelledImage.create, paths, truth, strict=False))) for paths in (color_paths, gray_paths)
    ]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:  # It has no kernel loaded.
        uses_color, expected, signatures = executor.submit(run_rounds_after_warm_up, datasets).result()
    assert uses_color == [True, False]
    assert expected
    assert signatures == expected
