"""One vectorized evaluator per kind of weak classifier."""
