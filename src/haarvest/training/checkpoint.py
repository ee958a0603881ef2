"""Checkpoints: the state after a training step, with the settings and the data that produced it.

The file is MessagePack, decoded into fixed Structs and numeric arrays, so loading it runs no code.
"""

import hashlib
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import Dataset, LabelledImage
from haarvest.errors import HaarvestError
from haarvest.files import write_atomically
from haarvest.training.options import OPTIONS, TrainingOptions

FORMAT_NAME = "haarvest-checkpoint"
FORMAT_VERSION = 2
_MAX_LISTED_DIFFERENCES = 12
_MAX_TIME_FRACTION = 0.02  # of the training time, spent writing checkpoints
_RESTART_ADVICE = "To train from the start, pass restart=True"


class CheckpointError(HaarvestError, ValueError):
    """A checkpoint is malformed, or belongs to other data or settings."""


class _ImageRecord(msgspec.Struct, array_like=True, frozen=True):
    name: str
    pixel_digest: bytes
    annotation_digest: bytes


class _Run(msgspec.Struct):
    """What a resumed run must share with the one that wrote the checkpoint."""

    options: dict[str, Any]
    images: list[_ImageRecord]
    settings: dict[str, Any] = {}


class _Body(msgspec.Struct):
    run: _Run
    step_count: Annotated[int, msgspec.Meta(ge=0)]
    state: msgspec.Raw


class _Envelope(msgspec.Struct):
    format: str
    version: int
    checksum: int = 0
    body: msgspec.Raw = msgspec.Raw()


class _Array(msgspec.Struct, array_like=True):
    dtype: Annotated[str, msgspec.Meta(pattern=r"^[<>|][biuf][1248]$")]
    shape: list[int]
    content: bytes


