import threading

import msgspec
import pytest
from PIL import Image

from haarvest.datasets import Dataset, LabelledImage
from haarvest.errors import DatasetError, ParameterError
from haarvest.studio import rounds, run_studio
from haarvest.training.train import train_cascade
from tests.studio.client import TIMEOUT_SECONDS, serve_directory, wait_until


def train_small_cascade(dataset, **options):
    return train_cascade(dataset, positive_count=400, negative_count=800, **options | {"weak_count": 16})


def test_validation_takes_a_fifth_of_the_complete_images_and_is_stable():
    images = [
        LabelledImage.create(f"{index}.jpg", [(0, 0, 9, 9)] * (index % 2), size=(9, 9), is_complete=index >= 20)
        for index in range(72)
    ]
    training, validation = rounds.split_dataset(Dataset(images[:70]))
    assert (len(validation), validation.object_count) == (10, 5)
    assert all(image.is_complete for image in validation)
    assert set(training) == set(images[:70]) - set(validation)
    assert len(set(validation) - set(rounds.split_dataset(Dataset(images[::-1]))[1])) <= 2


def test_too_few_objects_are_not_held_out():
    images = [LabelledImage.create(f"{index}.jpg", [(0, 0, 9, 9)], size=(9, 9)) for index in range(20)]
    assert [len(part) for part in rounds.split_dataset(Dataset(images[:19]))] == [19, 0]
    assert [len(part) for part in rounds.split_dataset(Dataset(images))] == [16, 4]


def test_history_without_inferred_counts_opens(tmp_path):
    record = '"object_count": 9, "rejected_count": 2, "validation_image_count": 1, "validation_object_count": 3'
    (tmp_path / "a.json").write_text(f'{{"format_version": 1, "rounds": [{{{record}, "average_precision": 0.5}}]}}')
    assert msgspec.structs.astuple(rounds.read_rounds(tmp_path / "a.json")[0]) == (9, 0, 2, 1, 3, 0.5)


def test_invalid_time_limit_is_refused_at_the_start(photo_directory):
    with pytest.raises(ParameterError, match="time_limit=-1"):
        run_studio(photo_directory, time_limit=-1, open_browser=False)


def test_training_names_what_is_missing(client):
    assert b"Draw at least one box" in client.send_request("api/training", "POST").body
    client.call_api("edits", "POST", [{"index": 0, "add": [{"xyxy": [0, 0, 40, 40]}]}])
    assert b"Mark at least one image" in client.send_request("api/training", "POST").body
    assert b"no model yet" in client.send_request("api/model").body


def test_damaged_and_resized_images_are_skipped_with_a_warning(client, truth, photo_directory, monkeypatch):
    monkeypatch.setattr(rounds, "train_cascade", train_small_cascade)
    client.label_images(truth[:5])
    (photo_directory / "garden_001.jpg").write_bytes(b"damaged")
    Image.new("RGB", (240, 320)).save(photo_directory / "garden_002.jpg")
    client.call_api("training", "POST")
    status = client.wait_until_idle()
    assert all(f"garden_00{index}.jpg: skipped" in status["warnings"][0] for index in (1, 2))
    assert status["rounds"][0]["object_count"] == sum(len(truth[index]) for index in (0, 3, 4))


def test_failure_to_save_the_model_is_reported(client, truth, photo_directory, monkeypatch):
    monkeypatch.setattr(rounds, "train_cascade", train_small_cascade)
    client.label_images(truth[:3])
    (photo_directory / "haarvest-studio/object/model.json").mkdir()
    client.call_api("training", "POST")
    status = client.wait_until_idle()
    assert "model.json" in status["error"]
    assert (status["rounds"], status["model_round"]) == ([], 0)


def test_round_survives_a_restart_and_a_cancelled_round_changes_nothing(photo_directory, truth, monkeypatch):
    is_training = threading.Event()

    def train_until_cancelled(dataset, **options):
        cascade = train_small_cascade(dataset, seed=1)
        is_training.set()
        assert options["cancel"].wait(TIMEOUT_SECONDS)
        return cascade

    (photo_directory / "unreadable.jpg").write_bytes(b"damaged")
    with serve_directory(photo_directory) as client:
        client.label_images(truth[:10])
        monkeypatch.setattr(rounds, "train_cascade", train_small_cascade)
        client.call_api("training", "POST")
        history = client.wait_until_idle()["rounds"]
        assert [record["validation_image_count"] for record in history] == [2]
        model = client.send_request("api/model").body

        monkeypatch.setattr(rounds, "train_cascade", train_until_cancelled)
        client.call_api("training", "POST")
        wait_until(is_training.is_set)
        client.label_images(truth[:11])  # Labelling continues during training.
        client.call_api("training", "DELETE")
        status = client.wait_until_idle()
        assert (status["rounds"], status["error"], status["complete_count"]) == (history, None, 11)

    with serve_directory(photo_directory) as client:
        assert client.wait_until_idle()["rounds"] == history
        assert client.send_request("api/model").body == model
        assert min(proposal["index"] for proposal in client.call_api("proposals")) >= 11


def test_round_history_of_another_version_is_refused(tmp_path):
    (tmp_path / "rounds.json").write_text('{"format_version": 2, "rounds": []}')
    with pytest.raises(DatasetError, match="format_version=2"):
        rounds.read_rounds(tmp_path / "rounds.json")
