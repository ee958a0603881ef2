# ruff: noqa: N803, N806
"""Naive implementations of the definitions, for comparison."""

import itertools

import numpy as np


def list_thresholds(column):
    values = np.unique(column)
    return (values[:-1] + values[1:]) / 2


def find_stump(X, signs, weights):
    """Try every (feature, threshold, polarity), then the two constant stumps. Return the first best and its error."""
    candidates = [(j, t, p) for j in range(X.shape[1]) for t in list_thresholds(X[:, j]) for p in (1, -1)]
    candidates += [(0, -np.inf, 1), (0, -np.inf, -1)]
    errors = np.array([weights[predict_stump(X, *stump) != signs].sum() for stump in candidates])
    best = np.flatnonzero(errors < errors.min() + 1e-12)[0]
    return candidates[best], errors[best]


def predict_stump(X, feature, threshold, polarity):
    return np.where(polarity * X[:, feature] < polarity * threshold, 1, -1)


def run_discrete_adaboost(X, signs, round_count):
    """Return a (stump, error, alpha) for each round."""
    weights, rounds = np.full(len(X), 1 / len(X)), []
    for _ in range(round_count):
        stump, error = find_stump(X, signs, weights)
        alpha = 0.5 * np.log((1 - error) / error)
        weights = weights * np.exp(-alpha * signs * predict_stump(X, *stump))
        weights /= weights.sum()
        rounds.append((stump, error, alpha))
    return rounds


def compute_impurity(class_weights, criterion_name):
    products = sum(first * second for first, second in itertools.combinations(class_weights, 2))
    total = sum(class_weights)
    return {"ERROR": total - max(class_weights), "GINI": products / total, "Z_SCORE": products**0.5}[criterion_name]


def find_least_impurity(column, classes, weights, criterion_name):
    def measure_side(mask):
        return compute_impurity(np.bincount(classes[mask], weights[mask]), criterion_name)

    impurities = [measure_side(column < t) + measure_side(column >= t) for t in list_thresholds(column)]
    return min(impurities, default=np.inf) / weights.sum()


def fit_regression_stump(X, targets, weights):
    """Return the fitted values of the stump with the least weighted squared error."""
    fits = [
        np.where(mask, *(np.average(targets[side], weights=weights[side]) for side in (mask, ~mask)))
        for column in X.T
        for mask in (column < threshold for threshold in list_thresholds(column))
    ]
    return min(fits, key=lambda fit: weights @ (fit - targets) ** 2)


def route_samples(tree, values):
    """Return the leaf of each sample of `values[column, sample]`."""
    leaves = []
    for sample in values.T:
        node = 0
        while tree.columns[node] >= 0:
            node = tree.left_children[node] + (sample[tree.columns[node]] >= tree.thresholds[node])
        leaves.append(node)
    return np.array(leaves)


def create_problem(sample_count=80, feature_count=5, class_count=2, seed=0):
    """Return `X[sample, feature]` and noisy class indices that depend on the first three features."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(sample_count, feature_count))
    scores = X[:, 0] + X[:, 1] ** 2 - X[:, 2] + rng.normal(0, 0.4, sample_count)
    return X, scores.argsort().argsort() * class_count // sample_count
