import msgspec
import numpy as np
import pytest

from haarvest.errors import ModelError
from tests.scan.random_tables import create_random_cascade

TABLES = create_random_cascade((24, 16), np.random.default_rng(0)).classifiers


def replace_rectangle(rectangle):
    rectangles = TABLES.rectangles.copy()
    rectangles[3, 1] = rectangle
    return {"rectangles": rectangles}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (replace_rectangle([7, 0, 0, 1, 1]), "weak classifier 3 has a channel outside 0 to 6"),
        (replace_rectangle([5, 0, 0, 1, 1]), "weak classifier 3 has a color and a gray channel"),
        (replace_rectangle([0, 0, 0, 0, 1]), "weak classifier 3 has an empty rectangle"),
        (replace_rectangle([0, -1, 0, 1, 1]), "outside the window"),
        (replace_rectangle([0, 0, 7, 1, 2]), "outside the window"),
        (replace_rectangle([0, 2**31 - 1, 0, 2**31 - 1, 1]), "outside the window"),
        ({"tables": TABLES.tables[:, :8]}, r"tables has shape \(24, 8\), expected \(24, 16\)"),
        ({"biases": TABLES.biases[:-1]}, "biases has shape"),
        ({"object_size": (25, 16)}, "object_size"),
        ({"object_size": (np.nan, 16)}, "object_size"),
        ({"branch_sizes": ((8, 17),)}, "branch_sizes"),
        ({"calibration": (1e308, 0)}, "calibration"),
        ({"calibration": (0, 0)}, "calibration"),
        ({"calibration": (1, np.nan)}, "calibration"),
    ],
)
def test_invalid_field_is_named(fields, message):
    with pytest.raises(ModelError, match=message):
        msgspec.structs.replace(TABLES, **fields).validate((24, 16))


@pytest.mark.parametrize("window_size", [(25, 16), (24, 130), (6, 16)])
def test_invalid_window_is_refused(window_size):
    with pytest.raises(ModelError, match="even sides from 8 to 128"):
        TABLES.validate(window_size)
