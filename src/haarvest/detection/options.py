"""The options of a `Detector`, checked and completed with the model's defaults."""

import dataclasses
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import msgspec

from haarvest.cascade.model import Cascade
from haarvest.errors import ParameterError
from haarvest.geometry.rotated import wrap_angles
from haarvest.parallel import resolve_thread_count

MAX_ANGLE_COUNT = 360
SCALINGS = ("image", "window")
_ANGLE_STEP, _VERIFIED_ANGLE_STEP = 30, 45  # A verifier rotates each candidate upright, so it needs fewer angles.
_OPENCV_DEFAULTS = {"scale_factor": 1.1, "min_neighbors": 3, "min_confidence": 0.0}
_NATIVE_DEFAULTS = {"scale_factor": 1.2, "min_neighbors": 0, "min_confidence": 0.5}


@dataclasses.dataclass(frozen=True)
class DetectorOptions:
    """The resolved options; see `Detector`. Sizes are (width, height), and `rotations` is `None` for upright only."""

    min_size: tuple[float, float]
    max_size: tuple[float, float]
    scale_factor: float
    min_confidence: float
    min_neighbors: int
    rotations: tuple[float, ...] | None
    scaling: str
    verify: bool
    threads: int


def check_scale_factor(name: str, value: Any) -> float:
    """Return `value` as a float, or raise `ParameterError`."""
    if not (isinstance(value, (float, Real)) and 1 < float(value) < math.inf):
        raise ParameterError(f"{name}={value!r} must be a finite number above 1")
    return float(value)


def _check_size(name: str, value: Any) -> tuple[float, float]:
    sides = tuple(value) if hasattr(value, "__iter__") else (value, value)
    if len(sides) != 2 or not all(isinstance(side, Real) and float(side) >= 1 for side in sides):
        raise ParameterError(f"{name}={value!r} must be a number of pixels, at least 1, or a (width, height) pair")
    return float(sides[0]), float(sides[1])


def resolve_angles(rotations: str | Iterable[float] | None, *, is_verified: bool = False) -> tuple[float, ...]:
    """Return the distinct angles of `rotations`: "all", a list of angles, or `None` for none."""
    if rotations is None:
        return ()
    angles: list[float] = []
    if isinstance(rotations, str):
        angles += range(0, 360, _VERIFIED_ANGLE_STEP if is_verified else _ANGLE_STEP) if rotations == "all" else []
    elif isinstance(rotations, Iterable):
        angles += rotations
    if not 0 < len(angles) <= MAX_ANGLE_COUNT or not all(isinstance(a, Real) and math.isfinite(a) for a in angles):
        raise ParameterError(
            f"rotations={rotations!r} must be 'all' or a list of 1 to {MAX_ANGLE_COUNT} finite angles in degrees"
        )
    return tuple(dict.fromkeys(wrap_angles(float(angle)) for angle in angles))


def resolve_options(cascade: Cascade, requested: dict[str, Any]) -> DetectorOptions:
    """Complete the `requested` options, in which `None` means the default. Raise `ParameterError` for a bad value."""
    values: dict[str, Any] = {
        "min_size": cascade.box_size,
        "max_size": math.inf,
        "scaling": "image",
        "verify": True,
        **(_NATIVE_DEFAULTS if cascade.is_native else _OPENCV_DEFAULTS),
    }
    for overrides in (msgspec.structs.asdict(cascade.defaults), requested):
        values |= {name: value for name, value in overrides.items() if value is not None}

    min_size, max_size = _check_size("min_size", values["min_size"]), _check_size("max_size", values["max_size"])
    if max(min_size) >= 2**31:
        raise ParameterError(f"min_size={values['min_size']!r} must be below {2**31}")
    if requested.get("min_size") is not None and (min_size[0] > max_size[0] or min_size[1] > max_size[1]):
        raise ParameterError(f"min_size={values['min_size']!r} exceeds max_size={values['max_size']!r}")
    if not (isinstance(confidence := values["min_confidence"], Real) and 0 <= float(confidence) <= 1):
        raise ParameterError(f"min_confidence={confidence!r} must be a number from 0 to 1")
    if not (isinstance(neighbors := values["min_neighbors"], Integral) and 0 <= int(neighbors) < 2**31):
        raise ParameterError(f"min_neighbors={neighbors!r} must be a non-negative 32-bit integer")
    if values["scaling"] not in SCALINGS:
        raise ParameterError(f"scaling={values['scaling']!r} must be one of {', '.join(map(repr, SCALINGS))}")
    if values["verify"] not in (True, False):
        raise ParameterError(f"verify={values['verify']!r} must be True or False")
    is_verified = bool(values["verify"]) and cascade.verifier is not None
    if cascade.verifier is not None and len(cascade.labels) > 1 and not is_verified:
        raise ParameterError("verify=False cannot apply to this model, since only its verifier tells its classes apart")
    is_uprighted = is_verified and cascade.verifier is not None and cascade.verifier.predicts_angle
    angles = resolve_angles(values["rotations"], is_verified=is_uprighted) if "rotations" in values else ()
    return DetectorOptions(
        min_size=min_size,
        max_size=max_size,
        scale_factor=check_scale_factor("scale_factor", values["scale_factor"]),
        min_confidence=float(confidence),
        min_neighbors=int(neighbors),
        rotations=None if angles in ((), (0.0,)) else angles,
        scaling=values["scaling"],
        verify=is_verified,
        threads=resolve_thread_count(values.get("threads")),
    )
