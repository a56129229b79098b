"""The whole of a prediction as one module, from fitted pixels to probabilities."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cbmzoo.data.image.preprocessing import MIN_NATIVE_SIDE
from cbmzoo.model.config import Config
from cbmzoo.model.model import Model
from cbmzoo.model.predictor import Predictor


class WholeModel(nn.Module):
    def __init__(self, model: Model, *, familiar: bool) -> None:
        super().__init__()
        self.network, self.rule = copy.deepcopy(model.network).cpu(), model.config.image
        self.network.backbone.before_tracing()
        self.predictor = Predictor(self.network, model.config)
        self.familiarity = model.familiarity if familiar else None
        self.whole_images = model.encoder.whole_images

    def forward(self, inputs: Tensor, known: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        if self.rule.vector:
            features = self.network.backbone(inputs)
        else:
            features = torch.cat([self._read(inputs[n]) for n in range(self.rule.per_case)], dim=1)
        outputs: tuple[Tensor, ...] = tuple(self.predictor(torch.cat([features, *given], 1), known))
        if self.familiarity:
            return (*outputs, self.familiarity(self.whole_images(features)))
        return outputs

    def _read(self, pixels: Tensor) -> Tensor:
        """The features [1, D] of one image [3, H, W]. A missing image is NaN, and so are they."""
        image, regions, each = self.rule.normalised(pixels.nan_to_num(0)), self.network.regions, []
        if self.rule.fit == "native":
            # While tracing, the sides are tensors.
            sides: Any = image.shape[1:]
            down, across = ((MIN_NATIVE_SIDE - side).clamp(min=0) for side in sides)
            image = functional.pad(
                image, (across // 2, across - across // 2, down // 2, down - down // 2)
            )
        for view in self.rule.turned(image):
            features, maps = self.network.backbone.with_maps(view[None])
            each.append(
                torch.cat([features, regions(maps, regions.find(maps))], 1) if regions else features
            )
        return torch.cat(each).mean(0, keepdim=True) + 0 * pixels[0, 0, 0]


def metadata(config: Config, notes: list[str]) -> dict[str, Any]:
    """All that a program needs beside the graph. None of it is about a case."""
    rule, decision = config.image, config.decision
    fitting = rule.model_dump(include={"fit", "size", "pad", "trim", "per_case", "vector"})
    depth = rule.model_dump(include={"bits", "window", "ranges", "decoder"})
    return {
        "cbmzoo": {
            "version": config.cbmzoo_version,
            "method": config.method.name,
            "backbone": config.backbone.name,
            "backbone_licence": config.backbone_licence,
            "data": config.data.name,
            "citation": config.data.about.citation,
        },
        "classes": config.classes,
        "concepts": [one.model_dump(exclude_defaults=True) for one in config.concepts],
        "given": [one.model_dump() for one in config.given],
        "preprocessing": fitting
        | {"fill": rule.mean or (0.5,) * 3, "steps": _STEPS[rule.fit]}
        | depth,
        "decision": {
            "positive": None if decision.positive is None else config.classes[decision.positive],
            "threshold": decision.threshold,
            "least_candidate": decision.least_candidate,
            "rule": _RULE,
        },
        "notes": list(dict.fromkeys(notes)),
    }


_FIRST = "Take RGB from 0 to 1, with transparency on black, and cut `trim` pixels off each edge."
_STEPS = {
    "native": f"{_FIRST} Any size will do.",
    "resize": f"{_FIRST} Scale the longer side to `size`, bilinear and antialiased. Centre the "
    "image on a square of that side and the colour `fill`. Round offsets down.",
    "crop": f"{_FIRST} Centre it on the colour `fill` if a side is under `size` or `pad`. Cut out "
    "the central square of the side `size`. Round offsets down.",
}
_RULE = (
    "With a threshold, name `positive` from that probability on, and otherwise the likeliest other "
    "class. Without one, name the likeliest. The candidates are that class, the likeliest, and "
    "every class from `least_candidate` on."
)
