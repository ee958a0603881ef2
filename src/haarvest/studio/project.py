"""`Project`: a directory of images, and the studio's files for one class in it."""

import contextlib
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import filelock

from haarvest.datasets import Dataset, LabelledImage, Problem, read_annotations
from haarvest.datasets.builder import MAX_COORDINATE
from haarvest.datasets.discovery import STUDIO_DIRECTORY
from haarvest.datasets.model import DEFAULT_LABEL, normalize_label
from haarvest.errors import DatasetError, ImageError, OutputError, ParameterError
from haarvest.files import PathLike, write_atomically
from haarvest.imaging.files import read_image_orientation
from haarvest.imaging.listing import iterate_image_files
from haarvest.overwrite import find_backup_path
from haarvest.studio.frames import Frame
from haarvest.studio.labels import (
    Edit,
    Replacements,
    apply_edit,
    convert_frame,
    create_labels,
    create_training_image,
    get_frame,
    is_convertible,
    list_boxes,
)
from haarvest.studio.selection import Proposal, group_boxes
from haarvest.studio.store import LabelsByName, LabelStore

_LABELS_FILE_NAME = "labels.json"


def _choose_label(label: str | None, known_labels: Sequence[str]) -> str:
    if label is None and len(known_labels) > 1:
        raise ParameterError(f"there are several classes; choose one with `label`: {', '.join(known_labels)}")
    if label is not None and not label.strip():
        raise ParameterError(f"label={label!r} must not be blank")
    return (label or next(iter(known_labels), DEFAULT_LABEL)).strip()


def _find_spelling(label: str, saved_labels: Sequence[str]) -> str:
    """Return the saved class that is equivalent to `label`, or else its normal form."""
    if label in saved_labels or not label.strip():
        return label
    normalized = normalize_label(label)
    return next((saved for saved in saved_labels if normalize_label(saved) == normalized), normalized)


def _quote_label(label: str) -> str:
    """Return `label` as one path component; `urllib.parse.unquote` inverts it."""
    return "".join(c if c.isalnum() or c in "-_ " else "".join(f"%{byte:02X}" for byte in c.encode()) for c in label)


def _describe_change(labels: LabelledImage, frame: Frame) -> str:
    if is_convertible(labels, frame):
        change = f"its EXIF orientation changed from {labels.orientation} to {frame.orientation}"
        return f"{change}, so its boxes were rotated with it. Check them"
    return (
        f"it was labelled at the size {labels.size}, but was rotated or resized to {frame.size}. Label it again; "
        f"the old boxes are not used, and are then kept in {_LABELS_FILE_NAME}.N.bak"
    )


