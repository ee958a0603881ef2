"""Translates the parameter names in the library's messages to the flags of the running command."""

import re
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

# The Typer parameters and the arguments of the running command.
running_command: ContextVar[tuple[list[Any], list[str]]] = ContextVar("running_command")
_QUOTED_TEXT = r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")"""
# `name`, or name= before a value. A word with a slash or an extension is a file name.
_PARAMETER = (
    r"(?<![^\s(])(?:`(?P<name>\w+)`(?![^\s,.;:)]|\.\w)"
    r"""|(?P<keyword>\w+)=(?:(?=['"])|(?!\S*(?:[/\\]|\.[A-Za-z]))(?P<boolean>(?:True|False)\b)?))"""
)


def translate_message(message: str) -> str:
    """Return `message` with the flags of the running command."""
    return translate_parameters(message, *running_command.get(([], [])))


def translate_parameters(message: str, parameters: Iterable[Any], arguments: Iterable[str]) -> str:
    """Return `message` with flags: `restart=True` becomes `--restart`, and `min_size=0` becomes `--min-size 0`.

    Args:
        message: A message that writes a parameter as `name=value`, or as its name in backticks.
        parameters: The command's Typer parameters. Other names are not translated.
        arguments: The command line. Its text, the paths below its directories, and quoted text are not changed.
    """
    options = {
        name: (flag, parameter.secondary_opts)
        for parameter in parameters
        for flag in parameter.opts
        if flag.startswith("--")
        for name in (parameter.name, flag[2:].replace("-", "_"))
    }
    protected = [_QUOTED_TEXT]
    for argument in sorted(filter(None, arguments), key=len, reverse=True):
        protected.append(re.escape(argument.removeprefix("./").rstrip("/\\")) + r"[/\\].*?(?=[:;,] |$)")
        protected += [re.escape(argument)] * ("=" in argument or "`" in argument)

    def translate_match(match: re.Match[str]) -> str:
        if (name := match["name"] or match["keyword"]) not in options:
            return match[0]
        flag, negations = options[name]
        if match["boolean"] == "False":
            return str(negations[0]) if negations else f"no {flag}"
        return str(flag) if match["name"] or match["boolean"] else f"{flag} "

    return re.sub("|".join([*protected, _PARAMETER]), translate_match, message, flags=re.MULTILINE)
