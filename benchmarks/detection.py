"""Time detection beside OpenCV, from a color array to grouped boxes: python -m benchmarks.detection [SECTION]..."""

import argparse
import functools
import itertools
import multiprocessing
import resource
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import create_mosaic, describe_machine, list_cascades, read_photos, time_functions
from haarvest import Cascade, Detector, opencv
from haarvest.parallel import map_in_threads

FACE_MODEL = Path(cv2.data.haarcascades, "haarcascade_frontalface_default.xml")


def create_pair(path: Path) -> list[Callable]:
    """Return OpenCV's detection and ours, on one thread, as functions of a (BGR, RGB) pair."""
    classifier, detector = cv2.CascadeClassifier(path), Detector(path, threads=1)
    detector.detect(read_photos(1)[0])
    return [lambda images: classifier.detectMultiScale(images[0]), lambda images: detector.detect(images[1])]


def add_rgb(images: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(image.copy(), image[..., ::-1].copy()) for image in images]


def summarize_ratios(ratios: Sequence[float]) -> str:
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
    print(f"{'64x64 crops, microseconds':42} OpenCV  Detector  ratio  CascadeClassifier  ratio")
    inputs, ratios = add_rgb([photo[100:164, 100:164] for photo in read_photos(20)]), []
    for path in list_cascades():
        if max(Cascade.load(path).window_size) > 64:
            continue
        detect = opencv.CascadeClassifier(path, threads=1).detectMultiScale
        functions = [*create_pair(path), lambda images, detect=detect: detect(images[0])]
        peer, own, drop_in = 1000 * time_functions(functions, inputs, 3 * repeat_count)
        ratios.append((peer / own, peer / drop_in))
        print(f"{path.name:42} {peer:6.0f} {own:9.0f} {peer / own:6.1f} {drop_in:18.0f} {peer / drop_in:6.1f}")
    for name, column in zip(("Detector", "CascadeClassifier"), zip(*ratios, strict=True), strict=True):
        print(f"{name}, cascades whose window fits: {summarize_ratios(column)}")


def measure_thumbnails(repeat_count: int) -> None:
    """Time the default model on crops that one face fills, and on the photos' corners."""
    detector, photos = Detector("face", threads=1), [rgb for _, rgb in add_rgb(read_photos(20))]
    boxes = [detector.detect(photo).xywh[0].tolist() for photo in photos]
    faces = [
        cv2.getRectSubPix(photo, (int(1.5 * height),) * 2, (x + width / 2, y + height / 2))
        for photo, (x, y, width, height) in zip(photos, boxes, strict=True)
    ]

    def detect_each(images: list[np.ndarray], thread_count: int) -> None:
        map_in_threads(detector.detect, images, thread_count)

    for side in (48, 64, 128):
        resized = [cv2.resize(face, (side, side), interpolation=cv2.INTER_AREA) for face in faces]
        for name, images in (("face", resized), ("corner", [photo[:side, :side].copy() for photo in photos])):
            functions = [functools.partial(detect_each, thread_count=count) for count in (1, 2)]
            one, two = time_functions(functions, [5 * images], 3 * repeat_count) / (5 * len(images))
            print(f"{side}x{side} {name}: {one:.2f} ms per image; two threads {one / two:.2f}x")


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
    "thumbnails": measure_thumbnails,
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
