"""Training, validation and test splits: recognition by name or by list, and selection."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Literal, cast

from haarvest.datasets.model import Dataset, LabelledImage, SplitName

type Split = Literal["train", "test"]
"""The split to read. "test" selects the validation split, or else the test split."""

_SPLIT_WORD = r"(train|val|test)(?:ing|id|idation)?"
_FILE_PATTERN = re.compile(rf"(?<![a-z]){_SPLIT_WORD}(?![a-z])")
# CVAT's directories are named like obj_train_data.
_DIRECTORY_PATTERN = re.compile(rf"(?:obj_)?{_SPLIT_WORD}(?:[ _-]?(?:\d+|set|data|images|labels))?")


def parse_split_name(word: str) -> SplitName | None:
    """Return the split that `word` names, such as "val" for "Validation"."""
    return _get_matched_split(re.fullmatch(_SPLIT_WORD, word.lower()))


def get_file_split(name: str) -> SplitName | None:
    """Return the split whose name is a word of the file name, as in instances_val2017.json."""
    return _get_matched_split(_FILE_PATTERN.search(name.lower()))


def get_directory_split(relative_directory: PurePath) -> SplitName | None:
    """Return the split that a component of the path names, as in images/val2017."""
    matches = map(_DIRECTORY_PATTERN.fullmatch, map(str.lower, relative_directory.parts))
    return _get_matched_split(next(filter(None, matches), None))


def _get_matched_split(match: re.Match[str] | None) -> SplitName | None:
    return cast("SplitName", match[1]) if match else None


def find_split_lists(directory: Path) -> dict[SplitName, Path]:
    """Return the non-empty lists of images in `directory`, such as train.txt and Validation.txt."""
    paths = sorted(directory.glob("[tv]*.txt", case_sensitive=False), reverse=True)
    paths = [path for path in paths if path.is_file() and path.stat().st_size]
    lists = {name: path for path in paths if (name := parse_split_name(path.stem))}
    joined = next((path for path in paths if path.stem.lower() == "trainval"), None)
    if joined and "train" not in lists and ("test" in lists or "val" not in lists):
        lists.pop("val", None)
        lists["train"] = joined
    return lists


def select_split[T](items: Sequence[T], get_split: Callable[[T], str | None], split: Split | None) -> list[T]:
    """Drop the items of other splits, if there are several. Items without a split are kept."""
    names = [get_split(item) for item in items]
    held_out = next((name for name in ("val", "test") if name in names), None)
    if split is None or held_out is None:
        return list(items)
    kept = (None, "train" if split == "train" else held_out)
    return [item for item, name in zip(items, names, strict=True) if name in kept] or list(items)


def select_members[T](
    items: Iterable[T], members: Mapping[SplitName, Sequence[T]], split: Split | None
) -> dict[T, SplitName | None]:
    """Map the items of `split` to their split names. `members` lists the items of each split; "train" has priority.

    Without a validation or test split, all `items` are selected. Without a training split, the unlisted ones form it.
    """
    order: tuple[SplitName, ...] = ("test", "val", "train")
    names = {item: name for name in order for item in members.get(name, ())}
    if split is not None and (held_out := members.get("val") or members.get("test")):
        items = list(items)
        training = members.get("train") or [item for item in items if item not in names] or items
        items = training if split == "train" else held_out
    return {item: names.get(item) for item in items}


def assign_splits(dataset: Dataset, get_split: Callable[[Path], SplitName | None]) -> Dataset:
    """Return `dataset` with `get_split(image.path)` as the split of each image that has none."""

    def assign_split(image: LabelledImage) -> LabelledImage:
        name = None if image.split or image.path is None else get_split(image.path)
        return dataclasses.replace(image, split=name) if name else image

    return dataclasses.replace(dataset, images=list(map(assign_split, dataset)))
