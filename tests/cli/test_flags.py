from types import SimpleNamespace

import pytest

from haarvest.cli.flags import translate_parameters

PARAMETERS = [
    SimpleNamespace(name=flag[2:], opts=[flag], secondary_opts=["--no-flip"] * (flag == "--flip"))
    for flag in ("--restart", "--negatives", "--min-size", "--flip")
]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("pass restart=True, or flip=False", "pass --restart, or --no-flip"),
        ("give images with `negatives`.", "give images with --negatives."),
        ("min_size=0.5 must be positive; pass min_size=...", "--min-size 0.5 must be positive; pass --min-size ..."),
        ("negatives='a min_size=3' is missing", "--negatives 'a min_size=3' is missing"),
        ("photos/a flip=False b.jpg: pass restart=True", "photos/a flip=False b.jpg: pass --restart"),
    ],
)
def test_parameters_become_flags(message, expected):
    assert translate_parameters(message, PARAMETERS, ["photos"]) == expected


@pytest.mark.parametrize(
    "text",
    ["min_size=3.jpg", "a/min_size=3", "restart=True/a", "`negatives`.png", "'x restart=True'", "min_size=7", "n=1"],
)
def test_user_text_is_unchanged(text):
    assert translate_parameters(f"cannot read {text}", PARAMETERS, ["min_size=7"]) == f"cannot read {text}"
