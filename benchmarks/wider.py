"""Measure a face detector on the WIDER FACE validation set: python -m benchmarks.wider [--model MODEL | --yunet FILE]

It reads `faces/wider_validation` under `HAARVEST_DATA`. All figures are in percent. As in the benchmark's protocol,
boxes are not aligned, and a detection belongs to the face that it overlaps most, at an IoU of at least 0.5. It is a
false positive if there is no such face, or if a more confident detection has that face. The easy, medium and hard
subsets ignore the detections of other faces. Average precision uses every threshold; the official code samples 1,000.
"""

import argparse
import csv
import dataclasses
import functools
import itertools
import json
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat

import haarvest
from benchmarks.common import get_data_directory
from benchmarks.peers import YUNET_DEFAULT_CONFIDENCE, YUNET_HELP, Detect, create_yunet
from haarvest.batch.results import Record, open_output, serialize_detections
from haarvest.geometry.boxes import compute_iou, convert_to_xyxy
from haarvest.overwrite import check_output

SUBSETS = ("easy", "medium", "hard")
ATTRIBUTES = {
    "pose": ("typical", "atypical"),
    "occlusion": ("none", "partial", "heavy"),
    "blur": ("none", "normal", "heavy"),
    "illumination": ("normal", "extreme"),
}
HEIGHT_EDGES = (0, 16, 24, 32, 48, 96, 192, np.inf)
MIN_GROUP_HEIGHT = 32  # Attributes and skin tones are compared from this height on, since size decides below it.
TONE_GROUPS = ("I-II", "III-IV", "V-VI")  # Fitzpatrick types, as annotators perceived them
TONE_HEIGHT_EDGES = (MIN_GROUP_HEIGHT, 48, 96, np.inf)
COMMON_PRECISION = 0.95  # The operating point at which detectors are compared.
MIN_IOU = 0.5
INCLUSIVE_CORNERS = np.array([0, 0, 1, 1])  # The protocol counts the pixels at x1 and y1 as inside a box.

type Mask = NDArray[np.bool_]


@dataclasses.dataclass(frozen=True)
class Truth:
    """The labelled faces of all images, one per row.

    Attributes:
        rows: The rows of each image, by its file's stem.
        labels: The value of each face for each of `ATTRIBUTES`, and for "invalid".
        groups: The members of each of `SUBSETS` and `TONE_GROUPS`.
    """

    xyxy: NDArray[np.float64]
    rows: dict[str, range]
    labels: dict[str, NDArray[np.uint8]]
    groups: dict[str, Mask]

    def select_heights(self, low: float, high: float = np.inf) -> Mask:
        heights = self.xyxy[:, 3] - self.xyxy[:, 1]
        return (low <= heights) & (heights < high)


class Matches(NamedTuple):
    """All detections, best first, with their faces' rows or -1. `is_scored` marks the faces of the searched images."""

    confidence: NDArray[np.float64]
    face_rows: NDArray[np.intp]
    is_true: Mask
    is_scored: Mask

    def find_faces(self, detection_count: int) -> Mask:
        """Return which faces the best `detection_count` detections find."""
        return np.isin(np.arange(len(self.is_scored)), self.face_rows[:detection_count])


def get_wider_directory() -> Path:
    return get_data_directory() / "faces/wider_validation"


def list_wider_images(step: int = 1) -> list[Path]:
    if not (paths := sorted(get_wider_directory().glob("*.jpg"))):
        raise SystemExit(f"{get_wider_directory()} has no images; see docs/benchmarks.md.")
    return paths[::step]


def list_cells(events: NDArray[np.object_]) -> list[np.ndarray]:
    """Return one array per image from a MATLAB cell array of events, each a cell array of images."""
    return [cell for event in events.ravel() for cell in event.ravel()]


