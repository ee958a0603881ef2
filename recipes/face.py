"""Train the bundled `face` model: python -m recipes.face [OUTPUT]

It reads the data under `HAARVEST_DATA`.
"""

import dataclasses
from pathlib import Path

import numpy as np

from haarvest.datasets import LabelledImage
from recipes.faces import sources, synthesis
from recipes.faces.teacher import Teacher
from recipes.faces.training import Scoring, run_recipe

KEYPOINT_VALIDATION_SHEET, KEYPOINT_TEST_SHEET = "mtfl_11.jpg", "mtfl_12.jpg"  # Neither is trained on.
FAIRFACE_COUNT, FAIRFACE_HARD_COUNT, MARKED_HARD_COUNT = 20_000, 3000, 7000
STEP_COUNT = 52_000
SCORING = Scoring((1.69, -5.5), -2.3, (1.45, 0.0, 1.2), (96.0, 1.0), 0.7)


def remove_keypoints(image: LabelledImage) -> LabelledImage:
    """The teacher's keypoints are far less exact than the marked ones."""
    return dataclasses.replace(image, keypoints=None)


def collect_images(data_directory: Path) -> list[LabelledImage]:
    directory, teacher, rng = data_directory / "faces", Teacher(data_directory), np.random.default_rng(0)
    wider = sources.read_full_photos(directory / "wider_train/truth.json")
    mtfl = sources.read_sheets(directory / "crops/mtfl.json", {KEYPOINT_VALIDATION_SHEET, KEYPOINT_TEST_SHEET})
    photos = sources.label_permissive_photos(directory, teacher)
    photos += sources.label_photos(data_directory / "backgrounds", teacher, (400, 640))
    cells, backgrounds = synthesis.cut_cells(wider), synthesis.select_backgrounds(photos)
    crops = synthesis.select_crops(sources.label_crops(directory / "fairface_train", teacher), FAIRFACE_COUNT, rng)
    fairface = synthesis.add_contexts(crops, cells, backgrounds, rng)
    marked, create_hard_faces = cells + synthesis.cut_cells(mtfl[::3]), synthesis.create_hard_faces
    return [
        *wider,
        *sources.read_reduced_photos(directory / "photos/truth.json"),
        *sources.read_sheets(directory / "crops/wider.json"),
        *mtfl,
        *map(remove_keypoints, photos + fairface),
        *create_hard_faces(marked, backgrounds, MARKED_HARD_COUNT, rng),
        *map(remove_keypoints, create_hard_faces(fairface, backgrounds, FAIRFACE_HARD_COUNT, rng)),
    ]


if __name__ == "__main__":
    run_recipe("face", collect_images, STEP_COUNT, SCORING)
