"""Training data: loading, the held-out split, augmentation and mining."""
