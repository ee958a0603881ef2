import numpy as np
import pytest
from msgspec.structs import replace

from haarvest.errors import ModelError
from tests.cascade.verifiers import create_random_verifier

VERIFIER = create_random_verifier()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"class_count": 6}, "class_count=6 do not fit 16 outputs"),
        ({"class_count": -1}, "class_count=-1"),
        ({"stretch": np.nan}, "stretch"),
        ({"size_prior": (0.0, 1.0)}, "size_prior"),
        ({"duplicate_overlap": (0.5, 2.0)}, "duplicate_overlap"),
        ({"input_size": 0}, "input_size=0"),
        ({"input_size": 16}, "end in 3x3"),
        ({"input_size": 10}, r"layers\[2\].weights"),
        ({"extent": (1.0, float("nan"))}, "extent"),
        ({"calibration": (1.0, float("inf"), 0.0)}, "calibration"),
        ({"calibration": (1.0, 0.3, 1e308)}, "calibration"),
        ({"keypoint_count": 6}, "keypoint_count=6"),
        ({"keypoint_count": -1}, "keypoint_count=-1"),
        ({"mirror_order": (1, 1)}, "mirror_order"),
        ({"layers": (), "input_size": 1, "keypoint_count": 0}, "3 outputs"),
    ],
)
def test_invalid_field_is_named(fields, message):
    VERIFIER.validate()
    with pytest.raises(ModelError, match=message):
        replace(VERIFIER, **fields).validate()


@pytest.mark.parametrize(
    "fields",
    [
        {"stride": 0},
        {"weights": np.zeros((3, 3, 17, 32), np.int8)},
        {"weights": np.zeros((3, 2, 16, 32), np.int8)},
        {"weights": np.zeros((3, 3, 16, 24), np.int8)},
        {"weights": np.zeros(5, np.int8)},
        {"scales": np.ones(16, np.float32)},
        {"scales": np.full(32, 3e38, np.float32)},
        {"biases": np.full(32, np.nan, np.float32)},
    ],
)
def test_invalid_layer_is_named(fields):
    first, second, third = VERIFIER.layers
    with pytest.raises(ModelError, match=r"layers\[1\]"):
        replace(VERIFIER, layers=(first, replace(second, **fields), third)).validate()
