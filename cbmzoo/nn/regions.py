"""Reads a lesion and its surroundings from feature maps, and finds it if there is no mask."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cbmzoo.nn.pooling import averaged, pool

PENALTY = 0.01
"""The finder's ridge penalty on standardised cells."""
EDGE, EDGE_WIDTH = 0.55, 0.2
"""The found region fades out around this share of its peak."""
FINER = 4
"""How much finer than the last map's cells the found region is drawn."""


class Regions(nn.Module):
    """Pools feature maps inside a region, and in a ring around it that is one cell wide.

    Its finder is a ridge regression from each cell of the maps to the share of it that is lesion.

    Args:
        channels: The channels of each of the backbone's maps.
    """

    finder: Tensor
    """A weight for each number that `_cells` gives."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.width = 4 * sum(channels)
        self.register_buffer("finder", torch.zeros(sum(channels) + 5))

    def forward(self, maps: Sequence[Tensor], mask: Tensor) -> Tensor:
        """Pools `maps` [B, C, h, w] by `mask` [B, H, W], 1 in the lesion, into [B, D]."""
        coarse = averaged(mask, _grid(maps))
        ring = functional.max_pool2d(coarse[:, None], 3, 1, 1)[:, 0] - coarse
        # A lesion of a few pixels must not be drowned by the floor that pooling adds.
        zones = (zone / zone.amax((1, 2), True).clamp(min=1e-12) for zone in (mask, ring))
        return torch.cat([pool(stage, zone, 0)[0] for zone in zones for stage in maps], dim=1)

    def find(self, maps: Sequence[Tensor]) -> Tensor:
        """Returns how far each place [B, H, W] seems to be in the lesion, from 0 to 1."""
        return ((self.likeness(maps) - EDGE) / EDGE_WIDTH + 0.5).clamp(0, 1)

    def likeness(self, maps: Sequence[Tensor]) -> Tensor:
        """Returns the finder's score of each place [B, H, W] of `maps`, as a share of its peak."""
        scores = (_cells(maps) @ self.finder)[:, None]
        scores = functional.interpolate(scores, scale_factor=FINER, mode="bilinear")[:, 0]
        return torch.div(scores, scores.amax((1, 2), True).clamp(min=1e-6))

    def moments(self, maps: Sequence[Tensor], mask: Tensor) -> Tensor:
        """Returns what `fit` needs to know of some `maps` with their `mask`."""
        target = averaged(mask, _grid(maps))
        rows = torch.cat([_cells(maps), target[..., None]], dim=3).flatten(0, 2)
        return rows.T @ rows / len(rows)

    def fit(self, moments: Iterable[Tensor]) -> None:
        """Fits the finder to the `moments` of each training image."""
        total = torch.zeros((len(self.finder) + 1,) * 2, dtype=torch.float64)
        for of_image in moments:
            total += of_image.cpu()
        total /= total[-2, -2].clone()
        gram, with_target, means = total[:-1, :-1], total[:-1, -1], total[-2, :-1]
        variances = (gram.diagonal() - means**2).clamp(min=1e-8)
        self.finder.copy_(torch.linalg.solve(gram + PENALTY * variances.diag(), with_target))


def _grid(maps: Sequence[Tensor]) -> tuple[int, int]:
    return maps[-1].shape[2], maps[-1].shape[3]


def _cells(maps: Sequence[Tensor]) -> Tensor:
    """[B, h, w, C]: each cell's channels, its place, and lastly a 1."""
    last, (height, width) = maps[-1], _grid(maps)
    channels = [averaged(stage.float(), (height, width)) for stage in maps]
    down, across = torch.meshgrid(
        *(torch.linspace(-1, 1, n, device=last.device) for n in (height, width)), indexing="ij"
    )
    place = torch.stack([down, down**2, across, across**2, torch.ones_like(down)])
    return torch.cat([*channels, place.expand(len(last), -1, -1, -1)], dim=1).permute(0, 2, 3, 1)
