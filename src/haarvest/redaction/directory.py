"""The two sides of a directory's redaction: which files are inputs, and an output that appears only when complete."""

import contextlib
import shutil
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

from haarvest.errors import OutputError
from haarvest.files import PathLike, report_write_errors, reserve_temporary_path
from haarvest.imaging.files import IMAGE_SUFFIXES
from haarvest.imaging.listing import is_hidden_name, iterate_image_files
from haarvest.overwrite import check_directory_empty
from haarvest.video.writer import WRITABLE_SUFFIXES
lazy from haarvest.video.sources import is_video_file

_OUTPUT_SUFFIXES = IMAGE_SUFFIXES | WRITABLE_SUFFIXES
# A file with one of these is an input whatever its content, so that damage is an error.
MEDIA_SUFFIXES = _OUTPUT_SUFFIXES | {".3gp", ".flv", ".m2ts", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".vob", ".wmv"}


def list_files(directory: PathLike) -> dict[Path, str | None]:
    """Return every file under `directory` in sorted order, with the reason to omit it, or `None` for an input.

    A hidden or ignored subdirectory is one entry.
    """
    skipped: list[Path] = []
    reasons: dict[Path, str | None] = dict.fromkeys(
        iterate_image_files(directory, MEDIA_SUFFIXES, on_skip=skipped.append)
    )
    for path in skipped:
        if is_hidden_name(path.name):
            reasons[path] = "it is hidden"
        elif path.is_dir():
            reasons[path] = "the directory is marked as ignored, or links to one of its parents"
        else:
            reasons[path] = None if path.is_file() and is_video_file(path) else "it is not a supported image or video"
    return dict(sorted(reasons.items()))


def create_output_name(name: Path, taken: Container[Path] = ()) -> Path:
    """Return `name` if its format can be written, and otherwise `name` with `.mp4` added until it is not `taken`."""
    if name.suffix.lower() in _OUTPUT_SUFFIXES:
        return name
    while (name := Path(f"{name}.mp4")) in taken:
        pass
    return name


class Staging(NamedTuple):
    """The hidden directory `root`, which holds a run's files until all are done."""

    root: Path

    @property
    def files(self) -> Path:
        """The directory whose contents become the output's."""
        return self.root / "files"

    @property
    def marker(self) -> Path:
        """A file that exists while the run lasts."""
        return self.root / "running"

    @contextlib.contextmanager
    def guard_task(self) -> Iterator[None]:
        """Delete what the block wrote if the run has ended: a task on a cluster can outlive an interrupted client."""
        if not self.marker.exists():
            raise OutputError(f"cannot write to {self.root.parent}: a worker does not see the client's files there")
        try:
            yield
        finally:
            if not self.marker.exists():
                shutil.rmtree(self.root, ignore_errors=True)


@contextlib.contextmanager
def stage_directory(output: Path) -> Iterator[Staging]:
    """Yield a `Staging` whose files become the contents of `output` if the block succeeds."""
    with report_write_errors(f"to {output}"):
        is_new = not output.exists()
        check_directory_empty(output)
        with reserve_temporary_path((output.parent if is_new else output).absolute()) as root:
            staging = Staging(root)
            staging.files.mkdir(parents=True)
            staging.marker.touch()
            yield staging
            if is_new:
                staging.files.rename(output)
            else:  # An existing directory may be a mount point, which cannot be replaced.
                for path in staging.files.iterdir():
                    path.rename(output / path.name)
