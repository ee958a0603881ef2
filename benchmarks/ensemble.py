# ruff: noqa: N806
"""Compare haarvest.ensemble with scikit-learn, by CPU time on one thread.

Usage: python -m benchmarks.ensemble [speed] [sizes] [accuracy] [letter]
"""

import argparse
import time
import tracemalloc

import numpy as np
import pandas as pd
import sklearn.ensemble as peer
from sklearn.datasets import make_classification
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score
from threadpoolctl import threadpool_limits

from benchmarks.common import get_data_directory
from haarvest.boosting import RULES
from haarvest.ensemble import AdaBoostClassifier, BaggingClassifier
from haarvest.ensemble.table_reader import read_table

# File name: the target column, and the ignored columns.
TABLES = {
    "breast-cancer-wisconsin.data": ("-1", ["1"]),
    "ionosphere.csv": ("-1", []),
    "letter-recognition.data": ("1", []),
    "sat.trn": ("-1", []),
    "sat.tst": ("-1", []),
    "sonar.csv": ("-1", []),
    "spambase.data": ("-1", []),
}


def measure_seconds(function, *arguments, repeat_count=3):
    durations = []
    for _ in range(repeat_count):
        start = time.process_time()
        function(*arguments)
        durations.append(time.process_time() - start)
    return min(durations)


def print_ratio(title, seconds, peer_seconds):
    print(
        f"{title:60} {seconds:8.4f} s  scikit-learn {peer_seconds:8.4f} s  {peer_seconds / seconds:6.1f}x", flush=True
    )


def create_samples(row_count, feature_count=50):
    return make_classification(row_count, feature_count, n_informative=feature_count * 2 // 5, random_state=0)


def load_table(name):
    target, ignored = TABLES[name]
    table = read_table(get_data_directory() / "tables" / name, target, ignored=ignored)
    return table.features.to_numpy(), pd.factorize(table.labels, sort=True)[0]


def measure_speed():
    """50,000 rows of 50 features. Each of scikit-learn's slow fits runs once."""
    X, y = create_samples(50_000)
    adaboost = peer.AdaBoostClassifier(n_estimators=200)
    gradient = peer.HistGradientBoostingClassifier(max_depth=1, max_iter=200, early_stopping=False)
    adaboost_seconds = measure_seconds(adaboost.fit, X, y, repeat_count=1)
    gradient_seconds = measure_seconds(gradient.fit, X, y)
    for rule in RULES:
        model = AdaBoostClassifier(algorithm=rule, n_estimators=200)
        seconds = measure_seconds(model.fit, X, y)
        print_ratio(f"Fit 200 {rule} stumps, beside AdaBoost", seconds, adaboost_seconds)
        print_ratio(f"Fit 200 {rule} stumps, beside HistGradientBoosting", seconds, gradient_seconds)
    print_ratio("Predict with 200 stumps", measure_seconds(model.predict, X), measure_seconds(adaboost.predict, X))
    for title, samples in (("50,000 x 50", (X, y)), ("letter", load_table("letter-recognition.data"))):
        ours, theirs = BaggingClassifier(random_state=0), peer.BaggingClassifier(random_state=0)
        seconds = measure_seconds(ours.fit, *samples), measure_seconds(theirs.fit, *samples, repeat_count=1)
        print_ratio(f"Fit 10 bagged trees, {title}", *seconds)
        print_ratio(f"Predict with them, {title}", *(measure_seconds(m.predict, samples[0]) for m in (ours, theirs)))


def measure_sizes():
    """Default options on 100 rows, and the growth of time and memory up to 1,000,000 rows."""
    letter = [array[:100] for array in load_table("letter-recognition.data")]
    for title, (X, y) in (("2 classes", create_samples(100)), ("26 classes", letter)):
        for name, *models in (
            ("Gentle AdaBoost", AdaBoostClassifier(), peer.AdaBoostClassifier()),
            ("Discrete AdaBoost", AdaBoostClassifier(algorithm="discrete"), peer.AdaBoostClassifier()),
            ("Bagging", BaggingClassifier(), peer.BaggingClassifier()),
        ):
            seconds = [[measure_seconds(m.fit, X, y, repeat_count=1) for m in models] for _ in range(10)]
            print_ratio(f"{name}, fit 100 rows, {title}", *np.min(seconds, axis=0))
            print_ratio(f"{name}, predict 100 rows, {title}", *(measure_seconds(m.predict, X) for m in models))
    X, y = create_samples(1_000_000, 20)
    for model in (AdaBoostClassifier(), BaggingClassifier(n_estimators=1)):
        for row_count in (10_000, 100_000, 1_000_000):
            seconds = measure_seconds(model.fit, X[:row_count], y[:row_count], repeat_count=1)
            tracemalloc.start()
            model.fit(X[:row_count], y[:row_count])
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"{model}, {row_count:9,} x 20: {seconds:6.3f} s, peak {peak / 1e6:6.1f} MB", flush=True)


def measure_accuracy():
    """Default options on the same stratified 2:1 splits. The last figure is the standard deviation over splits."""
    for table_name in TABLES:
        X, y = load_table(table_name)
        splits = StratifiedShuffleSplit(30 if len(X) < 1000 else 3, test_size=1 / 3, random_state=0)
        # scikit-learn's AdaBoost rejects NaN.
        imputed = np.where(np.isnan(X), np.nanmedian(X, axis=0), X)
        for name, create in (("AdaBoost", AdaBoostClassifier), ("Bagging", BaggingClassifier)):
            ours = 1 - cross_val_score(create(random_state=0), X, y, cv=splits)
            theirs = 1 - cross_val_score(getattr(peer, f"{name}Classifier")(random_state=0), imputed, y, cv=splits)
            print(
                f"{table_name:30} {name:9} {ours.mean():7.2%}  scikit-learn {theirs.mean():7.2%} ± {theirs.std():.2%}"
            )


def measure_letter():
    """Discrete boosting of deep trees on the customary 16,000 / 4,000 split."""
    X, y = load_table("letter-recognition.data")
    training, test = (X[:16000], y[:16000]), (X[16000:], y[16000:])
    model = AdaBoostClassifier(algorithm="discrete", n_estimators=1000, max_depth=18, random_state=0)
    seconds = measure_seconds(model.fit, *training, repeat_count=1)
    print(f"Letter: {model.n_estimators_} rounds in {seconds:.1f} s")
    for count in (5, 10, 100, 1000):
        margins, test_margins = model.compute_margins(*training, count), model.compute_margins(*test, count)
        print(
            f"{count:5} rounds: training error {(margins <= 0).mean():.2%}, "
            f"test error {(test_margins <= 0).mean():.2%}, least training margin {margins.min():.2f}"
        )


if __name__ == "__main__":
    sections = {"speed": measure_speed, "sizes": measure_sizes, "accuracy": measure_accuracy, "letter": measure_letter}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=sections)
    arguments = parser.parse_args()
    for rule in RULES:  # Compile or load the kernels.
        AdaBoostClassifier(algorithm=rule, n_estimators=2).fit(*create_samples(5000)).predict(np.zeros((1, 50)))
    with threadpool_limits(1):
        for section in arguments.sections or sections:
            sections[section]()
