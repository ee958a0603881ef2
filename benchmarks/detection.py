"""Time detection beside OpenCV, from a color array to grouped boxes: python -m benchmarks.detection [SECTION]..."""

import argparse
import itertools
import multiprocessing
import resource
import statistics
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import create_mosaic, describe_machine, list_cascades, read_photos, time_functions
from haarvest import Cascade, Detector

FACE_MODEL = Path(cv2.data.haarcascades, "haarcascade_frontalface_default.xml")


def create_pair(path: Path) -> list[Callable]:
    """Return OpenCV's detection and ours, on one thread, as functions of a (BGR, RGB) pair."""
    classifier, detector = cv2.CascadeClassifier(path), Detector(path, threads=1)
    detector.detect(read_photos(1)[0])
    return [lambda images: classifier.detectMultiScale(images[0]), lambda images: detector.detect(images[1])]


def add_rgb(images: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(image.copy(), image[..., ::-1].copy()) for image in images]


def summarize_ratios(ratios: list[float]) -> str:
    return f"geometric mean {statistics.geometric_mean(ratios):.1f}x, lowest {min(ratios):.1f}x"


def compare_cascades(title: str, images: list[np.ndarray], repeat_count: int) -> None:
    print(f"{title:42} OpenCV ms  haarvest ms  ratio")
    ratios, inputs = [], add_rgb(images)
    for path in list_cascades():
        peer, own = time_functions(create_pair(path), inputs, repeat_count)
        ratios.append(peer / own)
        print(f"{path.name:42} {peer:9.1f} {own:12.2f} {peer / own:6.1f}", flush=True)
    print(summarize_ratios(ratios))


def measure_photos(repeat_count: int) -> None:
    compare_cascades("FDDB photos", read_photos(8), repeat_count)


def measure_frames(repeat_count: int) -> None:
    compare_cascades("1080p frame", [create_mosaic(read_photos(60), 1920, 1080)], repeat_count)


def measure_threads(repeat_count: int) -> None:
    functions = [Detector(FACE_MODEL, threads=count).detect for count in (1, 2)]
    one, two = time_functions(functions, [create_mosaic(read_photos(60), 1920, 1080)], 10 * repeat_count)
    print(f"1080p frame: one thread {one:.1f} ms, two {two:.1f} ms, {one / two:.2f}x")


def measure_crops(repeat_count: int) -> None:
    inputs, ratios = add_rgb([photo[100:164, 100:164] for photo in read_photos(20)]), []
    for path in list_cascades():
        if max(Cascade.load(path).window_size) > 64:
            continue
        peer, own = time_functions(create_pair(path), inputs, 3 * repeat_count)
        ratios.append(peer / own)
        if path == FACE_MODEL:
            print(f"64x64 crop, {path.name}: OpenCV {peer:.3f} ms, haarvest {own:.3f} ms, {peer / own:.1f}x")
    print(f"Cascades whose window fits: {summarize_ratios(ratios)}")


def measure_new_sizes(repeat_count: int) -> None:
    inputs = add_rgb([photo[index % 7 :, index:] for index, photo in enumerate(read_photos(30))])
    functions = create_pair(FACE_MODEL)
    new, repeated = (np.divide(*time_functions(functions, inputs, count)) for count in (1, repeat_count))
    print(f"Every image of a new size: {new:.1f}x; the same images repeated: {repeated:.1f}x")


def _print_memory() -> None:
    detector, photos = Detector(FACE_MODEL), read_photos(60)
    detector.detect(photos[0])
    image = create_mosaic(itertools.cycle(photos), 6000, 4000)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    count = len(detector.detect(image))
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"24 megapixels, {count} boxes: peak memory grows by {growth / 1000:.0f} MB beyond the decoded image")


def measure_memory(_repeat_count: int) -> None:
    process = multiprocessing.get_context("forkserver").Process(target=_print_memory)
    process.start()
    process.join()


SECTIONS = {
    "memory": measure_memory,
    "photos": measure_photos,
    "frames": measure_frames,
    "threads": measure_threads,
    "crops": measure_crops,
    "sizes": measure_new_sizes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--repeat-count", type=int, default=2)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    print(describe_machine(), flush=True)
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](arguments.repeat_count)


if __name__ == "__main__":
    main()
