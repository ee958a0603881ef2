"""Compare raw and grouped boxes with OpenCV's, on 20 photos with varied parameters: python -m benchmarks.parity"""

import cv2
import numpy as np

from benchmarks.common import describe_machine, list_cascades, read_photos
from haarvest import Cascade, opencv

PHOTO_COUNT = 20


def main() -> None:
    cv2.setNumThreads(1)
    print(describe_machine())
    rng, photos, totals = np.random.default_rng(0), read_photos(PHOTO_COUNT), np.zeros(3, int)
    for path in list_cascades():
        if not Cascade.load(path).stages.is_chain:
            print(f"{path.name:42} not compared: OpenCV runs this tree of stages as a chain")
            continue
        classifiers, counts = (opencv.CascadeClassifier(path), cv2.CascadeClassifier(path)), np.zeros(3, int)
        for photo in photos:
            options = {
                "scaleFactor": rng.uniform(1.05, 1.4),
                "minSize": (int(rng.choice([0, 0, 30, 60])),) * 2,
                "maxSize": (int(rng.choice([0, 0, 0, 150])),) * 2,
            }
            raw = [c.detectMultiScale3(photo, minNeighbors=0, outputRejectLevels=True, **options) for c in classifiers]
            options["minNeighbors"] = int(rng.integers(1, 5))
            grouped = [classifier.detectMultiScale2(photo, **options) for classifier in classifiers]
            pairs = zip(raw[0] + grouped[0], raw[1] + grouped[1], strict=True)
            is_equal = all(np.array_equal(*pair, equal_nan=True) for pair in pairs)  # A stage sum can be NaN.
            counts += [len(raw[1][0]), len(grouped[1][0]), not is_equal]
        print("{:42} {:6} raw {:4} grouped {:2} photos differ".format(path.name, *counts), flush=True)
        totals += counts
    print("{:42} {:6} raw {:4} grouped {:2} photos differ".format("Total", *totals))
    raise SystemExit(int(totals[2] > 0))


if __name__ == "__main__":
    main()
