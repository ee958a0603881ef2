"""The command line: one module per command, each with a `run` function that parses, calls and prints."""

lazy from haarvest.cli.app import main

__all__ = ["main"]
