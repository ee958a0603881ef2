"""Rendered images and self-contained HTML reports."""
