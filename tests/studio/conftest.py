import shutil

import pytest

from haarvest.datasets import Dataset, LabelledImage
from haarvest.studio import rounds
from tests.studio.client import serve_directory
from tests.studio.page import launch_browser, wait_for_image
from tests.studio.photos import train_small_cascade, write_photos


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


@pytest.fixture(scope="session")
def small_cascade(original_photos):
    directory, truth = original_photos
    return train_small_cascade(
        Dataset(list(map(LabelledImage.create, sorted(directory.iterdir()), truth[:10], strict=False))), verifier=False
    )


@pytest.fixture
def training_sets(small_cascade, monkeypatch):
    """Replaces training by `small_cascade`, with another label in each round. Lists the data sets that it gets."""
    datasets = []

    def train_cascade(dataset, *, verifier, **_):
        assert verifier is False
        datasets.append(dataset)
        return small_cascade.replace(label=f"round {len(datasets)}")

    monkeypatch.setattr(rounds, "train_cascade", train_cascade)
    return datasets


@pytest.fixture
def trained_client(training_sets, client, truth):
    """A studio after one round on five complete images."""
    client.label_images(truth[:5])
    assert client.run_round()["model_round"] == 1
    return client


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """A function that opens a tab. An uncaught exception in a page fails the test."""
    errors = []

    def open_url(url, image_name="garden_000.jpg"):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        wait_for_image(page, image_name)
        return page

    with browser.new_context(viewport={"width": 1200, "height": 760}) as context:
        yield open_url
    # A page can outlive its server.
    assert not [error for error in errors if "server does not respond" not in error.message]
