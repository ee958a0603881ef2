"""Measure the studio: python -m benchmarks.studio simulate|latency|scale

`simulate` compares reviewing proposals with labelling random images. The true labels answer for the person.
"""

import contextlib
import copy
import dataclasses
import functools
import shutil
import statistics
import tempfile
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer

from benchmarks.common import describe_machine, get_data_directory
from benchmarks.datasets import write_images
from haarvest import Detector, train_cascade
from haarvest.boxes import compute_iou
from haarvest.datasets import Dataset, LabelledImage, read_dataset, write_dataset
from haarvest.evaluation import score_detections
from haarvest.evaluation.matching import IGNORED, match_detections
from haarvest.studio.labels import MAX_DISTINCT_IOU, Box, BoxKind, Edit, ImageLabels
from haarvest.studio.project import Project
from haarvest.studio.selection import Proposal, create_proposals, select_proposals
from haarvest.studio.session import Session

INITIAL_IMAGE_COUNT = 5
INITIAL_OBJECT_COUNT = 8


class Task(NamedTuple):
    """`budgets` are the action counts, beyond the initial images, after which each strategy trains."""

    path: str
    label: str
    pool_count: int
    test_count: int
    budgets: tuple[int, ...]


TASKS = {
    "platelets": Task("formats/voc-blood", "Platelets", 70, 50, (24, 48, 96)),
    "wbc": Task("formats/voc-blood", "WBC", 70, 50, (24, 48, 96)),
    "faces": Task("faces/photos", "face", 300, 150, (48, 96, 192)),
}


class Point(NamedTuple):
    """`actions` has a key per proposal; in `inputs`, one key answers the majority of a page."""

    actions: float
    inputs: float
    average_precision: float


def read_task(name: str) -> Dataset:
    return read_dataset(get_data_directory() / TASKS[name].path, TASKS[name].label)


def answer_proposal(proposal: Proposal, truth: LabelledImage) -> BoxKind | None:
    """Return a careful person's answer, or `None` in an ignored region, where the true labels have none."""
    xyxy = np.array([proposal.xyxy])
    outcome = match_detections(xyxy, truth)[0]
    if outcome >= 0:
        return "object"
    if (compute_iou(xyxy, truth.xyxy) > MAX_DISTINCT_IOU).any():
        return "ignored"
    return None if outcome == IGNORED else "rejected"


class Simulation:
    """A person who labels `pool`, in its order or by review. A drag and a key press are one action each."""

    def __init__(self, pool: list[LabelledImage], test: Dataset, seed: int) -> None:
        self.pool, self.test, self.seed = pool, test, seed
        self.labels: dict[int, ImageLabels] = {}
        self.actions = self.inputs = 0
        self.candidates: list[Proposal] = []

    def label_image(self) -> None:
        """Draw each box of the next incomplete image and press Complete. Its ignored regions cost nothing."""
        index = next(i for i in range(len(self.pool)) if i not in self.labels or not self.labels[i].is_complete)
        self.labels[index] = ImageLabels.convert_from(self.pool[index])
        self.actions += len(self.pool[index].xyxy) + 1
        self.inputs += len(self.pool[index].xyxy) + 1

    def review_page(self) -> bool:
        """Answer one page, and return whether it had any proposal."""
        kinds: Counter[BoxKind] = Counter()
        for proposal in select_proposals(self.candidates, self.labels):
            truth = self.pool[proposal.index]
            kind = answer_proposal(proposal, truth)
            assert kind is not None
            labels = self.labels.get(proposal.index, ImageLabels(truth.size))
            self.labels[proposal.index] = labels.apply_edit(Edit(proposal.index, (Box(proposal.xyxy, kind),)))
            kinds[kind] += 1
        majority_count = max(kinds["object"], kinds["rejected"])
        self.actions += kinds.total()
        self.inputs += kinds.total() - max(majority_count - 1, 0)
        return kinds.total() > 0

    def train_detector(self) -> Detector:
        images = [
            dataclasses.replace(labels.create_image("", "object"), path=None, pixels=self.pool[index].pixels)
            for index, labels in self.labels.items()
        ]
        return Detector(train_cascade(Dataset(images), seed=self.seed), min_confidence=0)

    def scan_pool(self, detector: Detector) -> None:
        self.candidates = [
            proposal
            for index, truth in enumerate(self.pool)
            for proposal in create_proposals(index, detector.detect(truth.read_pixels()))
            if answer_proposal(proposal, truth) is not None
        ]

    def measure_detector(self, detector: Detector) -> Point:
        detections = [detector.detect(image.read_pixels()) for image in self.test]
        return Point(self.actions, self.inputs, score_detections(self.test, detections).average_precision)


