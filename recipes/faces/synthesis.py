"""Synthetic faces: tight crops with a context, and faces that are covered, dark or blurred."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from haarvest.datasets import LabelledImage
from recipes.faces.teacher import Pixels

type Floats = NDArray[np.float32]

_CELL_SIZE, _FACE_HEIGHT = 96, 42
_MIN_HOST_HEIGHT, _MAX_HOST_ROLL = 24, 0.2
_FRONTAL_WEIGHT = 0.02
_HOST_RATE, _HOST_RANK_DEVIATION = 0.8, 0.04
_MASK_COLORS = np.array([(150, 195, 225), (170, 210, 215), (230, 232, 235), (230, 232, 235), (28, 28, 32)], np.float32)
_SHIFT = 4  # fractional bits of the coordinates that OpenCV draws
_Y, _X = (np.mgrid[:_CELL_SIZE, :_CELL_SIZE].astype(np.float32) + 0.5) - _CELL_SIZE / 2


def cut_cell(image: LabelledImage, row: int, border: int = cv2.BORDER_REPLICATE) -> LabelledImage:
    """Return a square image with the face `row` in its center, at a fixed height."""
    xyxy, pixels = image.xyxy[row], image.pixels
    factor = _FACE_HEIGHT / float(xyxy[3] - xyxy[1])
    offset = _CELL_SIZE / 2 - factor * (xyxy[:2] + xyxy[2:]) / 2
    (left, top), (right, bottom) = origin, _ = (([[-4], [_CELL_SIZE + 4]] - offset) / factor).clip(0).astype(int)
    pixels = pixels[top:bottom, left:right]
    if factor < 0.7:
        pixels = cv2.GaussianBlur(pixels, (0, 0), 0.35 / factor)
    matrix = np.column_stack([factor * np.eye(2), offset + factor * origin + (factor - 1) / 2])
    cell = cv2.warpAffine(pixels, matrix, (_CELL_SIZE, _CELL_SIZE), borderMode=border)
    keypoints = factor * image.keypoints[row, None] + offset
    box = factor * xyxy + np.tile(offset, 2)
    return LabelledImage.create(cell, [box], "face", keypoints=keypoints, is_complete=False)


def cut_cells(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Return the faces that are large enough and have keypoints."""
    return [
        cut_cell(image, row)
        for image in images
        for row, xyxy in enumerate(image.xyxy)
        if image.keypoints is not None
        and np.isfinite(image.keypoints[row]).all()
        and xyxy[3] - xyxy[1] >= _MIN_HOST_HEIGHT
    ]


def measure_yaw(face: LabelledImage) -> float:
    """Return the nose's offset from the eyes and the mouth, in face heights: 0 if frontal, and about 0.2 in profile."""
    keypoints, xyxy = face.keypoints[0], face.xyxy[0]
    return float((keypoints[2, 0] - keypoints[[0, 1, 3, 4], 0].mean()) / (xyxy[3] - xyxy[1]))


def select_crops(crops: Sequence[LabelledImage], count: int, rng: np.random.Generator) -> list[LabelledImage]:
    """Draw `count` of the crops, turned faces first."""
    weights = _FRONTAL_WEIGHT + np.abs([measure_yaw(crop) for crop in crops])
    return [crops[index] for index in rng.choice(len(crops), count, replace=False, p=weights / weights.sum())]


