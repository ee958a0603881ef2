"""Cascade training: samples, negative mining, the two training methods, and checkpoints."""