def _encode_value(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else _Array(value.dtype.str, value.shape, value.tobytes())


def _decode_array(_annotation: Any, value: Any) -> NDArray[Any]:
    array = msgspec.convert(value, _Array)
    return np.frombuffer(array.content, array.dtype).reshape(array.shape).copy()


def _convert_to_plain(values: Any) -> dict[str, Any]:
    """Return `values` as they will be after a round trip through the file."""
    return msgspec.msgpack.decode(msgspec.msgpack.encode(values, enc_hook=_encode_value), type=dict[str, Any])


def _record_image(image: LabelledImage, index: int, has_classes: bool) -> _ImageRecord:
    if image.pixels is None:
        assert image.path is not None
        content = image.path.read_bytes()
    else:
        content = repr(image.pixels.shape).encode() + image.pixels.tobytes()
    annotations: tuple[Any, ...] = (
        image.xyxy,
        image.ignored,
        image.rejected,
        image.keypoints,
        image.is_crop,
        image.is_complete,
    )
    if has_classes:
        annotations += (image.labels,)
    return _ImageRecord(
        f"image {index}" if image.path is None else str(image.path).encode(errors="replace").decode(),
        hashlib.sha256(content).digest()[:12],
        hashlib.sha256(msgspec.msgpack.encode(annotations, enc_hook=_encode_value)).digest()[:12],
    )


def _compare_values(saved: dict[str, Any], current: dict[str, Any]) -> Iterator[str]:
    for name in saved | current:
        if saved.get(name) != current.get(name):
            old, new = ("the default" if item is None else repr(item) for item in (saved.get(name), current.get(name)))
            yield f"{name} was {old} and is now {new}"


def _compare_images(saved: list[_ImageRecord], current: list[_ImageRecord]) -> Iterator[str]:
    """Images are compared by content, so a data set that was only moved is unchanged."""
    old_keys, new_keys = ([(r.pixel_digest, r.annotation_digest) for r in records] for records in (saved, current))
    if old_keys == new_keys:
        return
    surplus = Counter(old_keys)
    surplus.subtract(new_keys)
    removed = {record.name: record for record, key in zip(saved, old_keys, strict=True) if surplus[key] > 0}
    added = {record.name: record for record, key in zip(current, new_keys, strict=True) if surplus[key] < 0}
    if not removed and not added:
        yield "the images are in another order"
    for name, record in (removed | added).items():
        if name in removed and name in added:
            part = "pixels" if record.pixel_digest != removed[name].pixel_digest else "annotations"
            yield f"the {part} of {name} have changed"
        else:
            yield f"{name} was {'added' if name in added else 'removed'}"


class CheckpointFile:
    """The checkpoint of one run. Construction reads an existing file, and refuses it if the run differs."""

    def __init__(self, path: Path, options: dict[str, Any], dataset: Dataset, *, restart: bool = False) -> None:
        self.path = path
        has_classes = len(dataset.labels) > 1
        images = [_record_image(image, index, has_classes) for index, image in enumerate(dataset)]
        self._run = _Run(_convert_to_plain(options), images)
        self._saved = None if restart or not path.exists() else self._read_body()
        self._next_save_time = 0.0
        self._saved_step_count = 0
        if self._saved is not None:
            run = self._saved.run
            self._run.settings = run.settings
            # An option that repeats a setting of the interrupted run changes nothing.
            self._run.options = {
                name: value
                for name, value in self._run.options.items()
                if run.options.get(name) is not None or run.settings.get(name) != value
            }
            self._raise_if_different(
                [*_compare_values(run.options, self._run.options), *_compare_images(run.images, images)]
            )

    def _create_error(self, reason: str) -> CheckpointError:
        return CheckpointError(f"cannot resume from {self.path}: {reason}\n{_RESTART_ADVICE}")

    def _raise_if_different(self, differences: list[str]) -> None:
        if differences:
            lines = differences[:_MAX_LISTED_DIFFERENCES]
            if len(differences) > len(lines):
                lines.append(f"... and {len(differences) - len(lines):,} more")
            raise self._create_error("the data or the settings have changed:\n  " + "\n  ".join(lines))

    def _read_body(self) -> _Body:
        try:
            envelope = msgspec.msgpack.decode(self.path.read_bytes(), type=_Envelope)
            if envelope.format != FORMAT_NAME:
                raise ValueError(f"its format is {envelope.format!r}, expected {FORMAT_NAME!r}")
            if not 1 <= envelope.version <= FORMAT_VERSION:
                raise ValueError(f"its version is {envelope.version}; this release reads 1 to {FORMAT_VERSION}")
            if zlib.crc32(envelope.body) != envelope.checksum:
                raise ValueError("its checksum does not match")
            body = msgspec.msgpack.decode(envelope.body, type=_Body)
            if envelope.version == 1:  # Its cascades were gray, and had no verifier unless one was requested.
                body.run.settings |= {"color": False, "verifier": body.run.options.pop("verifier", False)}
            return body
        except (OSError, ValueError, RecursionError) as error:
            raise self._create_error(f"it is not a valid checkpoint: {error}") from error

    @property
    def saved_settings(self) -> dict[str, Any]:
        """The settings of the interrupted run. A later release may derive other defaults, so they take priority."""
        return {name: value for name, value in self._run.settings.items() if name in OPTIONS}

    def restore[S](self, settings: TrainingOptions, state_type: type[S]) -> tuple[S, int] | None:
        """Record the `settings` in effect. Return the saved state and its step count, or `None` for a new run."""
        self._run.settings = _convert_to_plain(settings)
        saved, self._saved = self._saved, None
        if saved is None:
            return None
        self._saved_step_count = saved.step_count
        try:
            return msgspec.msgpack.decode(saved.state, type=state_type, dec_hook=_decode_array), saved.step_count
        except ValueError as error:
            raise self._create_error(f"its state is invalid: {error}") from error

    @property
    def is_due(self) -> bool:
        """Whether enough time has passed since the last save to keep its cost negligible."""
        return time.monotonic() >= self._next_save_time

    def save(self, state: msgspec.Struct, step_count: int) -> None:
        """Replace the file atomically, unless it already holds this step."""
        if step_count == self._saved_step_count:
            return
        start_time = time.monotonic()
        encoded_state = msgspec.Raw(msgspec.msgpack.encode(state, enc_hook=_encode_value))
        body = msgspec.msgpack.encode(_Body(self._run, step_count, encoded_state))
        envelope = _Envelope(FORMAT_NAME, FORMAT_VERSION, zlib.crc32(body), msgspec.Raw(body))
        try:
            write_atomically(self.path, msgspec.msgpack.encode(envelope))
        finally:
            self._next_save_time = start_time + (time.monotonic() - start_time) / _MAX_TIME_FRACTION
        self._saved_step_count = step_count
