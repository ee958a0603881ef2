"""Lists of images: OpenCV's info list (`path count x y width height ...`) and plain lists, one path per line."""

import re
from collections.abc import Sequence
from pathlib import Path

from haarvest.datasets.builder import Annotation, DatasetBuilder
from haarvest.datasets.formats.base import AnnotationFormat, ReadOptions
from haarvest.datasets.formats.yolo import find_label_files, read_yolo
from haarvest.datasets.model import Dataset
from haarvest.datasets.parsing import ParseError, parse_numbers
from haarvest.datasets.paths import FileFinder, read_path_list

type Lines = Sequence[tuple[int, str]]

# The path can contain spaces, so it ends at the first file extension after the last separator that a number follows.
# The directories match possessively, which keeps the time linear.
_INFO_PATTERN = re.compile(r"""((?:.*[/\\])?+.+?\.[A-Za-z]\w{1,4}["']?)\s+([-+]?\d.*)""")


def is_info_list(lines: Lines) -> bool:
    """Return whether a line has a box count after its path."""
    matches = (_INFO_PATTERN.fullmatch(line) for _, line in lines)
    return any(match and match[2].split()[0].isdecimal() for match in matches)


def _find_listed_file(finder: FileFinder, reference: str, list_path: Path, line: int) -> Path:
    """Resolve `reference` against the list's directory, as createsamples does, or the working directory."""
    name = reference[1:-1] if reference[0] == reference[-1] and reference[0] in "\"'" else reference
    if path := finder.find_reference(name, [list_path.parent, Path()]):
        return path
    raise ParseError.create(list_path, line, f"the image {name} does not exist")


def read_info_list(path: Path, lines: Lines) -> Dataset:
    """Read the `lines` of the info list at `path`."""
    builder, finder = DatasetBuilder(), FileFinder()
    for number, line in lines:
        with builder.skip_invalid():
            match = _INFO_PATTERN.fullmatch(line)
            if match is None:
                raise ParseError.create(path, number, f"expected `path count x y width height ...`: {line[:80]!r}")
            if entry := builder.add_image(_find_listed_file(finder, match[1], path, number), path, number):
                with builder.skip_invalid(entry):
                    builder.add_annotations(entry, path, _parse_boxes(match[2], path, number))
    return builder.build("info list", [path])


def read_image_list(path: Path, lines: Lines, *, is_crop: bool) -> Dataset:
    """Read a plain list as YOLO's train.txt if its images have label files, and else as crops or backgrounds."""
    builder, finder = DatasetBuilder(), FileFinder()
    line_numbers = {}
    for number, line in lines:
        with builder.skip_invalid():
            line_numbers[_find_listed_file(finder, line, path, number)] = number
    label_files = find_label_files(line_numbers)
    if any(label_files.values()):
        return Dataset.concatenate([builder.build("yolo", [path]), read_yolo(label_files)])
    for image_path, number in line_numbers.items():
        builder.add_unlabelled_image(image_path, path, number, is_crop=is_crop)
    return builder.build("crops" if is_crop else "backgrounds", [path])


def _parse_boxes(text: str, path: Path, number: int) -> list[Annotation]:
    count, *values = parse_numbers(text.split(), "`count x y width height ...`", path, number)
    if len(values) != 4 * count or not count.is_integer():
        message = f"the count {count:g} needs {4 * count:g} coordinates, but the line has {len(values)}"
        raise ParseError.create(path, number, message)
    boxes = (values[start : start + 4] for start in range(0, len(values), 4))
    return [Annotation(number, (x, y, x + width, y + height)) for x, y, width, height in boxes]


def _read_list(path: Path, options: ReadOptions) -> Dataset:
    lines = read_path_list(path)
    return read_info_list(path, lines) if is_info_list(lines) else read_image_list(path, lines, is_crop=options.is_crop)


FORMAT = AnnotationFormat(
    "info list", (".txt", ".lst", ".dat", ".info", ".idx"), _read_list, lambda path: is_info_list(read_path_list(path))
)
