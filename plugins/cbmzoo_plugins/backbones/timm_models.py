"""Any timm model, pooled at its last layer or across its stages."""

import logging
from typing import Any, Literal, Self

import timm
import torch
from pydantic import NonNegativeInt
from timm.models import get_pretrained_cfg, list_models, list_pretrained
from torch import Tensor

from cbmzoo.data.preprocessing import MIN_NATIVE_SIDE, Preprocessing
from cbmzoo.errors import CbmzooError
from cbmzoo.nn import Backbone, BackboneOptions

log = logging.getLogger(__name__)
_EPSILON = 1e-8


class TimmOptions(BackboneOptions):
    pretrained: bool = True
    """Start from the published weights, which are downloaded once."""
    pooling: Literal["last", "stages"] = "stages"
    """The model's own pooled output, or the mean and deviation of each channel of `stages`."""
    stages: tuple[NonNegativeInt, ...] | None = None
    """Counted from 0. The default is all but the last, which is the most specific to ImageNet."""

    @classmethod
    def other_names(cls) -> list[str]:
        # Only these: timm takes a name with a colon as a place to fetch a config from.
        return [*list_models(), *list_pretrained()]

    def resolve(self, image: Preprocessing) -> tuple[Self, Preprocessing]:
        published = self._published()
        name = f"{published.architecture}.{published.tag}" if published.tag else self.name
        changes: dict[str, Any] = {
            "mean": image.mean or _three(published.mean),
            "std": image.std or _three(published.std),
        }
        if published.fixed_input_size and image.fit == "native":
            log.info("%s reads one size only, so images are resized to %d.", name, image.size)
            changes["fit"] = "resize"
        image = image.model_copy(update=changes)
        stages = None
        if self.pooling == "stages":
            with torch.random.fork_rng([]):
                offered = self._create(image, False, features_only=True).feature_info
            stages = self.stages or tuple(offered.out_indices[:-1] or offered.out_indices)
            if list(stages) != sorted(set(stages)) or stages[-1] >= len(offered):
                raise CbmzooError(f"The stages of {name} must rise, from 0 to {len(offered) - 1}.")
        return self.model_copy(update={"name": name, "stages": stages}), image

    def build(self, image: Preprocessing, *, initialise: bool) -> Backbone:
        pretrained = initialise and self.pretrained
        if pretrained and not self._published().has_weights:
            raise CbmzooError(
                f"timm has no pretrained weights for {self.name}. Choose another backbone, or "
                "train it from scratch with --finetune --set pretrained=false."
            )
        if self.pooling == "last":
            trunk = self._create(image, pretrained, num_classes=0)
        else:
            trunk = self._create(image, pretrained, features_only=True, out_indices=self.stages)
        backbone = TimmBackbone(trunk, self._published().license if self.pretrained else None)
        # No attribute gives the output's width for every architecture, so it is measured.
        side = MIN_NATIVE_SIDE if image.fit == "native" else image.size
        try:
            with torch.no_grad():
                backbone.width = backbone.eval()(torch.zeros(1, 3, side, side)).shape[1]
        except (AssertionError, RuntimeError, ValueError) as error:
            raise self._refusal(error) from None
        return backbone

    def _published(self) -> Any:
        return get_pretrained_cfg(self.name) or timm.models.PretrainedCfg()

    def _create(self, image: Preprocessing, pretrained: bool, **arguments: Any) -> Any:
        published = self._published()
        if published.fixed_input_size and image.size != published.input_size[-1]:
            arguments["img_size"] = image.size
        try:
            return timm.create_model(self.name, pretrained=pretrained, **arguments)
        except Exception as error:  # timm and the Hub client raise too many kinds to list.
            if not pretrained:
                raise self._refusal(error) from None
            raise CbmzooError(
                f"Cannot get the pretrained weights of {self.name}: {error}\n"
                "They are downloaded once from huggingface.co, into $HF_HOME. Check the "
                "connection, or copy that folder from another machine. "
                "--dataset demo needs no download."
            ) from None

    def _refusal(self, error: Exception) -> CbmzooError:
        return CbmzooError(
            f"{self.name} does not run with these options ({error}). Its usual ones are "
            f"--set pooling=last --set fit=resize --set size={self._published().input_size[-1]}."
        )


class TimmBackbone(Backbone):
    def __init__(self, trunk: Any, licence: str | None) -> None:
        super().__init__()
        self.trunk, self.licence = trunk.to(memory_format=torch.channels_last), licence
        self.spatial = (1, 2) if getattr(trunk, "output_fmt", None) == "NHWC" else (2, 3)

    def forward(self, inputs: Tensor) -> Tensor:
        output = self.trunk(inputs.contiguous(memory_format=torch.channels_last))
        if isinstance(output, Tensor):
            return output
        return torch.cat([self._pool(stage) for stage in output], dim=1)

    def _pool(self, stage: Tensor) -> Tensor:
        """The square roots of each channel's mean and deviation, which evens out their skew."""
        mean = stage.mean(self.spatial, keepdim=True)
        deviation = ((stage - mean).square().mean(self.spatial) + _EPSILON).sqrt()
        pooled = torch.cat([mean.flatten(1), deviation], dim=1)
        return pooled.sign() * (pooled.abs() + _EPSILON).sqrt()


def _three(values: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(values) * (3 // len(values))
