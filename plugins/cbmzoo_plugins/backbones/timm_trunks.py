"""The backbone that `TimmOptions` builds: trunks side by side, and the pooling of their maps."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cbmzoo.nn import Backbone
from cbmzoo.nn.interfaces import pads
from cbmzoo.nn.pooling import Weighting, around_centre, importance, pool
from cbmzoo_plugins.backbones.arithmetic import Engine


class TimmBackbone(Backbone):
    colours: Tensor
    """[trunks, 2, 3, 1, 1] the mean and the deviation that each trunk's inputs are scaled by."""

    def __init__(
        self,
        trunks: Sequence[Any],
        engines: Sequence[Engine],
        colours: Sequence[Any],
        weighting: Weighting,
        correlations: int,
        centre: float,
    ) -> None:
        super().__init__()
        self.trunks: Any = nn.ModuleList(t.to(memory_format=torch.channels_last) for t in trunks)
        self.engines: Any = nn.ModuleList(engines)
        self.register_buffer("colours", torch.tensor(colours)[..., None, None], persistent=False)
        self.weighting, self.correlations, self.centre = weighting, correlations, centre
        self.pools_stages = not hasattr(trunks[0], "forward_head")
        map_counts = [len(t.feature_info.out_indices) if self.pools_stages else 1 for t in trunks]
        self.padded = [pads(t) for t, n in zip(trunks, map_counts, strict=True) for _ in range(n)]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.with_maps(inputs)[0]

    def with_maps(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        outputs = list(self._outputs(inputs))
        # A transformer's own head reads one token, which has no position in the image.
        are_maps = all(output.ndim == 4 for output in outputs)
        return self.from_maps(outputs, inputs), outputs if are_maps else []

    def from_maps(self, maps: Sequence[Tensor], inputs: Tensor) -> Tensor:
        return torch.cat([part for _, part in self._parts(maps, inputs)], dim=1)

    def before_tracing(self) -> None:
        for engine, trunk in zip(self.engines, self.trunks, strict=True):
            engine.before_tracing(trunk)

    def measure(self, inputs: Tensor) -> None:
        """Finds the number and the kinds of the features, by running some `inputs`."""
        parts = self._parts(list(self._outputs(inputs, float32=True)), inputs)
        self.kinds = [kind for kind, part in parts for _ in range(part.shape[1])]
        self.width = len(self.kinds)

    def _outputs(self, inputs: Tensor, *, float32: bool = False) -> Iterator[Tensor]:
        """Each trunk's stages, or what its own head would read, with the channels first."""
        for number, (trunk, (mean, std)) in enumerate(zip(self.trunks, self.colours, strict=True)):
            pixels = (self._unscaled(inputs) - mean) / std if number else inputs
            pixels = pixels.contiguous(memory_format=torch.channels_last)
            engine = Engine() if float32 else self.engines[number]
            maps = engine(trunk, pixels) if self.pools_stages else [trunk.forward_features(pixels)]
            for output in maps:
                yield output.permute(0, 3, 1, 2) if _has_channels_last(trunk) else output

    def _parts(self, maps: Sequence[Tensor], inputs: Tensor) -> list[tuple[int, Tensor]]:
        """Blocks of features with their kind, which is 1 for correlations, or else 0."""
        if not self.pools_stages:
            return [
                (0, trunk.forward_head(m.permute(0, 2, 3, 1) if _has_channels_last(trunk) else m))
                for trunk, m in zip(self.trunks, maps, strict=True)
            ]
        parts: list[tuple[int, Tensor]] = []
        even, strict = self.weighting == "even", self.weighting == "only-foreground"
        weights = None if even else importance(self._unscaled(inputs), self.weighting)
        centre = around_centre(inputs[:1], self.centre) if self.centre else None
        with torch.autocast(inputs.device.type, enabled=False):
            for stage in maps:
                parts += enumerate(pool(stage, weights, self.correlations, strict=strict))
                if centre is not None:
                    parts.append((0, pool(stage, centre, 0)[0]))
        return parts

    def _unscaled(self, inputs: Tensor) -> Tensor:
        return inputs * self.colours[0, 1] + self.colours[0, 0]


def _has_channels_last(trunk: Any) -> bool:
    return getattr(trunk, "output_fmt", None) == "NHWC"
