"""Images without annotation files: crops, backgrounds, and directory pairs such as Cascade Trainer GUI's p/ and n/."""

from collections.abc import Iterable
from pathlib import Path

from haarvest.datasets.builder import DatasetBuilder
from haarvest.datasets.model import Dataset, normalize_label

POSITIVE_NAMES = ("p", "pos", "positive", "positives", "positive_images")
NEGATIVE_NAMES = ("n", "neg", "negative", "negatives", "negative_images", "bg", "background", "backgrounds")


def find_subdirectories(directory: Path, names: Iterable[str]) -> list[Path]:
    """Return the subdirectories of `directory` that have one of `names`, in any case."""
    names = {normalize_label(name).lower() for name in names}
    return sorted(path for path in directory.glob("*/") if normalize_label(path.name).lower() in names)


def read_unlabelled_images(paths: Iterable[Path], source: Path, *, is_crop: bool) -> Dataset:
    """Read each of `paths` as one bare object if `is_crop`, and otherwise as background."""
    builder = DatasetBuilder()
    for path in paths:
        builder.add_unlabelled_image(path, source, None, is_crop=is_crop)
    return builder.build("crops" if is_crop else "backgrounds", [])