def read_truth(directory: Path) -> Truth:
    variables = loadmat(directory / "wider_face_val.mat")
    boxes, stems = list_cells(variables["face_bbx_list"]), [name.item() for name in list_cells(variables["file_list"])]
    offsets = np.cumsum([0, *map(len, boxes)]).tolist()
    rows = dict(zip(stems, itertools.starmap(range, itertools.pairwise(offsets)), strict=True))
    labels = {
        name: np.concatenate(list_cells(variables[f"{name}_label_list"])).ravel() for name in (*ATTRIBUTES, "invalid")
    }
    groups = {name: np.zeros(offsets[-1], np.bool_) for name in (*SUBSETS, *TONE_GROUPS)}
    for subset in SUBSETS:
        members = list_cells(loadmat(directory / f"wider_{subset}_val.mat")["gt_list"])
        for stem, numbers in zip(stems, members, strict=True):
            groups[subset][rows[stem].start + numbers.ravel().astype(np.intp) - 1] = True  # MATLAB counts from 1.
    group_of_tone = {tone: group for group in TONE_GROUPS for tone in group.split("-")}
    with (directory / "demographics_val.csv").open(encoding="utf-8", newline="") as file:
        for face in csv.DictReader(file):
            if group := group_of_tone.get(face["perceived_skin"]):
                groups[group][rows[Path(face["file"]).stem][int(face["face"])]] = True
    return Truth(convert_to_xyxy(np.concatenate(boxes).astype(np.float64)), rows, labels, groups)


def match_records(truth: Truth, records: Iterable[Record]) -> Matches:
    confidences, face_rows, is_scored = [], [], np.zeros(len(truth.xyxy), np.bool_)
    for record in records:
        rows = truth.rows[Path(record["image"]).stem]
        is_scored[rows] = True
        xyxy = np.reshape([row["xyxy"] for row in record["detections"]], (-1, 4))
        iou = compute_iou(xyxy + INCLUSIVE_CORNERS, truth.xyxy[rows] + INCLUSIVE_CORNERS)
        face_rows.append(np.where(iou.max(axis=1) >= MIN_IOU, rows.start + iou.argmax(axis=1), -1))
        confidences.append([row["confidence"] for row in record["detections"]])
    confidence = np.concatenate(confidences)
    order = np.argsort(-confidence, kind="stable")
    ranked_rows, is_first = np.concatenate(face_rows)[order], np.zeros(len(order), np.bool_)
    is_first[np.unique(ranked_rows, return_index=True)[1]] = True
    return Matches(confidence[order], ranked_rows, is_first & (ranked_rows >= 0), is_scored)


def compute_precisions(is_true: Mask) -> NDArray[np.float64]:
    """Return the precision of the best 1, 2, ... detections."""
    return np.cumsum(is_true) / np.arange(1, len(is_true) + 1)


def compute_average_precision(matches: Matches, is_counted: Mask) -> float:
    """Return the area under the upper envelope of the precision-recall curve of the faces in `is_counted`."""
    is_true = matches.is_true[(matches.face_rows < 0) | is_counted[matches.face_rows]]
    envelope = np.maximum.accumulate(compute_precisions(is_true)[::-1])[::-1]
    return envelope[is_true].sum() / (is_counted & matches.is_scored).sum()


def list_recall_groups(truth: Truth) -> Iterator[tuple[str, list[Mask]]]:
    """Yield the name of each group of faces with its strata. Its recall is the mean of theirs."""
    is_valid = truth.labels["invalid"] == 0
    for low, high in itertools.pairwise(HEIGHT_EDGES):
        yield f"height {low} to {high}", [is_valid & truth.select_heights(low, high)]
    is_large = is_valid & truth.select_heights(MIN_GROUP_HEIGHT)
    yield f"from {MIN_GROUP_HEIGHT} px: all", [is_large]
    for attribute, names in ATTRIBUTES.items():
        for value, name in enumerate(names):
            yield f"  {attribute} {name}", [is_large & (truth.labels[attribute] == value)]
    for group in TONE_GROUPS:  # Equal weights for the heights keep a group's face sizes out of its recall.
        bands = itertools.starmap(truth.select_heights, itertools.pairwise(TONE_HEIGHT_EDGES))
        yield f"  skin tones {group}", [truth.groups[group] & band for band in bands]


