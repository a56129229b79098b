"""Weights for a timm architecture that timm does not list: from the Hub, a folder or a file.

Only safetensors are read. A model's config keeps their digest and a few plain arguments.
"""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import timm
import torch
from huggingface_hub import errors, hf_hub_download, model_info
from pydantic import Field
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from cbmzoo._helpers.options import Options
from cbmzoo.errors import CbmzooError, quoted
from cbmzoo.hub.failures import LOG_IN, hub_errors

HUB, FOLDER = "hf-hub:", "local-dir:"
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_CONVERT = (
    "Other formats are pickles, which can run code. If you trust the file, convert it with "
    "safetensors.torch.save_file(torch.load(FILE, weights_only=True), 'weights.safetensors'), and "
    "give --backbone weights.safetensors --set architecture=NAME."
)
_SET_BY_CBMZOO = ("num_classes", "img_size", "dynamic_img_size", "pretrained", "drop_path_rate")


class Arguments(Options):
    """The arguments of timm's constructors that a config may hold. None of them names any code."""

    in_chans: Literal[3] | None = None
    patch_size: int | None = Field(None, ge=4, le=64)
    embed_dim: int | None = Field(None, ge=1, le=4096)
    depth: int | None = Field(None, ge=1, le=64)
    num_heads: int | None = Field(None, ge=1, le=64)
    mlp_ratio: float | None = Field(None, gt=0, le=16)
    init_values: float | None = None
    reg_tokens: int | None = Field(None, ge=0, le=64)
    class_token: bool | None = None
    no_embed_class: bool | None = None
    qkv_bias: bool | None = None
    global_pool: Literal["token", "avg", "max", "map"] | None = None
    mlp_layer: Literal["Mlp", "GluMlp", "SwiGLU", "SwiGLUPacked"] | None = None
    act_layer: Literal["GELU", "ReLU", "SiLU"] | None = None

    def for_timm(self) -> dict[str, Any]:
        values = self.model_dump(exclude_none=True)
        modules = {"mlp_layer": timm.layers, "act_layer": nn}
        return values | {
            key: getattr(modules[key], values[key]) for key in modules if key in values
        }


@dataclass(frozen=True)
class OutsideWeights:
    file: Path
    config: dict[str, Any]
    """timm's `config.json`, or nothing for a bare file."""
    origin: str = "a local file"
    gated: bool = False
    card_licence: str | None = None
    """The licence on its page on the Hub, which is kept more current than its config."""

    @property
    def published(self) -> dict[str, Any]:
        """The colours and the licence that the weights were published with."""
        return dict(self.config.get("pretrained_cfg", self.config))

    @property
    def digest(self) -> str:
        status = self.file.stat()
        return _digest(self.file, status.st_size, status.st_mtime_ns)

    def arguments(self, overrides: Arguments | None) -> Arguments:
        """The config's arguments, with the user's on top."""
        values = {"global_pool": self.config.get("global_pool") or None}
        values |= self.config.get("model_args", {})
        with safe_open(self.file, "pt") as file:
            # A LayerScale's start value does not matter, since its weights follow.
            scaled = any(key.endswith(".ls1.gamma") for key in file.keys())  # noqa: SIM118
        values = ({"init_values": 1e-5} if scaled else {}) | values
        values |= overrides.model_dump(exclude_none=True) if overrides else {}
        kept = {key: value for key, value in values.items() if key not in _SET_BY_CBMZOO}
        return Arguments.parse(kept, f"in the config beside {self.file}")

    def state(self, architecture: str, arguments: dict[str, Any]) -> dict[str, Tensor]:
        """The weights under timm's names. Refuses any that would leave a layer random or unused."""
        with torch.device("meta"):
            expected = timm.create_model(architecture, num_classes=0, **arguments).state_dict()
        stored, first = safetensors.torch.load_file(self.file), next(iter(expected))
        # Training wrappers put their own names in front, as in "module.backbone.".
        prefixes = {key.removesuffix(first) for key in stored if f".{key}".endswith(f".{first}")}
        prefix = min(prefixes, key=len, default="")
        if prefix and any(not other.startswith(prefix) for other in prefixes):
            raise CbmzooError(
                f"{self.file} holds several networks: {quoted(sorted(prefixes), 4)}. Save only the "
                "one to use."
            )
        state = {key.removeprefix(prefix): stored[key] for key in stored if key.startswith(prefix)}
        parts = {key.partition(".")[0] for key in expected} - {"head"}
        missing, extra = expected.keys() - state.keys(), state.keys() - expected.keys()
        shared = [key for key in expected.keys() & state.keys() if "pos_embed" not in key]
        problems = {
            "the file lacks": [key for key in missing if not key.endswith("num_batches_tracked")],
            "there is no place for": [key for key in extra if key.partition(".")[0] in parts],
            "the shapes differ in": [k for k in shared if state[k].shape != expected[k].shape],
        }
        for problem, keys in problems.items():
            if keys:
                raise CbmzooError(
                    f"The weights in {self.file} do not fit {architecture}: {problem} "
                    f"{quoted(sorted(keys), 3)}. Check the options `architecture` and `arguments`."
                )
        return {key: state[key] for key in expected if key in state}


