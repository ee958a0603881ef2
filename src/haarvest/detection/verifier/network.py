"""The forward pass of the verifier's network on one crop, with 16-bit integer convolutions.

Each layer's input is scaled to fill the range that its 32-bit sums allow. The sums are exact, and no multiplication is
fused with an addition, so every CPU gives the same outputs.
"""

from typing import Any

import numpy as np

from haarvest.cascade.verifier import CHANNEL_MULTIPLE, INPUT_CHANNEL_COUNT
from haarvest.detection.verifier.flat import LAYER, STEP_LENGTH
from haarvest.detection.verifier.inputs import standardize_crop
from haarvest.imaging.crops import Frame, sample_crop
from haarvest.jit import inline, subroutine
from haarvest.jit.memory import Struct, get_address, get_array, view_struct
from haarvest.jit.simd import (
    REGISTER_BYTES,
    Pointer,
    Vector,
    accumulate_pairs,
    allocate_vectors,
    broadcast_like,
    convert,
    get_pointer,
    load_lanes,
    maximum,
    reinterpret,
    split_halves,
    store_vector,
    sum_lanes,
)

_TILE_CHANNELS = 16 if REGISTER_BYTES > 16 else 8  # The sums of a tile fill at most 8 registers.
_TILE_WEIGHTS = 2 * _TILE_CHANNELS
_PAIR_WEIGHTS = 2 * CHANNEL_MULTIPLE
_TILE_PIXELS = 4  # A square's pixel count leaves a remainder of at most 1.
_ROUNDING_OFFSET = 1.5 * 2**23  # The low bits of a float32 sum with it are the other term's nearest integer.
_MIN_PEAK = 1e-20


@inline
def _find_peak(values: Vector) -> np.float32:
    """Return the largest of 8 lanes."""
    values4 = maximum(*split_halves(values))
    values2 = maximum(*split_halves(values4))
    peak: np.float32 = sum_lanes(maximum(*split_halves(values2)))
    return peak


@subroutine
def _quantize_values(values: Pointer, count: int, peak: np.float32, limit: int, target: Pointer) -> np.float32:
    """Scale `peak` to `limit`, and round to int16. Return the value of one unit. `count` is a multiple of 8."""
    peak = max(peak, np.float32(_MIN_PEAK))
    gain = np.float32(limit) / peak
    for index in range(0, count, 8):
        rounded = load_lanes(values, index, 8) * gain + _ROUNDING_OFFSET
        store_vector(target, index, convert(reinterpret(rounded, np.int32), np.int16))
    return peak / np.float32(limit)


@inline
def _add_products(sums: Vector, weights: Vector, inputs: Pointer, index: int) -> Vector:
    """Add the products of `inputs[index : index + 2]` and each channel's pair of `weights` to `sums`."""
    return accumulate_pairs(sums, weights, load_lanes(inputs, index, 2))


@inline
def _add_tile_products(sums: Any, weights: Vector, pixels: Any, index: int) -> Any:
    """Apply `_add_products` to each of a tile's four `pixels`."""
    return (
        _add_products(sums[0], weights, pixels[0], index),
        _add_products(sums[1], weights, pixels[1], index),
        _add_products(sums[2], weights, pixels[2], index),
        _add_products(sums[3], weights, pixels[3], index),
    )


@inline
def _store_outputs(
    sums: Vector, scales: Vector, biases: Vector, floor: np.float32, outputs: Pointer, index: int
) -> Vector:
    values = maximum(convert(sums, np.float32) * scales + biases, floor)
    store_vector(outputs, index, values)
    return values


