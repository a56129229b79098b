"""A linear layer whose large products use the whole width of the processor."""

from typing import Any

import torch
from torch import Tensor, nn

WIDE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
LARGE = 2**22
"""From this many multiplications on, oneDNN gains more than its call costs."""


class Linear(nn.Linear):
    """The same weights and the same results, up to rounding."""

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """PyTorch multiplies with MKL, which runs at half of oneDNN's speed on AMD's AVX-512."""
    plain = inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (WIDE and plain and inputs.numel() * len(weight) >= LARGE):
        return nn.functional.linear(inputs, weight, bias)
    # With gaps between its rows, a matrix would go to a kernel that is hundreds of times slower.
    rows: Tensor = _Product.apply(inputs.reshape(-1, inputs.shape[-1]).contiguous(), weight, bias)
    return rows.view(*inputs.shape[:-1], -1)


class _Product(torch.autograd.Function):
    """The operator that `torch.compile` calls for a linear layer. It comes without a gradient."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        ctx.save_for_backward(rows, weight)
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        gradient = gradient.contiguous()
        return (
            linear(gradient, weight.T) if needed[0] else None,
            linear(gradient.T, rows.T) if needed[1] else None,
            gradient.sum(0) if needed[2] else None,
        )
