"""Pascal VOC: one XML file per image. Coordinates are used as written."""

import contextlib
import functools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

lazy from lxml import etree

from haarvest.datasets.builder import Annotation, DatasetBuilder
from haarvest.datasets.formats.base import AnnotationFormat, PathAssigner
from haarvest.datasets.model import DEFAULT_LABEL, Dataset, LabelledImage, SplitName
from haarvest.datasets.parsing import Element, ParseError, is_true, parse_numbers, read_root_tag, read_xml
from haarvest.datasets.paths import FileFinder, find_image_directories, find_paths, read_path_list
from haarvest.datasets.splits import Split, find_split_lists, select_members
from haarvest.errors import OutputError
from haarvest.files import replace_atomically
from haarvest.imaging.files import IMAGE_SUFFIXES

# VOC has no ignored regions. Other readers skip an object of this name too, because it is written as difficult.
_IGNORED_NAME = "__ignore__"
_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(split_names: Mapping[Path, SplitName | None]) -> Dataset:
    """Read the VOC files that are the keys of `split_names`. An invalid file is reported and skipped."""
    builder, finder = DatasetBuilder(), FileFinder()
    index_images = functools.cache(_index_images)
    for path, split_name in split_names.items():
        with builder.skip_invalid():
            root = read_xml(path, "annotation")
            image_path = _find_image(root, path, finder, *index_images(path.parent))
            size = root.find("size")
            texts = () if size is None else (size.findtext(tag, "").strip() or "0" for tag in ("width", "height"))
            stated_size = parse_numbers(texts, "<size>", path, None) or (0, 0)
            if entry := builder.add_image(image_path, path, None if size is None else size.sourceline, stated_size):
                entry.split, annotations = split_name, []
                for element in root.iterchildren("object"):
                    with builder.skip_invalid(entry):
                        annotations.append(_parse_object(element, path))
                builder.add_annotations(entry, path, annotations)
    return builder.build("voc", list(split_names))


def list_image_set(path: Path, root: Path) -> list[Path]:
    """Return the XML files of the image names in `path`, a file in ImageSets/Main under `root`."""
    finder = FileFinder()
    directory = next(iter(find_paths(root, ["Annotations/"])), root / "Annotations")
    names = [line for _, line in read_path_list(path)]
    # In a list for one class, such as cat_train.txt, a flag follows each name. A name such as "photo 1" has none.
    if "_" in path.stem and all(matches := [re.fullmatch(r"(.*\S)\s+(?:-1|0|1)", name) for name in names]):
        names = [match[1] for match in matches if match]
    return [finder.find_exact(f"{name}.xml", directory) or directory / f"{name}.xml" for name in names]


def select_image_sets(paths: list[Path], directory: Path, split: Split | None) -> dict[Path, SplitName | None]:
    """Select the XML files of `split` by the image sets of each VOC root, at most two levels below `directory`."""
    split_names: dict[Path, SplitName | None] = dict.fromkeys(paths)
    for main in find_paths(directory, [f"{'*/' * depth}ImageSets/Main/" for depth in range(3)]):
        root = main.parents[1]
        members = {name: list_image_set(path, root) for name, path in find_split_lists(main).items()}
        items = [path for path in split_names if path.is_relative_to(root)]
        for path in items:
            del split_names[path]
        split_names |= select_members(items, members, split) if items else {}
    return split_names


def _index_images(directory: Path) -> tuple[list[Path], dict[str, list[Path]]]:
    """Return the directories that can hold the images of the XML files in `directory`, and their images by stem."""
    directories = [directory, *find_image_directories(directory), directory.resolve().parent]
    index: dict[str, list[Path]] = {}
    for image_directory in directories[:-1]:
        for path in sorted(image_directory.glob("*")):
            if path.suffix.lower() in IMAGE_SUFFIXES:
                index.setdefault(path.stem, []).append(path)
    return directories, index


def _find_image(
    root: Element, path: Path, finder: FileFinder, directories: list[Path], index: dict[str, list[Path]]
) -> Path:
    """Prefer the image with the XML file's stem: `<filename>` is stale once both files are renamed."""
    name, stated_path = (root.findtext(tag, "").strip() for tag in ("filename", "path"))
    if candidates := index.get(path.stem):
        return next((candidate for candidate in candidates if candidate.name == name), candidates[0])
    if image_path := finder.find_reference(stated_path, directories) or finder.find_reference(name, directories):
        return image_path
    raise ParseError.create(path, None, f"the image {name or path.stem} does not exist")


