"""Train the bundled `face-permissive` model: python -m recipes.face_permissive [OUTPUT]

It reads the data under `HAARVEST_DATA`, and trains only on photos that are CC BY or in the public domain.
"""

from pathlib import Path

import numpy as np

from haarvest.datasets import LabelledImage
from recipes.faces import sources, synthesis
from recipes.faces.teacher import Teacher
from recipes.faces.training import Scoring, run_recipe

FAIRFACE_COUNT, HARD_FACE_COUNT = 24_000, 6000
STEP_COUNT = 16_000
SCORING = Scoring((1.69, -5.5), -2.3, (1.45, 0.0, 1.2), (96.0, 1.0), 0.7)


def collect_images(data_directory: Path) -> list[LabelledImage]:
    directory, teacher, rng = data_directory / "faces", Teacher(data_directory), np.random.default_rng(0)
    photos = sources.label_permissive_photos(directory, teacher)
    cells, backgrounds = synthesis.cut_cells(photos), synthesis.select_backgrounds(photos)
    crops = synthesis.select_crops(sources.label_crops(directory / "fairface_train", teacher), FAIRFACE_COUNT, rng)
    fairface = synthesis.add_contexts(crops, cells, backgrounds, rng)
    hard_faces = synthesis.create_hard_faces(2 * cells + fairface[::4], backgrounds, HARD_FACE_COUNT, rng)
    return [*photos, *cells, *fairface, *hard_faces]


if __name__ == "__main__":
    run_recipe("face-permissive", collect_images, STEP_COUNT, SCORING)
