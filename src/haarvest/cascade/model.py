"""`Cascade`: an immutable, validated model."""

import msgspec

from haarvest.cascade.stages import Stages
from haarvest.cascade.trees import HaarTrees, LbpTrees


class Cascade(msgspec.Struct, frozen=True, eq=False, weakref=True, kw_only=True):
    """A boosted cascade, imported or trained.

    Attributes:
        window_size: (width, height) in pixels.
        classifiers: The weak classifiers of all stages, in order.
        stages: The stages.
        label: The name of the object class.
    """

    window_size: tuple[int, int]
    classifiers: HaarTrees | LbpTrees
    stages: Stages
    label: str = "object"
