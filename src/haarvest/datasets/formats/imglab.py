"""dlib's imglab XML: one file that lists images, each with boxes, optional labels and named parts."""

import math
from pathlib import Path

from haarvest.datasets.builder import Annotation, DatasetBuilder, check_keypoint_count
from haarvest.datasets.formats.base import AnnotationFormat
from haarvest.datasets.model import DEFAULT_LABEL, Dataset
from haarvest.datasets.parsing import Element, is_true, parse_numbers, read_root_tag, read_xml
from haarvest.datasets.paths import FileFinder


def read_imglab(path: Path) -> Dataset:
    """Read the imglab file at `path`. Parts become keypoints, in the natural order of their names."""
    root = read_xml(path, "dataset")
    part_names = sorted({part.get("name", "") for part in root.iter("part")}, key=lambda name: (len(name), name))
    check_keypoint_count(len(part_names), path, None)
    builder, finder = DatasetBuilder(), FileFinder()
    for image in root.iter("image"):
        name, line = image.get("file", "").strip(), image.sourceline
        image_path = finder.find_reference(name, [path.parent])
        if image_path is None:
            builder.report(path, line, f"the image {name} does not exist")
            continue
        with builder.skip_invalid():
            size = parse_numbers((image.get("width", "0"), image.get("height", "0")), "<image>", path, line)
            if entry := builder.add_image(image_path, path, line, size):
                annotations = []
                for box in image.iterchildren("box"):
                    with builder.skip_invalid(entry):
                        annotations.append(_parse_box(box, part_names, path))
                builder.add_annotations(entry, path, annotations)
    return builder.build("imglab", [path])


def _parse_box(box: Element, part_names: list[str], path: Path) -> Annotation:
    x, y, width, height = parse_numbers(map(box.get, ("left", "top", "width", "height")), "<box>", path, box.sourceline)
    parts = {
        part.get("name", ""): parse_numbers(map(part.get, "xy"), "<part>", path, part.sourceline)
        for part in box.iterchildren("part")
    }
    return Annotation(
        box.sourceline,
        (x, y, x + width, y + height),
        box.findtext("label", "").strip() or DEFAULT_LABEL,
        is_true(box.get("ignore")),
        [parts.get(name, (math.nan, math.nan)) for name in part_names] if parts else (),
    )


FORMAT = AnnotationFormat(
    "imglab", (".xml",), lambda path, _: read_imglab(path), lambda path: read_root_tag(path) == "dataset"
)
