"""A user's own `torch.nn.Module` as the backbone. Its code cannot be saved, only its weights."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from pydantic import PrivateAttr
from torch import Tensor, nn

from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.errors import CbmzooError
from cbmzoo.nn.interfaces import Backbone, BackboneOptions, pads, weights_digest
from cbmzoo.plugins import Entry

MODULE = "torch.nn.Module"
"""The name that such a backbone has in a config."""
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class ModuleOptions(BackboneOptions):
    """The options of a backbone that is passed as a Python object."""

    digest: str | None = None
    """The digest of the weights that training started from. A run never resumes with others."""
    _module: nn.Module = PrivateAttr()

    @property
    def module(self) -> nn.Module:
        return self._module

    def with_module(self, module: nn.Module) -> Self:
        """Returns these options with the `module` to build from."""
        options = self.model_copy()
        options._module = module
        return options

    def resolve(self, image: Preprocessing) -> tuple[Self, Preprocessing]:
        config = getattr(self._module, "pretrained_cfg", None)
        defaults = config if isinstance(config, Mapping) and "mean" in config else _IMAGENET
        colours = {key: getattr(image, key) or tuple(defaults[key]) for key in _IMAGENET}
        resolved = self.model_copy(update={"digest": weights_digest(self._module)})
        return resolved, image.model_copy(update=colours)

    def build(self, image: Preprocessing, *, initialise: bool) -> Backbone:
        backbone = ModuleBackbone(copy.deepcopy(self._module).cpu().float()).eval()
        try:
            features = noise_features(backbone, image.size)
        except CbmzooError:
            raise
        except Exception as error:  # The user's code may raise anything.
            raise CbmzooError(
                f"The backbone fails on images of shape {(2, 3, image.size, image.size)}: "
                f"{error!r}. It must take a batch of RGB images. The option `size` sets their side."
            ) from error
        backbone.width = features.shape[1]
        backbone.behaviour = hashlib.sha256(features.numpy().tobytes()).hexdigest()[:16]
        return backbone


@torch.no_grad()
def noise_features(backbone: Backbone, size: int) -> Tensor:
    """A backbone's features for two fixed noise images. They change if its code changes."""
    noise = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    device = next((tensor.device for tensor in backbone.state_dict().values()), "cpu")
    features: Tensor = backbone(noise.to(device))
    return features.cpu()


MODULE_ENTRY = Entry(MODULE, "A module that was passed in Python", ModuleOptions)


class ModuleBackbone(Backbone):
    """Averages a module's output over its spatial positions or tokens, if it has any."""

    behaviour = ""
    """A digest of its output for a fixed input, so that the cache notices a change of its code."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.padded = module, [pads(module)]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.with_maps(inputs)[0]

    def with_maps(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        output: Any = self.module(inputs)
        if isinstance(output, Mapping):  # As the transformers library returns it.
            keys = ("image_embeds", "pooler_output", "last_hidden_state")
            output = next((output[key] for key in keys if key in output), output)
        shape = tuple(output.shape) if isinstance(output, Tensor) else None
        if shape is None or len(shape) not in (2, 3, 4) or shape[0] != len(inputs):
            returned = type(output).__name__ if shape is None else shape
            raise CbmzooError(
                f"The backbone returns {returned}. It must return a tensor of shape [B, D], "
                "[B, tokens, D] or [B, D, height, width]. Wrap it in a module that does."
            )
        if output.ndim == 4:
            return self.from_maps([output], inputs), [output]
        return output if output.ndim == 2 else output.mean(1), []

    def from_maps(self, maps: Sequence[Tensor], inputs: Tensor) -> Tensor:
        return maps[0].mean((2, 3))

    def extra_repr(self) -> str:
        return self.behaviour
