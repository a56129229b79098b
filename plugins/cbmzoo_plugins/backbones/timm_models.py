"""Any timm model, or several side by side, pooled at the last layer or across the stages."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Annotated, Any, ClassVar, Literal, Self

import timm
import torch
from pydantic import Field, NonNegativeInt, PrivateAttr, field_validator, model_validator
from timm.models import get_pretrained_cfg, list_models, list_pretrained
from torch import nn

from cbmzoo._helpers.devices import has_bfloat16
from cbmzoo.data.image.preprocessing import MIN_NATIVE_SIDE, Preprocessing
from cbmzoo.errors import CbmzooError, find_name
from cbmzoo.nn import Backbone, BackboneOptions
from cbmzoo.nn.pooling import Weighting
from cbmzoo_plugins.backbones.arithmetic import Arithmetic, Bfloat16, Engine
from cbmzoo_plugins.backbones.int8 import Int8, is_plain_resnet
from cbmzoo_plugins.backbones.timm_trunks import TimmBackbone
from cbmzoo_plugins.backbones.timm_weights import (
    Arguments,
    OutsideWeights,
    find_weights,
    names_outside_weights,
)

log = logging.getLogger(__name__)
# timm warns of the classifier's weights, which a trunk has no use for.
logging.getLogger("timm.models._builder").addFilter(lambda r: "Unexpected keys" not in str(r.msg))

Stages = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1, max_length=64)]


class TimmOptions(BackboneOptions):
    particular = frozenset({"stages", "also", "also_stages", "arithmetic"})
    belongs_to: ClassVar[Mapping[str, str]] = {"also_stages": "also", "arithmetic": "also"}

    pretrained: bool = True
    """Start from the published weights, which are downloaded once."""
    pooling: Literal["last", "stages"] = "stages"
    """The model's own pooled output, or the mean and deviation of each channel of `stages`."""
    stages: Stages | None = None
    """The stages to pool, from 0. The default omits the last, the most specific to ImageNet."""
    weighting: Weighting = "even"
    """Pool the stages evenly, over what is not black, or mostly around the image's centre."""
    centre: float = Field(0.0, ge=0, le=1)
    """Also pool under a Gaussian at the centre, whose deviation is this share of the side."""
    correlations: int = Field(0, ge=0, le=256)
    """Also pool the correlations among this many channels of each stage."""
    also: tuple[str, ...] = Field((), max_length=3)
    """Further timm models, with their default stages, whose features are added."""
    also_stages: tuple[Stages, ...] | None = Field(None, max_length=3)
    """The stages of the `also` models. By default, all but the last that timm offers."""
    arithmetic: Arithmetic | tuple[Arithmetic, ...] = "float32"
    """The number format of frozen stages: one for all models, or one for each."""

    architecture: str | None = None
    """The timm architecture of a .safetensors file that has no `config.json` beside it."""
    arguments: Arguments | None = None
    """Arguments for such an architecture's constructor, on top of those in its config."""
    digest: str | None = None
    """The digest of weights that timm does not list. A run never resumes with others."""
    _outside: OutsideWeights | None = PrivateAttr(None)

    @classmethod
    def loads_from(cls, source: str) -> bool:
        return names_outside_weights(source)

    @classmethod
    def other_names(cls) -> list[str]:
        return _names()

    @field_validator("also")
    @classmethod
    def _check_also(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(_with_tag(_names()[find_name("backbone", name, _names())]) for name in names)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.also_stages is not None and len(self.also_stages) != len(self.also):
            raise ValueError("also_stages needs one list for each model in `also`")
        if not isinstance(self.arithmetic, str) and len(self.arithmetic) != 1 + len(self.also):
            raise ValueError("arithmetic needs a single value, or one for each model")
        return self

    @property
    def _arithmetics(self) -> tuple[Arithmetic, ...]:
        formats = self.arithmetic
        return (formats,) * (1 + len(self.also)) if isinstance(formats, str) else formats

    def on(self, device: torch.device) -> Self:
        frozen = self.pooling == "stages" and not self.finetune
        usable = {"int8": device.type == "cpu", "bfloat16": has_bfloat16(device)}
        used = tuple(way if frozen and usable.get(way) else "float32" for way in self._arithmetics)
        return self.model_copy(update={"arithmetic": used if len(set(used)) > 1 else used[0]})

    def resolve(self, image: Preprocessing) -> tuple[Self, Preprocessing]:
        if self.loads_from(self.name):
            return self._with_outside_weights().resolve(image)
        if self.architecture and not self._outside:
            raise CbmzooError("`architecture` goes with a --backbone that is a file of weights.")
        name = self.name if self._outside else _with_tag(self.name)
        mean, std = _colours(self.name)
        if self._outside:
            published = self._outside.published
            mean, std = tuple(published.get("mean", mean)), tuple(published.get("std", std))
        image = image.model_copy(update={"mean": image.mean or mean, "std": image.std or std})
        fixed = [model for model in (name, *self.also) if _timm_config(model).fixed_input_size]
        if fixed and image.fit == "native":
            if name not in fixed:
                log.info("%s reads one size only, so it is left out.", fixed[0])
                return self._without(fixed).resolve(image)
            log.info("%s reads one size only, so images are resized to %d.", name, image.size)
            image = image.model_copy(update={"fit": "resize"})
        stages, also_stages = None, self.also_stages
        if self.pooling == "stages":
            count, default = _stages(name, image.size, self.arguments)
            stages = self.stages or _all_but_last(default)
            also_defaults = [_stages(other, image.size)[1] for other in self.also]
            # Of a ViT's blocks, timm offers only the last three.
            if also_stages is None and any(indices[0] for indices in also_defaults):
                also_stages = tuple(map(_all_but_last, also_defaults))
            if list(stages) != sorted(set(stages)) or stages[-1] >= count:
                raise CbmzooError(f"The stages of {name} must rise, from 0 to {count - 1}.")
        changes = {"name": name, "stages": stages, "also_stages": also_stages}
        return self.model_copy(update=changes), image

    def _without(self, models: Sequence[str]) -> Self:
        """These options with some of the `also` models left out."""
        kept = [model not in models for model in self.also]
        changes = {
            "also": tuple(compress(self.also, kept)),
            "also_stages": tuple(compress(self.also_stages, kept)) if self.also_stages else None,
            "arithmetic": tuple(compress(self._arithmetics, [True, *kept])),
        }
        return self.model_copy(update=changes)

    def _with_outside_weights(self) -> Self:
        """These options under the architecture's own name. Only `build` reads the weights."""
        weights = find_weights(self.name)
        architecture = self.architecture or weights.config.get("architecture")
        if not architecture:
            raise CbmzooError(
                f"{self.name} does not name its architecture. Give the timm name, as in "
                "--set architecture=resnet50."
            )
        name = _names()[find_name("timm architecture", architecture, _names())]
        changes = {"arguments": weights.arguments(self.arguments), "digest": weights.digest}
        options = self.model_copy(update={"name": name, "architecture": None, **changes})
        options._outside = weights
        return options

    def build(self, image: Preprocessing, *, initialise: bool) -> Backbone:
        names, pretrained = (self.name, *self.also), initialise and self.pretrained
        trunks = [
            _create(name, image.size, pretrained, **self._arguments(number, image.size, pretrained))
            for number, name in enumerate(names)
        ]
        # The images arrive in the first trunk's colours.
        colours = [(image.mean or (0.5,) * 3, image.std or (0.5,) * 3), *map(_colours, self.also)]
        engines = list(map(_engine, names, trunks, self._arithmetics))
        pooling = self.weighting, self.correlations, self.centre
        backbone = TimmBackbone(trunks, engines, colours, *pooling)
        for engine, trunk, (mean, std) in zip(engines, trunks, backbone.colours, strict=True):
            if initialise and isinstance(engine, Int8):
                engine.calibrate(trunk, mean, std)
        licences = [_timm_config(name).license for name in names if self.pretrained]
        if self._outside and self.pretrained:
            backbone.origin, backbone.gated = self._outside.origin, self._outside.gated
            licences[0] = self._outside.card_licence or self._outside.published.get("license")
        backbone.licence = " and ".join(dict.fromkeys(filter(None, licences))) or None
        # No attribute gives the output's width for every architecture, so it is measured.
        side = MIN_NATIVE_SIDE if image.fit == "native" else image.size
        try:
            with torch.no_grad():
                backbone.eval().measure(torch.zeros(1, 3, side, side))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise _options_error(self.name, error) from None
        return backbone

    def _arguments(self, number: int, size: int, pretrained: bool) -> dict[str, Any]:
        """The arguments of `timm.create_model` for a trunk. The `also` models count from 1."""
        arguments = self.arguments.for_timm() if self.arguments and number == 0 else {}
        if number == 0 and pretrained and self._outside:
            state = self._outside.state(self.name, arguments)
            arguments["pretrained_cfg_overlay"] = {"state_dict": state, "custom_load": False}
        if self.pooling == "last":
            return arguments | {"num_classes": 0}
        if number == 0 or self.also_stages:
            stages = (self.stages, *(self.also_stages or ()))[number]
        else:
            default = _stages(self.also[number - 1], size)[1]
            stages = default[:-1] or default
        return arguments | {"features_only": True, "out_indices": stages}


def _engine(name: str, trunk: nn.Module, arithmetic: Arithmetic) -> Engine:
    if arithmetic != "int8":
        return Bfloat16() if arithmetic == "bfloat16" else Engine()
    if not is_plain_resnet(trunk):
        raise CbmzooError(f"int8 is for plain ResNets. For {name}, set arithmetic=bfloat16.")
    return Int8(trunk)


@cache
def _names() -> list[str]:
    # Only listed names pass: timm takes a name with a colon as a place to fetch a config from.
    return [*list_models(), *list_pretrained()]


def _timm_config(name: str) -> Any:
    return get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def _with_tag(name: str) -> str:
    """Adds the weights' tag to a name, so that a new default in timm changes no saved model."""
    published = _timm_config(name)
    return f"{published.architecture}.{published.tag}" if published.tag else name


def _colours(name: str) -> tuple[tuple[float, ...], ...]:
    published = _timm_config(name)
    return tuple(tuple(values) * (3 // len(values)) for values in (published.mean, published.std))


@cache
def _stages(name: str, size: int, arguments: Arguments | None = None) -> tuple[int, Stages]:
    """How many stages a model has, and the ones that timm offers by default."""
    with torch.random.fork_rng([]):
        keywords = arguments.for_timm() if arguments else {}
        info = _create(name, size, False, features_only=True, **keywords).feature_info
    return len(info), tuple(info.out_indices)


def _all_but_last(offered: Sequence[int]) -> Stages:
    return tuple(range(max(1, offered[-1])))


def _create(name: str, size: int, pretrained: bool, **arguments: Any) -> Any:
    published = _timm_config(name)
    from_outside = "pretrained_cfg_overlay" in arguments
    if pretrained and not (published.has_weights or from_outside):
        raise CbmzooError(
            f"timm has no pretrained weights for {name}. Choose another backbone, or "
            "train it from scratch with --finetune --set pretrained=false."
        )
    if published.fixed_input_size and size != published.input_size[-1]:
        arguments["img_size"] = size
    try:
        return timm.create_model(name, pretrained=pretrained, **arguments)
    except Exception as error:  # timm and the Hub client raise too many kinds to list.
        if from_outside or not pretrained:
            raise _options_error(name, error) from None
        raise CbmzooError(
            f"Cannot get the pretrained weights of {name}: {error}\n"
            "They are downloaded once from huggingface.co, into $HF_HOME. Check the "
            "connection, or copy that folder from another machine. "
            "--dataset demo needs no download."
        ) from None


def _options_error(name: str, error: Exception) -> CbmzooError:
    return CbmzooError(
        f"{name} does not run with these options ({error}). Its usual ones are "
        f"--set pooling=last --set fit=resize --set size={_timm_config(name).input_size[-1]}."
    )
