"""The `Cascade` model, its features, validation and file formats."""

lazy from haarvest.cascade.model import Cascade, Defaults

__all__ = [
    "Cascade",
    "Defaults",
]
