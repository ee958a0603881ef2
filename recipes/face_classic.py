"""Train the bundled `face-classic` model: python -m recipes.face_classic [OUTPUT]

It reads the data under `HAARVEST_DATA`.
"""

import os
import sys
from pathlib import Path

import haarvest
from recipes.face import print_message

DEFAULT_OUTPUT = Path(__file__).parents[1] / "src/haarvest/models/face-classic.xml"
OPTIONS = {
    "seed": 0,
    "window_size": (22, 26),
    "object_size": (18, 23),
    "flip": True,
    "flip_vertical": False,
    "jitter": 0.4,
    "rotation": 3,
    "lighting": 0,
    "positive_count": 40_000,
    "negative_count": 30_000,
    "mining_pixel_count": 200_000_000,
    "candidate_count": 1200,
    "subsample_size": 6144,
    "boosting": "logit",
    "depth": 2,
    "final_depth": 3,
    # Many training faces are blurred or hidden. Rejecting them early is what makes the scan fast.
    "first_detection_rate": 0.92,
    "stage_detection_rate": 0.968,
    "stage_false_positive_rate": 0.4,
    "threshold_margin": 0,
    "final_stage_rate": 8e-4,
    "false_positive_rate": 1.5e-6,
    "weak_count": 1290,  # The XML file must stay under 1 MB.
    "validation_fraction": 0,
}


def main() -> None:
    directory = Path(os.environ["HAARVEST_DATA"])
    positives = [directory / "faces" / name for name in ("crops/wider.json", "crops/mtfl.json", "photos/truth.json")]
    output = sys.argv[1] if len(sys.argv) > 1 else DEFAULT_OUTPUT
    haarvest.train_cascade(positives, directory / "backgrounds", output=output, on_progress=print_message, **OPTIONS)


if __name__ == "__main__":
    main()
