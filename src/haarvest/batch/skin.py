"""The task that writes the skin mask and the overlay of one image, and the names of those files."""

import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from haarvest.batch.inputs import PathNamer
from haarvest.batch.results import Record
from haarvest.detection.detector import Detector
from haarvest.detections import Detections
from haarvest.errors import ImageError
from haarvest.files import PathLike
from haarvest.imaging.drawing import draw_detections
from haarvest.imaging.files import flatten_alpha, write_image
from haarvest.imaging.listing import list_image_files
from haarvest.skin.model import SkinModel
from haarvest.skin.regions import SkinRegion, find_regions

_MASK_SUFFIX, _OVERLAY_SUFFIX = ".mask.png", ".overlay.jpg"
_MIN_REGION_FRACTION = 0.002  # of the image


def _draw_overlay(rgb: np.ndarray, mask: np.ndarray, regions: list[SkinRegion], faces: Detections | None) -> np.ndarray:
    """Darken all but the skin. Draw the detected `faces` or, without a search, the ellipse of each face candidate."""
    pixels = np.where(mask[..., None], rgb, rgb // 4 + np.array([0, 0, 70], np.uint8))
    if faces is not None:
        return draw_detections(pixels, faces)
    image = Image.fromarray(pixels)
    angles = np.linspace(0, 2 * np.pi, 65)
    for region in regions:
        if region.is_face_candidate:
            outline = (region.axes[1] * np.cos(angles) + 1j * region.axes[0] * np.sin(angles)) / 2
            points = complex(*region.center) + outline * np.exp(1j * np.radians(region.angle))
            ImageDraw.Draw(image).line(points.view(np.float64).tolist(), "#00e676", max(1, max(image.size) // 400))
    return np.asarray(image)


@dataclasses.dataclass(frozen=True)
class Segmenter:
    """Writes the mask and the overlay of one image, and reangles its record."""

    model: SkinModel
    detector: Detector | None
    threshold: float
    namer: PathNamer
    directory: Path

    def __call__(self, path: PathLike) -> Record:
        rgb = flatten_alpha(path)
        faces = self.detector.detect(rgb) if self.detector else None
        mask = self.model.compute_mask(rgb, faces or (), threshold=self.threshold)
        regions = find_regions(mask, min_area=round(_MIN_REGION_FRACTION * mask.size))
        name = self.namer.get_name(path)
        write_image(self.directory / (name + _MASK_SUFFIX), mask * np.uint8(255), signed_by="skin")
        write_image(
            self.directory / (name + _OVERLAY_SUFFIX), _draw_overlay(rgb, mask, regions, faces), signed_by="skin"
        )
        return {
            "image": str(path),
            "skin_share": round(float(mask.mean()), 4),
            **({} if faces is None else {"face_count": len(faces)}),
            "region_count": len(regions),
            "regions": [region._asdict() for region in regions],
        }


def find_masks(paths: list[Path], namer: PathNamer, directory: Path) -> list[Path]:
    """Return each image's mask: the same relative name with any extension, or the name that this command writes."""
    masks = {}
    for mask in list_image_files(directory):
        name = mask.relative_to(directory).as_posix()
        masks[name.removesuffix(_MASK_SUFFIX if name.endswith(_MASK_SUFFIX) else mask.suffix)] = mask
    found = []
    for path in paths:
        name = namer.get_name(path)
        if (match := masks.get(name, masks.get(name.removesuffix(path.suffix)))) is None:
            raise ImageError(f"{directory} has no mask for {path}")
        found.append(match)
    return found


def find_source_name(name: str) -> str:
    """Return the name of the image whose mask or overlay is called `name`, or ""."""
    source_name = name.removesuffix(_MASK_SUFFIX).removesuffix(_OVERLAY_SUFFIX)
    return "" if source_name == name else source_name
