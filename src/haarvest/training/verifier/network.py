"""The verifier's network in PyTorch: its layers, its optimization and its export."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.adam import adam

from haarvest.cascade.verifier import (
    CHANNEL_MULTIPLE,
    INPUT_CHANNEL_COUNT,
    KEYPOINT_COLUMN,
    LOGIT_COLUMN,
    Layer,
)
from haarvest.imaging.crops import Floats
from haarvest.training.verifier.batches import BatchSampler

INPUT_SIZE = 40
# (kernel size, stride, output channels). The last kernel covers its whole input.
_HIDDEN_LAYERS = ((4, 2, 16), (3, 2, 32), (3, 1, 48), (3, 1, 64), (3, 1, 64), (3, 1, 128))
_MATRIX_LEARNING_RATE, _VECTOR_LEARNING_RATE = 0.035, 0.01
_MOMENTUM, _WEIGHT_DECAY = 0.9, 0.015
_ADAM_OPTIONS: dict[str, Any] = {
    "beta1": _MOMENTUM,
    "beta2": 0.99,
    "eps": 1e-8,
    "weight_decay": 0,
    "fused": True,
    "amsgrad": False,
    "maximize": False,
}
_WARMUP_SHARE = 0.02
_BOX_LOSS_WEIGHT, _KEYPOINT_LOSS_WEIGHT = 1.0, 5.0
_REGRESSION_SCALE = 0.25  # of the last layer's regression outputs, which are small beside the logit


class Network(nn.Module):
    """Convolutions with batch normalization and ReLU, then a linear layer with the columns of a `Verifier`."""

    def __init__(self, keypoint_count: int, is_color: bool) -> None:
        super().__init__()
        depths = [INPUT_CHANNEL_COUNT, *(channel_count for *_, channel_count in _HIDDEN_LAYERS)]
        self.convolutions = [
            nn.Conv2d(depth, channel_count, kernel_size, stride, bias=False)
            for depth, (kernel_size, stride, channel_count) in zip(depths, _HIDDEN_LAYERS, strict=False)
        ]
        self.normalizations = [nn.BatchNorm2d(depth) for depth in depths[1:]]
        blocks = zip(self.convolutions, self.normalizations, strict=True)
        self.body = nn.Sequential(*(module for block in blocks for module in (*block, nn.ReLU(inplace=True))))
        self.head = nn.Linear(depths[-1], KEYPOINT_COLUMN + 2 * keypoint_count)
        if not is_color:  # These weights get no gradient, so they stay zero and color input is treated as gray.
            nn.init.zeros_(self.convolutions[0].weight[:, 1:])
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.output_scales = torch.full((self.head.out_features,), _REGRESSION_SCALE)
        self.output_scales[LOGIT_COLUMN] = 1
        self.to(memory_format=torch.channels_last)

    def forward(self, inputs: Floats) -> torch.Tensor:
        outputs: torch.Tensor = self.head(self.body(torch.from_numpy(inputs).permute(0, 3, 1, 2)).flatten(1))
        return outputs * self.output_scales

    @torch.no_grad()
    def export_layers(self) -> tuple[Layer, ...]:
        """Return the layers with batch normalization folded in, and 8-bit weights."""
        layers = []
        for convolution, normalization in zip(self.convolutions, self.normalizations, strict=True):
            assert normalization.running_mean is not None and normalization.running_var is not None
            gains = normalization.weight / torch.sqrt(normalization.running_var + normalization.eps)
            biases = normalization.bias - normalization.running_mean * gains
            layers.append(_quantize(convolution.weight.permute(2, 3, 1, 0) * gains, biases, convolution.stride[0]))
        padding = (0, -self.head.out_features % CHANNEL_MULTIPLE)
        weights = nn.functional.pad(self.head.weight.T * self.output_scales, padding)
        biases = nn.functional.pad(self.head.bias * self.output_scales, padding)
        return (*layers, _quantize(weights[None, None], biases, 1))


def _quantize(weights: torch.Tensor, biases: torch.Tensor, stride: int) -> Layer:
    scales = weights.abs().amax(dim=(0, 1, 2)).clamp(min=1e-12) / 127
    integers = np.ascontiguousarray((weights / scales).round().numpy(), np.int8)
    return Layer(integers, scales.numpy(), biases.numpy(), stride)


def _orthogonalize(update: torch.Tensor) -> torch.Tensor:
    """Move the singular values of a convolution's update near 1, by Muon's Newton-Schulz iteration.

    `torch.optim.Muon` takes only matrices, and iterates in bfloat16, which most CPUs emulate slowly.
    """
    matrix: torch.Tensor = update.flatten(1) / (update.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix.view(update.shape)


def _compute_loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    loss = nn.functional.binary_cross_entropy_with_logits(outputs[:, LOGIT_COLUMN], targets[:, LOGIT_COLUMN])
    errors = nn.functional.smooth_l1_loss(outputs, targets.nan_to_num(), reduction="none", beta=0.02)
    errors = (errors * targets.isfinite()).mean(dim=0)
    loss = loss + _BOX_LOSS_WEIGHT * errors[LOGIT_COLUMN + 1 : KEYPOINT_COLUMN].sum()
    keypoint_errors = errors[KEYPOINT_COLUMN:]
    return loss + _KEYPOINT_LOSS_WEIGHT * keypoint_errors.sum() / max(len(keypoint_errors), 1)


def fit_network(network: Network, sampler: BatchSampler, get_progress: Callable[[int], float]) -> None:
    """Train with Muon on the convolutions and Adam on the rest, until `get_progress(step)` reaches 1."""
    matrices = [convolution.weight for convolution in network.convolutions]
    momenta = [torch.zeros_like(matrix) for matrix in matrices]
    vectors: list[torch.Tensor] = [parameter for parameter in network.parameters() if parameter.ndim < 4]
    # The functional form of Adam: an `Optimizer` imports PyTorch's compiler, which takes seconds.
    means, squares = ([torch.zeros_like(vector) for vector in vectors] for _ in range(2))
    step_counts = [torch.zeros(()) for _ in vectors]
    network.train()
    step = 0
    while (progress := get_progress(step := step + 1)) < 1:
        rate_factor = min(progress / _WARMUP_SHARE, 1 - progress)
        batch = sampler.draw_batch()
        outputs = network(batch.inputs)
        network.zero_grad()
        _compute_loss(outputs, torch.from_numpy(batch.targets)).backward()  # type: ignore[no-untyped-call]
        with torch.no_grad():
            gradients = [vector.grad for vector in vectors if vector.grad is not None]
            rate = _VECTOR_LEARNING_RATE * rate_factor
            adam(vectors, gradients, means, squares, [], step_counts, lr=rate, **_ADAM_OPTIONS)
            sampler.record_errors(batch, outputs[:, LOGIT_COLUMN].sigmoid().numpy())
            for matrix, momentum in zip(matrices, momenta, strict=True):
                assert matrix.grad is not None
                momentum.lerp_(matrix.grad, 1 - _MOMENTUM)
                update = _orthogonalize(matrix.grad.lerp(momentum, _MOMENTUM))
                rate = _MATRIX_LEARNING_RATE * rate_factor
                matrix.mul_(1 - rate * _WEIGHT_DECAY).sub_(update, alpha=rate)
    network.eval()
