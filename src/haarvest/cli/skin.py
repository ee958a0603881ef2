"""`haarvest skin`."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer
lazy import numpy as np
lazy from PIL import Image, ImageDraw

from haarvest.cli.console import format_count, print_message, track_progress
from haarvest.cli.options import DEFAULT_MODEL, DetectorOptions, ModelOption, add_detector_flags
from haarvest.cli.outputs import check_output
from haarvest.errors import ImageError, ParameterError
from haarvest.files import refuse_overwriting_inputs
lazy from haarvest.batch.executors import map_batch
lazy from haarvest.batch.inputs import ImageInputs, PathNamer
lazy from haarvest.batch.mirror import Mirror
lazy from haarvest.batch.results import Record, open_output, write_records
lazy from haarvest.detection.detector import Detector
lazy from haarvest.detections import Detections
lazy from haarvest.imaging.files import flatten_alpha, list_image_files, write_image
lazy from haarvest.reports.drawing import draw_detections
lazy from haarvest.skin.model import SkinModel
lazy from haarvest.skin.regions import SkinRegion, find_regions

_MASK_SUFFIX, _OVERLAY_SUFFIX = ".mask.png", ".overlay.jpg"
_MIN_REGION_SHARE = 0.002  # of the image


def _draw_overlay(rgb: np.ndarray, mask: np.ndarray, regions: list[SkinRegion], faces: Detections | None) -> np.ndarray:
    """Darken all but the skin. Draw the detected `faces` or, without a search, the ellipse of each face candidate."""
    pixels = np.where(mask[..., None], rgb, rgb // 4 + np.array([0, 0, 70], np.uint8))
    if faces is not None:
        return draw_detections(pixels, faces)
    image = Image.fromarray(pixels)
    turns = np.linspace(0, 2 * np.pi, 65)
    for region in regions:
        if region.is_face_candidate:
            outline = (region.axes[1] * np.cos(turns) + 1j * region.axes[0] * np.sin(turns)) / 2
            points = complex(*region.center) + outline * np.exp(1j * np.radians(region.angle))
            ImageDraw.Draw(image).line(points.view(np.float64).tolist(), "#00e676", max(1, max(image.size) // 400))
    return np.asarray(image)


@dataclasses.dataclass(frozen=True)
class _Segmenter:
    """Writes the mask and the overlay of one image, and returns its record."""

    model: SkinModel
    detector: Detector | None
    threshold: float
    namer: PathNamer
    directory: Path

    def __call__(self, path: Path) -> Record:
        try:
            rgb = flatten_alpha(path)
        except ImageError as error:
            print_message(f"error: {error}")
            return {"image": str(path), "error": str(error)}
        faces = self.detector.detect(rgb) if self.detector else None
        mask = self.model.compute_mask(rgb, faces or (), threshold=self.threshold)
        regions = find_regions(mask, min_area=round(_MIN_REGION_SHARE * mask.size))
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


def _find_masks(paths: list[Path], namer: PathNamer, directory: Path) -> list[Path]:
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


def _find_source_name(name: str) -> str:
    source_name = name.removesuffix(_MASK_SUFFIX).removesuffix(_OVERLAY_SUFFIX)
    return "" if source_name == name else source_name


@add_detector_flags
def run(
    inputs: Annotated[list[Path], typer.Argument(help="Image files, and directories to search recursively.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="Receives a mask and an overlay per image.")
    ],
    method: Annotated[
        Literal["range", "gaussian", "histogram"] | None,
        typer.Option(help="The color model, by default gaussian; histogram needs --fit."),
    ] = None,
    fit: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Fit to the inputs' masks here (white is skin); saves skin-model.json."),
    ] = None,
    skin_model: Annotated[Path | None, typer.Option(metavar="FILE", help="A saved skin model.")] = None,
    adapt: Annotated[
        bool | None,
        typer.Option(help="Refit to each image's detected faces; on unless a color model is chosen."),
    ] = None,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="The probability above which a pixel is skin.")] = 0.5,
    output_format: Annotated[
        Literal["table", "jsonl", "csv"], typer.Option("--format", "-f", help="jsonl includes the regions.")
    ] = "table",
    model: ModelOption = DEFAULT_MODEL,
    *,
    detector_options: DetectorOptions,
) -> None:
    """Mark the skin in images by its color."""
    if skin_model and (fit or method):
        raise ParameterError("--skin-model cannot be combined with --fit or --method")
    if method == "histogram" and not fit:
        raise ParameterError("--method histogram needs --fit DIRECTORY, with a mask for each input")
    images = ImageInputs(inputs)
    images.count_files()
    # An earlier run may have written its outputs beside the inputs.
    paths = [path for path in images if not (_find_source_name(path.name) and path not in images.arguments)]
    adapt = not (method or fit or skin_model) if adapt is None else adapt
    detector = Detector(model, **detector_options).replace(threads=1) if adapt else None
    Mirror(images, output, "skin", _find_source_name).prepare()
    if fit:
        refuse_overwriting_inputs(output, [fit])
        check_output(output / "skin-model.json", "skin --fit")
        colors = SkinModel.fit_masks(paths, _find_masks(paths, images.namer, fit), method=method or "gaussian")
        colors.save(output / "skin-model.json")
    elif skin_model:
        colors = SkinModel.load(skin_model)
    else:
        colors = SkinModel.from_range() if method == "range" else SkinModel()

    segmenter = _Segmenter(colors, detector, threshold, images.namer, output)
    records = map_batch(segmenter, paths, threads=detector_options.get("threads"))
    failure_count = 0

    def count_failures() -> Iterator[Record]:
        nonlocal failure_count
        for record in track_progress(records, "Marking skin", len(paths)):
            failure_count += "error" in record
            yield record

    columns = ["skin_share", "face_count", "region_count", "image", *["error"] * (output_format == "csv")]
    with closing(records), open_output(None) as stream:
        write_records(count_failures(), output_format, columns, stream)
    summary = f"Wrote masks and overlays of {format_count(len(paths) - failure_count, 'image')} to {output}"
    print_message(f"{summary}; {failure_count:,} failed." if failure_count else f"{summary}.")
    raise typer.Exit(1 if failure_count else 0)
