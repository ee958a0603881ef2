"""A model and images whose results are known by construction."""

import numpy as np

from haarvest.cascade.model import Cascade
from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import HaarTrees
from haarvest.datasets import Dataset, LabelledImage, write_dataset
from haarvest.imaging.files import read_image, write_image

FACE_BOX = [157, 108, 373, 324]


def create_edge_cascade(parents=(-1, 0), thresholds=(0.5, 0.5)):
    """Each stage has one stump. Even stages pass windows with a brighter right half, odd ones a brighter lower half."""
    count = len(parents)
    halves = [[4, 0, 4, 8], [0, 4, 8, 4]]
    classifiers = HaarTrees(
        node_starts=np.arange(count + 1),
        children=np.array([[0, -1]] * count),
        leaves=np.array([0.0, 1.0] * count),
        rectangles=np.array([[[0, 0, 8, 8], halves[index % 2], [0, 0, 0, 0]] for index in range(count)]),
        weights=np.array([[-1.0, 2.0, 0.0]] * count),
        is_tilted=np.zeros(count, bool),
        thresholds=np.full(count, 0.01),
    )
    stages = Stages(np.arange(count + 1), np.array(thresholds), np.array(parents))
    return Cascade(window_size=(8, 8), classifiers=classifiers, stages=stages)


def write_portraits(directory, portrait_path, label="face", name="found.png"):
    """Write three half-size images: a labelled face, an unlabelled face, and a label on a blank image."""
    pixels = read_image(portrait_path)[::2, ::2]
    box = np.array([FACE_BOX]) / 2
    images = []
    for file_name, image, xyxy in ((name, pixels, box), ("extra.png", pixels, []), ("missed.png", pixels * 0, box)):
        write_image(directory / file_name, image)
        images.append(LabelledImage.create(directory / file_name, xyxy, label))
    write_dataset(Dataset(images), directory / "truth.json")
    return directory / "truth.json"
