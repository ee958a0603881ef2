"""Accuracy and cost of the default trainer on the object data sets.

    python -m benchmarks.objects [NAME...] [--seeds 0 1] [--image-count N] [--yolo YOLO11N.onnx]

Each model is trained on `train` as a process, and scored on `test`. `--image-count` trains on that many evenly spaced
images. `--yolo` is an ONNX export for 640x480 input, which OpenCV's `dnn` runs on one thread beside each detection.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import haarvest
from benchmarks.common import describe_machine, get_data_directory, run_trainer, time_functions
from haarvest.datasets import Dataset, read_annotations, write_dataset
from haarvest.training.estimate import compute_mean_average_precision, evaluate_classes

NAMES = ("chess", "game-pieces", "apples", "planes", "logs", "raccoon", "plates")
TIMED_IMAGE_COUNT = 12


def select_images(path: Path, count: int | None, work: Path) -> Path:
    """Return `path`, or a new file with `count` of its images."""
    if count is None:
        return path
    images = read_annotations(path).images
    subset = Dataset([images[index] for index in np.linspace(0, len(images) - 1, count).astype(int)])
    write_dataset(subset, subset_path := work / f"subset-{time.time_ns()}.json", "coco")
    return subset_path


def time_detection(model_path: Path, test: Dataset, yolo_path: Path | None) -> np.ndarray:
    """Return the milliseconds per image of the model and, if it is given, of YOLO's forward pass."""
    functions = [haarvest.Detector(model_path, threads=1).detect]
    if yolo_path is not None:
        cv2.setNumThreads(1)
        network = cv2.dnn.readNetFromONNX(yolo_path)

        def run_yolo(pixels: np.ndarray) -> None:
            network.setInput(cv2.dnn.blobFromImage(pixels, 1 / 255, (640, 480)))
            network.forward()

        functions.append(run_yolo)
    images = test.images[:: len(test) // TIMED_IMAGE_COUNT][:TIMED_IMAGE_COUNT]
    return time_functions(functions, [image.read_pixels() for image in images], 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--image-count", type=int)
    parser.add_argument("--yolo", type=Path)
    parser.add_argument("--work-directory", type=Path)
    arguments = parser.parse_args()
    print(describe_machine())
    precisions, times = [], []
    with tempfile.TemporaryDirectory() as temporary:
        (work := arguments.work_directory or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for name in arguments.names or NAMES:
            directory = get_data_directory() / "objects" / name
            training = select_images(directory / "train/truth.json", arguments.image_count, work)
            test = read_annotations(directory / "test/truth.json")
            for seed in arguments.seeds:
                cost = run_trainer([training, "--seed", seed], model_path := work / f"{name}-{seed}.json")
                evaluations = evaluate_classes(haarvest.Cascade.load(model_path), test.images, 2)
                precisions.append(100 * compute_mean_average_precision(evaluations))
                times.append(time_detection(model_path, test, arguments.yolo))
                milliseconds = " against ".join(f"{value:.1f} ms" for value in times[-1])
                print(f"{name}, seed {seed}: mAP {precisions[-1]:.1f}; {cost}; {milliseconds}", flush=True)
    milliseconds = " against ".join(f"{value:.1f} ms" for value in np.exp(np.log(times).mean(axis=0)))
    print(f"Mean mAP {np.mean(precisions):.1f}; geometric mean {milliseconds}")


if __name__ == "__main__":
    main()
