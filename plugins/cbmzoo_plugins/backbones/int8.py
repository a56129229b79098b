"""A ResNet in 8-bit integers.

A quantised copy of the trunk, its twin, defines where to round. ONNX Runtime runs the twin's graph
on the CPU, even if there is a GPU. The ranges are calibrated on synthetic images, so they hold no
patient data, and all folds share their features.
"""

import copy
from collections.abc import Iterator
from importlib.metadata import version
from itertools import pairwise
from typing import Any

import timm.models.resnet
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from cbmzoo._helpers import graphs
from cbmzoo._helpers.cache import Cache
from cbmzoo.data.cases import digest
from cbmzoo.nn.interfaces import weights_digest
from cbmzoo_plugins.backbones.arithmetic import Engine
from cbmzoo_plugins.backbones.int8_graph import Convolution, Rounding, int8_graph

_BLOCKS = timm.models.resnet.BasicBlock, timm.models.resnet.Bottleneck
_LAYERS = nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d, nn.Identity


def is_plain_resnet(trunk: nn.Module) -> bool:
    leaves = [module for module in trunk.modules() if not any(module.children())]
    has_blocks = any(isinstance(module, _BLOCKS) for module in trunk.modules())
    return has_blocks and all(type(leaf) in _LAYERS for leaf in leaves)


class Int8(Engine):
    """Runs a plain ResNet in integers."""

    ranges: Tensor
    """The largest absolute value that each `Rounding` of the twin can represent."""

    def __init__(self, trunk: nn.Module) -> None:
        super().__init__()
        self.register_buffer("ranges", torch.ones(len(list(_roundings(_twin(trunk))))))

    @torch.no_grad()
    def calibrate(self, trunk: nn.Module, mean: Tensor, deviation: Tensor) -> None:
        """Measures the ranges on blotches of pure colours, which give the largest activations."""
        rng, twin = torch.Generator().manual_seed(0), _twin(trunk)
        noise = [torch.rand(1, 3, *[128 // grain] * 2, generator=rng) for grain in (1, 2, 4, 8, 16)]
        images = torch.cat([functional.interpolate(image, 128) for image in noise]).round()
        twin((images - mean) / deviation)
        self.ranges.copy_(torch.tensor([layer.largest for layer in _roundings(twin)]))

    def forward(self, trunk: nn.Module, inputs: Tensor) -> list[Tensor]:
        if graphs.is_tracing():
            return list(self.traceable(inputs))
        pixels = inputs.permute(0, 2, 3, 1).contiguous().numpy(force=True)
        stages = self.prepared(trunk).run(None, {"pixels": pixels})
        return [torch.from_numpy(stage).to(inputs.device).permute(0, 3, 1, 2) for stage in stages]

    def before_tracing(self, trunk: nn.Module) -> None:
        self.traceable = self.twin(trunk)

    def twin(self, trunk: nn.Module) -> nn.Module:
        twin = _twin(trunk)
        for rounding, largest in zip(_roundings(twin), self.ranges.tolist(), strict=True):
            rounding.step = max(largest, 1e-6) / (255 - rounding.zero)
        return twin.requires_grad_(False)

    def prepare(self, trunk: nn.Module, device: torch.device) -> Any:
        settings = [version("cbmzoo"), repr(trunk), self.ranges.tolist(), torch.__version__]
        cache = Cache("graphs", digest(settings)[:32])
        if (graph := cache.get(key := weights_digest(trunk))) is None:
            cache.put_if_writable(key, graph := int8_graph(self.twin(trunk)))
        # On a CPU each core has an image of its own. With a GPU, one batch comes at a time.
        return graphs.onnx_session(graph, 1 if device.type == "cpu" else torch.get_num_threads())


def _twin(trunk: nn.Module) -> nn.Module:
    """A copy with its batch norms folded in, and a rounding on the output of each layer."""
    twin = copy.deepcopy(trunk).cpu().eval()
    for parent in list(twin.modules()):
        children = list(parent.named_children())
        for (name, conv), (norm_name, norm) in pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, name, Convolution(fuse_conv_bn_eval(conv, norm)))
                # The last convolution of a block, and its shortcut's, come before a sum.
                norms = [n for n, layer in children if isinstance(layer, nn.BatchNorm2d)]
                is_summed = parent is not twin and norm_name == norms[-1]
                setattr(parent, norm_name, Rounding(128) if is_summed else nn.Identity())
        for name, child in children:
            if isinstance(child, nn.ReLU):
                setattr(parent, name, Rounding(0))
    if hasattr(twin, "maxpool"):
        twin.maxpool = nn.Sequential(twin.maxpool, twin.act1)  # type: ignore[arg-type]
    return nn.Sequential(Rounding(128), twin)


def _roundings(twin: nn.Module) -> Iterator[Rounding]:
    return (module for module in twin.modules() if isinstance(module, Rounding))
