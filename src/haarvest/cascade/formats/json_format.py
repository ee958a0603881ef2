"""The JSON form of a `Cascade`, derived from its Structs.

An array is an object with `dtype`, `shape` and either `values` or `data`. `values` lists the elements in
row-major order, with "nan", "inf" and "-inf" as strings. `data` is the little-endian bytes, compressed with zlib
and encoded as base64.
"""

import codecs
import math
import zlib
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.validation import MAX_MODEL_BYTES
from haarvest.errors import ModelError

FORMAT_NAME = "haarvest-cascade"
FORMAT_VERSION = 3  # Version 1 has `label` for `labels`. An earlier version's verifier has the later fields' defaults.
MAX_LISTED_SIZE = 256
_VERSION_3_FIELDS = (("classifiers", "size_bias"), ("verifier", "prefilter"))


class _Array(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    dtype: Annotated[str, msgspec.Meta(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]
    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=0)]], msgspec.Meta(min_length=1, max_length=8)]
    values: list[bool | int | float | Literal["nan", "inf", "-inf"]] | None = None
    data: bytes | None = None


class _Header(msgspec.Struct):
    format: Any = None
    version: Any = None


def _check_byte_count(byte_count: int) -> None:
    if byte_count > MAX_MODEL_BYTES:
        raise ModelError(f"its arrays exceed the limit of {MAX_MODEL_BYTES >> 20} MiB")


def _encode_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    encoded = _Array(value.dtype.name, list(value.shape))
    if value.size > MAX_LISTED_SIZE:
        encoded.data = zlib.compress(value.astype(value.dtype.newbyteorder("<")).tobytes())
    elif value.dtype.kind == "f":
        # str() gives the shortest decimal that identifies a value of this dtype.
        encoded.values = [float(str(item)) if np.isfinite(item) else str(item) for item in value.flat]  # type: ignore[misc]
    else:
        encoded.values = value.ravel().tolist()
    return encoded


class _ArrayDecoder:
    """A msgspec `dec_hook` that limits the total size of a model's arrays."""

    def __init__(self) -> None:
        self._byte_count = 0

    def __call__(self, _annotation: Any, value: Any) -> NDArray[Any]:
        try:
            return self._decode_array(msgspec.convert(value, _Array))
        except (msgspec.ValidationError, zlib.error, OverflowError) as error:
            raise ValueError(f"invalid array ({error})") from error

    def _decode_array(self, encoded: _Array) -> NDArray[Any]:
        dtype = np.dtype(encoded.dtype).newbyteorder("<")
        byte_count = math.prod(encoded.shape) * dtype.itemsize
        self._byte_count += byte_count
        _check_byte_count(self._byte_count)
        if encoded.data is None:
            # The Cascade converts to the annotated dtype, and refuses values that change.
            return np.array(encoded.values or [], np.float64).reshape(encoded.shape)
        decompressor = zlib.decompressobj()
        content = decompressor.decompress(encoded.data, byte_count + 1)
        if len(content) != byte_count or not decompressor.eof:
            raise ValueError(f"data does not hold the {byte_count} bytes of shape {encoded.shape}")
        return np.frombuffer(content, np.uint8 if dtype.kind == "b" else dtype).reshape(encoded.shape)


def encode_json(cascade: Cascade) -> bytes:
    """Return the JSON form of `cascade`, in version 2 if it needs no later field. Equal models give equal bytes."""
    fields = msgspec.structs.asdict(cascade)
    del fields["label"]
    sizes: list[int] = []

    def encode_value(value: Any) -> Any:
        sizes.append(value.nbytes)
        return _encode_value(value)

    document = {"format": FORMAT_NAME, "version": 2, **msgspec.to_builtins(fields, enc_hook=encode_value)}
    _check_byte_count(sum(sizes))
    for part, name in _VERSION_3_FIELDS:
        if document[part] and document[part].get(name):
            document["version"] = 3
        elif document[part]:
            document[part].pop(name, None)
    return msgspec.json.format(msgspec.json.encode(document), indent=0) + b"\n"


def decode_json(content: bytes) -> Cascade:
    """Return the cascade that `content` describes, or raise `ModelError`."""
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        header = msgspec.json.decode(content, type=_Header)
        if header.format != FORMAT_NAME:
            raise ModelError(f'it is a JSON file without "format": "{FORMAT_NAME}"')
        if header.version not in range(1, FORMAT_VERSION + 1):
            raise ModelError(
                f"its format version is {header.version!r}; this release reads versions 1 to {FORMAT_VERSION}"
            )
        return msgspec.json.decode(content, type=Cascade, dec_hook=_ArrayDecoder())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ModelError(str(error)) from error
