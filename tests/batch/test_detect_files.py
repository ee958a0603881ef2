import json
from pathlib import Path

import pytest

from haarvest.batch import BatchSummary, detect_files
from haarvest.errors import OutputError, ParameterError
from haarvest.progress import CancellationError, Monitor
from tests.cli.commands import write_portraits


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, portrait_path):
    monkeypatch.chdir(tmp_path)
    write_portraits(portrait_path, [Path(f"photos/{name}.png") for name in "abc"])
    Path("photos/d.png").write_text("text")


def test_one_call_writes_results_drawings_and_crops(capsys):
    reports = []
    summary = detect_files("photos", output="out.jsonl", draw="drawn", crop="crops", monitor=Monitor(reports.append))
    assert summary == BatchSummary(image_count=3, detection_count=3, failure_count=1)
    records = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert records[3]["error"].startswith(f"cannot read the image {Path('photos/d.png')}:")
    assert len(list(Path("drawn").iterdir())) == len(list(Path("crops").iterdir())) == 3
    assert (reports[-1].completed_count, reports[-1].total_count) == (4, 4)
    assert capsys.readouterr() == ("", "")


def test_cancelled_run_resumes():
    monitor, results = Monitor(), []
    with pytest.raises(CancellationError):
        detect_files("photos", output="out.csv", monitor=monitor, on_result=lambda _: monitor.cancel())
    assert detect_files("photos", output="out.csv", resume=True, on_result=results.append).image_count == 3
    assert [result.image.stem for result in results] == ["b", "c", "d"]


def test_errors_name_parameters_and_keep_other_files():
    with pytest.raises(ParameterError, match="`resume` needs `output`"):
        detect_files("photos", resume=True)
    with pytest.raises(ParameterError, match="format='xml' must be one of table"):
        detect_files("photos", format="xml")
    Path("notes.txt").write_text("notes")
    with pytest.raises(OutputError, match="cannot replace"):
        detect_files("photos", output="notes.txt")
    assert Path("notes.txt").read_text() == "notes"
