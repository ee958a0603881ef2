"""The result of OpenCV's grouping, for code that imports no kernels."""

from haarvest.flat import define_struct

DEFAULT_TOLERANCE = 0.2

CLUSTER = define_struct(left=int, top=int, right=int, bottom=int, count=int, score=float)
"""A group of similar boxes: their mean, their number, and their largest score."""
