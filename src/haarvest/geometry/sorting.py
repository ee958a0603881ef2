"""Stable sorts for kernels that do not allocate. They order int32 indices, and leave the items where they are."""

from typing import Any

import numpy as np

from haarvest.jit import subroutine
from haarvest.jit.memory import copy_bytes, get_array
from haarvest.jit.simd import Pointer, allocate_vectors

RANK_BYTES = 12
"""The scratch memory of `rank_scores` per item."""
_MAX_INSERTION_COUNT = 40
_DIGIT_COUNT = 256
_COUNTER_VECTORS = 32  # They hold `_DIGIT_COUNT` counters from 8 lanes on.


@subroutine
def sort_indices(keys: Pointer, count: int, order: Pointer, scratch: Pointer) -> None:
    """Write the stable argsort of non-negative int64 `keys` to `order`. `scratch` has `count` int32 values.

    It is a radix sort that skips the bits in which all keys agree.
    """
    if count <= _MAX_INSERTION_COUNT:
        for index in range(count):
            position = index
            while position and keys[order[position - 1]] > keys[index]:
                order[position] = order[position - 1]
                position -= 1
            order[position] = index
        return
    varying_bits, is_sorted = 0, True
    for index in range(count):
        order[index] = index
        varying_bits |= keys[index] ^ keys[0]
        is_sorted &= keys[index] >= keys[max(index - 1, 0)]
    starts, source, target, shift = allocate_vectors(np.int32, _COUNTER_VECTORS), order, scratch, 0
    is_swapped = False
    while varying_bits >> shift and not is_sorted:
        if not varying_bits >> shift & 1:
            shift += 1
            continue
        for digit in range(_DIGIT_COUNT):
            starts[digit] = 0
        for index in range(count):
            starts[keys[index] >> shift & 255] += 1
        total = 0
        for digit in range(_DIGIT_COUNT):
            starts[digit], total = total, total + starts[digit]
        for index in range(count):
            item = source[index]
            digit = keys[item] >> shift & 255
            target[starts[digit]] = item
            starts[digit] += 1
        source, target, is_swapped, shift = target, source, not is_swapped, min(shift + 8, 63)
    if is_swapped:
        copy_bytes(order, scratch, 4 * count)


@subroutine
def rank_scores(scores: Pointer, stride: int, count: int, order: Pointer, scratch: Any) -> None:
    """Write the indices of the float32 `scores[::stride]` to `order`, largest first. Ties keep their order."""
    keys, words = get_array(scratch, 0, np.int64), get_array(scores, 0, np.int32)
    for index in range(count):
        word = words[index * stride]
        magnitude = word & 0x7FFFFFFF
        keys[index] = 2**31 + (magnitude if word < 0 or magnitude > 0x7F800000 else -magnitude)  # NaN is last.
    sort_indices(keys, count, order, get_array(scratch, 8 * count, np.int32))
