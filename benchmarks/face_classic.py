"""Measure `face-classic` beside frontalface_alt2, both run by OpenCV: python -m benchmarks.face_classic SECTION...

It reads the data under `HAARVEST_DATA`. Recall is in percent, ranked by neighbor count, after box alignment.
"""

import argparse

import cv2

from benchmarks.face_speed import print_times
from benchmarks.faces import print_breakdown, print_recalls, read_set
from benchmarks.peers import create_opencv_cascade
from haarvest.cascade.files import resolve_model_path

DEFAULT_NEIGHBOR_COUNT = 4  # OpenCV's default minNeighbors=3 keeps groups of this many hits.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=["fddb", "validation", "speed"])
    parser.add_argument("--model", default="face-classic")
    parser.add_argument("--peers", action="store_true", help="also measure the recall of frontalface_alt2")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    detect, peer = create_opencv_cascade(resolve_model_path(arguments.model)), create_opencv_cascade()
    for section in arguments.sections:
        if section == "speed":
            photos = [image.pixels for image in read_set("fddb", step=30)]
            print_times("FDDB", {"frontalface_alt2": peer, "face-classic": detect}, photos, repeat_count=2)
            continue
        print(f"{section}:")
        dataset = read_set(section)
        print_breakdown(print_recalls("face-classic", dataset, detect, DEFAULT_NEIGHBOR_COUNT))
        if arguments.peers:
            print_recalls("frontalface_alt2", dataset, peer, DEFAULT_NEIGHBOR_COUNT)


if __name__ == "__main__":
    main()
