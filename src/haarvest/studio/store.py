"""`LabelStore`: the labels of one class, kept in a COCO file that is replaced atomically on every change."""

import dataclasses
import io
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from haarvest.datasets.formats.coco import Entries, encode_entries, read_coco_verbatim, write_entries
from haarvest.datasets.model import LabelledImage
from haarvest.errors import OutputError
from haarvest.files import write_atomically

# The image directory, relative to haarvest-studio/LABEL/labels.json.
_IMAGE_PREFIX = "../../"

type LabelsByName = Mapping[str, LabelledImage]


def _is_empty(image: LabelledImage) -> bool:
    return not (image.labels or len(image.ignored) or len(image.rejected) or image.is_complete or image.is_imported)


class LabelStore:
    """Labels by image name. `labels` is an immutable snapshot that always equals a saved file.

    Attributes:
        revision: Increases by one with each change of `labels`.
    """

    def __init__(self, path: Path, label: str) -> None:
        self.path = path
        self.label = label
        self.labels: LabelsByName = {}
        self.revision = 0
        self._lock = threading.Lock()
        self._entries: dict[tuple[str, LabelledImage], Entries] = {}
        self._signature: tuple[int, int] | None = None
        self._reload_if_changed()

    def update_labels(self, compute_changes: Callable[[LabelsByName], LabelsByName]) -> int:
        """Save the entries that `compute_changes(labels)` returns, and return the new revision.

        If the save fails, it raises `OutputError` and nothing changes.
        """
        with self._lock:
            self._reload_if_changed()
            labels_by_name = {**self.labels, **compute_changes(self.labels)}
            labels_by_name = {name: labels for name, labels in labels_by_name.items() if not _is_empty(labels)}
            self.check_directory()
            write_atomically(self.path, self._encode_labels(labels_by_name), create_parents=False)
            self.labels, self._signature = labels_by_name, self._read_signature()
            self.revision += 1
            return self.revision

    def check_directory(self) -> None:
        """Raise `OutputError` if the file's directory is missing. Creating it would separate labels from images."""
        if not self.path.parent.is_dir():
            raise OutputError(
                f"the directory {self.path.parent} is missing; move it back, or restart the studio at its new path"
            )

    def _encode_labels(self, labels_by_name: LabelsByName) -> bytes:
        """Return the file's content. Only the images that changed since the last save are encoded again."""
        category_ids, stream = {self.label: 1}, io.StringIO()

        def encode_image(name: str, image: LabelledImage) -> Entries:
            labels = (self.label,) * len(image.labels)
            return encode_entries(dataclasses.replace(image, name=_IMAGE_PREFIX + name, labels=labels), category_ids)

        self._entries = {item: self._entries.get(item) or encode_image(*item) for item in labels_by_name.items()}
        write_entries(self._entries.values(), category_ids, stream, "haarvest studio")
        return stream.getvalue().encode()

    def _read_signature(self) -> tuple[int, int] | None:
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size

    def _reload_if_changed(self) -> None:
        """Adopt changes by another program, such as a version control system, instead of overwriting them."""
        signature = self._read_signature()
        if signature not in (None, self._signature):
            self.labels = {image.name.removeprefix(_IMAGE_PREFIX): image for image in read_coco_verbatim(self.path)}
            self._encode_labels(self.labels)  # Fills the cache, so that the first save is as fast as the others.
            self._signature = signature
            self.revision += 1
