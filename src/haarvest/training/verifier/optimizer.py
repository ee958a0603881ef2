"""The optimizer: Muon (Jordan et al. 2024) for the convolutions, and Adam for all other parameters."""

import msgspec
import numpy as np

from haarvest.imaging.crops import Floats
from haarvest.parallel import map_in_threads
from haarvest.training.verifier.convolution import add_product, create_dense_view
from haarvest.training.verifier.network import Network

_MUON_LEARNING_RATE, _ADAM_LEARNING_RATE = 0.035, 0.01
_MOMENTUM, _SQUARE_MOMENTUM, _WEIGHT_DECAY = 0.9, 0.99, 0.015
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_STEP_COUNT = (3.4445, -4.775, 2.0315), 4


class OptimizerState(msgspec.Struct, frozen=True, eq=False):
    """The flat parameters, and the running means of their gradient and of its square. Updates change the arrays."""

    parameters: Floats
    means: Floats
    squares: Floats


def _multiply_matrices(left: Floats, right: Floats, *, transposes_left: bool = False) -> Floats:
    """BLAS would start threads of its own, which compete with ours and can change the result."""
    view = create_dense_view(*left.shape).transpose() if transposes_left else create_dense_view(*left.shape)
    product = np.zeros((len(view.rows), right.shape[1]), np.float32)
    add_product(left, *view, right, product, *create_dense_view(*product.shape))
    return product


def orthogonalize_matrix(matrix: Floats) -> Floats:
    """Return the tall `matrix` with its singular values moved near 1, by Newton-Schulz steps on its Gram matrix."""
    constant, linear, quadratic = _NEWTON_SCHULZ_COEFFICIENTS
    gram = _multiply_matrices(matrix, matrix, transposes_left=True)
    squared_norm, identity = np.trace(gram) + np.float32(1e-20), np.eye(len(gram), dtype=np.float32)
    gram, transform = gram / squared_norm, identity / np.sqrt(squared_norm)
    for step in range(_NEWTON_SCHULZ_STEP_COUNT):
        factor = constant * identity + linear * gram + quadratic * _multiply_matrices(gram, gram)
        transform = _multiply_matrices(transform, factor) if step else transform[0, 0] * factor
        if step + 1 < _NEWTON_SCHULZ_STEP_COUNT:
            gram = _multiply_matrices(_multiply_matrices(factor, gram), factor)
    return _multiply_matrices(matrix, transform)


def update_parameters(
    network: Network, state: OptimizerState, gradient: Floats, step: int, rate_factor: float, thread_count: int
) -> None:
    """Apply update number `step`, counted from 1, with both learning rates multiplied by `rate_factor`."""
    layers = list(zip(*map(network.split_parameters, (*msgspec.structs.astuple(state), gradient)), strict=True))

    def update_layer(index: int) -> None:
        for kind, (values, means, squares, gradients) in enumerate(zip(*layers[index], strict=True)):
            means += (1 - _MOMENTUM) * (gradients - means)
            if kind == 0 and index < len(layers) - 1:
                rate = _MUON_LEARNING_RATE * rate_factor
                values *= 1 - rate * _WEIGHT_DECAY
                values -= rate * orthogonalize_matrix(gradients + _MOMENTUM * (means - gradients))
            else:
                squares += (1 - _SQUARE_MOMENTUM) * (gradients * gradients - squares)
                rate = _ADAM_LEARNING_RATE * rate_factor * (1 - _SQUARE_MOMENTUM**step) ** 0.5 / (1 - _MOMENTUM**step)
                values -= rate * means / (np.sqrt(squares) + 1e-8)

    map_in_threads(update_layer, reversed(range(len(layers))), thread_count)
