"""The layers of a ResNet that rounds to 8 bits, and its graph for ONNX Runtime.

The graph is written node by node, so that predicting needs none of torch's exporters: the tracing
one is deprecated, and the newer one cannot translate the rounding.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cbmzoo._helpers.graphs import OPSET

LARGEST_WEIGHT = 63
"""Seven bits: with eight, the sums would overflow on a processor without VNNI."""


class Rounding(nn.Module):
    """Rounds to 256 levels, of which `zero` is 0. Without a `step`, it measures its range."""

    def __init__(self, zero: int) -> None:
        super().__init__()
        self.zero, self.step, self.largest = zero, 0.0, 0.0

    def forward(self, values: Tensor) -> Tensor:
        if self.step:
            return torch.fake_quantize_per_tensor_affine(values, self.step, self.zero, 0, 255)
        values = values if self.zero else values.relu()
        self.largest = max(self.largest, float(values.abs().max()))
        return values


class Convolution(nn.Module):
    """A convolution whose weights have a step for each output channel."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.plain = plain
        largest = plain.weight.detach().abs().amax((1, 2, 3)).clamp(min=1e-4)
        self.steps = largest / LARGEST_WEIGHT
        self.zeros = torch.zeros_like(largest, dtype=torch.int32)

    def forward(self, inputs: Tensor) -> Tensor:
        plain: Any = self.plain
        weight = torch.fake_quantize_per_channel_affine(
            plain.weight, self.steps, self.zeros, 0, -128, 127
        )
        return functional.conv2d(
            inputs, weight, plain.bias, plain.stride, plain.padding, plain.dilation, plain.groups
        )


def int8_graph(twin: nn.Module) -> bytes:
    """The graph from "pixels" [B, H, W, 3] to the stages [B, h, w, C]. It alters the `twin`.

    ONNX Runtime computes with the channels last, so it drops the transpositions at both ends.
    """
    from onnx import TensorProto, helper, numpy_helper

    graph = _Graph()
    # Each layer adds its nodes in place of computing, so the twin's own code connects them.
    for layer in twin.modules():
        if isinstance(layer, Rounding | Convolution | nn.MaxPool2d | nn.Conv2d | nn.BatchNorm2d):
            layer.forward = partial(graph.add_layer, layer)  # type: ignore[method-assign]
    stages = twin(graph.add("Transpose", _Value(graph, "pixels"), perm=[0, 3, 1, 2]))
    outputs = [graph.add("Transpose", stage, perm=[0, 2, 3, 1]).name for stage in stages]
    proto = helper.make_graph(
        [helper.make_node(**node) for node in graph.nodes],
        "trunk",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["B", "H", "W", 3])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in graph.constants.items()],
    )
    model = helper.make_model_gen_version(proto, opset_imports=[helper.make_opsetid("", OPSET)])
    return bytes(model.SerializeToString())


@dataclass(frozen=True)
class _Value:
    """Stands for a tensor in a graph. A block adds it to its shortcut."""

    graph: "_Graph"
    name: str

    def __add__(self, other: "_Value") -> "_Value":
        return self.graph.add("Add", self, other)


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.constants: dict[str, np.ndarray] = {}

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> _Value:
        """Adds a node, whose inputs are values or constant arrays, and returns its output."""
        names, output = [self._name(value) for value in inputs], f"value {len(self.nodes)}"
        self.nodes.append({"op_type": operator, "inputs": names, "outputs": [output], **attributes})
        return _Value(self, output)

    def add_layer(self, layer: Any, inputs: _Value) -> _Value:
        if isinstance(layer, Rounding):
            return self._rounded(inputs, np.float32(layer.step), np.uint8(layer.zero))
        if isinstance(layer, Convolution):
            weight = self._rounded(layer.plain.weight, layer.steps, layer.zeros.char(), axis=0)
            return self._convolved(inputs, layer.plain, weight)
        if isinstance(layer, nn.MaxPool2d):
            return self.add("MaxPool", inputs, ceil_mode=int(layer.ceil_mode), **_window(layer))
        # The last convolution of a deep stem, and its batch norm, stay in float32.
        if isinstance(layer, nn.Conv2d):
            return self._convolved(inputs, layer, layer.weight)
        statistics = layer.weight, layer.bias, layer.running_mean, layer.running_var
        return self.add("BatchNormalization", inputs, *statistics, epsilon=layer.eps)

    def _convolved(self, inputs: _Value, layer: nn.Conv2d, weight: Any) -> _Value:
        bias = [] if layer.bias is None else [layer.bias]
        return self.add("Conv", inputs, weight, *bias, group=layer.groups, **_window(layer))

    def _rounded(self, values: Any, step: Any, zero: Any, **axis: int) -> _Value:
        integers = self.add("QuantizeLinear", values, step, zero, **axis)
        return self.add("DequantizeLinear", integers, step, zero, **axis)

    def _name(self, value: Any) -> str:
        if isinstance(value, _Value):
            return value.name
        self.constants[name := f"constant {len(self.constants)}"] = np.asarray(value)
        return name


def _window(layer: Any) -> dict[str, list[int]]:
    """A convolution's or a pooling's window, under ONNX's names."""
    sizes = {"kernel_shape": "kernel_size", "strides": "stride", "dilations": "dilation"}
    window = {key: np.resize(getattr(layer, name), 2).tolist() for key, name in sizes.items()}
    return window | {"pads": np.resize(layer.padding, 4).tolist()}
