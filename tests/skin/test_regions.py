import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from haarvest.skin import find_regions


def draw_ellipse(angle=0, axes=(30, 45), holes=((-10, -10), (10, -10), (0, 15))):
    mask = np.zeros((200, 220), np.uint8)
    cv2.ellipse(mask, (110, 100), axes, angle, 0, 360, 1, -1)
    for x, y in holes:
        cv2.circle(mask, (110 + x, 100 + y), 4, 0, -1)
    return mask.astype(bool)


@pytest.mark.parametrize("angle", [0, 30, -60])
def test_ellipse_with_holes_is_a_face_candidate(angle):
    (region,) = find_regions(draw_ellipse(angle))
    assert region.center == pytest.approx((110.5, 100.5), abs=0.3)
    assert region.axes == pytest.approx((91, 61), abs=1)
    assert region.angle == pytest.approx(angle, abs=1)
    assert region.ellipse_overlap > 0.97
    assert (region.hole_count, region.is_face_candidate) == (3, True)


def test_solid_elongated_and_concave_regions_are_not_candidates():
    cross = draw_ellipse(axes=(10, 90), holes=[(0, 40)]) | draw_ellipse(90, (10, 90), [])
    for mask in draw_ellipse(holes=[]), draw_ellipse(axes=(20, 80), holes=[(0, 0)]), cross:
        assert [region.is_face_candidate for region in find_regions(mask)] == [False]


@given(st.integers(0, 1000), st.floats(0, 1), st.integers(1, 20), st.integers(1, 20))
def test_regions_and_holes_equal_opencv(seed, density, height, width):
    mask = np.random.default_rng(seed).random((height, width)) < density
    regions = find_regions(mask, min_area=1)
    statistics = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=8)[2][1:].tolist()
    expected = sorted(((x, y, x + w, y + h), area) for x, y, w, h, area in statistics)
    assert sorted((region.xyxy, region.area) for region in regions) == expected
    background_count = cv2.connectedComponents((~np.pad(mask, 1)).astype(np.uint8), connectivity=4)[0] - 1
    assert sum(region.hole_count for region in regions) == background_count - 1


def test_thousands_of_regions():
    mask = np.zeros((100, 100), bool)
    mask[::2, ::2] = True
    assert len(find_regions(mask, min_area=1)) == 2500
    assert find_regions(mask) == []


@given(st.integers(0, 1000))
def test_ellipse_equals_that_of_the_pixels(seed):
    rng, mask = np.random.default_rng(seed), np.zeros((40, 50), np.uint8)
    cv2.fillConvexPoly(mask, cv2.convexHull(rng.integers(0, 40, (5, 2), np.int32)), 1)
    (region,) = find_regions(mask.astype(bool), min_area=1)
    points = np.argwhere(mask)[:, ::-1] + 0.5
    offsets, covariance = points - points.mean(axis=0), np.cov(points.T, bias=True) + np.eye(2) / 12
    assert region.center == pytest.approx(points.mean(axis=0))
    assert region.axes == pytest.approx(4 * np.sqrt(np.linalg.eigvalsh(covariance))[::-1])
    inside_count = ((offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1) <= 4).sum()
    union = len(points) + np.pi * np.prod(region.axes) / 4 - inside_count
    assert region.ellipse_overlap == pytest.approx(min(inside_count / union, 1))
