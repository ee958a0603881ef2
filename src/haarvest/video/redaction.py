"""`Redactor`: copies of images and videos with their faces painted over."""

import contextlib
import copy
import functools
import math
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageColor, ImageSequence

from haarvest.cascade.model import Cascade
from haarvest.detection.detector import Detector
from haarvest.detection.executors import map_batch
from haarvest.errors import HaarvestError, ImageError, OutputError, ParameterError, VideoError
from haarvest.files import (
    PathLike,
    check_file_writable,
    create_temporary_name,
    refuse_overwriting_inputs,
    report_write_errors,
)
from haarvest.imaging.files import (
    IMAGE_SUFFIXES,
    ImageLike,
    convert_to_array,
    iterate_image_files,
    open_image,
    write_image,
)
from haarvest.video.appearance import Pose
from haarvest.video.coverage import compute_coverage, measure_support
from haarvest.video.search import check_scan_period, convert_to_observations, relax_thresholds
from haarvest.video.writer import WRITABLE_SUFFIXES, write_video
lazy from haarvest.video.reader import read_video

type Progress = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

_VIDEO_SUFFIXES = WRITABLE_SUFFIXES | {".3gp", ".flv", ".m2ts", ".mpeg", ".mpg", ".mts", ".ogv", ".wmv"}
MEDIA_SUFFIXES = IMAGE_SUFFIXES | _VIDEO_SUFFIXES
_THRESHOLD_ODDS = 0.03
_MULTI_FRAME_SUFFIXES = (".avif", ".png", ".tif", ".tiff", ".webp")
_DATE_TAGS = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized, ExifTags.Base.OffsetTimeOriginal)


class RedactionResult(NamedTuple):
    """One input. `face_count` counts tracks in a video. After an `error` there is no output."""

    source: Path
    face_count: int
    error: str | None = None


def _ignore_progress(items: Iterable[Any], _description: str, _total: int | None) -> Iterable[Any]:
    return items


