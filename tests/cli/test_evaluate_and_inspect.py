"""`haarvest evaluate` and `haarvest inspect`, with their reports."""

import json
import re

import pytest
from lxml import html

from haarvest.cli import main
from tests.evaluation.examples import create_edge_cascade, write_portraits

MARKUP = "<script>$x^$&amp;"


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(list(map(str, arguments)))
    return exit_info.value.code


def parse_report(path):
    """Return the page, after checking that it has no script and refers to no other file."""
    page = html.fromstring(path.read_bytes())
    assert not page.xpath("//script | //link")
    assert all(url.startswith(("data:", "#")) for url in page.xpath("//@src | //@href"))
    return page


@pytest.fixture
def model_path(stock_directory):
    return stock_directory / "haarcascade_frontalface_alt2.xml"


def test_evaluate_prints_a_table_and_writes_a_report(tmp_path, portrait_path, model_path, capsys):
    truth = write_portraits(tmp_path, portrait_path, MARKUP)
    report = tmp_path / "new/report.html"
    assert run_command("evaluate", truth, "-m", model_path, "--min-size", 60, "--report", report) == 0
    assert re.search(r"^Recall +50\.0% \(0\.0-100\.0\)$", capsys.readouterr().out, re.MULTILINE)
    page = parse_report(report)
    assert MARKUP in page.text_content()
    captions = [caption.text_content() for caption in page.xpath("//*[@class='gallery']//figcaption")]
    assert len(captions) == 2
    assert re.fullmatch(r"cascade: no candidate.*missed\.png", captions[0])
    assert re.fullmatch(r"0\.\d+: background.*extra\.png", captions[1])


def test_evaluate_writes_a_record_per_model(tmp_path, portrait_path, model_path):
    truth, output = write_portraits(tmp_path, portrait_path), tmp_path / "result.jsonl"
    create_edge_cascade(thresholds=(2, 2)).save(tmp_path / "none.json")
    models = ["-m", model_path, "-m", tmp_path / "none.json"]
    assert run_command("evaluate", truth, *models, "--min-size", 60, "--false-positives", "1", "-o", output) == 0
    records = map(json.loads, output.read_text().splitlines())
    rows = [(record["model"], record["precision"], record["recall_at_1"]) for record in records]
    assert rows == [(model_path.stem, 0.5, 0.5), ("none", None, 0)]


def test_evaluate_reports_bad_input(tmp_path, portrait_path, model_path, capsys):
    truth = write_portraits(tmp_path, portrait_path)
    arguments = ["evaluate", truth, "-m", model_path, "--min-size", 60]
    original = truth.read_bytes()
    assert run_command(*arguments, "-o", truth) == 1
    assert truth.read_bytes() == original
    assert run_command(*arguments, "--false-positives", "-1") == 2
    assert run_command(*arguments, "--min-iou", "50") == 2
    (tmp_path / "extra.png").write_bytes((tmp_path / "extra.png").read_bytes()[:500])
    assert run_command(*arguments) == 1
    output = capsys.readouterr()
    assert "Images: 2." in output.out
    assert re.search(r"warning: .*extra\.png", output.err)


def test_inspect_with_an_image(tmp_path, portrait_path, model_path, capsys):
    arguments = ["inspect", model_path, "--image", portrait_path, "--min-size", 100]
    assert run_command(*arguments, "--report", tmp_path / "report.html", "--format", "jsonl") == 0
    record = json.loads(capsys.readouterr().out)
    counts, rejected_count = record["image"], sum(stage["rejected_count"] for stage in record["stages"])
    assert counts["window_count"] == counts["flat_count"] + rejected_count + counts["accepted_count"]
    assert counts["detection_count"] == 1
    page = parse_report(tmp_path / "report.html")
    assert len(page.xpath("//*[@class='gallery']/figure")) == 32
    assert page.xpath("//img[@alt='The depth map']")


def test_inspect_without_an_image(tmp_path, capsys):
    create_edge_cascade().replace(label=MARKUP).save(tmp_path / "model.json")
    assert run_command("inspect", tmp_path / "model.json", "--report", tmp_path / "report.html") == 0
    assert "2 stumps over Haar features" in capsys.readouterr().out
    assert MARKUP in parse_report(tmp_path / "report.html").text_content()


def test_evaluate_fails_for_an_unreadable_input_but_not_for_an_unusable_box(tmp_path, portrait_path, model_path):
    truth = write_portraits(tmp_path, portrait_path)
    arguments, document = ["evaluate", truth, "-m", model_path, "--min-size", 100], json.loads(truth.read_text())
    for bbox, expected in ([5, 5, 9], 1), ([5, 5, 0, 0], 0):
        document["annotations"][1]["bbox"] = bbox
        truth.write_text(json.dumps(document))
        assert run_command(*arguments) == expected
    (tmp_path / "extra.png").unlink()
    assert run_command(*arguments) == 1


def test_evaluate_explains_a_missing_model_flag(tmp_path, portrait_path, capsys):
    truth = write_portraits(tmp_path, portrait_path, "car")
    assert run_command("evaluate", "cars.json", truth) == 2
    assert "DATASET --model MODEL" in capsys.readouterr().err
    assert run_command("evaluate", truth) == 0
    assert "the default model detects 'face', not 'car'" in capsys.readouterr().err


def test_evaluate_names_models_by_their_shortest_unique_ends(tmp_path, portrait_path, capsys):
    names, arguments = ["a/m.json", "b/m.json", "b/m.xml", "b/other.json"], []
    for name in names:
        create_edge_cascade(thresholds=(2, 2)).save(tmp_path / name)
        arguments += ["-m", tmp_path / name]
    assert run_command("evaluate", write_portraits(tmp_path, portrait_path), *arguments, "-f", "jsonl") == 0
    models = [json.loads(line)["model"].replace("\\", "/") for line in capsys.readouterr().out.splitlines()]
    assert models == ["a/m.json", "b/m.json", "m.xml", "other"]


def test_evaluate_does_not_score_a_model_against_its_own_detections(tmp_path, portrait_path, capsys):
    write_portraits(tmp_path, portrait_path).unlink()
    assert run_command("detect", tmp_path, "-o", tmp_path / "found.json") == 0
    assert run_command("evaluate", tmp_path) == 1
    assert "found.json: was not read as labels" in capsys.readouterr().err
