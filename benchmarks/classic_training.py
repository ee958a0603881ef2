"""CPU time to reach the hit rate and the acceptance ratio of `opencv_traincascade`, on the same samples.

    python -m benchmarks.classic_training --peer PATH/opencv_traincascade --work-directory DIRECTORY

The peer is part of OpenCV 3.4. It takes about 8 minutes and up to 4 GB per task, so its model and its CPU time are kept
in the work directory and reused. Both trainers use one thread, stumps, the five Viola-Jones feature types, Gentle
AdaBoost and no augmentation. haarvest's time includes reading the backgrounds, and excludes imports and compilation.
"""

import argparse
import json
import os
import statistics
import struct
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

import haarvest
from benchmarks.common import get_data_directory
from haarvest.datasets import Dataset, LabelledImage
from haarvest.scan.pyramid import create_pyramid
from haarvest.scan.scanner import count_windows
from haarvest.scan.windows import classify_windows


class Task(NamedTuple):
    window_size: tuple[int, int]
    positive_count: int
    negative_count: int
    stage_count: int


TASKS = {"cars": Task((40, 16), 500, 1000, 8), "faces": Task((24, 24), 2000, 2000, 3)}
BUFFER_MEGABYTES = 3072  # Enough for the peer to precompute every feature value.
SEED_COUNT = 3


def read_samples(name, data_directory):
    """Return the positive windows and the paths of the backgrounds."""
    if name == "cars":
        images = [Image.open(path).convert("L") for path in sorted((data_directory / "cars/pos").iterdir())]
        crops = np.array([image.resize(TASKS[name].window_size, Image.Resampling.BOX) for image in images])
        return crops, sorted((data_directory / "cars/neg").iterdir())
    crops = np.array([image.pixels for image in haarvest.read_dataset(data_directory / "faces/classic_24x24.vec")])
    order = np.random.default_rng(0).permutation(len(crops))
    return crops[order], sorted((data_directory / "backgrounds").iterdir())[::10]


def run_peer(binary, task, crops, background_paths, directory):
    (directory / "model").mkdir(parents=True)
    records = b"".join(b"\0" + crop.astype("<i2").tobytes() for crop in crops)
    (directory / "positives.vec").write_bytes(struct.pack("<iihh", len(crops), crops[0].size, 0, 0) + records)
    (directory / "backgrounds.txt").write_text("".join(f"{path}\n" for path in background_paths))
    arguments = (
        f"-data model -vec positives.vec -bg backgrounds.txt -w {task.window_size[0]} -h {task.window_size[1]} "
        f"-numPos {task.positive_count} -numNeg {task.negative_count} -numStages {task.stage_count} -numThreads 1 "
        f"-precalcValBufSize {BUFFER_MEGABYTES} -precalcIdxBufSize {BUFFER_MEGABYTES}"
    )
    start = os.times()
    with (directory / "log.txt").open("w") as log:
        subprocess.run([binary.resolve(), *arguments.split()], cwd=directory, stdout=log, check=True)
    end = os.times()
    seconds = end.children_user + end.children_system - start.children_user - start.children_system
    (directory / "cpu_seconds.json").write_text(json.dumps(seconds))


def measure_model(path, crops, task, backgrounds):
    """Return the hit rates on the training and the other crops, and the acceptance ratio in OpenCV's own scan."""
    cascade, classifier = haarvest.Cascade.load(path), cv2.CascadeClassifier(str(path))
    is_hit = classify_windows(cascade, crops).margins >= 0
    accepted_count = sum(len(classifier.detectMultiScale(image, 1.2, 0)) for image in backgrounds)
    window_count = sum(
        count_windows(create_pyramid(cascade, image.shape[::-1], 1.2, (0, 0)).levels) for image in backgrounds
    )
    return is_hit[: task.positive_count].mean(), is_hit[task.positive_count :].mean(), accepted_count / window_count


def train_model(task, crops, directory, hit_rate, acceptance_ratio, seed):
    """Return the path of the model and the CPU seconds."""
    start_time = time.process_time()
    positives = Dataset([LabelledImage.create(crop, is_crop=True) for crop in crops[: task.positive_count]])
    cascade = haarvest.train_cascade(
        positives,
        directory / "backgrounds.txt",
        profile="opencv",
        seed=seed,
        threads=1,
        window_size=task.window_size,
        positive_count=task.positive_count,
        negative_count=task.negative_count,
        # The peer's d is 0.995. This allows for three more stages than it has.
        stage_detection_rate=hit_rate ** (1 / (task.stage_count + 3)),
        stage_false_positive_rate=0.5,
        false_positive_rate=0.9 * acceptance_ratio,  # The trainer's own estimate comes from a sample of the windows.
        depth=1,
        boosting="gentle",
        feature_set="viola-jones",
        flip=False,
        flip_vertical=False,
        **dict.fromkeys(["jitter", "rotation", "lighting", "threshold_margin", "validation_fraction"], 0),
    )
    cascade.save(directory / "haarvest.xml")
    return directory / "haarvest.xml", time.process_time() - start_time


def print_row(name, path, seconds, figures):
    stump_count = len(haarvest.Cascade.load(path).classifiers)
    print(
        f"  {name:20} {seconds:7.2f} s  {stump_count:3} stumps  hit rate {figures[0]:.3f} "
        f"(held out {figures[1]:.3f})  acceptance ratio {figures[2]:.5f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", type=Path, required=True, help="the path of opencv_traincascade")
    parser.add_argument("--work-directory", type=Path, required=True)
    parser.add_argument("--task", choices=TASKS, action="append")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    for name in arguments.task or TASKS:
        task, directory = TASKS[name], arguments.work_directory / name
        crops, background_paths = read_samples(name, get_data_directory().resolve())
        if not (directory / "cpu_seconds.json").exists():
            run_peer(arguments.peer, task, crops, background_paths, directory)
        backgrounds = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in background_paths]
        peer_seconds = json.loads((directory / "cpu_seconds.json").read_text())
        peer_figures = measure_model(directory / "model/cascade.xml", crops, task, backgrounds)
        print(name)
        print_row("opencv_traincascade", directory / "model/cascade.xml", peer_seconds, peer_figures)
        train_model(task, crops, directory, 0.9, 0.3, 0)  # Loads the kernels.
        ratios = []
        for seed in range(SEED_COUNT):
            path, seconds = train_model(task, crops, directory, peer_figures[0], peer_figures[2], seed)
            figures = measure_model(path, crops, task, backgrounds)
            print_row(f"haarvest, seed {seed}", path, seconds, figures)
            if figures[0] >= peer_figures[0] and figures[2] <= peer_figures[2]:
                ratios.append(peer_seconds / seconds)
        speedup = f", with {statistics.median(ratios):.0f}x less CPU time" if ratios else ""
        print(f"  {len(ratios)} of {SEED_COUNT} seeds reach both of the peer's rates{speedup}")


if __name__ == "__main__":
    main()
