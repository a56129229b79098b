"""Everything that decides how a model is built and trained: a recipe, plus the user's changes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field
from torch import nn

from cbmzoo import plugins
from cbmzoo._helpers.folders import registry_folder
from cbmzoo._helpers.options import Options, read_toml
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.errors import CbmzooError, quoted, unknown_name
from cbmzoo.nn import BackboneOptions, Method, NeckOptions
from cbmzoo.nn.module import MODULE_ENTRY
from cbmzoo.recipes.recipe import Recipe, Section

DEFAULT_BACKBONE = "resnet18.a1_in1k"
NOT_SET_BY_USERS = {
    "backbone.name",
    "backbone.digest",
    "image.vector",
    "image.per_case",
    "image.regions",
    "image.mask_convention",
    "image.ranges",
    "image.decoder",
}


class TrainOptions(Options):
    epochs: int = Field(30, ge=1)
    """Passes over the training part, in each stage."""
    batch_size: int = Field(128, ge=1)
    """The most cases in one step. An epoch's batches are evened out."""
    min_batches: int = Field(16, ge=1)
    """Shrinks the batches of a small dataset, so that an epoch has at least this many steps."""
    annotated_share: float = Field(0.5, ge=0, le=1)
    """Cases with concepts are repeated until they make up this share of each class's steps."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    """The optimiser. SGD uses momentum 0.9."""
    lr: float = Field(1e-3, gt=0)
    """The peak learning rate."""
    label_lr_scale: float = Field(1.0, gt=0)
    """Multiplies `lr` for the label head."""
    backbone_lr_scale: float = Field(1.0, gt=0)
    """Multiplies `lr` for a fine-tuned backbone."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled under AdamW, an L2 penalty under Adam and SGD."""
    schedule: Literal["cosine", "thirds", "plateau", "constant"] = "cosine"
    """`cosine` warms up for 5% of the steps. `thirds` divides the rate by ten after each third,
    and `plateau` after each ten epochs without a lower validation loss."""
    patience: int = Field(0, ge=0)
    """Stop after this many epochs without a lower validation loss, and keep the best. 0 is off."""
    multiply_in: Literal["float32", "bfloat16"] = "float32"
    """What a CPU multiplies large matrices in, while it trains. The weights stay in float32."""
    workers: int | None = Field(None, ge=0, le=64)
    """Processes that load images in fine-tuning. 0 is off. The default is up to 8 beside a GPU."""


@dataclass(frozen=True)
class Settings:
    method: Method
    backbone: BackboneOptions
    image: Preprocessing
    neck: NeckOptions
    train: TrainOptions

    def for_small_data(self, cases: int) -> "Settings":
        """Turns on the probes, and options that suit so many `cases` where none was chosen."""
        defaults = read_toml(registry_folder("small_data.toml"))
        defaults["neck"]["noise"] = _noise_for(cases)

        def filled(section: str) -> Any:
            own: Options = getattr(self, section)
            usual = {k: v for k, v in defaults[section].items() if k in type(own).model_fields}
            return own.model_validate(usual | own.model_dump(exclude_unset=True))

        return replace(self, **{section: filled(section) for section in defaults})

    def for_more_cases(self, before: int, now: int) -> "Settings":
        """Moves the options that followed from the number of cases `before` to those of `now`."""
        if not (self.neck.probes and self.neck.noise == _noise_for(before)):
            return self
        return replace(self, neck=self.neck.model_copy(update={"noise": _noise_for(now)}))


def _noise_for(cases: int) -> float:
    """Noise is a ridge penalty on each case, so a fixed prior needs less of it with more cases."""
    usual = read_toml(registry_folder("small_data.toml"))["neck"]["noise"]
    return float(round(usual * (200 / max(cases, 100)) ** 0.5, 1))


