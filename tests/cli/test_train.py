import random
import signal
import subprocess
import sys
import time

import pytest

from haarvest import Cascade
from haarvest.cli.train import _show_progress
from haarvest.progress import Progress
from haarvest.training.options import OPTIONS
from tests.cli.commands import COMMAND, run_command
from tests.training.badges import (
    QUICK_FLAGS,
    QUICK_OPTIONS,
    create_backgrounds,
    create_crops,
    format_flags,
    write_images,
    write_scenes,
)

SLOWER_OPTIONS = QUICK_OPTIONS | {"positive_count": 1500, "negative_count": 1500}
SLOWER_FLAGS = format_flags(SLOWER_OPTIONS | {"threads": 1})


@pytest.fixture(scope="module")
def labels_path(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("train") / "scenes")


def start_training(labels_path, output):
    """Return a process that has completed a step."""
    process = subprocess.Popen(
        [*COMMAND, "train", labels_path, "--output", output, *SLOWER_FLAGS], stderr=subprocess.PIPE, text=True
    )
    assert any(line.startswith("Step") for line in process.stderr)
    return process


def test_flags_reach_the_trainer(tmp_path):
    write_images(create_crops(30), tmp_path / "crops")
    write_images(create_backgrounds(6), tmp_path / "backgrounds")
    flags = "--label medal --window-size 20x22 --no-flip --boosting real --stage-count 2 --time-limit 5m --jitter 0.5"
    arguments = [tmp_path / "crops", "--negatives", tmp_path / "backgrounds", "-o", tmp_path / "m.xml"]
    result = run_command("train", *arguments, *flags.split(), *QUICK_FLAGS)
    assert (result.status, result.stdout) == (0, "")
    for text in ("flip=False", "boosting=real", "jitter=0.5", "Step 2: ", "stage_count=2 stages", "Saved "):
        assert text in result.stderr
    cascade = Cascade.load(tmp_path / "m.xml")
    assert (cascade.label, cascade.window_size, len(cascade.stages)) == ("medal", (20, 22), 2)


def test_every_option_has_a_flag(monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    help_text = run_command("train", "--help").stdout
    assert all(f"--{name.replace('_', '-')} " in help_text for name in OPTIONS)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--window-size 24x", 2, "--window-size '24x' must be a size"),
        ("--time-limit soon", 2, "--time-limit 'soon' must be a duration"),
        ("--depth 2", 2, "depth applies to --profile 'opencv'"),
        ("--label coin", 1, "has no objects with the label 'coin'"),
        ("--time-limit 0.0001", 1, "--time-limit 0.0001"),
    ],
)
def test_mistake_gives_message_and_no_file(labels_path, tmp_path, flags, status, message):
    result = run_command("train", labels_path, "--output", tmp_path / "m.json", *flags.split())
    assert result.status == status
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model.json", "model.xml"])
def test_killed_runs_resume_to_same_file(labels_path, tmp_path, name):
    expected, output, rng = tmp_path / "expected" / name, tmp_path / name, random.Random(0)
    assert run_command("train", labels_path, "--output", expected, *SLOWER_FLAGS).status == 0
    for _ in range(2):
        with start_training(labels_path, output) as process:
            time.sleep(rng.uniform(0.01, 0.05))
            process.kill()
    assert (
        run_command("train", labels_path, "--output", output, *format_flags(SLOWER_OPTIONS | {"threads": 2})).status
        == 0
    )
    assert output.read_bytes() == expected.read_bytes()
    assert not output.with_name(f"{name}.checkpoint").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_ctrl_c_leaves_model_and_checkpoint(labels_path, tmp_path):
    with start_training(labels_path, tmp_path / "model.json") as process:
        process.send_signal(signal.SIGINT)
        messages = process.stderr.read()
    assert process.returncode == 130
    assert "To resume" in messages
    assert "Traceback" not in messages
    assert Cascade.load(tmp_path / "model.json").label == "badge"
    assert "Resuming" in run_command("train", labels_path, "--output", tmp_path / "model.json", *SLOWER_FLAGS).stderr
    assert not list(tmp_path.glob("*.bak"))


def test_different_earlier_file_is_kept(labels_path, tmp_path):
    (output := tmp_path / "model.json").write_text("earlier")
    for _ in range(2):
        assert run_command("train", labels_path, "--output", output, *QUICK_FLAGS).status == 0
    assert {path.name: path.read_text() for path in tmp_path.glob("*.bak")} == {"model.json.1.bak": "earlier"}


@pytest.mark.parametrize(("rate", "expected"), [(1.0, "100%"), (0.0077, "0.77%"), (1e-5, "0.0010%"), (0.0, "0%")])
def test_false_positive_rate_is_a_percentage_with_a_warning_if_high(capsys, rate, expected):
    with _show_progress() as show_report:
        for step_count, phase in ((1, "mining"), (2, "done")):
            show_report(Progress(phase=phase, step_count=step_count, false_positive_rate=rate))
    first, second, *warnings = capsys.readouterr().err.splitlines()
    assert f", {expected} of background windows pass" in first
    assert (second, len(warnings)) == ("Step 2: done (0:00:00 elapsed)", rate == 1)
