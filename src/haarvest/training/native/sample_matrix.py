"""`SampleMatrix`: channel integrals with the samples as lanes, so that the scan's vector code evaluates them."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.stages import Stages
from haarvest.cascade.tables import BIN_COUNT, CELL_SIZE, GRAY_CHANNEL_COUNT, ChannelTables
from haarvest.imaging.channels import fill_channel_integrals, fill_mean_integral
from haarvest.imaging.constants import HALO
from haarvest.jit import kernel
from haarvest.jit.simd import (
    LANE_COUNT,
    broadcast,
    convert,
    get_pointer,
    load_vector,
    store_vector,
    sum_lanes,
    transpose_blocks,
)
from haarvest.parallel import map_in_threads
from haarvest.scan.evaluators.tables import (
    COLOR_NORM,
    compute_bins,
    compute_norms,
    compute_values,
    evaluate_table_stage,
)
from haarvest.scan.programs.tables import ROW_SIZE, TableEvaluator, create_evaluator, create_program_rows

_BLOCK_SIZE = 160  # samples whose integrals fit the L2 cache; a multiple of every lane count, but no power of 2
_TRANSPOSED_COUNT = 8  # int16 values per lane that `transpose_blocks` moves
_MIN_THREAD_WORK = 1_000_000  # feature evaluations
_BINNED_DEVIATIONS = 4.5
_MOMENT_BLOCK_COUNT = 6
REJECTED = -(2**15)


@kernel
def _fill_blocks(samples: NDArray[np.uint8], evaluator: TableEvaluator, blocks: NDArray[np.int16]) -> None:
    """A block's last two rows receive the norms of gray and of color features. Extra lanes repeat the last sample."""
    plane_count, height, width = samples.shape[1:]
    channel_count, sample_size = GRAY_CHANNEL_COUNT + plane_count - 1, plane_count * height * width
    row_count, column_count = (height - 2 * HALO) // CELL_SIZE, (width - 2 * HALO) // CELL_SIZE
    size, plane_size = blocks.shape[1] - 2, (row_count + 1) * (column_count + 1)
    stride = plane_size + LANE_COUNT
    pixels = np.empty(sample_size + 2 * LANE_COUNT, np.uint8)
    planes = np.empty(LANE_COUNT * channel_count * stride, np.int16)
    starts, transposed = np.empty(LANE_COUNT, np.intp), np.empty(_TRANSPOSED_COUNT * LANE_COUNT, np.int16)
    for first in range(0, len(blocks) * _BLOCK_SIZE, LANE_COUNT):
        for lane in range(LANE_COUNT):
            source = get_pointer(samples, min(first + lane, len(samples) - 1) * sample_size)
            for index in range(np.uintp(sample_size)):
                pixels[index] = source[index]
            starts[lane] = lane * channel_count * stride
            target = get_pointer(planes, starts[lane])
            fill_channel_integrals(
                get_pointer(pixels, 0), width, row_count, column_count, target, column_count + 1, stride
            )
            for index in range(1, plane_count):
                chroma, channel = get_pointer(pixels, index * height * width), GRAY_CHANNEL_COUNT + index - 1
                plane = get_pointer(target, channel * stride)
                fill_mean_integral(chroma, width, row_count, column_count, plane, column_count + 1)
        lanes = get_pointer(blocks[first // _BLOCK_SIZE], first % _BLOCK_SIZE)
        for channel in range(channel_count):
            for index in range(0, plane_size, _TRANSPOSED_COUNT):
                transpose_blocks(get_pointer(planes, channel * stride + index), starts, transposed)
                for step in range(min(_TRANSPOSED_COUNT, plane_size - index)):
                    offset = (channel * plane_size + index + step) * _BLOCK_SIZE
                    store_vector(lanes, offset, load_vector(transposed, step * LANE_COUNT))
        store_vector(lanes, size * _BLOCK_SIZE, compute_norms(evaluator, lanes))
        store_vector(lanes, (size + 1) * _BLOCK_SIZE, broadcast(np.int16(COLOR_NORM)))


@kernel
def _fill_moments(
    blocks: NDArray[np.int16],
    selected: NDArray[np.intp],
    program: NDArray[np.int32],
    norm_offsets: NDArray[np.intp],
    sums: NDArray[np.int64],
) -> None:
    for block in selected:
        for index in range(len(sums)):
            row, total, squares = get_pointer(program, index * ROW_SIZE), 0, broadcast(np.int64(0))
            for lane in range(0, _BLOCK_SIZE, LANE_COUNT):
                lanes = get_pointer(blocks[block], lane)
                values = convert(compute_values(row, lanes, load_vector(lanes, norm_offsets[index])), np.int32)
                total, squares = total + sum_lanes(values), squares + convert(values * values, np.int64)
            sums[index, 0] += total
            sums[index, 1] += sum_lanes(squares)


@kernel
def _fill_bins(
    blocks: NDArray[np.int16],
    start: int,
    stop: int,
    program: NDArray[np.int32],
    norm_offsets: NDArray[np.intp],
    bins: NDArray[np.uint8],
) -> None:
    sample_count = bins.shape[1]
    last_lanes = np.empty(LANE_COUNT, np.uint8)
    for block in range(start, stop):
        for index in range(len(bins)):
            row, row_bins = get_pointer(program, index * ROW_SIZE), bins[index]
            for first in range(block * _BLOCK_SIZE, min((block + 1) * _BLOCK_SIZE, sample_count), LANE_COUNT):
                lanes = get_pointer(blocks[block], first - block * _BLOCK_SIZE)
                values = convert(compute_bins(row, lanes, load_vector(lanes, norm_offsets[index])), np.uint8)
                if first + LANE_COUNT <= sample_count:
                    store_vector(row_bins, first, values)
                else:
                    store_vector(last_lanes, 0, values)
                    for lane in range(sample_count - first):
                        row_bins[first + lane] = last_lanes[lane]


@kernel
def _fill_scores(
    blocks: NDArray[np.int16], evaluator: TableEvaluator, program: NDArray[np.int32], scores: NDArray[np.int16]
) -> None:
    for first in range(0, len(blocks) * _BLOCK_SIZE, LANE_COUNT):
        lanes = get_pointer(blocks[first // _BLOCK_SIZE], first % _BLOCK_SIZE)
        norms, totals = get_pointer(lanes, (blocks.shape[1] - 2) * _BLOCK_SIZE), get_pointer(scores, first)
        mask: Any = np.int64(-1)
        for stage in range(len(evaluator.stage_rows)):
            mask = evaluate_table_stage(evaluator, stage, get_pointer(program, 0), lanes, norms, totals, mask)
        for lane in range(LANE_COUNT):
            if not mask >> lane & 1:
                totals[lane] = REJECTED


def create_untrained_tables(rectangles: NDArray[np.int32], weights: NDArray[np.int16]) -> ChannelTables:
    """Return weak classifiers with the given features and an output of 0."""
    zeros = np.zeros(len(rectangles), np.int16)
    return ChannelTables(rectangles, weights, zeros, zeros, np.zeros((len(rectangles), BIN_COUNT), np.int8), (1.0, 1.0))


NO_TABLES = create_untrained_tables(np.empty((0, 2, 5), np.int32), np.empty((0, 2), np.int16))


class SampleMatrix:
    """The integrals of uint8 samples: (N, height, width) or (N, 3, height, width) windows with a `HALO`."""

    def __init__(self, samples: NDArray[np.uint8], thread_count: int = 1) -> None:
        self._sample_count, self._thread_count = len(samples), thread_count
        self._window_size = width, height = samples.shape[-1] - 2 * HALO, samples.shape[-2] - 2 * HALO
        row_stride = width // CELL_SIZE + 1
        plane_stride = (height // CELL_SIZE + 1) * row_stride
        self._strides = plane_stride * _BLOCK_SIZE, row_stride * _BLOCK_SIZE, _BLOCK_SIZE
        samples = np.require(samples[:, None] if samples.ndim == 3 else samples, requirements=["C", "W"])
        channel_count = GRAY_CHANNEL_COUNT + samples.shape[1] - 1
        shape = -(-len(samples) // _BLOCK_SIZE), channel_count * plane_stride + 2, _BLOCK_SIZE
        self._blocks = np.empty(shape, np.int16)
        evaluator = create_evaluator(NO_TABLES, Stages.create_chain([], []), self._window_size, self._strides)
        self._map_blocks(
            lambda a, b: _fill_blocks(samples[a * _BLOCK_SIZE : b * _BLOCK_SIZE], evaluator, self._blocks[a:b]),
            shape[1],
        )

    def _map_blocks(self, function: Callable[[int, int], Any], work_per_sample: int) -> None:
        """Call `function(start, stop)` on ranges of blocks that cover the matrix."""
        part_count = min(self._thread_count, 1 + self._sample_count * work_per_sample // _MIN_THREAD_WORK)
        bounds = [len(self._blocks) * part // part_count for part in range(part_count + 1)]
        map_in_threads(lambda part: function(bounds[part], bounds[part + 1]), range(part_count), part_count)

    def _create_program(self, classifiers: ChannelTables) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
        """Return the program rows, and the offset of each one's norms in a block."""
        norm_rows = self._blocks.shape[1] - 2 + classifiers.is_color_feature
        return create_program_rows(classifiers, self._strides), norm_rows * _BLOCK_SIZE

    def fit_ranges(self, classifiers: ChannelTables) -> ChannelTables:
        """Return `classifiers` with gains and biases that spread each feature's values over the bins."""
        selected = np.unique(np.linspace(0, len(self._blocks) - 1, 2 * _MOMENT_BLOCK_COUNT + 1)[1::2].astype(np.intp))
        sums = np.zeros((len(classifiers), 2), np.int64)
        _fill_moments(self._blocks, selected, *self._create_program(classifiers), sums)
        means, squares = sums.T / (len(selected) * _BLOCK_SIZE)
        deviations = np.sqrt(np.maximum(squares - means**2, 1))
        gains = np.minimum(2**16 * BIN_COUNT / (_BINNED_DEVIATIONS * deviations), 2**15 - 1).astype(np.int16)
        biases = np.rint(BIN_COUNT / 2 - means * gains / 2**16).astype(np.int16)
        return msgspec.structs.replace(classifiers, gains=gains, biases=biases)

    def compute_bins(self, classifiers: ChannelTables) -> NDArray[np.uint8]:
        """Return `bins[weak classifier, sample]`."""
        program = self._create_program(classifiers)
        bins = np.empty((len(classifiers), self._sample_count), np.uint8)
        self._map_blocks(lambda start, stop: _fill_bins(self._blocks, start, stop, *program, bins), len(classifiers))
        return bins

    def compute_scores(self, classifiers: ChannelTables, stages: Stages) -> NDArray[np.int16]:
        """Return each sample's score after a chain of `stages`, or `REJECTED`."""
        evaluator = create_evaluator(classifiers, stages, self._window_size, self._strides)
        program = create_program_rows(classifiers, self._strides)
        scores = np.zeros(len(self._blocks) * _BLOCK_SIZE, np.int16)
        self._map_blocks(
            lambda a, b: _fill_scores(self._blocks[a:b], evaluator, program, scores[a * _BLOCK_SIZE :]), len(program)
        )
        return scores[: self._sample_count]
