"""Accuracy, time and memory of the native trainer.

    python -m benchmarks.training [cars] [few] [faces] [--work-directory DIRECTORY]

cars: five seeds with default options, each as a process. The others train a cascade without a verifier. few: small data
sets, beside dlib's HOG trainer, whose models are kept in the work directory because they take minutes. faces: a tenth
of the training faces and backgrounds, then all of them.
"""

import argparse
import dataclasses
import json
import tempfile
import time
from pathlib import Path

import dlib
import numpy as np
from PIL import Image

import haarvest
from benchmarks.common import describe_machine, get_data_directory, run_trainer
from haarvest.datasets import Dataset, LabelledImage, read_negatives, write_dataset
from haarvest.detections import Detections
from haarvest.evaluation import score_detections
from haarvest.training.data.sizes import collect_object_sizes

FACE_FILES = ("crops/wider.json", "crops/mtfl.json", "photos/truth.json")
FALSE_POSITIVE_COUNTS = (0, 5, 20)


def describe_recall(detector: haarvest.Detector, test: Path, counts: tuple[int, ...]) -> str:
    result = haarvest.evaluate_detector(detector, test, align_boxes=True)
    recalls = " / ".join(f"{100 * result.compute_recall_at(count):.1f}" for count in counts)
    return f"recall {recalls}% at {counts} FP; by default precision {result.precision:.1%}, recall {result.recall:.1%}"


def measure_cars(data: Path, work: Path) -> None:
    for seed in range(5):
        cost = run_trainer([data / "cars/pos", "--negatives", data / "cars/neg", "--seed", seed], work / "cars.json")
        recall = describe_recall(haarvest.Detector(work / "cars.json"), data / "cars/test/truth.json", (0, 5))
        print(f"cars, seed {seed}: {cost}; {recall}", flush=True)


def measure_faces(data: Path, work: Path) -> None:
    parts = [haarvest.read_dataset(data / "faces" / name) for name in FACE_FILES]
    everything = Dataset.concatenate([*parts, read_negatives(data / "backgrounds")])
    for stride in (10, 1):
        subset = dataclasses.replace(everything, images=everything.images[::stride])
        write_dataset(subset, labels_path := work / f"faces-{stride}-{time.time_ns()}.json", "coco")
        cost = run_trainer([labels_path, "--no-verifier"], model_path := work / f"faces-{stride}.json")
        recall = describe_recall(haarvest.Detector(model_path), data / "faces/fddb/truth.json", (10, 31, 100))
        print(f"{subset.object_count} faces in {len(subset)} images: {cost}; FDDB {recall}", flush=True)


def choose_enlargement(training: Dataset) -> int:
    """dlib's window has about 80 x 80 pixels, so its example doubles images with smaller objects."""
    return 2 if np.median(np.sqrt(collect_object_sizes(training).prod(axis=1))) < 60 else 1


def read_enlarged(image: LabelledImage, factor: int) -> np.ndarray:
    return np.array(Image.fromarray(image.read_pixels()).resize((factor * image.size[0], factor * image.size[1])))


def train_dlib(training: Dataset, model_path: Path) -> None:
    """dlib rejects boxes that no window matches, so each gets the median shape and at least the window's size."""
    sizes, factor = collect_object_sizes(training), choose_enlargement(training)
    shape = np.median(sizes[:, 0] / sizes[:, 1]) ** np.array([0.5, -0.5])
    window_side = min(np.quantile(np.sqrt(sizes.prod(axis=1)), 0.25), 80 / factor)
    rectangles = []
    for image in training:
        centers, areas = (
            (image.xyxy[:, :2] + image.xyxy[:, 2:]) / 2,
            (image.xyxy[:, 2:] - image.xyxy[:, :2]).prod(axis=1),
        )
        radii = np.sqrt(areas).clip(window_side)[:, None] * shape / 2
        centers = centers.clip(radii, image.size - radii)
        rectangles.append(
            [
                dlib.rectangle(*box)
                for box in (factor * np.hstack([centers - radii, centers + radii])).astype(int).tolist()
            ]
        )
    options = dlib.simple_object_detector_training_options()
    options.C, options.add_left_right_image_flips, options.num_threads = 5, True, 1  # as in dlib's example
    options.detection_window_size = int((factor * window_side) ** 2)
    start = time.process_time()
    dlib.train_simple_object_detector([read_enlarged(image, factor) for image in training], rectangles, options).save(
        str(model_path)
    )
    model_path.with_suffix(".seconds").write_text(json.dumps(time.process_time() - start))


def detect_with_dlib(model_path: Path, test: Dataset, factor: int) -> list[Detections]:
    detector, results = dlib.fhog_object_detector(str(model_path)), []
    for image in test:
        boxes, scores, _ = detector.run(read_enlarged(image, factor), 0, -1.0)
        xyxy = np.float32([[box.left(), box.top(), box.right(), box.bottom()] for box in boxes]).reshape(-1, 4)
        results.append(
            Detections(xyxy / factor, 1 / (1 + np.exp(-np.float32(scores))), np.full(len(xyxy), test.labels[0]))
        )
    return results


def describe_misses(test: Dataset, detections: list[Detections]) -> str:
    result = score_detections(test, detections, align_boxes=True)
    misses = [round(test.object_count * (1 - result.compute_recall_at(count))) for count in FALSE_POSITIVE_COUNTS]
    return f"misses {misses} at {FALSE_POSITIVE_COUNTS} FP, average precision {result.average_precision:.1%}"


def measure_few(data: Path, work: Path) -> None:
    tasks = {"faces": [haarvest.read_dataset(data / f"formats/dlib/{name}.xml") for name in ("training", "testing")]}
    for label in ("WBC", "Platelets"):
        images = haarvest.read_dataset(data / "formats/voc-blood", label).images
        tasks[label] = [Dataset(images[:40]), Dataset(images[40:])]
    for name, (training, test) in tasks.items():
        print(f"{name}: {training.object_count} training objects, {test.object_count} test objects")
        if not (peer_path := work / f"dlib-{name}.svm").exists():
            train_dlib(training, peer_path)
        seconds = json.loads(peer_path.with_suffix(".seconds").read_text())
        detections = detect_with_dlib(peer_path, test, choose_enlargement(training))
        print(f"  dlib: {seconds:.1f} CPU s; {describe_misses(test, detections)}", flush=True)
        for seed in range(3):
            start = time.process_time()
            detector = haarvest.Detector(haarvest.train_cascade(training, seed=seed, verifier=False), min_confidence=0)
            seconds, detections = time.process_time() - start, [detector.detect(image.read_pixels()) for image in test]
            print(f"  haarvest, seed {seed}: {seconds:.1f} CPU s; {describe_misses(test, detections)}", flush=True)


def main() -> None:
    tasks = {"cars": measure_cars, "few": measure_few, "faces": measure_faces}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", choices=tasks)
    parser.add_argument("--work-directory", type=Path)
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as temporary:
        (work := arguments.work_directory or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for name in arguments.tasks or tasks:
            tasks[name](get_data_directory(), work)


if __name__ == "__main__":
    main()
