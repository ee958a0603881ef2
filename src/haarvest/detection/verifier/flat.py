"""A verifier as a section of a flat model, and the layout of a candidate's row.

A prefilter and each layer are sections within the section. The weights are read in place.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.verifier import (
    ANGLE_COLUMN,
    CHANNEL_MULTIPLE,
    INPUT_CHANNEL_COUNT,
    KEYPOINT_COLUMN,
    OFFSET_COLUMNS,
    Layer,
    Verifier,
)
from haarvest.errors import ModelError
from haarvest.flat import align_size, define_struct, pack_section

# The float32 columns of a candidate's row, after its rotated box.
LOGIT = 5  # that it is an object
BOX_LOGIT = 6  # that it is an object and its box is correct
CASCADE_LOGIT = 7
SCORE = 8  # the logit of its confidence
IS_ACTIVE = 9  # 1 if it needs another pass
OUTPUTS = 10  # the keypoints in the image as (x, y) pairs, and then the class logits

STEP_LENGTH = 4
"""A *step* of a convolution multiplies this many adjacent inputs by their weights."""

NETWORK = define_struct(
    **dict.fromkeys(["x_extent", "y_extent", "stretch", "brightness_gain", "prior_scale", "prior_weight"], float),
    **dict.fromkeys(["network_weight", "cascade_weight", "intercept", "max_iou", "max_coverage"], float),
    **dict.fromkeys(["input_size", "layer_count", "keypoint_count", "class_count", "column_count"], int),
    input_pitch=int,  # values per row and channel of the input
    input_limit=int,  # the largest magnitude of an int16 input at which no int32 sum overflows
    prefilter=int,  # a NETWORK, or 0
    mirror_sources=int,  # int32: the column of a mirrored crop's outputs that corresponds to each column; or 0
    mirror_signs=int,  # float32: its factor
    layer_starts=int,  # int32: the offset of each LAYER in `layers`
    layers=int,
    # A thread's scratch memory begins with the network's float32 result. These offsets are within it.
    inputs=int,  # int16: (row, channel, column)
    activations=int,  # int16: the (row, column, channel) input of a later layer; also the scratch of `sample_crop`
    outputs=int,  # float32: the (row, column, channel) output of a layer; also the crop
    scratch_size=int,
)
LAYER = define_struct(
    **dict.fromkeys(["pixel_count", "step_count", "channel_count"], int),
    output_limit=int,  # the next layer's input limit
    pixel_offsets=int,  # int32: the index of each output pixel's first input
    step_offsets=int,  # int32: the index of each step's first input, relative to that
    weights=int,  # int16: (channel // 16, step, pair, channel % 16, 2)
    scales=int,
    biases=int,
)

_PITCH_MULTIPLE, _SAMPLER_LINE_COUNT = 8, 36  # as `imaging.crops.sample_crop` requires
_MIN_INPUT_LIMIT = 127


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _compute_input_limit(layer: Layer) -> int:
    weight_sum = int(np.abs(layer.weights, dtype=np.int16).sum(axis=(0, 1, 2), dtype=np.int64).max())
    if (limit := (2**31 - 1) // max(weight_sum, 1)) < _MIN_INPUT_LIMIT:
        raise ModelError(f"verifier.layers has weights of shape {layer.weights.shape}, too many for 32-bit sums")
    return min(limit, 2**15 - 1)


def _pack_layer(layer: Layer, size: int, pitch: int | None, output_limit: int) -> bytes:
    """`pitch` is that of the network's input for the first layer, and `None` for the others."""
    kernel_size, _, depth, channel_count = layer.weights.shape
    if pitch is None:
        runs, run_stride = layer.weights.reshape(kernel_size, -1, channel_count), size * depth
        row_stride, column_stride = run_stride, depth
    else:
        runs, run_stride = layer.weights.transpose(0, 2, 1, 3).reshape(-1, kernel_size, channel_count), pitch
        row_stride, column_stride = depth * pitch, 1
    weights = np.zeros((len(runs), _round_up(runs.shape[1], STEP_LENGTH), channel_count), np.int16)
    weights[:, : runs.shape[1]] = runs
    origins = np.arange(0, size - kernel_size + 1, layer.stride)
    steps = np.arange(len(runs))[:, None] * run_stride + np.arange(0, weights.shape[1], STEP_LENGTH)
    return pack_section(
        LAYER,
        pixel_count=origins.size**2,
        step_count=steps.size,
        channel_count=channel_count,
        output_limit=output_limit,
        pixel_offsets=(origins[:, None] * row_stride + origins * column_stride).astype(np.int32),
        step_offsets=steps.astype(np.int32),
        weights=weights.reshape(-1, 2, channel_count // CHANNEL_MULTIPLE, CHANNEL_MULTIPLE).transpose(2, 0, 3, 1),
        scales=layer.scales.astype(np.float32),
        biases=layer.biases.astype(np.float32),
    )


def _create_mirror_tables(verifier: Verifier) -> dict[str, NDArray[Any]]:
    if (order := verifier.mirror_order) is None:
        return {}
    sources, signs = np.arange(verifier.column_count, dtype=np.int32), np.ones(verifier.column_count, np.float32)
    sources[KEYPOINT_COLUMN : verifier.quality_column] = [KEYPOINT_COLUMN + 2 * i + a for i in order for a in (0, 1)]
    signs[[OFFSET_COLUMNS.start, ANGLE_COLUMN, *range(KEYPOINT_COLUMN, verifier.quality_column, 2)]] = -1
    return {"mirror_sources": sources, "mirror_signs": signs}


def pack_verifier(verifier: Verifier) -> bytes:
    """Return the `NETWORK` section of a valid `verifier`. It is the same for every target."""
    size, pitch = verifier.input_size, _round_up(verifier.input_size, _PITCH_MULTIPLE)
    input_count, output_count = size * INPUT_CHANNEL_COUNT * pitch, 0
    limits, layers = [*map(_compute_input_limit, verifier.layers), 0], list[bytes]()
    for layer, limit in zip(verifier.layers, limits[1:], strict=True):
        layers.append(_pack_layer(layer, size, None if layers else pitch, limit))
        size = layer.compute_output_size(size)
        output_count = max(output_count, size * size * len(layer.biases))
    inputs = align_size(4 * verifier.column_count)
    activations = inputs + align_size(2 * (input_count + STEP_LENGTH))  # A step may end in inputs whose weight is 0.
    outputs = activations + align_size(max(2 * output_count, 4 * _SAMPLER_LINE_COUNT * pitch))
    names = "input_size", "stretch", "brightness_gain", "keypoint_count", "class_count", "column_count"
    return pack_section(
        NETWORK,
        **{name: getattr(verifier, name) for name in names},
        **dict(zip(["x_extent", "y_extent"], verifier.extent, strict=True)),
        **dict(zip(["prior_scale", "prior_weight"], verifier.size_prior, strict=True)),
        **dict(zip(["network_weight", "cascade_weight", "intercept"], verifier.calibration, strict=True)),
        **dict(zip(["max_iou", "max_coverage"], verifier.duplicate_overlap, strict=True)),
        **_create_mirror_tables(verifier),
        layer_count=len(layers),
        input_pitch=pitch,
        input_limit=limits[0],
        prefilter=0 if verifier.prefilter is None else pack_verifier(verifier.prefilter),
        layer_starts=np.cumsum([0, *map(len, layers)], dtype=np.int32),
        layers=b"".join(layers),
        inputs=inputs,
        activations=activations,
        outputs=outputs,
        scratch_size=outputs + align_size(4 * max(output_count, input_count)),
    )
