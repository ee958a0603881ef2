"""Time reading and writing large generated data sets: python -m benchmarks.datasets [IMAGE_COUNT]

Reading includes checking every image's header and every box. There are five times as many crops as labelled images.
"""

import io
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from haarvest.datasets import Dataset, LabelledImage, read_dataset, write_dataset

IMAGE_SIZE = (320, 240)
BOXES = [[10 * index, 5 * index, 10 * index + 40, 5 * index + 50] for index in range(5)]


def write_images(directory: Path, count: int, size: tuple[int, int], format_name: str) -> list[Path]:
    """Write `count` copies of one image."""
    buffer = io.BytesIO()
    Image.fromarray(np.zeros((size[1], size[0], 3), np.uint8)).save(buffer, format_name)
    directory.mkdir()
    paths = [directory / f"{index}.{format_name}" for index in range(count)]
    for path in paths:
        path.write_bytes(buffer.getvalue())
    return paths


def print_time(title: str, function: Callable[..., object], *arguments: object) -> None:
    """Print the CPU time of one call."""
    start = time.process_time()
    function(*arguments)
    print(f"{title:<32}{time.process_time() - start:6.2f} s")


def main(image_count: int = 10_000) -> None:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        write_images(root / "crops", 5 * image_count, (48, 48), "png")
        print_time(f"read {5 * image_count:,} crops", read_dataset, root / "crops")
        paths = write_images(root / "images", image_count, IMAGE_SIZE, "jpeg")
        dataset = Dataset([LabelledImage.create(path, BOXES, size=IMAGE_SIZE) for path in paths])
        for format_name, output in (("coco", "truth.json"), ("voc", "voc"), ("yolo", "labels")):
            print_time(
                f"write {format_name}, {image_count:,} images", write_dataset, dataset, root / output, format_name
            )
            print_time(f"read {format_name}, {image_count:,} images", read_dataset, root / output)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
