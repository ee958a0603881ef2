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
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer

from benchmarks.common import describe_machine, get_data_directory
from benchmarks.datasets import write_images
from haarvest import Detector
from haarvest.datasets import Dataset, LabelledImage, read_dataset, write_dataset
from haarvest.evaluation import score_detections
from haarvest.evaluation.matching import IGNORED, match_detections
from haarvest.geometry.boxes import compute_iou
from haarvest.studio.frames import Frame
from haarvest.studio.labels import (
    MAX_DISTINCT_IOU,
    Box,
    BoxKind,
    Edit,
    apply_edit,
    create_labels,
    create_training_image,
)
from haarvest.studio.project import Project
from haarvest.studio.rounds import train_detector
from haarvest.studio.selection import Proposal, Ranking, create_proposals, group_boxes
from haarvest.studio.session import Session
from tests.studio.client import Client, serve_directory
from tests.studio.page import drag_mouse, launch_browser, wait_for_image

INITIAL_IMAGE_COUNT = 5
INITIAL_OBJECT_COUNT = 8


class Task(NamedTuple):
    """The budgets are the action counts, beyond the initial images, after which each strategy trains."""

    path: str
    label: str
    pool_count: int
    test_count: int
    seed_count: int
    review_budgets: tuple[int, ...]
    random_budgets: tuple[int, ...]


TASKS = {
    "platelets": Task("formats/voc-blood", "Platelets", 70, 50, 8, (24, 48), (24, 48, 112)),
    "wbc": Task("formats/voc-blood", "WBC", 70, 50, 8, (24, 48), (24, 48, 112)),
    "faces": Task("faces/photos", "face", 300, 250, 8, (24, 48, 96, 192), (48, 112, 208, 400)),
}


class Point(NamedTuple):
    action_count: int
    average_precision: float


def read_task(name: str) -> Dataset:
    return read_dataset(get_data_directory() / TASKS[name].path, TASKS[name].label)


def review_proposal(proposal: Proposal, truth: LabelledImage) -> BoxKind:
    """Return a careful person's answer. It is Unsure for a badly placed box, and in an ignored region."""
    xyxy = np.array([proposal.xyxy])
    outcome = match_detections(xyxy, truth)[0]
    if outcome >= 0:
        return "object"
    is_unsure = outcome == IGNORED or (compute_iou(xyxy, truth.xyxy) > MAX_DISTINCT_IOU).any()
    return "ignored" if is_unsure else "rejected"


class Simulation:
    """A person who labels `pool`, in its order or by review. A drag and a key press are one action each."""

    def __init__(self, pool: list[LabelledImage], test: Dataset, seed: int) -> None:
        self.pool, self.test, self.seed = pool, test, seed
        self.labels: dict[int, LabelledImage] = {}
        self.inferred: list[Proposal] = []
        self.action_count = 0

    def label_image(self) -> None:
        """Draw each box of the next image and press Complete. Its ignored regions cost nothing."""
        image = self.pool[len(self.labels)]
        self.labels[len(self.labels)] = image
        self.action_count += len(image.xyxy) + 1

    def add_boxes(self, labels: dict[int, LabelledImage], index: int, boxes: tuple[Box, ...]) -> None:
        labels[index] = apply_edit(labels.get(index) or create_labels(Frame(self.pool[index].size)), Edit(index, boxes))

    def review_proposals(self, detector: Detector, action_count: int) -> None:
        """Answer pages of the proposals of `detector`, with one key each, up to `action_count` actions in total."""
        candidates = [
            proposal
            for index, image in enumerate(self.pool)
            for proposal in create_proposals(index, detector.detect(image.read_pixels()))
        ]
        while self.action_count < action_count and (
            page := Ranking(candidates, self.labels, self.inferred).select_page()
        ):
            for proposal in page:
                box = Box(proposal.xyxy, review_proposal(proposal, self.pool[proposal.index]))
                self.add_boxes(self.labels, proposal.index, (box,))
            self.action_count += len(page)
        self.inferred = Ranking(candidates, self.labels, self.inferred).infer_objects()

    def run_round(self) -> tuple[Detector, Point]:
        """Train as the studio does, except that no image is held out, and measure on the test images."""
        labels = dict(self.labels)
        for index, boxes in group_boxes(self.inferred).items():
            self.add_boxes(labels, index, boxes)
        images = [
            dataclasses.replace(create_training_image(image, "", "object"), path=None, pixels=self.pool[index].pixels)
            for index, image in labels.items()
        ]
        detector = train_detector(Dataset(images), threads=1, seed=self.seed)
        detections = [detector.detect(image.read_pixels()) for image in self.test]
        return detector, Point(self.action_count, score_detections(self.test, detections).average_precision)


