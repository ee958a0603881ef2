"""Measure the skin models and the skin pre-filter: python -m benchmarks.skin [masks] [regions] [prefilter]"""

import argparse
import collections
import time

import numpy as np

from benchmarks.common import get_data_directory
from haarvest import Detector, read_dataset, read_image
from haarvest.geometry.boxes import compute_iou
from haarvest.imaging.files import convert_to_array
from haarvest.imaging.grayscale import convert_to_gray
from haarvest.skin import SkinModel, compute_search_mask, find_regions

DATA = get_data_directory()


def measure_masks() -> None:
    """Pixel F1, pooled over the photos."""
    rows = np.loadtxt(DATA / "skin/uci.csv.gz", np.uint8, delimiter=",", skiprows=1)
    detector, gaussian, rule = Detector("face", threads=1), SkinModel(), SkinModel.from_range()
    histogram = SkinModel.fit(rows[:, 2::-1], rows[:, 3] == 1, method="histogram")
    methods = {
        "range rule": rule.compute_mask,
        "Gaussian": gaussian.compute_mask,
        "histogram": histogram.compute_mask,
        "adapted colors": lambda rgb: gaussian.adapt(rgb, detector.detect(rgb)).compute_mask(rgb),
        "adapted colors and position": lambda rgb: gaussian.compute_mask(rgb, detector.detect(rgb)),
    }
    paths = sorted(DATA.glob("skin/photos/*.jpg"))
    photos = [(read_image(path), read_image(DATA / f"skin/masks/{path.stem}.png")[..., 0] > 127) for path in paths]
    for name, compute_mask in methods.items():
        compute_mask(photos[0][0])
        start = time.process_time()
        masks = [compute_mask(rgb) for rgb, _ in photos]
        milliseconds = 1000 * (time.process_time() - start) / len(photos)
        hits = sum((mask & truth).sum() for mask, (_, truth) in zip(masks, photos, strict=True))
        precision, recall = hits / sum(mask.sum() for mask in masks), hits / sum(truth.sum() for _, truth in photos)
        score = 2 * precision * recall / (precision + recall)
        print(f"{name}: F1 {score:.3f}, precision {precision:.3f}, recall {recall:.3f}, {milliseconds:.1f} ms")


def measure_regions() -> None:
    """How often a face candidate contains the center of a detected face, in the masks that `haarvest skin` writes."""
    detector, counts = Detector("face", threads=1), collections.Counter()
    for path in sorted(DATA.glob("skin/photos/*.jpg")):
        rgb = read_image(path)
        faces = detector.detect(rgb)
        mask = SkinModel().compute_mask(rgb, faces)
        regions = find_regions(mask, min_area=round(0.002 * mask.size))
        boxes = np.reshape([region.xyxy for region in regions if region.is_face_candidate], (-1, 1, 4))
        centers = (faces.xyxy[:, :2] + faces.xyxy[:, 2:]) / 2
        contains = ((boxes[..., :2] <= centers) & (centers < boxes[..., 2:])).all(axis=2)
        counts.update(faces=len(faces), faces_in_candidates=int(contains.any(axis=0).sum()))
        counts.update(candidates=len(boxes), candidates_without_face=int((~contains.any(axis=1)).sum()))
    print(", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in counts.items()))


def measure_prefilter() -> None:
    """The faces that are found without the filter and lost with it. A face's tone is its central median luma."""
    detector = Detector("face", threads=1)
    seconds, faces = collections.Counter(), collections.defaultdict(list)
    for image in read_dataset(DATA / "faces/fddb").images[::2] + read_dataset(DATA / "faces/cmu").images[::4]:
        pixels = convert_to_array(image.path)
        gray = convert_to_gray(pixels)
        group = "gray" if pixels.ndim == 2 or np.ptp(pixels[..., :3], axis=2).max() <= 8 else "color"
        is_found = {}
        for variant in "plain", "filtered":
            start = time.process_time()
            detections = detector.detect(pixels, mask=compute_search_mask(pixels) if variant == "filtered" else None)
            seconds[group, variant] += time.process_time() - start
            is_found[variant] = compute_iou(image.xyxy, detections.xyxy).max(axis=1, initial=0) >= 0.3
        for box, is_kept in zip(image.xyxy[is_found["plain"]], is_found["filtered"][is_found["plain"]], strict=True):
            left, top, right, bottom = ((2 * box + box[[2, 3, 0, 1]]) / 3).clip(0).astype(int)
            faces[group].append((np.median(gray[top : bottom + 1, left : right + 1]), is_kept))
    for group, rows in faces.items():
        speedup = seconds[group, "plain"] / seconds[group, "filtered"]
        print(f"{group} images: {speedup:.2f}x faster, {sum(not row[1] for row in rows)} of {len(rows)} faces lost")
    darkest = sorted(faces["color"])[: len(faces["color"]) // 5]
    lost_count = sum(not is_kept for _, is_kept in darkest)
    print(f"darkest fifth of the color faces (luma to {darkest[-1][0]:.0f}): {lost_count} of {len(darkest)} lost")


SECTIONS = {"masks": measure_masks, "regions": measure_regions, "prefilter": measure_prefilter}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS))
    for section in parser.parse_args().sections or SECTIONS:
        SECTIONS[section]()
