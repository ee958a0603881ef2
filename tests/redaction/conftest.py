import pytest

from haarvest.redaction import Redactor
from tests.tracking.conftest import head, model_path, scenery
from tests.tracking.scenes import PLAIN, Actor, render_frames

__all__ = ["head", "model_path", "scenery"]


@pytest.fixture(scope="session")
def redactor(model_path):
    return Redactor(model_path, color="#00ff00", min_size=40, min_neighbors=4, threads=1)


@pytest.fixture(scope="session")
def photo(head):
    return next(render_frames(PLAIN, [Actor(head, lambda _: (50, 60, 50, 0))], 1))
