"""Objects with stable ids in a sequence of frames."""

lazy from haarvest.tracking.tracker import Tracker

__all__ = ["Tracker"]
