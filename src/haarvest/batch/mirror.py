"""An output directory whose images mirror the paths of a command's inputs."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from haarvest.batch.inputs import ImageInputs
from haarvest.errors import OutputError
from haarvest.files import (
    PathLike,
    check_directory_writable,
    refuse_overwriting_inputs,
    report_write_errors,
    write_atomically,
)
from haarvest.imaging.files import IMAGE_SUFFIXES
from haarvest.imaging.listing import IGNORE_FILE_NAME
from haarvest.overwrite import check_overwrite, has_content, is_output_of

_CACHED_DIRECTORY_COUNT = 64  # Inputs arrive depth first, so this need only exceed the depth of their tree.


class Mirror:
    """Finds the existing files that a run would replace.

    Args:
        inputs: The input images.
        directory: The output directory.
        command: The command that signs the outputs, such as "detect --draw".
        find_source_name: Maps the name of a file in `directory` to the name of the input that would write it, or "".
    """

    def __init__(
        self, inputs: ImageInputs, directory: Path, command: str, find_source_name: Callable[[str], str] = str
    ) -> None:
        self._inputs, self._directory, self._command = inputs, directory, command
        self._find_source_name = find_source_name
        self._index_files = functools.lru_cache(_CACHED_DIRECTORY_COUNT)(self._read_index)

    def _read_index(self, subdirectory: str) -> dict[str, list[str]]:
        """Return file names by the name of their input, case-folded, since some file systems ignore case."""
        index = defaultdict(list)
        with contextlib.suppress(OSError):  # A missing directory has no files, and writing reports any other error.
            for name in os.listdir(self._directory / subdirectory):  # noqa: PTH208
                index[self._find_source_name(name).casefold()].append(name)
        return index

    def _find_outputs(self, path: PathLike) -> list[tuple[Path, bool]]:
        """Return the existing outputs of the input `path`, each with whether the case of its name matches too."""
        subdirectory, _, name = self._inputs.namer.get_name(path).rpartition("/")
        index = self._index_files(subdirectory)
        # An input without an image's extension is written as PNG.
        names = [name] if name[name.rfind(".") :].lower() in IMAGE_SUFFIXES else [name, f"{name}.png"]
        return [
            (self._directory / subdirectory / output, self._find_source_name(output) == source)
            for source in names
            for output in index.get(source.casefold(), ())
        ]

    def _refuse_replacing_inputs(self, is_inside_input: bool) -> None:
        directory, resolved = self._directory, self._directory.resolve()
        contained = [path for path in map(Path.resolve, self._inputs) if path.is_relative_to(resolved)]
        at_risk = {self._find_source_name(path.relative_to(resolved).as_posix()): path for path in contained}
        for name in map(self._inputs.namer.get_name, self._inputs if at_risk else ()):
            if name in at_risk:
                raise OutputError(f"cannot write to {directory}: it would replace the input {at_risk[name]}")
        if contained and (is_inside_input or any(path.resolve() == resolved for path in self._inputs.arguments)):
            raise OutputError(f"cannot write to {directory}: it holds inputs, such as {contained[0]}")

    def prepare(self, *, is_resumed: bool = False) -> None:
        """Create the directory, or raise `OutputError` if the run could replace a file that the command did not write.

        Inside an input directory it gets a marker, so that its images do not become inputs. With `is_resumed`, only
        the inputs are protected: the interrupted run has checked the other files.
        """
        directory = self._directory
        is_inside_input = any(path.resolve() in directory.resolve().parents for path in self._inputs.arguments)
        if directory.is_dir():
            self._refuse_replacing_inputs(is_inside_input)
            for path in self._inputs:
                for output, _ in self._find_outputs(path):
                    refuse_overwriting_inputs(output, [path])  # The output may be a link to its input.
                    if not is_resumed:
                        check_overwrite(output, self._command)
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(f"cannot create the directory {directory}: {error.strerror}") from error
        check_directory_writable(directory)
        if is_inside_input:
            write_atomically(directory / IGNORE_FILE_NAME, "haarvest skips this directory when it lists images.\n")

    def remove_outputs(self, path: PathLike, kept_names: Collection[str]) -> None:
        """Delete the files that the command wrote for the input `path`, except those with `kept_names`."""
        for output, is_exact in self._find_outputs(path):
            if is_exact and output.name not in kept_names:
                with report_write_errors(output):
                    if has_content(output) and is_output_of(output, self._command):
                        output.unlink()
