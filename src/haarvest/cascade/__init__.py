"""The `Cascade` model, its features, validation and file formats."""

lazy from haarvest.cascade.features import FEATURE_TYPES, count_features, enumerate_features, evaluate_features
lazy from haarvest.cascade.model import Cascade, Defaults

__all__ = [
    "FEATURE_TYPES",
    "Cascade",
    "Defaults",
    "count_features",
    "enumerate_features",
    "evaluate_features",
]
