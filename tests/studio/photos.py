"""Synthetic photos of ladybirds among leaves and berries."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from haarvest.training.train import train_cascade

_SUPERSAMPLING = 2


def _draw_leaves(draw, size, rng):
    position = np.linspace(0, 1, 14)
    half_width = 0.24 * np.sin(np.pi * position**0.8)
    outline = np.concatenate([position + 1j * half_width, (position - 1j * half_width)[::-1]])
    for depth in np.linspace(0.35, 1, size[0] * size[1] // 14_000):
        origin = complex(*rng.uniform(-0.1, 1.1, 2) * size)
        axis = rng.uniform(180, 340) * np.exp(2j * np.pi * rng.random())
        color = depth * np.array([rng.uniform(70, 130), rng.uniform(150, 195), rng.uniform(50, 85)])
        draw.polygon([(z.real, z.imag) for z in origin + axis * outline], tuple(color.astype(int)))
        veins = [(0, 1)] + [(t, t + 0.13 + side * 0.15j) for t in (0.12, 0.27, 0.42, 0.57) for side in (-1, 1)]
        for vein in origin + axis * np.array(veins):
            draw.line([(z.real, z.imag) for z in vein], tuple((color * 1.18).astype(int)), 3)


def _draw_ladybird(draw, center, radius, rng):
    axis = radius * np.exp(1j * rng.uniform(-0.3, 0.3))

    def draw_disk(offset, relative_radius, color):
        point = center + axis * offset
        draw.circle((point.real, point.imag), relative_radius * radius, color)

    black = (22, 18, 20)
    draw_disk(-0.62j, 0.38, black)
    for side in (-1, 1):
        draw_disk(0.18 * side - 0.8j, 0.07, "white")
    draw_disk(0.16j, 0.84, black)
    draw_disk(0.16j, 0.79, (int(rng.uniform(215, 250)), int(rng.uniform(50, 130)), 40))
    draw.line([(z.real, z.imag) for z in center + axis * np.array([-0.65j, 0.97j])], black, int(radius / 14) + 1)
    for spot in (0.33 - 0.22j, 0.53 + 0.2j, 0.27 + 0.58j):
        for offset in (spot, -spot.conjugate()):
            draw_disk(offset + complex(*rng.normal(0, 0.03, 2)), rng.uniform(0.09, 0.16), black)


def create_photo(seed, size=(320, 240)):
    """Return a PIL image, and the (x0, y0, x1, y1) boxes of its two or three ladybirds."""
    rng = np.random.default_rng(seed)
    canvas_size = np.multiply(size, _SUPERSAMPLING)
    image = Image.new("RGB", tuple(canvas_size), (18, 40, 22))
    draw = ImageDraw.Draw(image)
    _draw_leaves(draw, canvas_size, rng)
    boxes, ladybird_count = [], rng.integers(2, 4)
    for number, cell in enumerate(rng.permutation(6)[:5]):  # The cells of a 3x2 grid keep the objects apart.
        radius = rng.uniform(0.06, 0.1) * canvas_size[1]
        x, y = (np.array(divmod(cell, 2)) + rng.uniform(0.3, 0.7, 2)) * canvas_size / (3, 2)
        if number < ladybird_count:
            _draw_ladybird(draw, complex(x, y), radius, rng)
            boxes.append([round(value / _SUPERSAMPLING) for value in (x - radius, y - radius, x + radius, y + radius)])
        else:
            draw.circle((x, y), 0.8 * radius, (int(rng.uniform(120, 220)), 35, 55), (60, 15, 30), 3)
            draw.circle((x - 0.3 * radius, y - 0.3 * radius), 0.13 * radius, (245, 200, 200))
            draw.circle((x + 0.2 * radius, y + 0.25 * radius), 0.12 * radius, (50, 20, 25))
    return image.reduce(_SUPERSAMPLING).filter(ImageFilter.GaussianBlur(0.5)), boxes


def write_photos(directory, count, size=(320, 240)):
    """Write `count` photos, and return their boxes in the order of their names."""
    directory.mkdir(parents=True, exist_ok=True)
    truth = []
    for index in range(count):
        image, boxes = create_photo(index, size)
        image.save(directory / f"garden_{index:03}.jpg", quality=90)
        truth.append(boxes)
    return truth


def set_orientation(path, orientation):
    """Change the EXIF orientation of the image at `path`, and keep its stored pixel grid."""
    with Image.open(path) as image:
        exif = image.getexif()
        exif[0x0112] = orientation
        image.copy().save(path, exif=exif)


def train_small_cascade(dataset, **options):
    return train_cascade(dataset, positive_count=400, negative_count=800, **options | {"weak_count": 16})
