"""`Redactor`: copies of images and videos with their faces painted over."""

import contextlib
import copy
import functools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from haarvest.batch.executors import get_task_monitor
from haarvest.batch.tasks import Failure, run_tasks
from haarvest.cascade.model import Cascade
from haarvest.detection.detector import Detector, needs_color
from haarvest.detection.gray_inputs import GRAY_MESSAGE, is_blank, lacks_color
from haarvest.errors import ImageError, OutputError, ParameterError, VideoError
from haarvest.files import PathLike, check_file_writable, refuse_overwriting_inputs
from haarvest.imaging.files import IMAGE_SUFFIXES, ImageLike, convert_to_array
from haarvest.progress import Monitor
from haarvest.redaction.coverage import compute_coverage, detect_objects
from haarvest.redaction.directory import Staging, create_output_name, list_files, stage_directory
from haarvest.redaction.fill import Fill, erase_hidden_pixels
from haarvest.redaction.page_reader import ImageHeader, Page, drop_previews, read_header, read_pages
from haarvest.redaction.page_writer import MULTI_FRAME_SUFFIXES, write_pages
from haarvest.tracking.appearance import ArrayPixels
from haarvest.tracking.search import check_scan_period, convert_to_model_list, relax_thresholds
from haarvest.video.frame import Frame
from haarvest.video.writer import write_video
lazy from haarvest.video.reader import read_video

_THRESHOLD_ODDS = 0.03
_DEFAULT_FRAME_MILLISECONDS = 100  # Browsers show a frame that states no duration for this long.


class RedactionResult(NamedTuple):
    """One file. `face_count` counts tracks in a video. After an `error` there is no output.

    `is_omitted` marks a file of a directory that is hidden or is no image or video; its `error` says which.
    """

    source: Path
    face_count: int
    error: str | None = None
    is_omitted: bool = False


