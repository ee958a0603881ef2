"""Boxes, rotated boxes, their overlap, and non-maximum suppression."""
