import dataclasses
import pickle
import shutil

import msgspec
import pytest

from haarvest import Dataset, train_cascade
from haarvest.cascade.formats.json_format import encode_json
from haarvest.training.checkpoint import CheckpointError
from haarvest.training.data import symmetry
from haarvest.training.options import OPTIONS
from tests.training.badges import QUICK_OPTIONS, ProgressLog, create_scenes, write_scenes


def train_until(last_step, source, checkpoint, **options):
    """Return the model and the progress reports."""
    log = ProgressLog(last_step)
    options = {"profile": "opencv", **QUICK_OPTIONS, **options}
    return train_cascade(source, checkpoint=checkpoint, on_progress=log, cancel=log.cancel, **options), log


@pytest.mark.parametrize("options", [{"profile": "native"}, {"profile": "opencv", "final_stage_rate": 0.05}])
def test_resuming_after_every_step_gives_same_model(tmp_path, options):
    scenes, checkpoint = create_scenes(30), tmp_path / "state"
    expected, log = train_until(None, scenes, None, **options)
    step_count = log[-1].step_count
    assert step_count >= 3
    for step in range(1, step_count):
        train_until(step, scenes, checkpoint, threads=1 + step % 2, **options)
    cascade, log = train_until(None, scenes, checkpoint, **options)
    assert f"Resuming after step {step_count - 1} " in log.messages
    assert encode_json(cascade) == encode_json(expected)
    assert not checkpoint.exists()


def test_changed_settings_and_data_are_refused_with_differences(tmp_path):
    labels, checkpoint = write_scenes(tmp_path / "scenes"), tmp_path / "state"
    train_until(1, labels, checkpoint)
    content = checkpoint.read_bytes()
    document = msgspec.json.decode(labels.read_bytes())
    document["annotations"][0]["bbox"][0] += 1
    del document["images"][-1], document["annotations"][-1]
    labels.write_bytes(msgspec.json.encode(document))
    shutil.copy(tmp_path / "scenes/004.png", tmp_path / "scenes/003.png")
    with pytest.raises(CheckpointError) as caught:
        train_until(None, labels, checkpoint, seed=5, depth=3)
    assert [line.strip().replace(f"{labels.parent / '0'}", "0") for line in str(caught.value).splitlines()[1:]] == [
        "seed was 0 and is now 5",
        "depth was the default and is now 3",
        "the annotations of 000.png have changed",
        "the pixels of 003.png have changed",
        "029.png was removed",
        "To train from the start, pass restart=True",
    ]
    assert checkpoint.read_bytes() == content
    assert "Resuming" not in train_until(None, labels, checkpoint, seed=5, restart=True)[1].messages


def test_checkpoint_keeps_its_defaults_after_they_change(tmp_path, monkeypatch):
    scenes, checkpoint = create_scenes(30), tmp_path / "state"
    with monkeypatch.context() as patch:
        patch.setitem(OPTIONS, "learning_rate", OPTIONS["learning_rate"]._replace(native=0.3))
        patch.setattr(symmetry, "is_flip_safe", lambda *_: False)
        expected, _ = train_until(None, scenes, None, profile="native")
        train_until(2, scenes, checkpoint, profile="native")
    cascade, log = train_until(None, scenes, checkpoint, profile="native")
    assert "Resuming after step 2 " in log.messages
    assert encode_json(cascade) == encode_json(expected)


def test_moved_data_resumes(tmp_path):
    train_until(1, write_scenes(tmp_path / "old"), tmp_path / "state")
    (tmp_path / "old").rename(tmp_path / "new")
    assert "Resuming" in train_until(2, tmp_path / "new/labels.json", tmp_path / "state")[1].messages


def test_changes_to_arrays_are_refused(tmp_path):
    images = list(create_scenes(30))
    train_until(1, Dataset(images), tmp_path / "state")
    with pytest.raises(CheckpointError, match="in another order"):
        train_until(None, Dataset(images[::-1]), tmp_path / "state")
    images[7] = dataclasses.replace(images[7], pixels=255 - images[7].pixels)
    with pytest.raises(CheckpointError, match="the pixels of image 7 have changed"):
        train_until(None, Dataset(images), tmp_path / "state")


def test_malformed_checkpoint_is_refused_and_kept(tmp_path):
    train_until(1, create_scenes(30), checkpoint := tmp_path / "state")
    content = checkpoint.read_bytes()
    middle = len(content) * 3 // 4
    for malformed, message in [
        (b"", "not a valid checkpoint"),
        (content[:middle], "truncated"),
        (content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :], "checksum"),
        (pickle.dumps({"format": "haarvest-checkpoint"}), "not a valid checkpoint"),
        (msgspec.msgpack.encode({"format": "haarvest-checkpoint", "version": 3}), "its version is 3"),
    ]:
        checkpoint.write_bytes(malformed)
        with pytest.raises(CheckpointError, match=message):
            train_until(None, create_scenes(30), checkpoint)
        assert checkpoint.read_bytes() == malformed
