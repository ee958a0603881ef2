"""`detect_files`: detection from image files to result files, drawings and crops."""

import dataclasses
import functools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from haarvest.batch.formats import Output, create_output
from haarvest.batch.image_outputs import CropOptions, ImageOutputs
from haarvest.batch.images import ImageResult, detect_many
from haarvest.batch.inputs import ImageInputs
from haarvest.batch.results import Record, serialize_detections
from haarvest.cascade.files import resolve_model_path
from haarvest.cascade.model import Cascade
from haarvest.detection.detector import Detector, get_keypoint_count
from haarvest.detection.labels import join_labels
from haarvest.errors import ImageError, ParameterError
from haarvest.files import PathLike
from haarvest.imaging.files import IMAGE_SUFFIXES, convert_to_array
from haarvest.overwrite import has_content
from haarvest.progress import Monitor
from haarvest.text import format_count
lazy from haarvest.batch.journal import identify_model, open_journal, remove_partial_files
lazy from haarvest.skin.prefilter import compute_search_mask


@dataclasses.dataclass
class BatchSummary:
    """The totals of `detect_files`, including those of the run that it resumed.

    Attributes:
        image_count: The number of images that were searched.
        detection_count: The number of detections in them.
        failure_count: The number of files that could not be read.
    """

    image_count: int = 0
    detection_count: int = 0
    failure_count: int = 0


def _count_records(records: Iterable[Record], summary: BatchSummary) -> Iterator[Record]:
    for record in records:
        summary.failure_count += "error" in record
        summary.image_count += "error" not in record
        summary.detection_count += len(record.get("detections", ()))
        yield record


def _check_missing_inputs(arguments: list[Path], output: Output) -> None:
    """Raise `ImageError` if the results of a mistyped input would replace earlier ones."""
    missing = [path for path in arguments if not path.exists()]
    # One missing image among others is an error record, but a missing directory would leave most results out.
    if missing == arguments or (missing := [path for path in missing if path.suffix.lower() not in IMAGE_SUFFIXES]):
        for earlier in filter(has_content, filter(None, (output.path, output.journal_path))):
            raise ImageError(f"the input {missing[0]} does not exist, so {earlier} is left unchanged")


def _resolve_keypoint_count(detectors: Iterable[Detector]) -> int:
    """Return the number of keypoints of the merged detections, which are one array."""
    if len(counts := sorted(set(map(get_keypoint_count, detectors)) - {0})) > 1:
        raise ParameterError(
            f"the models predict {' and '.join(map(str, counts))} keypoints, so their detections cannot be merged. "
            "Run them separately"
        )
    return max(counts, default=0)


def _is_readable(path: str) -> bool:
    try:
        convert_to_array(path)
    except ImageError:
        return False
    return True


def _is_current(record: Record, image_outputs: ImageOutputs) -> bool:
    """Return whether an earlier record of an unchanged file can stand for a new one."""
    if "error" in record:
        return not _is_readable(record["image"])
    return image_outputs.are_written(record["image"], [row["label"] for row in record["detections"]])


def _describe_settings(
    detectors: Iterable[Detector], options: dict[str, Any], images: ImageInputs, **parameters: object
) -> Record:
    """Return what a run must share with the run whose journal it continues. The keys are a stored format."""
    return {
        "--model": [identify_model(detector.cascade) for detector in detectors],
        "detector options": options | {"threads": None},
        **{f"--{name.replace('_', '-')}": value for name, value in parameters.items()},
        "the inputs' directory": images.namer.root,
    }


