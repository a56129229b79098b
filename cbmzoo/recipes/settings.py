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
    """Processes that load images in fine-tuning. 0 is off. The default is up to 8 with a GPU."""


@dataclass(frozen=True)
class Settings:
    method: Method
    backbone: BackboneOptions
    image: Preprocessing
    neck: NeckOptions
    train: TrainOptions

    def for_small_data(self, cases: int) -> "Settings":
        """Fills the options that nobody set with the small-data defaults for this many `cases`."""
        defaults = read_toml(registry_folder("small_data.toml"))
        defaults["neck"]["noise"] = _noise_for(cases)
        sections = {}
        for section, values in defaults.items():
            options = getattr(self, section)
            valid = {k: v for k, v in values.items() if k in type(options).model_fields}
            chosen = options.model_dump(exclude_unset=True)
            sections[section] = options.model_validate(valid | chosen)
        return replace(self, **sections)

    def for_more_cases(self, before: int, now: int) -> "Settings":
        """Rescales the noise from `before` cases to `now`, if it was the default for `before`."""
        if not (self.neck.probes and self.neck.noise == _noise_for(before)):
            return self
        return replace(self, neck=self.neck.model_copy(update={"noise": _noise_for(now)}))


def _noise_for(cases: int) -> float:
    """Noise is a ridge penalty on each case, so a fixed prior needs less of it with more cases."""
    at_200_cases = read_toml(registry_folder("small_data.toml"))["neck"]["noise"]
    return float(round(at_200_cases * (200 / max(cases, 100)) ** 0.5, 1))


def resolve(method: plugins.Entry, recipe: Recipe, changes: Mapping[str, Any]) -> Settings:
    """Applies `changes` to the recipe. A key is `section.option`, or just the option."""
    values: dict[str, Section] = {"method": dict(recipe.methods.get(method.name, {}))}
    for section in ("backbone", "image", "neck", "train"):
        values[section] = getattr(recipe, section) | values["method"].pop(section, {})

    changes = dict(changes)
    planned = values["backbone"].pop("name", DEFAULT_BACKBONE)
    finetuning = dict(recipe.finetuning)
    planned_for_finetuning = finetuning.pop("backbone", planned)
    finetunes = any(changes.get(key) is True for key in ("finetune", "backbone.finetune"))
    chosen = changes.pop("backbone.name", planned_for_finetuning if finetunes else planned)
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
        # The recipe was tables for another backbone, whose options this one may not have.
        fields = set(kinds["backbone"].model_fields) - kinds["backbone"].particular
        values["backbone"] = {k: v for k, v in values["backbone"].items() if k in fields}

    overrides: dict[str, Section] = {name: {} for name in kinds}
    for key, value in changes.items():
        section, option = _locate(key, kinds, method.name)
        overrides[section][option] = value
    overrides["backbone"]["name"] = backbone.name
    for option, other in kinds["backbone"].belongs_to.items():
        if other in overrides["backbone"]:
            values["backbone"].pop(option, None)

    def parse(section: str) -> Any:
        owner = f"method '{method.name}'" if section == "method" else f"[{section}]"
        return kinds[section].parse(values[section] | overrides[section], f"for {owner}")

    backbone_options = parse("backbone")
    if isinstance(chosen, nn.Module):
        backbone_options = backbone_options.with_module(chosen)
    backbone_options, image = backbone_options.resolve(parse("image"))
    if backbone_options.finetune:
        values["train"] |= finetuning
    neck = parse("neck")
    if backbone_options.finetune and neck.probes:
        raise CbmzooError("Probes need a frozen backbone. Add --frozen, or set probes=false.")
    return Settings(parse("method"), backbone_options, image, neck, parse("train"))


def as_recipe(method: plugins.Entry, recipe: Recipe, changes: Mapping[str, Any]) -> Section:
    """A recipe's TOML tables, under which `method` trains as it does with these `changes`."""
    settings = resolve(method, recipe, changes)
    tables = recipe.model_dump(exclude={"datasets"})
    chosen = {}
    for section, options in vars(settings).items():
        values = options.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        chosen[section] = {k: values[k] for k in values if f"{section}.{k}" not in NOT_SET_BY_USERS}
    name = changes.get("backbone.name", settings.backbone.name)
    if not isinstance(name, nn.Module):
        tables["backbone"] = {"name": str(name), **chosen["backbone"]}
    if settings.backbone.finetune:
        tables["train"] |= {k: v for k, v in tables.pop("finetuning").items() if k != "backbone"}
    # Only explicit image options are kept, so that the normalisation follows the backbone.
    explicit = {*recipe.image, *(key.rpartition(".")[2] for key in changes)}
    tables["image"] = {key: value for key, value in chosen["image"].items() if key in explicit}
    tables["methods"][method.name] = chosen["method"] | {s: chosen[s] for s in ("neck", "train")}
    return {key: value for key, value in tables.items() if value}


def _locate(key: str, kinds: Mapping[str, type[Options]], method: str) -> tuple[str, str]:
    known = [(section, name) for section, kind in kinds.items() for name in kind.model_fields]
    known = [pair for pair in known if ".".join(pair) not in NOT_SET_BY_USERS]
    wanted = key.strip().replace("-", "_")
    matches = [(section, name) for section, name in known if wanted in (name, f"{section}.{name}")]
    if len(matches) > 1:
        choices = quoted([".".join(match) for match in matches])
        raise CbmzooError(f"The option '{key}' is ambiguous. Write one of {choices}.")
    if not matches:
        valid = [f"{section}.{name}" if "." in key else name for section, name in known]
        raise unknown_name("option", key, valid, f"for method '{method}'")
    return matches[0]
