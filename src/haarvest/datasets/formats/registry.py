"""The annotation formats. A new format needs its own module and an entry in `FORMATS`."""

from pathlib import Path

from haarvest.datasets.formats import coco, imglab, lists, vec, voc, yolo
from haarvest.datasets.formats.base import AnnotationFormat
from haarvest.datasets.parsing import ParseError

FORMATS = {each.name: each for each in (coco.FORMAT, yolo.FORMAT, voc.FORMAT, imglab.FORMAT, vec.FORMAT, lists.FORMAT)}
MALFORMED = "malformed"


def _list_candidates(path: Path) -> list[AnnotationFormat]:
    suffix = path.suffix.lower()
    return [each for each in FORMATS.values() if suffix in each.suffixes]


def recognize_format(path: Path) -> str | None:
    """Return the name of the format that the file's content has, `MALFORMED` if it cannot be parsed, or `None`."""
    try:
        return next((each.name for each in _list_candidates(path) if each.is_match and each.is_match(path)), None)
    except ParseError:
        return MALFORMED


def select_format(path: Path) -> AnnotationFormat:
    """Return the format to read `path` in. If none matches, it is the last with that suffix, or else a list."""
    *others, fallback = _list_candidates(path) or [lists.FORMAT]
    return FORMATS.get(recognize_format(path) or "", fallback) if others else fallback