class Project(contextlib.AbstractContextManager["Project"]):
    """The images under `directory` and their labels. An image is addressed by its index in `names`.

    It holds a lock on the label file until `close`; use it as a context manager.

    Args:
        directory: The image directory. The studio writes only in `haarvest-studio/LABEL` under it.
        label: The class. By default, the only class that has labels.
        annotations: Labels to import for the images that have no studio labels. By default, the annotations in
            `directory`, the first time that the class is opened.

    Attributes:
        problems: The skipped and the changed images, and the defects of the imported annotations.
    """

    def __init__(self, directory: PathLike, label: str | None = None, annotations: PathLike | None = None) -> None:
        self.directory = Path(directory).resolve()
        self.problems: list[Problem] = []
        self._replacements = Replacements()
        self.names = list(self._iterate_names(directory))
        if not self.names:
            raise DatasetError(f"{directory} contains no images")
        studio_directory = self.directory / STUDIO_DIRECTORY
        saved_paths = sorted(studio_directory.glob(f"*/{_LABELS_FILE_NAME}"))
        saved_labels = [urllib.parse.unquote(path.parent.name) for path in saved_paths]
        label = label and _find_spelling(label, saved_labels)
        if annotations is not None:
            imported = read_annotations(annotations)
            if imported.format == "crops":
                raise DatasetError(f"{annotations} contains no annotations")
        elif label in saved_labels or (label is None and saved_labels):
            imported = Dataset([])
        else:
            imported = self._find_annotations()
        self.label = _find_spelling(_choose_label(label, imported.labels or saved_labels), saved_labels)

        self.output_directory = studio_directory / _quote_label(self.label)
        self._lock = filelock.FileLock(self.get_output_path(".lock"), blocking=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise OutputError(f"another studio is using {self.output_directory}") from None
        try:
            self.store = LabelStore(self.get_output_path(_LABELS_FILE_NAME), self.label)
            self._import_labels(imported)
            self._follow_changed_images()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lock.release()

    def get_output_path(self, name: str) -> Path:
        """Return the path of one of the studio's files. A link would redirect reads and writes, so it is refused."""
        path = self.output_directory / name
        if path.resolve() != path:
            raise OutputError(f"cannot use {path}: it is, or lies under, a symbolic link")
        return path

    def get_model_path(self, round_number: int = 0) -> Path:
        """Return the path of a round's model, by default of the current one."""
        return self.get_output_path(f"model-{round_number}.json" if round_number else "model.json")

    def get_image_path(self, index: int) -> Path:
        """Return the path of an image. Links are checked on every call, because they can change."""
        path = self.directory / self._get_name(index)
        if not self._contains_path(path):
            raise ImageError(f"the image {self.names[index]} links to a file outside the directory")
        return path

    def get_labels(self, index: int, labels_by_name: LabelsByName | None = None) -> LabelledImage:
        """Return the labels of an image in its file's current frame, from a snapshot or by default from the store."""
        frame = Frame.read(self.get_image_path(index))
        labels = (self.store.labels if labels_by_name is None else labels_by_name).get(self.names[index])
        if labels and not get_frame(labels).matches(frame):
            problem = Problem(Path(self.names[index]), None, _describe_change(labels, frame))
            if problem not in self.problems:
                self.problems.insert(0, problem)
        return convert_frame(labels or create_labels(frame), frame)

    def apply_edits(self, edits: Sequence[Edit]) -> int:
        """Save all of `edits` or none, and return the store's new revision."""
        for x0, y0, x1, y1 in (box.xyxy for edit in edits for box in edit.add):
            if not (x0 < x1 and y0 < y1 and max(-x0, -y0, x1, y1) < MAX_COORDINATE):
                raise ParameterError(
                    f"the box {[x0, y0, x1, y1]} must have finite x0 < x1 and y0 < y1, below {MAX_COORDINATE:g}"
                )

        def compute_changes(labels_by_name: LabelsByName) -> LabelsByName:
            changes: dict[str, LabelledImage] = {}
            needs_backup = False
            for edit in edits:
                name = self.get_edited_name(edit)
                frame = edit.frame or Frame.read(self.get_image_path(edit.index))
                labels = changes.get(name) or labels_by_name.get(name) or create_labels(frame)
                needs_backup |= not is_convertible(labels, frame)
                changes[name] = apply_edit(convert_frame(labels, frame), self._replacements.rebase_edit(name, edit))
            if needs_backup:
                self._back_up_labels()
            return changes

        return self.store.update_labels(compute_changes)

    def get_edited_name(self, edit: Edit) -> str:
        return edit.name or self._get_name(edit.index)

    def collect_labels(self) -> dict[int, LabelledImage]:
        """Return a snapshot of the labelled images, by index."""
        labels_by_name = self.store.labels
        return {index: labels_by_name[name] for index, name in enumerate(self.names) if name in labels_by_name}

    def create_dataset(self, inferred: Iterable[Proposal] = ()) -> Dataset:
        """Return the labelled images, with the `inferred` objects added.

        An image that is unreadable, or whose labels do not fit its new size, is skipped and reported.
        """
        labels_by_name, images, problems = self.store.labels, [], []
        inferred_boxes = group_boxes(inferred)
        for index, name in enumerate(self.names):
            if name in labels_by_name or index in inferred_boxes:
                try:
                    path = self.get_image_path(index)
                    labels = self.get_labels(index, labels_by_name)
                    if (saved := labels_by_name.get(name)) and not is_convertible(saved, get_frame(labels)):
                        raise ImageError(f"it was labelled at the size {saved.size}, but now has {labels.size}")
                    labels = apply_edit(labels, Edit(index, inferred_boxes.get(index, ())))
                    images.append(create_training_image(labels, path, self.label))
                except ImageError as error:
                    problems.append(Problem(Path(name), None, f"skipped: {error}"))
        return Dataset(images, problems)

    def _get_name(self, index: int) -> str:
        if not 0 <= index < len(self.names):
            raise ParameterError(f"index={index} must be from 0 to {len(self.names) - 1}")
        return self.names[index]

    def _back_up_labels(self) -> None:
        """Copy the label file, unless a failed save has already done so."""
        path = self.store.path
        with contextlib.suppress(FileNotFoundError):
            content = path.read_bytes()
            if all(backup.read_bytes() != content for backup in path.parent.glob(f"{path.name}.*.bak")):
                write_atomically(find_backup_path(path), content, create_parents=False)

    def _follow_changed_images(self) -> None:
        """Report each labelled image whose frame has changed, and save the labels of the reoriented ones."""
        changes = {}
        for index, saved in self.collect_labels().items():
            with contextlib.suppress(ImageError):
                if get_frame(saved).matches(frame := Frame.read(self.directory / self.names[index])):
                    continue
                labels = self.get_labels(index)
                if is_convertible(saved, frame):
                    changes[self.names[index]] = labels
        if changes:
            self.store.update_labels(lambda _: changes)

    def _contains_path(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.directory)

    def _is_studio_file(self, path: Path) -> bool:
        return path.is_relative_to(self.directory / STUDIO_DIRECTORY)

    def _iterate_names(self, directory: PathLike) -> Iterator[str]:
        for path in iterate_image_files(directory):
            name = path.relative_to(directory).as_posix()
            if not self._contains_path(path):
                self.problems.append(Problem(path, None, "skipped: it links to a file outside the directory"))
            elif name != name.encode(errors="replace").decode():
                self.problems.append(Problem(path, None, "skipped: its name is not valid Unicode"))
            else:
                yield name

    def _find_annotations(self) -> Dataset:
        """Return the user's own annotations in the directory. If they are unreadable, report that and continue."""
        dataset = read_annotations(self.directory, strict=False, allow_detections=False)
        fatal_problems = [problem for problem in dataset.problems if problem.is_fatal]
        if fatal_problems:
            self.problems += [
                *fatal_problems,
                Problem(self.directory, None, "no labels imported; choose a source with `annotations`"),
            ]
        is_studio_file = any(map(self._is_studio_file, dataset.source_paths))
        return Dataset([]) if fatal_problems or is_studio_file or dataset.format == "crops" else dataset

    def _import_labels(self, dataset: Dataset) -> None:
        self.problems += [problem for problem in dataset.problems if not self._is_studio_file(problem.path)]
        # A format without class names has only the default one.
        source_label = DEFAULT_LABEL if dataset.labels == [DEFAULT_LABEL] else normalize_label(self.label)
        if source_label not in dataset.labels:
            if dataset.labels:
                message = f"the annotations have no class {self.label!r}, only: {', '.join(dataset.labels)}"
                self.problems.append(Problem(self.directory, None, message))
            return
        name_of_path = {(self.directory / name).resolve(): name for name in self.names}
        imported = {}
        for image in dataset.select_label(source_label):
            assert image.path is not None
            if (name := name_of_path.get(path := image.path.resolve())) is None:
                self.problems.append(Problem(image.path, None, f"not imported: it is not an image in {self.directory}"))
            else:
                labels = self.store.labels.get(name) or create_labels(
                    Frame(image.size, read_image_orientation(path)), list_boxes(image), image.is_complete
                )
                split = None if image.split == "train" else image.split or labels.split
                imported[name] = replace(labels, split=split, is_imported=True)
        if len(imported) == len(self.names) and all(labels.split for labels in imported.values()):
            # As in `read_dataset`, nothing is held out if that would leave no image for training.
            imported = {name: replace(labels, split=None) for name, labels in imported.items()}
        self.store.update_labels(lambda _: imported)
