import os
import signal
import threading
import time

import msgspec
import pytest
from PIL import Image

from haarvest.datasets import Dataset, LabelledImage
from haarvest.errors import DatasetError, ParameterError
from haarvest.studio import rounds, run_studio
from haarvest.studio.history import read_rounds
from haarvest.studio.selection import Proposal, Ranking
from haarvest.training.data.split import split_dataset
from tests.studio.client import TIMEOUT_SECONDS, run_studio_process, serve_directory, wait_until
from tests.studio.photos import train_small_cascade


def test_validation_takes_a_fifth_of_the_complete_images_and_is_stable():
    images = [
        LabelledImage.create(f"{index}.jpg", [(0, 0, 9, 9)] * (index % 2), size=(9, 9), is_complete=index >= 20)
        for index in range(72)
    ]
    training, validation = split_dataset(Dataset(images[:70]))
    assert (len(validation), validation.object_count) == (10, 5)
    assert all(image.is_complete for image in validation)
    assert set(training) == set(images[:70]) - set(validation)
    assert len(set(validation) - set(split_dataset(Dataset(images[::-1]))[1])) <= 2


def test_too_few_objects_are_not_held_out():
    images = [LabelledImage.create(f"{index}.jpg", [(0, 0, 9, 9)], size=(9, 9)) for index in range(20)]
    assert [len(part) for part in split_dataset(Dataset(images[:19]))] == [19, 0]
    assert [len(part) for part in split_dataset(Dataset(images))] == [16, 4]


def test_history_without_inferred_counts_opens(tmp_path):
    record = '"object_count": 9, "rejected_count": 2, "validation_image_count": 1, "validation_object_count": 3'
    (tmp_path / "a.json").write_text(f'{{"format_version": 1, "rounds": [{{{record}, "average_precision": 0.5}}]}}')
    assert msgspec.structs.astuple(read_rounds(tmp_path / "a.json")[0]) == (9, 0, 2, 1, 3, 0.5)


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
        cascade = train_small_cascade(dataset, seed=1, verifier=False)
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
        read_rounds(tmp_path / "rounds.json")


def test_inferred_object_in_an_unreadable_image_is_not_counted(trained_client, truth, photo_directory, monkeypatch):
    inferred = [Proposal(index, (10, 10, 50, 50), 0.9) for index in (10, 11, 12)]
    monkeypatch.setattr(Ranking, "infer_objects", lambda _: inferred)
    (photo_directory / "garden_011.jpg").write_bytes(b"damaged")
    record = trained_client.run_round()["rounds"][1]
    assert (record["object_count"], record["inferred_count"]) == (sum(map(len, truth[:5])), 2)


def test_restored_round_survives_a_restart_and_no_model_is_lost(photo_directory, truth, training_sets):
    with serve_directory(photo_directory) as client:
        client.label_images(truth[:5])
        client.run_round()
        first_model = client.send_request("api/model").body
    (photo_directory / "haarvest-studio/object/model-1.json").unlink()  # The first release saved only model.json.
    with serve_directory(photo_directory) as client:
        client.wait_until_idle()
        assert client.run_round()["restorable_rounds"] == [1, 2]
        assert client.send_request("api/model").body != first_model
        client.call_api("model?round_number=1", "PUT")
        assert client.send_request("api/model?round_number=3", "PUT").status == 400
    with serve_directory(photo_directory) as client:
        assert client.wait_until_idle()["model_round"] == 1
        assert client.send_request("api/model").body == first_model
        assert client.run_round()["model_round"] == 3


def test_restarted_round_history_keeps_the_earlier_models(photo_directory, truth, training_sets):
    output_directory = photo_directory / "haarvest-studio/object"
    with serve_directory(photo_directory) as client:
        client.label_images(truth[:5])
        client.run_round()
        client.run_round()
    earlier_models = {path.read_bytes() for path in output_directory.glob("model*")}
    (output_directory / "rounds.json").unlink()
    with serve_directory(photo_directory) as client:
        assert client.run_round()["model_round"] == 1
    assert earlier_models < {path.read_bytes() for path in output_directory.glob("model*")}


def test_cancel_that_arrives_after_the_round_has_ended_restores_the_previous_model(trained_client):
    model = trained_client.send_request("api/model").body
    trained_client.run_round()
    trained_client.call_api("training?previous_round=1", "DELETE")
    status = trained_client.wait_until_idle()
    assert (status["model_round"], status["is_cancelled"]) == (1, True)
    assert trained_client.send_request("api/model").body == model


def test_round_does_not_recreate_a_renamed_directory(trained_client, small_cascade, photo_directory, monkeypatch):
    def rename_and_train(*_, **__):
        photo_directory.rename(photo_directory.with_name("renamed"))
        return small_cascade

    monkeypatch.setattr(rounds, "train_cascade", rename_and_train)
    status = trained_client.run_round()
    assert ("is missing" in status["error"], status["model_round"], photo_directory.exists()) == (True, 1, False)


def test_ctrl_c_during_the_first_compilation_exits_at_once_with_the_labels_saved(photo_directory, tmp_path):
    environment = os.environ | dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME"], str(tmp_path / "empty_cache"))
    with run_studio_process(photo_directory, environment=environment) as client:
        assert any(line.startswith("Compiling") for line in client.process.stderr)
        client.label_images([[[10, 10, 50, 50]]])
        start_time = time.monotonic()
        client.process.send_signal(signal.SIGINT)
        assert client.process.wait(TIMEOUT_SECONDS) == 130
        assert time.monotonic() - start_time < 2
    with serve_directory(photo_directory) as client:
        assert client.get_boxes() == [("object", [10, 10, 50, 50])]