@subroutine
def _convolve(layer: Struct, inputs: Pointer, unit: np.float32, floor: np.float32, outputs: Pointer) -> np.float32:
    """Fill `outputs` (pixel, channel) with values of at least `floor`, and return the largest, or 0."""
    pixel_count, step_count, width = layer.pixel_count, layer.step_count, layer.channel_count
    pixels, steps = get_array(layer, layer.pixel_offsets, np.int32), get_array(layer, layer.step_offsets, np.int32)
    peaks = broadcast_like(load_lanes(outputs, 0, _TILE_CHANNELS), 0)
    zeros = convert(peaks, np.int32)
    for channel in range(0, width, _TILE_CHANNELS):
        lane = channel % CHANNEL_MULTIPLE
        block = get_array(layer, layer.weights + 2 * ((channel - lane) * step_count * STEP_LENGTH + 2 * lane), np.int16)
        scales = load_lanes(get_array(layer, layer.scales, np.float32), channel, _TILE_CHANNELS) * unit
        biases = load_lanes(get_array(layer, layer.biases, np.float32), channel, _TILE_CHANNELS)
        for pixel in range(0, pixel_count - _TILE_PIXELS + 1, _TILE_PIXELS):
            inputs0, inputs1 = get_pointer(inputs, pixels[pixel]), get_pointer(inputs, pixels[pixel + 1])
            inputs2, inputs3 = get_pointer(inputs, pixels[pixel + 2]), get_pointer(inputs, pixels[pixel + 3])
            tile, tile_sums = (inputs0, inputs1, inputs2, inputs3), (zeros, zeros, zeros, zeros)
            for step in range(step_count):  # For WebAssembly, LLVM would not unroll a loop over the two pairs.
                start, pairs = steps[step], get_pointer(block, 2 * step * _PAIR_WEIGHTS)
                tile_sums = _add_tile_products(tile_sums, load_lanes(pairs, 0, _TILE_WEIGHTS), tile, start)
                weights = load_lanes(pairs, _PAIR_WEIGHTS, _TILE_WEIGHTS)
                tile_sums = _add_tile_products(tile_sums, weights, tile, start + 2)
            sums0, sums1, sums2, sums3 = tile_sums
            target = get_pointer(outputs, pixel * width + channel)
            peaks = maximum(peaks, _store_outputs(sums0, scales, biases, floor, target, 0))
            peaks = maximum(peaks, _store_outputs(sums1, scales, biases, floor, target, width))
            peaks = maximum(peaks, _store_outputs(sums2, scales, biases, floor, target, 2 * width))
            peaks = maximum(peaks, _store_outputs(sums3, scales, biases, floor, target, 3 * width))
        if pixel_count % _TILE_PIXELS:
            last, sums = get_pointer(inputs, pixels[pixel_count - 1]), zeros
            for step in range(step_count):
                for pair in range(2):
                    weights = load_lanes(block, (2 * step + pair) * _PAIR_WEIGHTS, _TILE_WEIGHTS)
                    sums = _add_products(sums, weights, last, steps[step] + 2 * pair)
            target = get_pointer(outputs, (pixel_count - 1) * width + channel)
            peaks = maximum(peaks, _store_outputs(sums, scales, biases, floor, target, 0))
    lanes = allocate_vectors(np.float32, 1)
    store_vector(lanes, 0, peaks)
    return _find_peak(maximum(load_lanes(lanes, 0, 8), load_lanes(lanes, _TILE_CHANNELS - 8, 8)))


@subroutine
def _run_layers(network: Struct, unit: np.float32, scratch: int) -> None:
    """Compute the outputs in `scratch` from its inputs, in which 1 stands for `unit`."""
    inputs, outputs = get_array(scratch, network.inputs, np.int16), get_array(scratch, network.outputs, np.float32)
    for index in range(network.layer_count):
        start = get_array(network, network.layer_starts, np.int32)[index]
        layer, is_last = (
            view_struct(get_address(network) + network.layers + start, LAYER),
            index == network.layer_count - 1,
        )
        peak = _convolve(layer, inputs, unit, np.float32(-np.inf if is_last else 0), outputs)
        if not is_last:
            inputs = get_array(scratch, network.activations, np.int16)
            unit = _quantize_values(outputs, layer.pixel_count * layer.channel_count, peak, layer.output_limit, inputs)


@subroutine
def run_network(network: Struct, image: Struct, frame: Frame, averages_mirror: bool, scratch: int) -> None:
    """Store the float32 outputs of a `NETWORK` for a crop of an `IMAGE` at the start of `scratch`.

    With `averages_mirror`, a network of a symmetric object also sees the mirrored crop, and the outputs are averaged.
    """
    size, pitch, results = network.input_size, network.input_pitch, get_array(scratch, 0, np.float32)
    inputs, outputs = get_array(scratch, network.inputs, np.int16), get_array(scratch, network.outputs, np.float32)
    sample_crop(image, frame, size, pitch, outputs, get_array(scratch, network.activations, np.int32))
    peak = _find_peak(standardize_crop(outputs, size, pitch, network.brightness_gain))
    unit = _quantize_values(outputs, size * INPUT_CHANNEL_COUNT * pitch, peak, network.input_limit, inputs)
    _run_layers(network, unit, scratch)
    for column in range(network.column_count):
        results[column] = outputs[column]
    if averages_mirror and network.mirror_sources:
        for line in range(size * INPUT_CHANNEL_COUNT):
            values = get_pointer(inputs, line * pitch)
            for left in range(size // 2):
                values[left], values[size - 1 - left] = values[size - 1 - left], values[left]
        _run_layers(network, unit, scratch)
        sources = get_array(network, network.mirror_sources, np.int32)
        signs = get_array(network, network.mirror_signs, np.float32)
        for column in range(network.column_count):
            results[column] = (results[column] + signs[column] * outputs[sources[column]]) / 2
