import json

import numpy as np
import pytest
from sklearn.model_selection import LeaveOneOut, cross_val_score

from haarvest.ensemble.comparison import Comparison, create_models
from tests.boosting.reference import create_problem
from tests.cli.commands import run_command


@pytest.fixture
def table_path(tmp_path):
    path = tmp_path / "table.csv"
    rows = (f"{a},{b},{c},{['<b>', 'low'][label]}\n" for (a, b, c), label in zip(*create_problem(400, 3), strict=True))
    path.write_text("a,b,c,label\n" + "".join(rows))
    return path


def test_ensembles_beat_one_tree_at_any_thread_count(table_path):
    results = [
        run_command("compare", table_path, "--target", "label", "--rounds", 20, "-f", "jsonl", "--threads", count)
        for count in (1, 2)
    ]
    assert results[0].status == 0
    assert results[0].stdout == results[1].stdout
    tree, *ensembles = map(json.loads, results[0].stdout.splitlines())
    assert (tree["classifier"], len(ensembles)) == ("One tree", 5)
    assert all(0.05 < record["low"] < record["error"] < record["high"] for record in ensembles)
    assert np.mean([record["error"] for record in ensembles]) < tree["error"]


def test_report_has_every_plot_and_escapes_labels(table_path, tmp_path):
    result = run_command("compare", table_path, "--target", -1, "--rounds", 5, "--report", tmp_path / "report.html")
    assert result.status == 0
    assert "Column label has 2 classes: <b> (200), low (200)." in result.stdout
    page = (tmp_path / "report.html").read_text()
    assert page.count("data:image/svg+xml") == 11
    assert "<b>" not in page


def test_leave_one_out_equals_scikit_learn():
    samples, model = create_problem(30), create_models(5, 1, 0)["Gentle AdaBoost"]
    estimate = Comparison(*samples, fold_count=99, seed=0, thread_count=1).estimate_error(model)
    assert estimate.error == pytest.approx(1 - cross_val_score(model, *samples, cv=LeaveOneOut()).mean())


def test_diagnostics_allow_rare_classes_and_show_the_harm_of_noise():
    values, classes = create_problem(300)
    classes[:3] = 2, 3, 3
    diagnostics = Comparison(values, classes, 5, 0, 1).diagnose(create_models(20, 3, 0)["Real AdaBoost"])
    assert diagnostics.noise_errors[-1] > diagnostics.noise_errors[0] == diagnostics.curves.test_errors[-1]
    assert diagnostics.curves.training_errors[-1] < diagnostics.curves.training_errors[0]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--target", "a"], 1, "column a has 400 distinct values"),
        (["--target", "0"], 2, "a position from 1 to 4"),
        (["--target", "label", "--report", "report.txt"], 2, "must end in .html"),
    ],
)
def test_mistakes_get_a_message(table_path, options, status, message):
    result = run_command("compare", table_path, *options)
    assert (result.status, result.stdout) == (status, "")
    assert message in result.stderr


def test_input_is_not_overwritten(table_path):
    content = table_path.read_bytes()
    assert run_command("compare", table_path, "--target", "label", "-o", table_path).status == 1
    assert table_path.read_bytes() == content
