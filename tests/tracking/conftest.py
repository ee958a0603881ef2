import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from haarvest import Detector, read_image
from tests.tracking.scenes import cut_head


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
