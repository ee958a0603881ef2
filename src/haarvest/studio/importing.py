"""The user's own annotations, with the split of each image."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from haarvest.datasets import Dataset, read_annotations
from haarvest.datasets.paths import Split
from haarvest.files import PathLike
from haarvest.studio.labels import HeldOutSplit

_PARTS: tuple[tuple[Split | None, HeldOutSplit | None], ...] = (("train", None), ("test", "val"), (None, "test"))


class Annotations(NamedTuple):
    """`splits` has the resolved path of each image that `train_cascade` would not read."""

    dataset: Dataset
    splits: dict[Path, HeldOutSplit | None]


def read_all_splits(path: PathLike, *, allow_detections: bool) -> Annotations:
    """Read the images that training reads, then those that evaluation reads, then the rest.

    Only the first part can have a fatal problem: splits in separate files, for example, cannot be read as a whole.
    """
    parts, splits = [], dict[Path, HeldOutSplit | None]()
    for split, name in _PARTS:
        part = read_annotations(path, split=split, strict=False, allow_detections=allow_detections)
        is_unreadable = any(problem.is_fatal for problem in part.problems)
        if split == "train" and (is_unreadable or part.format == "crops"):
            return Annotations(part, {})
        if split is None and is_unreadable:
            break
        images = [(image.path.resolve(), image) for image in part if image.path]
        problems = [problem._replace(is_fatal=False) for problem in part.problems]
        new_images = [image for image_path, image in images if image_path not in splits]
        parts.append(dataclasses.replace(part, images=new_images, problems=problems))
        splits = {image_path: name for image_path, _ in images} | splits
    dataset = Dataset.concatenate(parts)
    dataset = dataclasses.replace(dataset, problems=list(dict.fromkeys(dataset.problems)), format=parts[0].format)
    return Annotations(dataset, {image_path: name for image_path, name in splits.items() if name})
