"""Each vector operation against its NumPy definition."""

import numba
import numpy as np

from haarvest.jit import simd
from haarvest.jit.simd import LANE_COUNT, load_lanes, load_vector, store_vector

rng = np.random.default_rng(0)


def draw_integers(dtype, count=LANE_COUNT):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype, endpoint=True)


@numba.njit
def apply_integer_operations(first, second, results):
    a, b = load_vector(first, 0), load_vector(second, 0)
    rows = (
        (a + b) * 3 - 1,
        (a >> 3) ^ (b << 2) | (a & 5),
        simd.select(a < b, a, 7),
        simd.minimum(a, b),
        simd.maximum(a, 9),
        simd.add_saturating(a, b),
        simd.multiply_high(a, b),
        simd.accumulate_lanes(a),
        simd.broadcast_last(a),
        simd.deinterleave(a),
        simd.interleave(simd.deinterleave(a)),
        simd.concatenate(simd.split_halves(a)[1], simd.split_halves(a)[0]),
    )
    for row in range(len(rows)):
        store_vector(results, row * LANE_COUNT, rows[row])
    return simd.pack_bits(a >= b), simd.sum_lanes(a)


def test_integer_operations_match_numpy():
    for dtype in (np.int16, np.uint16):
        first, second = draw_integers(dtype), draw_integers(dtype)
        a, b, limits = first.astype(np.int64), second.astype(np.int64), np.iinfo(dtype)
        expected = [
            (a + b) * 3 - 1,
            (a >> 3) ^ (b << 2) | (a & 5),
            np.where(a < b, a, 7),
            np.minimum(a, b),
            np.maximum(a, 9),
            (a + b).clip(limits.min, limits.max),
            a * b >> 16,
            a.cumsum(),
            np.full(LANE_COUNT, a[-1]),
            np.r_[a[::2], a[1::2]],
            a,
            np.roll(a, LANE_COUNT // 2),
        ]
        results = np.zeros((len(expected), LANE_COUNT), dtype)
        bits, total = apply_integer_operations(first, second, results)
        np.testing.assert_array_equal(results, np.array(expected).astype(dtype))
        assert bits == sum(1 << lane for lane in np.flatnonzero(a >= b).tolist())
        assert total == a.sum().astype(dtype)


def test_conversions_and_float_operations_match_numpy():
    @numba.njit
    def apply_operations(integers, results, products):
        vector = load_vector(integers, 0)
        values = simd.convert(simd.convert(simd.compute_absolute(vector), np.int32), np.float32)
        store_vector(results, 0, simd.multiply_add(1 / simd.compute_square_root(values), 2, simd.maximum(values, 500)))
        squares = simd.multiply_pairs(vector, vector)
        store_vector(products, 0, simd.accumulate_pairs(squares, vector, simd.load_lanes(integers, 1, 2)))

    integers = rng.integers(1, 1000, LANE_COUNT).astype(np.int16) * rng.choice(np.int16([-1, 1]), LANE_COUNT)
    results, products = np.zeros(LANE_COUNT, np.float32), np.zeros(LANE_COUNT // 2, np.int32)
    apply_operations(integers, results, products)
    values = np.abs(integers).astype(np.float32)
    np.testing.assert_array_equal(results, 1 / np.sqrt(values) * 2 + np.maximum(values, 500))
    pairs = integers.astype(np.int32).reshape(-1, 2)
    np.testing.assert_array_equal(products, (pairs**2).sum(axis=1) + pairs @ integers[1:3])


def test_narrow_integers_keep_their_sign_when_widened():
    @numba.njit
    def convert_lanes(source, target):
        store_vector(target, 0, simd.convert(load_vector(source, 0), target))

    for dtype, target_dtype in (
        (np.int8, np.int32),
        (np.uint8, np.int64),
        (np.int16, np.float32),
        (np.uint16, np.uint32),
    ):
        source, target = draw_integers(dtype), np.zeros(LANE_COUNT, target_dtype)
        convert_lanes(source, target)
        np.testing.assert_array_equal(target, source)


def test_block_operations_match_indexing():
    @numba.njit
    def apply_operations(table, starts, indices, shuffled, words, transposed):
        selectors = load_lanes(indices, 0, 32)
        store_vector(shuffled, 0, simd.shuffle_bytes(simd.load_blocks(table, starts, 1, 2), selectors))
        store_vector(shuffled, 32, simd.shuffle_bytes(load_lanes(table, 0, 16), selectors))
        simd.transpose_blocks(simd.get_pointer(words, 3), starts, transposed)

    table, starts = draw_integers(np.uint8, 100), rng.integers(0, 80, LANE_COUNT).astype(np.int32)
    indices, shuffled = draw_integers(np.uint8, 32), np.zeros(64, np.uint8)
    for dtype in (np.int16, np.int32):
        words = draw_integers(dtype, 100)
        transposed = np.zeros((16 // words.itemsize, LANE_COUNT), dtype)
        apply_operations(table, starts, indices, shuffled, words, transposed)
        expected = np.where(indices < 128, [table[starts[1:3].repeat(16) + indices % 16], table[indices % 16]], 0)
        np.testing.assert_array_equal(shuffled, expected.ravel())
        np.testing.assert_array_equal(transposed, words[3 + starts + np.arange(len(transposed))[:, None]])
