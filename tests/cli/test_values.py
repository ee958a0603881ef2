"""Flag values convert exactly as in Typer."""

import importlib
import subprocess
import sys

import pytest
import typer
from typer._coercion import build_runtime_param

from haarvest.cli.app import _SUMMARIES
from haarvest.cli.values import install_plain_converters

TEXTS = ["", "0", "-3", "007", "1.5", ".5", "2.0", "1e3", "nan", " 4", "1_0", "٣", "9" * 30, "a/b.png", "csv", "CSV"]


def convert_value(converter, value, parameter, context):
    try:
        return repr(converter.coerce(value, param=parameter, ctx=context))
    except typer.BadParameter as error:
        return error.format_message()


@pytest.mark.parametrize("name", _SUMMARIES)
def test_every_parameter_converts_as_in_typer(name):
    application = typer.Typer()
    application.command(name)(importlib.import_module(f"haarvest.cli.{name}").run)
    command = typer.main.get_command(application)
    context = typer.Context(command)
    install_plain_converters(command.params)
    for parameter in command.params:
        converters = parameter.get_runtime_param(), build_runtime_param(parameter.type_descriptor)
        values = [(text, "x") for text in TEXTS] if parameter.type_descriptor.is_variadic else TEXTS
        for value in (*values, None, parameter.default):
            actual, expected = (convert_value(converter, value, parameter, context) for converter in converters)
            assert actual == expected, (parameter.name, value)


def test_detect_imports_no_slow_package(portrait_path):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from haarvest.cli import main; main()"
    command = [sys.executable, "-c", script, "detect", portrait_path, "-m", "face", "-m", "face-classic", "--threads=2"]
    modules = set(subprocess.check_output(command, text=True).split())
    assert "PIL" in modules
    assert modules.isdisjoint({"av", "matplotlib", "numba", "pydantic", "rich"})