def simulate_seed(task: Task, images: list[LabelledImage], seed: int) -> dict[str, list[Point]]:
    """Return each strategy's curve. Both start from the same images and model, and train equally often."""
    images = [images[index] for index in np.random.default_rng(seed).permutation(len(images))]
    review = Simulation(images[-task.pool_count :], Dataset(images[: task.test_count]), seed)
    while len(review.labels) < INITIAL_IMAGE_COUNT or review.actions - len(review.labels) < INITIAL_OBJECT_COUNT:
        review.label_image()
    detector = review.train_detector()
    initial = review.measure_detector(detector)
    random = copy.copy(review)
    random.labels = dict(review.labels)
    curves = {"random": [initial], "review": [initial]}
    for budget in task.budgets:
        while random.actions < initial.actions + budget:
            random.label_image()
        curves["random"].append(random.measure_detector(random.train_detector()))
        review.scan_pool(detector)
        while review.actions < initial.actions + budget and review.review_page():
            pass
        detector = review.train_detector()
        curves["review"].append(review.measure_detector(detector))
    return curves


def compute_cost(costs: np.ndarray, precisions: np.ndarray, target: float) -> float:
    """Return the cost at which the piecewise linear curve first reaches `target`; infinite if it never does."""
    if precisions.max() < target:
        return np.inf
    end = int(np.argmax(precisions >= target)) + 1
    segment = slice(max(end - 2, 0), end)
    return float(np.interp(target, precisions[segment], costs[segment]))


app = typer.Typer()


@app.command("simulate")
def compare_strategies(task_names: list[str], seed_count: int = 3) -> None:
    """Print the mean curves, and the cost of reaching the best average precision of the random strategy."""
    for name in task_names:
        images = [dataclasses.replace(image, pixels=image.read_gray()) for image in read_task(name)]
        runs = []
        for seed in range(seed_count):
            runs.append(simulate_seed(TASKS[name], images, seed))
            for strategy, curve in runs[-1].items():
                print(f"{name}, seed {seed}, {strategy}: {np.round(curve, 3).tolist()}", flush=True)
        means = {strategy: np.mean([run[strategy] for run in runs], axis=0) for strategy in runs[0]}
        target = means["random"][:, 2].max()
        for strategy, curve in means.items():
            actions, inputs = (compute_cost(curve[:, column], curve[:, 2], target) for column in (0, 1))
            print(f"{name}, mean (actions, inputs, AP), {strategy}: {curve.round(3).tolist()}")
            print(f"{name}: {strategy} reaches AP {target:.3f} with {actions:.0f} actions or {inputs:.0f} inputs")


@contextlib.contextmanager
def open_session(directory: Path) -> Iterator[Session]:
    with Project(directory) as project, contextlib.closing(Session(project)) as session:
        yield session


@app.command("latency")
def measure_latency(task_names: list[str], labelled_count: int = 50) -> None:
    """Print the time from Train to a page of proposals, in a new session."""
    print(describe_machine())
    for name in task_names:
        with tempfile.TemporaryDirectory() as directory:
            images = [dataclasses.replace(i, path=Path(shutil.copy(i.path, directory))) for i in read_task(name)]
            write_dataset(Dataset(images[:: len(images) // labelled_count][:labelled_count]), Path(directory, "a.json"))
            with open_session(Path(directory)) as session:
                start = time.perf_counter()
                session.start_training()
                while (status := session.get_status())["progress"] is not None:
                    time.sleep(0.25)  # The page's polling interval.
                page = session.select_page()
                seconds = time.perf_counter() - start
        print(f"{name}: {len(page)} proposals after {seconds:.1f} s; {status['error'] or status['rounds'][0]}")


def print_median_time(title: str, function: Callable[[int], object]) -> None:
    times = [timeit.timeit(functools.partial(function, index), number=1) for index in range(9)]
    print(f"{title}: {1000 * statistics.median(times):.1f} ms")


@app.command("scale")
def measure_scale(image_count: int = 10_000) -> None:
    """Time the server's operations when each of `image_count` images has three boxes."""
    boxes = tuple(Box((x, 10, x + 20, 30)) for x in (0, 20, 40))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name, "images")
        write_images(directory, image_count, (320, 240), "jpeg")
        with Project(directory) as project:
            project.apply_edits([Edit(index, boxes, is_complete=True) for index in range(image_count)])
        start = time.perf_counter()
        with open_session(directory) as session:
            print(f"open: {time.perf_counter() - start:.2f} s")
            print_median_time("save an edit", lambda index: session.project.apply_edits([Edit(index, remove=boxes)]))
            print_median_time("status", lambda _: session.get_status())
            print_median_time("labels of an image", session.project.get_labels)


if __name__ == "__main__":
    app()
