"""The browser tool that labels images, trains a cascade and reviews its proposals."""

lazy from haarvest.studio.server import run_studio

__all__ = ["run_studio"]
