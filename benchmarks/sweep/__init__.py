"""Times each operation that has a peer on a small and a large input, beside that peer."""
