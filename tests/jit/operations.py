"""One entry point per vector operation, in the types that the detection kernels use."""

import ctypes
from types import SimpleNamespace

import numpy as np

from haarvest.jit import inline, simd, subroutine
from haarvest.jit.simd import cast_pointer, load_lanes, reinterpret, store_vector

OPERATIONS = {
    "add": (np.int16, lambda a, b, data: (a + b) * a - (b >> 3)),
    "select": (np.int16, lambda a, b, data: simd.select(a < b, a, 7)),
    "clamp": (np.int16, lambda a, b, data: simd.minimum(simd.maximum(a, 0), b)),
    "clamp_floats": (np.float32, lambda a, b, data: simd.minimum(simd.maximum(a, 0), b)),
    "add_saturating": (np.int16, lambda a, b, data: simd.add_saturating(a, b)),
    "compute_absolute": (np.int16, lambda a, b, data: simd.compute_absolute(a)),
    "compute_square_root": (np.float32, lambda a, b, data: simd.compute_square_root(a) / b),
    "multiply_add": (np.float32, lambda a, b, data: simd.multiply_add(a, 2, b)),
    "multiply_high": (np.int16, lambda a, b, data: simd.multiply_high(a, b)),
    "multiply_high_unsigned": (np.uint16, lambda a, b, data: simd.multiply_high(a, b)),
    "multiply_pairs": (np.int16, lambda a, b, data: simd.multiply_pairs(a, b)),
    "accumulate_pairs": (
        np.int16,
        lambda a, b, data: simd.accumulate_pairs(reinterpret(b, np.int32), a, load_lanes(data, 32, 2)),
    ),
    "accumulate_lanes": (np.int16, lambda a, b, data: simd.accumulate_lanes(a)),
    "sum_lanes": (np.int32, lambda a, b, data: b + simd.sum_lanes(a)),
    "pack_bits": (np.int16, lambda a, b, data: a + simd.pack_bits(a >= b)),
    "pack_bits_floats": (np.float32, lambda a, b, data: reinterpret(a, np.int32) + simd.pack_bits(a >= b)),
    "shuffle_bytes": (
        np.int16,
        lambda a, b, data: simd.shuffle_bytes(reinterpret(a, np.int8), reinterpret(b, np.int8)),
    ),
    "broadcast_last": (np.int16, lambda a, b, data: simd.broadcast_last(a)),
    "interleave": (np.int16, lambda a, b, data: simd.interleave(a)),
    "deinterleave": (np.int16, lambda a, b, data: simd.deinterleave(a)),
    "widen_deinterleaved": (np.int16, lambda a, b, data: simd.widen_deinterleaved(a)),
    "narrow_interleaved": (np.int32, lambda a, b, data: simd.narrow_interleaved(a)),
    "convert_to_floats": (np.uint8, lambda a, b, data: simd.convert(a, np.float32)),
    "convert_words_to_floats": (np.uint16, lambda a, b, data: simd.convert(a, np.float32)),
    "convert_signed_to_floats": (np.int16, lambda a, b, data: simd.convert(a, np.float32)),
    "convert_to_doubles": (np.int32, lambda a, b, data: simd.convert(a, np.float64)),
    "convert_to_words": (np.uint8, lambda a, b, data: simd.convert(a, np.int16)),
    "convert_to_long": (np.int32, lambda a, b, data: simd.convert(a, np.int64)),
    "convert_bytes_to_integers": (np.uint8, lambda a, b, data: simd.convert(a, np.int32)),
    "convert_pixel": (np.uint8, lambda a, b, data: simd.convert(load_lanes(data, 0, 4), np.float32)),
    "convert_condition": (np.int16, lambda a, b, data: simd.convert(a < b, np.int16)),
    "convert_integers_to_bytes": (np.int32, lambda a, b, data: simd.convert(a >> 16, np.uint8)),
    "pack_bits_doubles": (np.float64, lambda a, b, data: reinterpret(a, np.int32) + simd.pack_bits(a >= b)),
    "convert_to_integers": (np.float32, lambda a, b, data: simd.convert(simd.convert(a, np.int32), np.int16)),
    "convert_to_bytes": (np.int16, lambda a, b, data: simd.convert(a, np.uint8)),
}


@inline
def transpose_blocks(_first, _second, data):
    simd.transpose_blocks(data, cast_pointer(data, np.int32), simd.get_pointer(data, 256))
    return simd.load_blocks(data, cast_pointer(data, np.int32), 0, 2)


OPERATIONS["transpose_blocks"] = np.int16, lambda a, b, data: transpose_blocks(a, b, data)


def create_entry(dtype, operation):
    apply = inline(operation)

    @subroutine
    def run(source, target):
        data = cast_pointer(source, dtype)
        store_vector(target, 0, reinterpret(apply(load_lanes(data, 0, 16), load_lanes(data, 16, 16), data), np.uint8))
        return 0

    return run


globals().update({f"run_{name}": create_entry(*operation) for name, operation in OPERATIONS.items()})
ENTRY = SimpleNamespace(module=__name__, result=ctypes.c_int32, parameters=(ctypes.c_void_p, ctypes.c_void_p))
ENTRIES = {f"run_{name}": ENTRY for name in OPERATIONS}


@subroutine
def print_first_byte(source, _target):
    print(source[0])
    return 0
