import functools

import pytest

from haarvest import Detector, export_model, read_image


@pytest.fixture(scope="session")
def export_detector(tmp_path_factory):
    """A function from a target and the arguments of `Detector` to that detector and the directory of its export."""

    @functools.cache
    def export(target, model="face", **options):
        detector, directory = Detector(model, **options), tmp_path_factory.mktemp(target)
        export_model(detector, target=target, output_directory=directory)
        return detector, directory

    return export


@pytest.fixture(scope="session")
def portrait(portrait_path):
    """A 171x200 photo with one face."""
    return read_image(portrait_path)[::3, ::3].copy()