def print_figures(truth: Truth, matches: Matches, min_confidence: float) -> None:
    figures = (f"{name} {100 * compute_average_precision(matches, truth.groups[name]):.1f}" for name in SUBSETS)
    print(f"average precision: {', '.join(figures)}")
    precise_counts = 1 + np.flatnonzero(compute_precisions(matches.is_true) >= COMMON_PRECISION)
    counts = int((matches.confidence >= min_confidence).sum()), int(precise_counts.max(initial=0))

    def print_row(name: str, face_count: object, cells: Iterable[str]) -> None:
        print(f"{name:24}{face_count:>7}{''.join(f'{cell:>15}' for cell in cells)}")

    print_row("", "faces", ["threshold", f"{COMMON_PRECISION:.0%} precision"])
    print_row("min_confidence", "", [f"{min_confidence:.3f}", f"{matches.confidence[: counts[1]].min(initial=1):.3f}"])
    print_row("precision", "", (f"{100 * matches.is_true[:count].mean():.1f}" if count else "-" for count in counts))
    found = list(map(matches.find_faces, counts))
    for name, strata in list_recall_groups(truth):
        strata = [stratum & matches.is_scored for stratum in strata]
        if all(stratum.any() for stratum in strata):
            recalls = (np.mean([is_found[stratum].mean() for stratum in strata]) for is_found in found)
            print_row(name, np.sum(strata), (f"{100 * recall:.1f}" for recall in recalls))


@functools.cache
def load_detector(model: str, yunet_path: Path | None, min_size: float | None) -> Detect:
    if yunet_path is None:
        return haarvest.Detector(model, min_size=min_size, min_confidence=0, threads=1).detect
    cv2.setNumThreads(1)
    return create_yunet(yunet_path)


def detect_file(arguments: argparse.Namespace, path: Path) -> Record:
    detections = load_detector(arguments.model, arguments.yunet, arguments.min_size)(haarvest.read_image(path))
    return {"image": str(path), "detections": serialize_detections(dataclasses.replace(detections, keypoints=None))}


def generate_records(arguments: argparse.Namespace) -> Iterator[Record]:
    """Yield a record per image, and report the progress. Each process decodes one image at a time."""
    paths, start = list_wider_images(arguments.step), time.perf_counter()
    with ProcessPoolExecutor(arguments.processes) as executor:
        results = executor.map(functools.partial(detect_file, arguments), paths, buffersize=64)
        for count, record in enumerate(results, 1):
            if count % 500 == 0 or count == len(paths):
                print(f"{count} of {len(paths)} images, {time.perf_counter() - start:.0f} s", file=sys.stderr)
            yield record


def read_records(path: Path) -> Iterator[Record]:
    with path.open(encoding="utf-8") as file:
        yield from map(json.loads, file)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    detector, files = parser.add_mutually_exclusive_group(), parser.add_mutually_exclusive_group()
    detector.add_argument("--model", default="face")
    detector.add_argument("--yunet", type=Path, help=f"measure YuNet instead: {YUNET_HELP}")
    parser.add_argument("--min-size", type=float, help="the option of the model")
    parser.add_argument("--min-confidence", type=float, help="the threshold to report; by default the detector's")
    parser.add_argument("--step", type=int, default=1, help="search only every STEP-th image")
    parser.add_argument("--processes", type=int, help="by default one per CPU")
    files.add_argument("--save", type=Path, help="write the detections as `haarvest detect --format jsonl` does")
    files.add_argument("--load", type=Path, help="score such a file instead of running the detector")
    arguments = parser.parse_args()
    if arguments.min_size is not None and (arguments.yunet or arguments.load):
        parser.error("--min-size cannot apply to --yunet or --load")
    if arguments.step != 1 and arguments.load:
        parser.error("--step cannot apply to --load")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if (threshold := arguments.min_confidence) is None:
        is_yunet = arguments.yunet is not None
        threshold = YUNET_DEFAULT_CONFIDENCE if is_yunet else haarvest.Detector(arguments.model).options.min_confidence
    truth = read_truth(get_wider_directory())
    if arguments.save:
        check_output(arguments.save, "detect")
        with open_output(arguments.save) as stream:
            stream.writelines(json.dumps(record) + "\n" for record in generate_records(arguments))
    path = arguments.load or arguments.save
    print_figures(truth, match_records(truth, read_records(path) if path else generate_records(arguments)), threshold)


if __name__ == "__main__":
    main()
