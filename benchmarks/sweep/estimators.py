# ruff: noqa: N806
"""The scikit-learn estimators and the boosting core."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sklearn.ensemble as peer
from sklearn.base import clone
from sklearn.preprocessing import KBinsDiscretizer
from sklearn.tree import DecisionTreeClassifier

from benchmarks.sweep.timing import Case, Input
from haarvest import boosting
from haarvest.ensemble import AdaBoostClassifier, BaggingClassifier

ROUND_COUNT = 20
warnings.filterwarnings("ignore", "Bins whose width")  # KBinsDiscretizer, on the integer features.


class Table(NamedTuple):
    X: np.ndarray
    y: np.ndarray


@functools.cache
def create_table(row_count: int, column_count: int, class_count: int = 2) -> Table:
    """Return skewed features, a third of them integers. The class is a noisy, nonlinear function of the first six."""
    rng = np.random.default_rng(0)
    X = rng.gamma(2, size=(row_count, column_count))
    X[:, ::3] = (4 * X[:, ::3]).round()
    response = np.sin(X[:, 0] / 4) + X[:, 1] * X[:, 2] / 4 - np.abs(X[:, 3:6] - 2).sum(axis=1) / 4
    ranks = (response + rng.normal(0, 0.3, row_count)).argsort().argsort()
    return Table(X, ranks * class_count // row_count)


def compare_fits(name: str, tables: Input, model: object, peer_model: object) -> Case:
    peer_name = type(peer_model).__name__
    return Case(name, tables, lambda table: model.fit(*table), peer_name, lambda table: peer_model.fit(*table))


def compare_predictions(model: object, peer_model: object, method: str = "predict") -> Case:
    @functools.cache
    def fit_model(estimator: object) -> object:
        return clone(estimator).fit(*create_table(3001, TALL.small[1]))

    def create_call(estimator: object) -> Callable:
        return lambda table: getattr(fit_model(estimator), method)(table.X)

    tables = TALL._replace(small=(1, 13), large=(100_003, 13))
    name, peer_name = f"{type(model).__name__}.{method}", type(peer_model).__name__
    return Case(name, tables, create_call(model), peer_name, create_call(peer_model))


def create_columns(row_count: int, column_count: int) -> np.ndarray:
    return np.ascontiguousarray(create_table(row_count, column_count).X.T)


def bin_with_peer(strategy: str) -> Callable:
    discretizer = KBinsDiscretizer(64, encode="ordinal", strategy=strategy, subsample=None)
    return lambda columns: discretizer.fit_transform(columns.T)


TALL = Input("{:,}x{:,}", create_table, (301, 13), (15_013, 13))
WIDE = Input("{:,}x{:,}", create_table, (61, 101), (61, 5003))
CLASSES = Input("{:,}x{}, 17 classes", functools.partial(create_table, class_count=17), (85, 13), (4001, 13))
LONG = TALL._replace(small=(3001, 13), large=(300_007, 13))
COLUMNS = Input("{:,}x{}", create_columns, (301, 13), (100_003, 29))
WEIGHTS = Input("{:,} samples", lambda count: np.full(count, 1 / count), (301,), (100_003,))
STUMPS = peer.AdaBoostClassifier(n_estimators=ROUND_COUNT)
GRADIENT_STUMPS = peer.HistGradientBoostingClassifier(max_depth=1, max_iter=ROUND_COUNT, early_stopping=False)
ADABOOST = AdaBoostClassifier(n_estimators=ROUND_COUNT)
BAGGING, PEER_BAGGING = BaggingClassifier(random_state=0), peer.BaggingClassifier(random_state=0)

CASES = [
    *(compare_fits("AdaBoostClassifier.fit", tables, ADABOOST, STUMPS) for tables in (TALL, WIDE, CLASSES)),
    *(
        compare_fits(
            "AdaBoostClassifier.fit logit", tables, clone(ADABOOST).set_params(algorithm="logit"), GRADIENT_STUMPS
        )
        for tables in (LONG, CLASSES)
    ),
    *(compare_fits("BaggingClassifier.fit", tables, BAGGING, PEER_BAGGING) for tables in (TALL, WIDE, CLASSES)),
    compare_predictions(ADABOOST, STUMPS),
    compare_predictions(ADABOOST, GRADIENT_STUMPS, "predict_proba"),
    compare_predictions(BAGGING, PEER_BAGGING),
    *(
        Case(
            "fit_stump",
            tables,
            lambda table: boosting.fit_stump(*table),
            "DecisionTreeClassifier",
            lambda table: DecisionTreeClassifier(max_depth=1).fit(*table),
        )
        for tables in (TALL, WIDE)
    ),
    Case(
        "bin_by_quantiles",
        COLUMNS,
        lambda columns: boosting.bin_by_quantiles(columns, 64),
        "KBinsDiscretizer",
        bin_with_peer("quantile"),
    ),
    Case(
        "bin_uniformly",
        COLUMNS,
        boosting.bin_uniformly,
        "KBinsDiscretizer",
        bin_with_peer("uniform"),
    ),
    Case(
        "sample_by_weight",
        WEIGHTS,
        lambda weights: boosting.sample_by_weight(weights, len(weights), np.random.default_rng(0)),
        "Generator.choice",
        lambda weights: np.random.default_rng(0).choice(len(weights), len(weights), p=weights),
    ),
]