class Redactor:
    """Covers each face with a solid rectangle. A detector can miss faces: check the output before you publish it.

    Args:
        model: As for `Detector`.
        margin: Each side of a box moves outward by this fraction of the box's size.
        color: The fill, as a CSS color.
        scan_period: In video, the full scan is spread over this many frames. A face that is visible for fewer
            frames can be missed.
        detector_options: As for `Detector`, but by default with all rotations and thresholds below the model's.
    """

    def __init__(
        self,
        model: PathLike | Cascade = "face",
        *,
        margin: float = 0.3,
        color: str = "black",
        scan_period: int = 2,
        **detector_options: Any,
    ) -> None:
        if not 0 <= margin < math.inf:
            raise ParameterError(f"margin={margin!r} must be a non-negative number")
        try:
            self._color = ImageColor.getrgb(color)[:3]
        except ValueError as error:
            raise ParameterError(f"color={color!r} must be a CSS color, such as 'black' or '#808080'") from error
        check_scan_period(scan_period)
        self._margin = margin
        self._scan_period = scan_period
        given_options = {name: value for name, value in detector_options.items() if value is not None}
        self.detector = relax_thresholds(Detector(model, rotations="all"), _THRESHOLD_ODDS).replace(**given_options)

    def _fill_boxes(self, pixels: NDArray[Any], poses: Iterable[Pose]) -> None:
        color = np.array((*self._color, 255)) * (np.iinfo(pixels.dtype).max // 255)
        for pose in poses:
            cosine, sine = abs(math.cos(math.radians(pose.angle))), abs(math.sin(math.radians(pose.angle)))
            border = 2 * self._margin * max(pose.width, pose.height)
            width, height = pose.width * cosine + pose.height * sine, pose.width * sine + pose.height * cosine
            left, top, right, bottom = (
                max(edge, 0) for edge in Pose(pose.x, pose.y, width + border, height + border).xyxy
            )
            region = pixels[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
            region[...] = color[:3].mean() if pixels.ndim == 2 else color[: pixels.shape[2]]

    def redact_image(self, image: ImageLike) -> tuple[NDArray[np.uint8], int]:
        """Return a gray, RGB or RGBA copy of `image` with its faces covered, and their number."""
        pixels = convert_to_array(image).copy()
        observations = convert_to_observations(self.detector.detect(pixels))
        poses = [item.pose for item in observations if measure_support(item.pose, item.confidence, self.detector) >= 0]
        self._fill_boxes(pixels, poses)
        return pixels, len(poses)

    def redact_file(self, source: PathLike, output: PathLike, *, progress: Progress = _ignore_progress) -> int:
        """Write a redacted copy of an image or a video, and return the number of faces (tracks, in a video).

        `progress(items, description, total)` may wrap each pass over a video's frames.
        """
        refuse_overwriting_inputs(output, [source])
        check_file_writable(output)
        if _is_video(Path(source)):
            return self._redact_video(Path(source), Path(output), progress)
        with open_image(source) as image:
            options = _select_metadata(image)
            # The other images of a JPEG or a HEIF file are previews, depth maps or bursts.
            is_sequence = image.format not in ("MPO", "HEIF") and getattr(image, "n_frames", 1) > 1
            arrays, durations = [], []
            for frame in ImageSequence.Iterator(image) if is_sequence else [image]:
                frame.load()  # Here, so that only `open_image` names the file in an error.
                arrays.append(convert_to_array(frame))
                durations.append(frame.info.get("duration", 0))
        if is_sequence and Path(output).suffix.lower() not in _MULTI_FRAME_SUFFIXES:
            raise ImageError(
                f"cannot write the {len(arrays)} frames of {source} as {Path(output).suffix}: "
                f"the extension must be one of {', '.join(_MULTI_FRAME_SUFFIXES)}"
            )
        frames, counts = zip(*map(self.redact_image, arrays), strict=True)
        if is_sequence:
            options |= {"save_all": True, "append_images": [*map(Image.fromarray, frames[1:])], "duration": durations}
        write_image(output, frames[0], signed_by="redact", **options)
        return sum(counts)

    def _redact_video(self, source: Path, output: Path, progress: Progress) -> int:
        if source.exists() and not source.is_file():
            raise VideoError(f"cannot redact {source}: it must be a regular file, because it is read twice")
        threads = self.detector.options.threads
        with (
            read_video(source, threads=threads) as video,
            write_video(output, video.frame_rate, source, signed_by="redact") as writer,
        ):
            frames = progress(video, "Finding faces", video.estimated_frame_count)
            coverage, track_count = compute_coverage(frames, self.detector, self._scan_period)
            with read_video(source, threads=threads) as second_pass:
                for frame in progress(second_pass, "Writing", video.estimated_frame_count):
                    pixels = frame.convert_for_encoding()
                    self._fill_boxes(pixels, coverage.pop(frame.index, ()))
                    writer.write(frame, pixels)
        return track_count

    def redact_directory(
        self,
        source: PathLike,
        output: PathLike,
        *,
        paths: Iterable[Path] | None = None,
        scheduler: str | None = None,
        progress: Progress = _ignore_progress,
    ) -> list[RedactionResult]:
        """Mirror the images and videos under `source` to `output`, which must be new or empty.

        The files appear only when all are done. `paths` selects files that start with `source`, instead of all.
        `scheduler` is the address of a Dask scheduler.
        """
        paths = list(iterate_image_files(source, MEDIA_SUFFIXES) if paths is None else paths)
        if not paths:
            raise ImageError(f"no image or video files in {source}")
        threads = self.detector.options.threads
        worker = copy.copy(self)
        worker.detector = self.detector.replace(threads=1 if scheduler else max(threads // len(paths), 1))
        with _stage_directory(Path(output)) as staging:
            task = functools.partial(_redact_into, worker, Path(source).absolute(), staging)
            names = [path.relative_to(source) for path in paths]
            with contextlib.closing(map_batch(task, names, threads=threads, scheduler=scheduler)) as outcomes:
                pairs = zip(paths, progress(outcomes, "Redacting", len(paths)), strict=True)
                return [
                    RedactionResult(path, count, error and error.replace(str(path.absolute()), str(path)))
                    for path, (count, error) in pairs
                ]


def _redact_into(redactor: Redactor, source: Path, output: Path, name: Path) -> tuple[int, str | None]:
    """Redact one file of a directory. A bad input is a result, but an error of the file system ends the run."""
    is_writable = name.suffix.lower() in IMAGE_SUFFIXES | WRITABLE_SUFFIXES
    try:
        return redactor.redact_file(source / name, output / (name if is_writable else f"{name}.mp4")), None
    except OutputError as error:
        cause = error.__cause__
        if isinstance(cause, OSError) and cause.errno:  # `_stage_directory` reports it with the final path.
            raise OSError(cause.errno, cause.strerror) from None
        return 0, f"cannot encode {source / name}: {cause or error}"
    except HaarvestError as error:
        return 0, str(error)


def _is_video(path: Path) -> bool:
    if path.suffix.lower() != ".gif":
        return path.suffix.lower() not in IMAGE_SUFFIXES
    with open_image(path) as image:
        return bool(getattr(image, "is_animated", False))


def _select_metadata(image: Image.Image) -> dict[str, Any]:
    """Return Pillow's options that keep the color profile and the time of capture, and nothing else."""
    options: dict[str, Any] = {}
    if image.info.get("icc_profile") and image.mode in ("RGB", "RGBA", "P", "L"):
        options["icc_profile"] = image.info["icc_profile"]
    tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
    if dates := {int(tag): tags[tag] for tag in _DATE_TAGS if isinstance(tags.get(tag), str)}:
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif).update(dates)
        options["exif"] = exif.tobytes()
    return options


@contextlib.contextmanager
def _stage_directory(output: Path) -> Iterator[Path]:
    """Yield a hidden directory whose contents become those of `output` if the block succeeds."""
    with report_write_errors(f"to {output}"):
        is_new = not output.exists()
        if not is_new and not (output.is_dir() and all(path.match(".haarvest-*") for path in output.iterdir())):
            raise OutputError(f"cannot write to {output}: it must be a new or empty directory")
        staging = (output.parent if is_new else output).absolute() / create_temporary_name()
        staging.mkdir(parents=True)
        try:
            yield staging
            if is_new:
                staging.rename(output)
            else:  # An existing directory may be a mount point, which cannot be replaced.
                for path in staging.iterdir():
                    path.rename(output / path.name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
