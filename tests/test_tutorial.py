"""The tutorial's scripts and commands run in order, and give a working detector."""

import re
import shlex
from pathlib import Path

import haarvest
from haarvest.evaluation import score_detections
from tests.cli.commands import run_command

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"


def test_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in re.findall(r"^```(\w+)[^\n]*\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(code, namespace)
        else:
            result = run_command(*shlex.split(code)[1:])
            assert result.status == 0, result.stderr
    assert sorted(namespace["detections"].label) == ["blue", "green", "red"]
    assert len(list(Path("found").rglob("*.jpg"))) == 10
    assert Path("report.html").exists()
    for label in namespace["COLORS"]:
        dataset = haarvest.read_dataset("test-photos", label)
        results = (namespace["detector"].detect(image.path) for image in dataset)
        evaluation = score_detections(dataset, [found[found.label == label] for found in results])
        assert min(evaluation.precision, evaluation.recall) >= 0.9, label
