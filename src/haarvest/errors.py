"""The exceptions that haarvest raises for bad input. Messages name the file, line or parameter."""

import importlib.util


class HaarvestError(Exception):
    """Base class of every error that a user can correct."""


class ParameterError(HaarvestError, ValueError):
    """An argument or option has an invalid value."""


class ModelError(HaarvestError, ValueError):
    """A model is missing, malformed or unsupported."""


class ImageError(HaarvestError, ValueError):
    """An image is missing, malformed or unsupported."""


class DatasetError(HaarvestError, ValueError):
    """An annotation file, sample list or table is missing, malformed or ambiguous."""


class VideoError(HaarvestError):
    """A video cannot be opened, decoded or encoded."""


class OutputError(HaarvestError, OSError):
    """An output cannot be written."""


class MissingExtraError(HaarvestError, ImportError):
    """A feature needs an optional dependency that is not installed."""


def require_extra(extra: str, *module_names: str) -> None:
    """Raise `MissingExtraError` unless every top-level module in `module_names` is installed. Imports nothing."""
    for name in module_names:
        if importlib.util.find_spec(name) is None:
            raise MissingExtraError(
                f'the module {name!r} is not installed. Run `pip install ".[{extra}]"` in the haarvest source directory'
            )
