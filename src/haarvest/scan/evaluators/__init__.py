"""One vectorized evaluator per kind of weak classifier, with its entries. Each runs a program of `programs`."""