def detect_files(
    inputs: PathLike | Iterable[PathLike],
    model: PathLike | Cascade | Sequence[PathLike | Cascade] = "face",
    *,
    output: PathLike | None = None,
    format: str | None = None,
    count: bool = False,
    draw: PathLike | None = None,
    crop: PathLike | None = None,
    crop_margin: float = 0,
    crop_size: int | None = None,
    align: bool = False,
    skin_filter: bool = False,
    resume: bool = False,
    scheduler: str | None = None,
    on_result: Callable[[ImageResult], None] | None = None,
    monitor: Monitor | None = None,
    **detector_options: Any,
) -> BatchSummary:
    """Find objects in image files, write the results, and return their totals.

    A file that cannot be read becomes an error record. With `output`, a journal records each image, so the same call
    continues an interrupted run. Outputs are checked first, and only results of this function are replaced.

    Args:
        inputs: Image files, and directories to search recursively.
        model: As for `Detector`, or a list of models, whose detections are merged.
        output: The result file, or a directory for "yolo" and "voc". By default, standard output.
        format: "table", "jsonl", "csv", "coco", "yolo" or "voc". By default, the extension of `output` decides.
        count: Whether to write the number of objects per image and class instead of their boxes, in a text format.
        draw: A directory that receives each image with its boxes. For one input file, it may be an image's path.
        crop: A directory that receives each detection as an image.
        crop_margin: Each side of a crop moves outward by this fraction of the box's size.
        crop_size: Each crop is a square with this side in pixels; see `crop_detection`.
        align: Whether each crop is a face as `align_face` returns it, by default of 112x112 pixels.
        skin_filter: Whether to search only near skin-colored pixels.
        resume: Whether to raise an error, instead of starting again, if the journal belongs to another run.
        scheduler: The address of a Dask scheduler whose workers see the same paths.
        on_result: Called with each new `ImageResult`, in input order.
        monitor: Receives progress and messages, and can cancel the run.
        **detector_options: As for `Detector`.
    """
    monitor = monitor or Monitor()
    models = [model] if isinstance(model, str | os.PathLike | Cascade) else list(model)
    arguments = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))
    if not models or not arguments:
        raise ParameterError("`inputs` and `model` must not be empty")
    detectors = [Detector(item, **detector_options) for item in models]
    crop_options = CropOptions(crop_margin, crop_size, align)
    crop_options.check(bool(crop), detectors)
    images = ImageInputs(arguments)
    has_angles = any(item.options.rotations is not None for item in detectors)
    keypoint_count = _resolve_keypoint_count(detectors)
    target = create_output(output, format, images, has_angles, keypoint_count, join_labels(detectors), count)
    if resume and target.journal_path is None:
        raise ParameterError("`resume` needs `output` with a file or a directory")
    image_count = images.count_files()
    target.check(resolve_model_path(item) for item in models if not isinstance(item, Cascade))
    _check_missing_inputs(images.arguments, target)
    draw, crop = Path(draw) if draw else None, Path(crop) if crop else None
    is_resumed = resume and target.journal_path is not None and has_content(target.journal_path)
    has_class_names = any(len(item.cascade.labels) > 1 for item in detectors)
    image_outputs = ImageOutputs(
        images, draw, crop, crop_options, is_resumed=is_resumed, has_class_names=has_class_names
    )

    def generate_records(paths: Iterable[Path], finished_count: int) -> Generator[Record]:
        mask_function, writer = compute_search_mask if skin_filter else None, image_outputs.writer
        results = detect_many(detectors, paths, scheduler=scheduler, compute_mask=mask_function, on_detected=writer)
        with closing(results):
            for result in monitor.track(results, "Detecting", image_count, finished_count):
                if on_result:
                    on_result(result)
                image, detections, size, error = result
                if error is None:
                    image_outputs.remove_stale_crops(image, detections.label)
                    yield {"image": str(image), "size": size, "detections": serialize_detections(detections)}
                else:
                    yield {"image": str(image), "error": error}

    summary = BatchSummary()
    if target.path is None or target.journal_path is None:
        with closing(generate_records(images, 0)) as records:
            target.write(_count_records(records, summary))
        return summary
    parameters = {"draw": draw and str(draw), "crop": crop and str(crop), "crop_margin": crop_margin or None}
    parameters |= {"crop_size": crop_size, "align": align or None}  # A setting that a journal lacks reads as None.
    settings = _describe_settings(detectors, detector_options, images, skin_filter=skin_filter, **parameters)
    is_current = functools.partial(_is_current, image_outputs=image_outputs)
    with open_journal(target.journal_path, settings, images, is_current, monitor, must_resume=resume) as journal:
        if resume or journal.finished_count:
            monitor.update(
                message=f"Resuming after {journal.finished_count:,} of {format_count(image_count, 'image')}."
            )
            remove_partial_files([draw, crop, target.path])
        with closing(generate_records(journal.remaining_paths, journal.finished_count)) as records:
            journal.extend(records)
        if has_content(target.path) and all("error" in record for record in journal.read_records()):
            monitor.update(message=f"No image could be read, so {target.path} is left unchanged.")
            summary.failure_count = image_count
        else:
            target.write(_count_records(journal.read_records(), summary))
    return summary