def select_backgrounds(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    return [image for image in images if len(image.xyxy) + len(image.ignored) == 0]


def _measure_roll(face: LabelledImage) -> float:
    x, y = face.keypoints[0, 3:].mean(axis=0) - face.keypoints[0, :2].mean(axis=0)
    return float(np.arctan2(x, y))


def _measure_skin_color(pixels: Pixels) -> Floats:
    center = slice(_CELL_SIZE // 2 - 8, _CELL_SIZE // 2 + 8)
    return pixels[center, center].mean(axis=(0, 1), dtype=np.float32) + 4


def _draw_patch(scenes: Sequence[LabelledImage], rng: np.random.Generator) -> Pixels:
    """Return a random part of a scene without faces."""
    pixels = scenes[rng.integers(len(scenes))].pixels
    side = int(min(pixels.shape[:2]) * rng.uniform(0.25, 0.8))
    y, x = rng.integers(np.subtract(pixels.shape[:2], side))
    return cv2.resize(pixels[y : y + side, x : x + side], (_CELL_SIZE, _CELL_SIZE), interpolation=cv2.INTER_AREA)


def _blend(below: np.ndarray, above: np.ndarray, alpha: Floats) -> Pixels:
    return (below + alpha[..., None] * (above.astype(np.float32) - below) + 0.5).clip(0, 255).astype(np.uint8)


def add_contexts(
    crops: Sequence[LabelledImage],
    cells: Sequence[LabelledImage],
    backgrounds: Sequence[LabelledImage],
    rng: np.random.Generator,
) -> list[LabelledImage]:
    """Blend each tight crop into one of `cells` that is turned as far, or else into a background."""
    hosts = [(measure_yaw(cell), cell.pixels) for cell in cells if abs(_measure_roll(cell)) < _MAX_HOST_ROLL]
    hosts = sorted(hosts + [(-yaw, pixels[:, ::-1]) for yaw, pixels in hosts], key=lambda host: host[0])
    yaws, faces = np.array([yaw for yaw, _ in hosts]), []
    for crop in crops:
        face = cut_cell(crop, 0, cv2.BORDER_REFLECT)
        if rng.random() < _HOST_RATE:
            rank = yaws.searchsorted(measure_yaw(face)) + rng.normal(0, _HOST_RANK_DEVIATION * len(hosts))
            host = hosts[int(min(abs(rank), 2 * len(hosts) - rank - 1))][1]
            gains = (_measure_skin_color(face.pixels) / _measure_skin_color(host)).clip(0.2, 2) - 1
            context = host * (1 + gains * np.exp(-(_X**2 + _Y**2) / 2500)[..., None])
        else:
            context = _draw_patch(backgrounds, rng)
        half_width, half_height = (face.xyxy[0, 2:] - face.xyxy[0, :2]) / 2 * rng.uniform((1.1, 1.05), (1.35, 1.2))
        radii = np.cbrt(abs(_X / half_width) ** 3 + abs(_Y / half_height) ** 3)
        faces.append(dataclasses.replace(face, pixels=_blend(context, face.pixels, ((1.12 - radii) / 0.24).clip(0, 1))))
    return faces


def _convert_points(points: np.ndarray) -> NDArray[np.int32]:
    return np.rint((np.asarray(points) - 0.5) * 2**_SHIFT).astype(np.int32)


def _draw_line(canvas: Pixels, start: np.ndarray, end: np.ndarray, thickness: float, value: int = 255) -> None:
    start, end = _convert_points([start, end]).tolist()
    cv2.line(canvas, start, end, value, max(round(thickness), 1), cv2.LINE_AA, _SHIFT)


def _draw_shading(rng: np.random.Generator) -> Floats:
    """Return smooth random factors near 1."""
    grid = rng.normal(1, 0.09, (rng.integers(6, 30), rng.integers(4, 10))).astype(np.float32)
    return cv2.resize(grid, (_CELL_SIZE, _CELL_SIZE), interpolation=cv2.INTER_CUBIC)[..., None]


def _add_mask(face: LabelledImage, patch: Pixels, rng: np.random.Generator) -> Pixels:
    """Cover the nose, the mouth and the chin."""
    keypoints, (left, _, right, bottom) = face.keypoints[0], face.xyxy[0]
    eyes, nose, mouth = keypoints[:2].mean(axis=0), keypoints[2], keypoints[3:].mean(axis=0)
    slope = -np.tan(np.clip(_measure_roll(face), -0.7, 0.7))
    bridge = eyes + (nose - eyes) * rng.choice([rng.uniform(0.15, 0.6), rng.uniform(0.6, 1.4)], p=[0.85, 0.15])
    chin = np.array([mouth[0] - slope * (bottom - mouth[1]), bottom + rng.uniform(0, 4)])
    sag, inset = rng.uniform(0.5, 5), rng.uniform(-1, 2.5)
    cheeks = [np.array([x, bridge[1] + sag + slope * (x - bridge[0])]) for x in (left + inset, right - inset)]
    jaws = [chin + (cheek - chin) * (rng.uniform(0.75, 0.95), 0.4) for cheek in cheeks]
    lows = [chin + (cheek - chin) * (0.42, 0.08) for cheek in cheeks]
    outline = [bridge, cheeks[1], jaws[1], lows[1], chin, lows[0], jaws[0], cheeks[0]]
    alpha = np.zeros((_CELL_SIZE, _CELL_SIZE), np.uint8)
    cv2.fillPoly(alpha, [_convert_points(outline)], 255, cv2.LINE_AA, _SHIFT)
    for cheek, sign in zip(cheeks, (-1, 1), strict=True):
        _draw_line(alpha, cheek, cheek + np.array([3 * sign, -3]), 1, 160)
    kind, brightness = rng.random(), (_measure_skin_color(face.pixels).max() / 190).clip(0.3, 1.05)
    color = _MASK_COLORS[rng.integers(len(_MASK_COLORS))] if kind < 0.65 else rng.uniform(20, 240, 3)
    fabric = (color if kind < 0.82 else patch) * brightness * _draw_shading(rng)
    return _blend(face.pixels, fabric, alpha / np.float32(255))


def _add_hand(face: LabelledImage, _patch: Pixels, rng: np.random.Generator) -> Pixels:
    """Cover a part of the face with a palm, fingers and an arm in the color of its skin."""
    angle = rng.normal(np.pi / 2, 0.9)
    outward, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    palm = _CELL_SIZE / 2 + outward * rng.uniform(14, 26) + across * rng.normal(0, 6)
    alpha, light = np.zeros((2, _CELL_SIZE, _CELL_SIZE), np.uint8)
    strokes = [(palm, palm + outward * 70, 14), (palm - outward * 2, palm + outward * 4, 19)]
    length, spread = rng.uniform(8, 24), rng.uniform(1, 1.7)
    for offset in (-7.5, -2.5, 2.5, 7.5):
        tip = palm - outward * (6 + length * rng.uniform(0.8, 1)) + across * offset * spread
        strokes.append((palm - outward * 5 + across * offset, tip, 4))
    for start, end, thickness in strokes:
        _draw_line(alpha, start, end, thickness)
        _draw_line(light, start, end, thickness - 3)
    shading = (0.6 + 0.5 / 255 * cv2.GaussianBlur(light, (0, 0), 1.2)[..., None]) * _draw_shading(rng)
    return _blend(face.pixels, _measure_skin_color(face.pixels) * shading, alpha / np.float32(255))


def _add_object(face: LabelledImage, patch: Pixels, rng: np.random.Generator) -> Pixels:
    """Cover one side of the face with an ellipse of a background."""
    angle, radii = rng.uniform(0, 2 * np.pi), rng.uniform((10, 10), (30, 40))
    along, across = _X * np.cos(angle) + _Y * np.sin(angle), _Y * np.cos(angle) - _X * np.sin(angle)
    distances = np.hypot((along - radii[0] - rng.uniform(-1, 9)) / radii[0], across / radii[1])
    return _blend(face.pixels, patch, ((1 - distances) * radii[0] / 1.5).clip(0, 1))


def _degrade(face: LabelledImage, _patch: Pixels, rng: np.random.Generator) -> Pixels:
    """Imitate a poor camera: motion blur, darkness, noise and strong compression."""
    kernel, motion = np.zeros((13, 13), np.uint8), rng.normal(0, 1.8, 2).clip(-5, 5)
    _draw_line(kernel, 6.5 - motion, 6.5 + motion, 1)
    pixels = cv2.filter2D(face.pixels, cv2.CV_32F, kernel / np.float32(kernel.sum()))
    side = round(_CELL_SIZE * rng.uniform(0.35, 1))
    pixels = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA) * 0.15 ** rng.random()
    pixels = (pixels + rng.normal(0, rng.uniform(0, 2.5), pixels.shape)).clip(0, 255).astype(np.uint8)
    _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 95))])
    return cv2.resize(cv2.imdecode(encoded, cv2.IMREAD_COLOR), (_CELL_SIZE, _CELL_SIZE))


def create_hard_faces(
    cells: Sequence[LabelledImage], backgrounds: Sequence[LabelledImage], count: int, rng: np.random.Generator
) -> list[LabelledImage]:
    """Return `count` copies of `cells` behind a mask, a hand or an object, or from a poor camera."""
    changes = rng.choice([_add_mask, _add_hand, _add_object, _degrade], count, p=[0.4, 0.15, 0.25, 0.2])
    faces = (cells[index] for index in np.resize(rng.permutation(len(cells)), count))
    return [
        dataclasses.replace(face, pixels=change(face, _draw_patch(backgrounds, rng), rng))
        for face, change in zip(faces, changes, strict=True)
    ]