def names_outside_weights(source: str) -> bool:
    path = Path(source)
    return source.startswith((HUB, FOLDER, "hf_hub:")) or (
        path.suffix.lower() in (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
        or path.name != source
        or (path / _CONFIG).is_file()
        or (path.is_dir() and not timm.is_model(source))
    )


def find_weights(source: str) -> OutsideWeights:
    if source.startswith((HUB, "hf_hub:")):
        return _from_hub(source[len(HUB) :])
    path = Path(source.removeprefix(FOLDER)).expanduser()
    if not path.exists():
        hint = f" For a model on the Hub, write {HUB}{source}." if source.count("/") == 1 else ""
        raise CbmzooError(f"There is no backbone at {path}. Check the path.{hint}")
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    files = [file for file in files if file.name == _WEIGHTS] or files
    if len(files) != 1 or files[0].suffix.lower() != ".safetensors":
        raise CbmzooError(f"{path} must be, or hold, one .safetensors file. {_CONVERT}")
    weights, card = _open_weights(files[0]), files[0].with_name("README.md")
    # A copy of a gated repository still has the terms in its card.
    return replace(weights, gated=card.is_file() and b"extra_gated" in card.read_bytes())


def _from_hub(name: str) -> OutsideWeights:
    repository, _, revision = name.partition("@")
    with hub_errors(repository):
        try:
            config = Path(hf_hub_download(repository, _CONFIG, revision=revision or None))
            _read_config(config, required=True)
            file = Path(hf_hub_download(repository, _WEIGHTS, revision=config.parent.name))
        except errors.GatedRepoError:
            raise CbmzooError(
                f"{repository} is gated. Ask for access at https://huggingface.co/{repository}, "
                f"wait until it is granted, and log in with that account. {LOG_IN}"
            ) from None
        except errors.RemoteEntryNotFoundError:
            raise CbmzooError(
                f"{repository} needs timm's {_CONFIG} and {_WEIGHTS}, and lacks one. {_CONVERT}"
            ) from None
    weights = replace(_open_weights(file), origin=f"{HUB}{name}")
    try:
        info = model_info(repository)
    except (errors.HTTPError, OSError):
        # The files came from the cache, and there is no way to tell that they are public.
        return replace(weights, gated=True)
    licence = info.card_data.license if info.card_data else None
    return replace(weights, gated=bool(info.gated or info.private), card_licence=licence)


def _open_weights(file: Path) -> OutsideWeights:
    try:
        with safe_open(file, "pt") as opened:
            architecture = (opened.metadata() or {}).get("architecture")
    except SafetensorError as error:
        raise CbmzooError(f"{file} is damaged ({error}). Copy or download it again.") from None
    config = _read_config(file.with_name(_CONFIG), required=file.name == _WEIGHTS)
    return OutsideWeights(file, config or {"architecture": architecture})


def _read_config(path: Path, *, required: bool) -> dict[str, Any]:
    """Reads timm's config. One of another library is ignored, unless timm's is `required`."""
    try:
        config = dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise CbmzooError(f"{path} is damaged ({error}). Copy or download it again.") from None
    if config and required and "architecture" not in config:
        raise CbmzooError(
            f"{path} does not describe a timm model. Load the model with its own library, and "
            "pass it in Python: cbmzoo.train(..., backbone=module)."
        )
    return config if "architecture" in config else {}


@lru_cache(maxsize=4)
def _digest(file: Path, size: int, changed: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
