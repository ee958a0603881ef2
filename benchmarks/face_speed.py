"""Time face models beside YuNet: python -m benchmarks.face_speed SECTION... --yunet FILE [--model MODEL...]

It reads the data under `HAARVEST_DATA`. A time is the mean CPU time per image on one thread, from an RGB array to
boxes. The calls are interleaved, and the best repeat on each image counts.
"""

import argparse
import ast
import itertools
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

import haarvest
from benchmarks.common import describe_machine, time_functions
from benchmarks.faces import read_rotated_set, read_set
from benchmarks.peers import (
    YUNET_DEFAULT_CONFIDENCE,
    YUNET_HELP,
    Detect,
    Pixels,
    add_resizing,
    create_opencv_cascade,
    create_yunet,
)
from benchmarks.wider import list_wider_images

MODEL_HELP = "names or paths, each with any options of Detector: face face,min_size=12 face,min_size=48,verify=False"


def create_detector(specification: str) -> haarvest.Detector:
    """Return the detector for "MODEL,option=value,...", in which each value is a Python literal."""
    model, *assignments = specification.split(",")
    options = {name: ast.literal_eval(value) for name, value in (item.split("=") for item in assignments)}
    return haarvest.Detector(model, threads=1, **options)


def read_fddb_photos(step: int) -> list[Pixels]:
    return [image.pixels for image in read_set("fddb", step)]


def create_frame(photos: Sequence[Pixels]) -> Pixels:
    """Return a 1920x1080 mosaic of photos, which has detail and faces everywhere."""
    tiles = [cv2.resize(photo, (384, 360)) for photo in photos[:15]]
    return np.vstack([np.hstack(row) for row in itertools.batched(tiles, 5, strict=True)])


def print_times(title: str, detectors: dict[str, Detect], images: Iterable[Pixels], repeat_count: int = 2) -> None:
    """Print each detector's time, and its speed as a multiple of the first detector's."""
    means = time_functions(list(detectors.values()), images, repeat_count, time.process_time)
    print(title)
    for name, mean in zip(detectors, means, strict=True):
        print(f"  {name:40} {mean:7.2f} ms  speed {means[0] / mean:5.2f}x", flush=True)


class Benchmark:
    """Each `measure_` method is a section."""

    def __init__(self, specifications: Sequence[str], yunet_path: Path) -> None:
        self.detectors = {specification: create_detector(specification) for specification in specifications}
        self.yunet_path = yunet_path

    def create_peer(self) -> Detect:
        return create_yunet(self.yunet_path, YUNET_DEFAULT_CONFIDENCE)

    def configure_models(self, **options: object) -> dict[str, Detect]:
        suffix = "".join(f",{name}={value}" for name, value in options.items())
        return {name + suffix: detector.replace(**options).detect for name, detector in self.detectors.items()}

    def measure_wider(self) -> None:
        images = map(haarvest.read_image, list_wider_images(step=50))
        print_times("Every 50th photo of WIDER FACE", {"YuNet": self.create_peer()} | self.configure_models(), images)

    def measure_fddb(self) -> None:
        detectors = {"YuNet": self.create_peer()} | self.configure_models()
        print_times("Every 10th photo of FDDB", detectors, read_fddb_photos(step=10), repeat_count=3)

    def measure_large_faces(self) -> None:
        photos = read_fddb_photos(step=10)
        detectors = {"YuNet": self.create_peer(), "YuNet, half size": add_resizing(self.create_peer(), 0.5)}
        detectors |= self.configure_models(min_size=48)
        print_times("Every 10th photo of FDDB", detectors, photos, repeat_count=3)
        print_times("1080p", detectors, [create_frame(photos), create_frame(photos[15:])], repeat_count=3)

    def measure_opencv(self) -> None:
        detectors = {"OpenCV alt2": create_opencv_cascade()} | self.configure_models()
        print_times("Every 40th photo of FDDB", detectors, read_fddb_photos(step=40))

    def measure_rotations(self) -> None:
        detectors = self.configure_models() | self.configure_models(rotations="all")
        print_times("Every 25th photo of FDDB, rotated", detectors, [image.pixels for image in read_rotated_set(25)])
        print_times("Every 25th photo of FDDB", detectors, read_fddb_photos(step=25))


def main() -> None:
    sections = [name.removeprefix("measure_") for name in vars(Benchmark) if name.startswith("measure_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=sections)
    parser.add_argument("--model", nargs="+", action="extend", help=MODEL_HELP)
    parser.add_argument("--yunet", type=Path, required=True, help=YUNET_HELP)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    benchmark = Benchmark(arguments.model or ["face"], arguments.yunet)
    print(describe_machine())
    for section in arguments.sections:
        getattr(benchmark, f"measure_{section}")()


if __name__ == "__main__":
    main()