def resolve(method: plugins.Entry, recipe: Recipe, changes: Mapping[str, Any]) -> Settings:
    """Lay `changes` over the recipe. A key is `section.option`, or just the option."""
    layers = dict(recipe.methods.get(method.name, {}))
    shared = {name: layers.pop(name, {}) for name in ("backbone", "image", "neck", "train")}
    values: dict[str, Section] = {
        name: getattr(recipe, name) | for_method for name, for_method in shared.items()
    }
    values["method"] = layers

    changes = dict(changes)
    planned = values["backbone"].pop("name", DEFAULT_BACKBONE)
    finetuning = dict(recipe.finetuning)
    to_tune = finetuning.pop("backbone", planned)
    tunes = any(changes.get(key) is True for key in ("finetune", "backbone.finetune"))
    chosen = changes.pop("backbone.name", to_tune if tunes else planned)
    if isinstance(chosen, nn.Module):
        backbone = MODULE_ENTRY
    else:
        backbone = plugins.find_backbone(str(chosen), from_user=True)
    kinds: dict[str, Any] = {
        "method": method.load(),
        "backbone": backbone.load(),
        "image": Preprocessing,
        "neck": NeckOptions,
        "train": TrainOptions,
    }
    if backbone.name != planned:
        # The recipe was written for another backbone, whose options this one may not have.
        fields = set(kinds["backbone"].model_fields) - kinds["backbone"].particular
        values["backbone"] = {k: v for k, v in values["backbone"].items() if k in fields}

    asked: dict[str, Section] = {name: {} for name in kinds}
    for key, value in changes.items():
        section, option = _locate(key, kinds, method.name)
        asked[section][option] = value
    asked["backbone"]["name"] = backbone.name
    for option, other in kinds["backbone"].belongs_to.items():
        if other in asked["backbone"]:
            values["backbone"].pop(option, None)

    def parse(section: str) -> Any:
        owner = f"method '{method.name}'" if section == "method" else f"[{section}]"
        return kinds[section].parse(values[section] | asked[section], f"for {owner}")

    trunk = parse("backbone")
    trunk = trunk.holding(chosen) if isinstance(chosen, nn.Module) else trunk
    trunk, image = trunk.resolve(parse("image"))
    if trunk.finetune:
        values["train"] |= finetuning
    neck = parse("neck")
    if trunk.finetune and neck.probes:
        raise CbmzooError("Probes need a frozen backbone. Add --frozen, or set probes=false.")
    return Settings(parse("method"), trunk, image, neck, parse("train"))


def as_recipe(method: plugins.Entry, recipe: Recipe, changes: Mapping[str, Any]) -> Section:
    """A recipe's TOML tables, under which `method` trains as it does with these `changes`."""
    settings, written = resolve(method, recipe, changes), recipe.model_dump(exclude={"datasets"})
    chosen = {
        section: {
            key: value
            for key, value in options.model_dump(
                mode="json", exclude_unset=True, exclude_none=True
            ).items()
            if f"{section}.{key}" not in NOT_SET_BY_USERS
        }
        for section, options in vars(settings).items()
    }
    name = changes.get("backbone.name", settings.backbone.name)
    if not isinstance(name, nn.Module):
        written["backbone"] = {"name": str(name), **chosen["backbone"]}
    if settings.backbone.finetune:
        written["train"] |= {k: v for k, v in written.pop("finetuning").items() if k != "backbone"}
    # The colours follow the backbone, unless they were asked for.
    asked = {*recipe.image, *(key.rpartition(".")[2] for key in changes)}
    written["image"] = {key: value for key, value in chosen["image"].items() if key in asked}
    written["methods"][method.name] = chosen["method"] | {s: chosen[s] for s in ("neck", "train")}
    return {key: value for key, value in written.items() if value}


def _locate(key: str, kinds: Mapping[str, type[Options]], method: str) -> tuple[str, str]:
    known = [(section, name) for section, kind in kinds.items() for name in kind.model_fields]
    known = [one for one in known if ".".join(one) not in NOT_SET_BY_USERS]
    wanted = key.strip().replace("-", "_")
    matches = [(section, name) for section, name in known if wanted in (name, f"{section}.{name}")]
    if len(matches) > 1:
        choices = quoted([".".join(match) for match in matches])
        raise CbmzooError(f"The option '{key}' is ambiguous. Write one of {choices}.")
    if not matches:
        valid = [f"{section}.{name}" if "." in key else name for section, name in known]
        raise unknown_name("option", key, valid, f"for method '{method}'")
    return matches[0]
