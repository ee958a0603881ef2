"""Times every command and public function on a small and a large input, beside its peer."""
