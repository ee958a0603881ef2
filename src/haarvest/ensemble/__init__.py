"""Boosting and bagging estimators for scikit-learn, on the cascade trainer's boosting core."""

from haarvest.errors import require_extra
lazy from haarvest.ensemble.adaboost import AdaBoostClassifier
lazy from haarvest.ensemble.bagging import BaggingClassifier
lazy from haarvest.ensemble.bias_variance import BiasVariance, decompose_bias_variance
lazy from haarvest.ensemble.filtering import FilterBoostingClassifier
lazy from haarvest.ensemble.uncertainty import select_uncertain_samples

require_extra("ensemble", "sklearn")

__all__ = [
    "AdaBoostClassifier",
    "BaggingClassifier",
    "BiasVariance",
    "FilterBoostingClassifier",
    "decompose_bias_variance",
    "select_uncertain_samples",
]
