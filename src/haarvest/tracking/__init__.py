"""Objects with stable ids in a sequence of frames."""
