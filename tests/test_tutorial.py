"""The tutorial's scripts and commands run in order, and give a working detector."""

import re
import shlex
from pathlib import Path

import haarvest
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
    assert namespace["detections"].label.tolist() == ["sign"]
    assert len(list(Path("found").rglob("*.jpg"))) == 10
    assert Path("report.html").exists()
    evaluation = haarvest.evaluate_detector(haarvest.Detector("sign.json"), "test-photos")
    assert min(evaluation.precision, evaluation.recall) >= 0.9