def _parse_object(element: Element, path: Path) -> Annotation:
    children = {child.tag: child for child in element}
    if "bndbox" not in children:
        raise ParseError.create(path, element.sourceline, "<object> has no <bndbox>")
    box = children["bndbox"]
    corners = {child.tag: child.text for child in box}
    xyxy = parse_numbers(map(corners.get, _CORNER_TAGS), "<bndbox>", path, box.sourceline)
    name, difficult = ((children[tag].text or "").strip() if tag in children else "" for tag in ("name", "difficult"))
    if name == _IGNORED_NAME:
        return Annotation(box.sourceline, xyxy, is_ignored=True)
    confidence = None
    with contextlib.suppress(KeyError, TypeError, ValueError):
        confidence = float(children["confidence"].text)
    label = name or DEFAULT_LABEL
    return Annotation(box.sourceline, xyxy, label, is_difficult=is_true(difficult), confidence=confidence)


def write_voc(images: Iterable[LabelledImage], directory: Path, overwrite: bool) -> None:
    """Write one file per image under `directory`, with whole-pixel coordinates, which most VOC readers require."""
    assigner = PathAssigner(directory, ".xml", None if overwrite else _list_confidence_flags)
    for image in images:
        path = assigner.assign_path(image.name)
        with _report_invalid_text(path):
            content = etree.tostring(_create_document(image), encoding="utf-8", pretty_print=True)
        with replace_atomically(path) as temporary:
            temporary.write_bytes(content)


def check_voc_output(image_names: Iterable[str], directory: Path) -> None:
    """Raise the error that `write_voc` would raise because of the images' names or the existing files."""
    assigner, element = PathAssigner(directory, ".xml", _list_confidence_flags), etree.Element("filename")
    for name in image_names:
        with _report_invalid_text(assigner.assign_path(name)):
            element.text = name


@contextlib.contextmanager
def _report_invalid_text(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        message = "XML cannot hold a control character or an undecodable byte in its file name or a label"
        raise OutputError(f"cannot write {path}: {message}. Use the coco format") from error


def _list_confidence_flags(path: Path) -> list[bool]:
    return [element.find("confidence") is not None for element in read_xml(path, "annotation").iterchildren("object")]


def _create_document(image: LabelledImage) -> Element:
    def add_elements(parent: Element, **texts: object) -> Element:
        for tag, text in texts.items():
            etree.SubElement(parent, tag).text = str(text)
        return parent

    def add_object(label: str, xyxy: Iterable[float], difficult: int) -> Element:
        element = etree.SubElement(root, "object")
        add_elements(element, name=label, pose="Unspecified", truncated=0, difficult=difficult)
        add_elements(etree.SubElement(element, "bndbox"), **dict(zip(_CORNER_TAGS, map(round, xyxy), strict=True)))
        return element

    name = Path(image.name)
    root = add_elements(etree.Element("annotation"), folder=name.parent.name, filename=name.name)
    if image.path is not None:
        add_elements(root, path=image.path)
    add_elements(etree.SubElement(root, "size"), width=image.size[0], height=image.size[1], depth=3)
    difficult_rows = set(image.difficult_rows)
    boxes = image.xyxy.astype(float).round(2).tolist()
    for row, (xyxy, detection) in enumerate(zip(boxes, image.detections, strict=True)):
        element = add_object(detection.label, xyxy, difficult=int(row in difficult_rows))
        if not math.isnan(detection.confidence):
            add_elements(element, confidence=round(detection.confidence, 6))
    for xyxy in image.ignored.tolist():
        add_object(_IGNORED_NAME, xyxy, difficult=1)
    return root


def _is_voc(path: Path) -> bool:
    if (tag := read_root_tag(path)) is None:
        raise ParseError.create(path, None, "is not XML")
    return tag == "annotation"


FORMAT = AnnotationFormat(
    "voc", (".xml",), lambda path, _: read_voc({path: None}), _is_voc, write_voc, check_voc_output
)
