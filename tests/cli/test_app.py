import os
import re
import subprocess
import sys
from importlib import metadata

import pytest
import typer
from PIL import Image
from typer.core import TyperOption

from haarvest.cascade.model import Cascade
from haarvest.cli.app import app
from tests.cascade.examples import OLD_XML, list_values, load_text
from tests.cli.commands import COMMAND, run_command

COMMANDS = ["detect", "train", "evaluate", "inspect", "convert", "track", "redact", "skin", "compare", "studio"]


def test_version_is_printed():
    assert run_command("--version").stdout == f"haarvest {metadata.version('haarvest')}\n"


@pytest.mark.parametrize("name", [*COMMANDS, "compile"])
def test_command_is_listed_and_has_help(name):
    assert re.search(rf"\b{name}  ", run_command("--help").stdout)
    result = run_command(name, "--help")
    assert result.status == 0
    assert f"haarvest {name} " in result.stdout


def test_shell_completion_lists_flags(monkeypatch):
    monkeypatch.setenv("_HAARVEST_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "haarvest detect --min-")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert run_command().stdout.split() == ["--min-size", "--min-confidence", "--min-neighbors"]


def test_missing_extra_names_install_command(monkeypatch, portrait_path, stock_directory):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = run_command("detect", portrait_path, "-m", stock_directory / "haarcascade_smile.xml", "--scheduler", "x")
    assert result.status == 1
    assert re.search(r"pip install .*\[dask\]", result.stderr)


def test_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([*COMMAND, "--version"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.returncode, process.stderr) == (1, b"")


def test_convert_round_trips_and_keeps_its_input(tmp_path):
    expected = list_values(load_text(tmp_path, OLD_XML))
    assert run_command("convert", tmp_path / "model.xml", tmp_path / "copy.json").status == 0
    assert run_command("convert", tmp_path / "copy.json", tmp_path / "copy.xml").status == 0
    assert list_values(Cascade.load(tmp_path / "copy.xml")) == expected
    assert run_command("convert", tmp_path / "model.xml", tmp_path / "model.xml").status == 1
    assert (tmp_path / "model.xml").read_text() == OLD_XML


def test_help_shows_no_type_after_a_flag_and_lists_the_bundled_models():
    text = run_command("--help").stdout + run_command("detect", "--help").stdout
    assert "<bool>" not in text and "face-classic" in text


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "convert"])  # Its only option is repeatable.
def test_every_single_value_option_refuses_two_values(name):
    group = typer.main.get_command(app)
    command = group.resolve_command(group.make_context("haarvest", [name]), [name])[1]
    options = [item for item in command.params if isinstance(item, TyperOption) and not item.multiple]
    assert options
    for option in options:
        if option.secondary_opts:
            result = run_command(name, option.opts[0], option.secondary_opts[0])
            assert (result.status, "cannot be combined" in result.stderr) == (2, True), option.name
        elif not option.is_flag:
            result = run_command(name, option.opts[-1], "1", f"{option.opts[0]}=2")
            assert (result.status, f"{option.opts[0]} takes one value" in result.stderr) == (2, True), option.name


def test_option_may_repeat_one_value(tmp_path):
    load_text(tmp_path, OLD_XML)
    Image.new("L", (32, 32)).save(tmp_path / "a.png")
    result = run_command("detect", tmp_path / "a.png", "-m", tmp_path / "model.xml", *["--format", "csv"] * 2)
    assert result.status == 0 and result.stdout.startswith("image,")