def simulate_seed(name: str, seed: int) -> dict[str, list[Point]]:
    """Return each strategy's curve. Both start from the same images and model."""
    task, images = TASKS[name], read_task(name).images
    images = [images[index] for index in np.random.default_rng(seed).permutation(len(images))]
    images = [dataclasses.replace(image, pixels=image.read_gray()) for image in images]
    review = Simulation(images[-task.pool_count :], Dataset(images[: task.test_count]), seed)
    while len(review.labels) < INITIAL_IMAGE_COUNT or review.action_count - len(review.labels) < INITIAL_OBJECT_COUNT:
        review.label_image()
    detector, initial = review.run_round()
    random = copy.copy(review)
    random.labels = dict(review.labels)
    curves = {"random": [initial], "review": [initial]}
    for budget in task.random_budgets:
        while random.action_count < initial.action_count + budget and len(random.labels) < task.pool_count:
            random.label_image()
        curves["random"].append(random.run_round()[1])
    for budget in task.review_budgets:
        review.review_proposals(detector, initial.action_count + budget)
        detector, point = review.run_round()
        curves["review"].append(point)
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
def compare_strategies(task_names: list[str], first_seed: int = 10) -> None:
    """Print the mean curves, and the actions that each strategy takes to each point of the random one."""
    for name in task_names:
        seeds = range(first_seed, first_seed + TASKS[name].seed_count)
        with ProcessPoolExecutor() as executor:
            runs = list(executor.map(functools.partial(simulate_seed, name), seeds))
        curves = {strategy: np.array([run[strategy] for run in runs]) for strategy in runs[0]}
        for strategy, points in curves.items():
            errors = points[..., 1].std(axis=0, ddof=1) / np.sqrt(len(runs))
            cells = (f"{n:.0f}: {ap:.3f} ± {e:.3f}" for (n, ap), e in zip(points.mean(axis=0), errors, strict=True))
            print(f"{name}, {strategy} (actions: mean AP ± standard error): {'; '.join(cells)}")
        review, random = (curves[strategy].mean(axis=0).T for strategy in ("review", "random"))
        for target in random[1, 1:]:
            costs = compute_cost(*review, target), compute_cost(*random, target)
            print(f"{name}, AP {target:.3f}: review takes {costs[0]:.0f} actions, random {costs[1]:.0f}", flush=True)


@app.command("latency")
def measure_latency(task_names: list[str], labelled_count: int = 50) -> None:
    """Print the time from Train to a page of proposals, in a new session."""
    print(describe_machine())
    for name in task_names:
        with tempfile.TemporaryDirectory() as directory:
            images = [dataclasses.replace(i, path=Path(shutil.copy(i.path, directory))) for i in read_task(name)]
            write_dataset(Dataset(images[:: len(images) // labelled_count][:labelled_count]), Path(directory, "a.json"))
            with Project(directory) as project, contextlib.closing(Session(project)) as session:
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


def measure_page(client: Client) -> None:
    """Time gestures in Chromium, each until its result shows. The figures include Playwright's own delays."""
    with launch_browser() as browser:
        page = browser.new_page()
        names = client.call_api("images")

        def load_page(_: int) -> None:
            page.goto(client.url)
            wait_for_image(page, names[0])

        def open_next_image(index: int) -> None:
            page.keyboard.press("ArrowRight")
            wait_for_image(page, names[index + 1])

        def draw_box(index: int) -> None:
            drag_mouse(page, 30 * index + 5, 100, 30 * index + 25, 120)
            page.wait_for_function(f"() => document.querySelectorAll('#editor rect.object').length == {index + 4}")

        def filter_list(index: int) -> None:
            page.get_by_placeholder("Filter by name").fill(names[-1 - index])
            page.get_by_title(names[-1 - index]).wait_for()

        for gesture in (load_page, open_next_image, draw_box, filter_list):
            print_median_time(gesture.__name__, gesture)


@app.command("scale")
def measure_scale(image_count: int = 10_000) -> None:
    """Time the server and the page when each of `image_count` images has three boxes."""
    boxes = tuple(Box((x, 10, x + 20, 30)) for x in (0, 20, 40))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name, "images")
        write_images(directory, image_count, (320, 240), "jpeg")
        with Project(directory) as project:
            project.apply_edits([Edit(index, boxes, is_complete=True) for index in range(image_count)])
        start = time.perf_counter()
        with serve_directory(directory) as client:
            print(f"open: {time.perf_counter() - start:.2f} s")
            edit = {"is_complete": False}
            print_median_time("save an edit", lambda i: client.call_api("edits", "POST", [edit | {"index": i}]))
            print_median_time("status", lambda _: client.call_api("status"))
            measure_page(client)
    confidences = np.random.default_rng(0).random((2000, 50)).tolist()
    candidates = [
        Proposal(i, (x, 0, x + 1, 1), value) for i, row in enumerate(confidences) for x, value in enumerate(row)
    ]
    print_median_time(f"a page from {len(candidates):,} candidates", lambda _: Ranking(candidates, {}).select_page())


if __name__ == "__main__":
    app()
