import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from haarvest import Detector, read_image
from haarvest.video import Redactor
from tests.video.scenes import PLAIN, Actor, cut_head, render_frames


@pytest.fixture(scope="session")
def model_path(stock_directory):
    return stock_directory / "haarcascade_frontalface_alt2.xml"


@pytest.fixture(scope="session")
def detector(model_path):
    return Detector(model_path, min_size=40, threads=1)


@pytest.fixture(scope="session")
def head(portrait_path):
    return cut_head(read_image(portrait_path), (155, 110, 370, 325))


@pytest.fixture(scope="session")
def scenery():
    """A 320x240 photo without a face."""
    return np.array(Image.fromarray(load_sample_image("china.jpg")).resize((320, 240)))


@pytest.fixture(scope="session")
def redactor(model_path):
    return Redactor(model_path, color="#00ff00", min_size=40, min_neighbors=4, threads=1)


@pytest.fixture(scope="session")
def photo(head):
    return next(render_frames(PLAIN, [Actor(head, lambda _: (50, 60, 50, 0))], 1))
