"""The scan: every window of an image pyramid through a cascade. `reference.py` is its plain definition."""