class Redactor:
    """Covers each face with a solid rectangle. A detector can miss faces: check the output before you publish it.

    A model that relies on color refuses a gray image, and a video that is mostly gray.

    Args:
        model: As for `Detector`, or a list of models, all of which apply.
        margin: Each side of a box moves outward by this fraction of the box's size.
        color: The fill, as a CSS color.
        scan_period: By default each frame of a video is searched like a photo. A higher value spreads the search
            over that many frames, which is faster but can miss a face that is visible in few of them.
        detector_options: As for `Detector`, but by default with all rotations and thresholds below the model's.

    Attributes:
        detectors: One per model.
    """

    def __init__(
        self,
        model: PathLike | Cascade | Sequence[PathLike | Cascade] = "face",
        *,
        margin: float = 0.3,
        color: str = "black",
        scan_period: int = 1,
        **detector_options: Any,
    ) -> None:
        if not 0 <= margin < math.inf:
            raise ParameterError(f"margin={margin!r} must be a non-negative number")
        try:
            self._fill = Fill(ImageColor.getrgb(color)[:3], margin)
        except ValueError as error:
            raise ParameterError(f"color={color!r} must be a CSS color, such as 'black' or '#808080'") from error
        check_scan_period(scan_period)
        self._scan_period = scan_period
        given_options = {name: value for name, value in detector_options.items() if value is not None}
        self.detectors = [
            relax_thresholds(Detector(item, rotations="all"), _THRESHOLD_ODDS).replace(**given_options)
            for item in convert_to_model_list(model)
        ]

    def redact_image(self, image: ImageLike) -> tuple[NDArray[np.uint8], int]:
        """Return a gray, RGB or RGBA copy of `image` with its faces covered, and their number.

        Pixels that alpha hides are erased.
        """
        pixels = erase_hidden_pixels(convert_to_array(image))
        return pixels, self._cover_objects(pixels, image if isinstance(image, str | Path) else "the image")

    def _check_color[P: Frame | ArrayPixels](
        self, frames: Iterable[tuple[float, P]], source: Path
    ) -> Iterator[tuple[float, P]]:
        """Yield `frames`. For a color model, raise `VideoError` if they are mostly gray, and warn if some are."""
        gray_times, color_count, is_checked = [], 0, needs_color(self.detectors)
        for time, frame in frames:
            if is_checked and lacks_color(frame.rgb):
                gray_times.append(time)
            elif is_checked:
                color_count += not is_blank(frame.gray)
            yield time, frame
        if gray_times and len(gray_times) >= color_count:
            raise VideoError(f"cannot redact {source}: it {GRAY_MESSAGE}")
        if gray_times:  # A title or a fade is gray too, so this is no error.
            logging.getLogger(__name__).warning(
                "%s has gray frames (%d, from %.1f s to %.1f s), in which the model will miss objects: check them",
                source,
                len(gray_times),
                gray_times[0],
                gray_times[-1],
            )

    def _cover_objects(self, pixels: NDArray[np.uint8], source: PathLike) -> int:
        if needs_color(self.detectors) and lacks_color(pixels):
            raise ImageError(f"cannot redact {source}: it {GRAY_MESSAGE}")
        boxes = [item.box for detector in self.detectors for item in detect_objects(pixels, detector)]
        self._fill.cover_boxes(pixels, boxes)
        return len(boxes)

    def redact_file(self, source: PathLike, output: PathLike, *, monitor: Monitor | None = None) -> int:
        """Write a redacted copy of an image or a video, and return the number of faces (tracks, in a video).

        `monitor` receives the progress of each pass over a video's frames, and can cancel it.
        """
        monitor = monitor or Monitor()
        refuse_overwriting_inputs(output, [source])
        check_file_writable(output)
        source, output = Path(source), Path(output)
        if source.exists() and not source.is_file():
            raise VideoError(f"cannot redact {source}: it must be a regular file, because it is read twice")
        if source.suffix.lower() not in IMAGE_SUFFIXES:
            return self._redact_video(source, output, monitor)
        header = read_header(source)
        if not header.is_animation:
            return self._redact_pages(source, output, header)
        if source.suffix.lower() == ".gif" and output.suffix.lower() not in IMAGE_SUFFIXES:
            return self._redact_video(source, output, monitor)
        return self._redact_animation(source, output, header, monitor)

    def _redact_pages(self, source: Path, output: Path, header: ImageHeader) -> int:
        pages = drop_previews(list(read_pages(source)))
        _check_frame_count(source, output, len(pages))
        count = sum(self._cover_objects(page.pixels, source) for page in pages)
        write_pages(output, pages, header, [0] * len(pages), has_alpha=any(page.has_alpha for page in pages))
        return count

    def _redact_animation(self, source: Path, output: Path, header: ImageHeader, monitor: Monitor) -> int:
        milliseconds: list[float] = []
        has_alpha = False

        def read_frames() -> Iterator[tuple[float, ArrayPixels]]:
            nonlocal has_alpha
            time = 0.0
            for page in monitor.track(read_pages(source), "Finding faces", None):
                yield time, ArrayPixels(page.pixels)
                time += (page.milliseconds or _DEFAULT_FRAME_MILLISECONDS) / 1000
                milliseconds.append(page.milliseconds)
                has_alpha |= page.has_alpha

        def cover_frames() -> Iterator[Page]:
            for page, boxes in zip(monitor.track(read_pages(source), "Writing", len(coverage)), coverage, strict=True):
                self._fill.cover_boxes(page.pixels, boxes)
                yield page

        coverage, count = compute_coverage(self._check_color(read_frames(), source), self.detectors, self._scan_period)
        _check_frame_count(source, output, len(coverage))
        write_pages(output, cover_frames(), header, milliseconds, has_alpha=has_alpha)
        return count

    def _redact_video(self, source: Path, output: Path, monitor: Monitor) -> int:
        threads = self.detectors[0].options.threads
        sizes: dict[tuple[int, int], None] = {}

        def read_frames() -> Iterator[tuple[float, Frame]]:
            for frame in monitor.track(video, "Finding faces", video.estimated_frame_count):
                sizes[frame.gray.shape[::-1]] = None
                yield frame.time, frame

        with (
            read_video(source, threads=threads) as video,
            write_video(output, video.frame_rate, source, signed_by="redact") as writer,
        ):
            coverage, count = compute_coverage(
                self._check_color(read_frames(), source), self.detectors, self._scan_period
            )
            writer.size = max(sizes, key=math.prod)
            with read_video(source, threads=threads) as second_pass:
                for frame in monitor.track(second_pass, "Writing", len(coverage)):
                    if frame.index >= len(coverage):
                        raise VideoError(f"cannot redact {source}: it grew while it was read")
                    pixels = frame.convert_for_encoding()
                    self._fill.cover_boxes(pixels, coverage[frame.index])
                    writer.write(frame, pixels)
        return count

    def redact_directory(
        self,
        source: PathLike,
        output: PathLike,
        *,
        paths: Iterable[Path] | None = None,
        scheduler: str | None = None,
        monitor: Monitor | None = None,
    ) -> list[RedactionResult]:
        """Mirror the images and videos under `source` to `output`, which must be new or empty.

        Every file has a result, also an omitted one. The outputs appear only when all are done. `paths` selects files
        and directories that start with `source`, instead of all. `scheduler` is the address of a Dask scheduler.
        """
        reasons = list_files(source) if paths is None else {}
        for path in paths or ():
            reasons |= list_files(path) if path.is_dir() else {path: None}
        names = [path.relative_to(source) for path, reason in reasons.items() if reason is None]
        results = {
            path: RedactionResult(path, 0, f"omitted {path}: {reason}", is_omitted=True)
            for path, reason in reasons.items()
            if reason is not None
        }
        if not names:
            omissions = "".join(f"\n{result.error}" for result in results.values())
            raise ImageError(f"no image or video files in {source}{omissions}")
        taken = set(names)
        jobs = [(name, create_output_name(name, taken)) for name in names]
        threads = self.detectors[0].options.threads
        worker = copy.copy(self)
        worker_threads = 1 if scheduler else max(threads // len(jobs), 1)
        worker.detectors = [detector.replace(threads=worker_threads) for detector in self.detectors]
        with stage_directory(Path(output)) as staging:
            # The workers of a cluster have their own working directories.
            task = functools.partial(
                _redact_into, worker, Path(source).absolute() if scheduler else Path(source), staging
            )
            with contextlib.closing(run_tasks(task, jobs, threads=threads, scheduler=scheduler)) as outcomes:
                for (name, _), outcome in (monitor or Monitor()).track(outcomes, "Redacting", len(jobs)):
                    count, error = (0, outcome.message) if isinstance(outcome, Failure) else (outcome, None)
                    results[source / name] = RedactionResult(source / name, count, error)
        return [results[path] for path in reasons]


def _check_frame_count(source: Path, output: Path, frame_count: int) -> None:
    if frame_count > 1 and output.suffix.lower() not in MULTI_FRAME_SUFFIXES:
        raise ImageError(
            f"cannot write the {frame_count} frames of {source} as {output.suffix}: "
            f"the extension must be one of {', '.join(MULTI_FRAME_SUFFIXES)}"
        )


def _redact_into(redactor: Redactor, source: Path, staging: Staging, job: tuple[Path, Path]) -> int:
    """Redact one file of a directory. An error of the file system ends the run, but one of an encoder does not."""
    name, output_name = job
    with staging.guard_task():
        try:
            return redactor.redact_file(source / name, staging.files / output_name, monitor=get_task_monitor())
        except OutputError as error:
            cause = error.__cause__
            if isinstance(cause, OSError) and cause.errno:  # `stage_directory` reports it with the final path.
                raise OSError(cause.errno, cause.strerror) from None
            raise ImageError(f"cannot encode {source / name}: {cause or error}") from error
