"""Converts plain flag values without Pydantic, whose import by Typer would take a fifth of a short run.

It relies on private parts of Typer, so pyproject.toml bounds its version, and a test compares it with Typer.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from typer._coercion import build_runtime_param
from typer._param_types import coerce_cli_path

_NUMBER_PATTERNS = {int: r"-?[0-9]{1,18}", float: r"-?[0-9]*\.?[0-9]+"}


class _PlainConverter:
    """Replaces the converter of one parameter, and leaves every other value, and every error, to Typer's."""

    def __init__(self, descriptor: Any) -> None:
        self._descriptor = descriptor

    def _is_plain(self, value: Any) -> bool:
        descriptor, settings = self._descriptor, self._descriptor.parameter_info
        constraints = settings.parser, settings.min_length, settings.max_length, settings.pattern, settings.path_type
        if settings.has_number_range or any(constraint is not None for constraint in constraints):
            return False
        if pattern := _NUMBER_PATTERNS.get(descriptor.item_type):
            return re.fullmatch(pattern, str(value)) is not None
        if descriptor.item_type is bool:
            return isinstance(value, bool)
        return isinstance(value, str) and (descriptor.item_type in (str, Path) or value in (descriptor.choices or ()))

    def _convert_item(self, value: Any, param: Any, ctx: Any) -> Any:
        if (item_type := self._descriptor.item_type) is Path:
            return coerce_cli_path(Path(value), self._descriptor.parameter_info, path_type=Path, param=param, ctx=ctx)
        return item_type(value) if item_type in _NUMBER_PATTERNS else value

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        if value is None:
            return None
        if not self._descriptor.is_variadic:
            if self._is_plain(value):
                return self._convert_item(value, param, ctx)
        elif isinstance(value, list | tuple) and all(map(self._is_plain, value)):
            return [self._convert_item(item, param, ctx) for item in value]
        return build_runtime_param(self._descriptor).coerce(value, param=param, ctx=ctx)


def install_plain_converters(parameters: Iterable[Any]) -> None:
    """Make Typer's `parameters` convert plain values without Pydantic."""
    for parameter in parameters:
        parameter._runtime_param = _PlainConverter(parameter.type_descriptor)
