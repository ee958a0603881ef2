"""Fixtures shared by all tests."""

import os
from pathlib import Path

import hypothesis
import matplotlib.cbook
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With HAARVEST_FORBID_SKIPS set, a skipped test fails."""
    report = yield
    if report.skipped and "HAARVEST_FORBID_SKIPS" in os.environ:
        report.outcome, report.longrepr = "failed", f"skipping is forbidden: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def data_directory():
    """The directory of public data sets; the test is skipped without it."""
    if "HAARVEST_DATA" not in os.environ:
        pytest.skip("HAARVEST_DATA is not set")
    return Path(os.environ["HAARVEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def stock_directory():
    """The directory of OpenCV's 17 stock Haar cascades."""
    import cv2

    return Path(cv2.data.haarcascades)


@pytest.fixture(scope="session")
def portrait_path():
    """A 512x600 color photo with one frontal face."""
    return Path(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))


@pytest.fixture(scope="session")
def version_1_face_path():
    """The `face` model of haarvest 0.1.0. Its cascade is accurate alone, and its format version has a border scan."""
    return Path(__file__).parent / "released/files/face.json.gz"
