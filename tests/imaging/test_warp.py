import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from haarvest.errors import ParameterError
from haarvest.imaging.warp import create_crop_matrices, warp_crops

IMAGE = np.random.default_rng(0).integers(0, 256, (40, 60), np.uint8)


def crop_image(center, scale, angle, size):
    return warp_crops(IMAGE, create_crop_matrices([center], scale, angle, size), size)[0]


def test_unit_scale_copies_pixels():
    assert np.array_equal(crop_image((20, 15), 1, 0, (10, 6)), IMAGE[12:18, 15:25])


def test_negative_scale_flips():
    assert np.array_equal(crop_image((20, 15), [[-1, 1]], 0, (10, 6)), IMAGE[12:18, 15:25][:, ::-1])


def test_clockwise_region_becomes_upright():
    assert np.array_equal(crop_image((20, 15), 1, 90, (6, 10)), np.rot90(IMAGE[12:18, 15:25]))


def test_border_is_replicated():
    assert np.array_equal(crop_image((30, 20), 1, 0, (70, 50)), np.pad(IMAGE, 5, "edge"))


def test_reduction_averages_pixels():
    expected = IMAGE.reshape(10, 4, 15, 4).mean(axis=(1, 3))
    assert np.abs(crop_image((30, 20), 4, 0, (15, 10)) - expected).max() <= 0.51


def test_matches_bilinear_reference():
    rng = np.random.default_rng(1)
    matrices = create_crop_matrices(
        rng.uniform(-10, 70, (30, 2)), rng.uniform(0.3, 1.5, (30, 2)), rng.uniform(0, 360, 30), (9, 7)
    )
    rows, columns = np.mgrid[:7, :9] + 0.5
    for matrix, crop in zip(matrices, warp_crops(IMAGE, matrices, (9, 7)), strict=True):
        x, y = np.tensordot(matrix, [columns, rows, np.ones_like(rows)], 1) - 0.5
        assert np.abs(crop - map_coordinates(IMAGE.astype(float), [y, x], order=1, mode="nearest")).max() < 2.5


def test_non_finite_matrix_is_rejected():
    with pytest.raises(ParameterError, match="finite"):
        crop_image((np.nan, 0), 1, 0, (4, 4))


def test_image_indices_select_from_a_stack():
    stack, matrices = np.stack([IMAGE, ~IMAGE]), create_crop_matrices([(30, 20)] * 3, 1, 0, (60, 40))
    assert np.array_equal(warp_crops(stack, matrices, (60, 40), [1, 0, 1]), stack[[1, 0, 1]])
    with pytest.raises(ParameterError, match="image_indices"):
        warp_crops(stack, matrices, (60, 40), 2)
