import shutil

import pytest

from tests.studio.client import serve_directory
from tests.studio.photos import write_photos


@pytest.fixture(scope="session")
def original_photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    return directory, write_photos(directory, 24)


@pytest.fixture
def truth(original_photos):
    """The boxes of each photo."""
    return original_photos[1]


@pytest.fixture
def photo_directory(original_photos, tmp_path):
    """24 unlabelled photos of 320x240 pixels."""
    return shutil.copytree(original_photos[0], tmp_path / "photos")


@pytest.fixture
def client(photo_directory):
    with serve_directory(photo_directory) as client:
        yield client
