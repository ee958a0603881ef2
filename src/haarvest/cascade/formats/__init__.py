"""The JSON and XML forms of a model."""
