"""The boosting core: rules, binning and weak learners over columns of feature values."""

lazy from haarvest.boosting.binning import BinnedColumns, bin_by_quantiles, bin_uniformly
lazy from haarvest.boosting.booster import Booster, WeakClassifier
lazy from haarvest.boosting.rules import RULES, Rule
lazy from haarvest.boosting.search import StumpSearch
lazy from haarvest.boosting.splitting import Criterion, group_by_class
lazy from haarvest.boosting.stumps import Stump, fit_stump
lazy from haarvest.boosting.tables import compute_z_scores, fit_table
lazy from haarvest.boosting.trees import Tree, grow_tree
lazy from haarvest.boosting.weighting import compute_logistic_weights, sample_by_weight

__all__ = [
    "RULES",
    "BinnedColumns",
    "Booster",
    "Criterion",
    "Rule",
    "Stump",
    "StumpSearch",
    "Tree",
    "WeakClassifier",
    "bin_by_quantiles",
    "bin_uniformly",
    "compute_logistic_weights",
    "compute_z_scores",
    "fit_stump",
    "fit_table",
    "group_by_class",
    "grow_tree",
    "sample_by_weight",
]
