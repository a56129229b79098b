"""A model's files. They may come from anyone, so nothing in them is trusted."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cbmzoo._helpers.devices import choose_device
from cbmzoo._helpers.folders import CONFIG, WEIGHTS
from cbmzoo.errors import CbmzooError
from cbmzoo.model.building import build_network
from cbmzoo.model.config import MAX_CONFIG_BYTES, Config
from cbmzoo.model.effects import Effects
from cbmzoo.model.familiarity import Familiarity
from cbmzoo.model.model import Model
from cbmzoo.nn.features import PLAIN, Features
from cbmzoo.nn.module import noise_features

_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.eye}
_SPARE_BYTES = 2**28
_PROBE = "probe"
"""Saved with a user's own module: its output for a fixed input, to check the code given to load."""


def save_folder(model: Model, folder: Path) -> None:
    """Writes the config and the weights into an existing folder."""
    content = model.config.model_dump_json(indent=2)
    if len(content.encode()) >= MAX_CONFIG_BYTES:
        content = model.config.model_dump_json()
    (folder / CONFIG).write_text(content + "\n", encoding="utf-8")
    weights = model.network.state_dict()
    if model.familiarity:
        weights |= {f"familiarity.{k}": v for k, v in model.familiarity.tensors().items()}
    if model.effects:
        weights |= {f"effects.{k}": v for k, v in model.effects._asdict().items()}
    if model.config.needs_module:
        weights[_PROBE] = noise_features(model.network.backbone, model.config.image.size)
    # Written by hand because `save_file` ignores the umask, which locks colleagues out.
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(detached(weights)))


def open_folder(
    folder: Path, device: str, bits: int | None = None, module: nn.Module | None = None
) -> Model:
    """Builds the network that a folder's config describes, and gives it the folder's weights."""
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            cause = f"has no {name}" if folder.is_dir() else "is not a folder"
            raise CbmzooError(f"{folder} {cause}. Give the folder that `cbmzoo train` wrote.")
    config = Config.read(folder / CONFIG)
    if bits is not None:
        if config.image.decoder == 1:
            raise CbmzooError(
                "This model reads all 16 bits, as it was trained to. Leave --bits out."
            )
        image = config.image.parse(config.image.model_dump() | {"bits": bits}, "of the images")
        config = config.model_copy(update={"image": image})
    settings = config.settings(module)
    try:
        weights = safetensors.torch.load_file(folder / WEIGHTS)
    except SafetensorError as error:
        raise CbmzooError(f"{folder / WEIGHTS} is damaged ({error}). Copy it again.") from None
    try:
        # A trunk is built whole before its unused stages are cut off, hence the factor.
        budget = _SPARE_BYTES + 16 * (folder / WEIGHTS).stat().st_size
        with torch.random.fork_rng([]), _Budget(budget):
            network, _ = build_network(settings, config.vocabulary, initialise=False)
        expected = weights.pop(_PROBE, None)
        familiarity, effects = _pop_part(weights, "familiarity."), _pop_part(weights, "effects.")
        network.load_state_dict(weights)
        model = Model(
            config,
            settings,
            network.eval().requires_grad_(False),
            familiarity=Familiarity.from_tensors(familiarity) if familiarity else None,
            effects=Effects(**effects) if effects else None,
        )
        _check_shapes(model)
    except (RuntimeError, LookupError, TypeError, ValueError, _OverBudget):
        if module is not None:
            raise CbmzooError(
                f"The weights in {folder} do not fit this module. Give one that is built as the "
                "one in training was."
            ) from None
        raise CbmzooError(
            f"The weights in {folder} do not fit its {CONFIG}. Copy both from the same run."
        ) from None
    if any(tensor.isnan().any() for tensor in network.state_dict().values()):
        raise CbmzooError(f"{folder / WEIGHTS} is damaged (it holds NaN). Copy it again.")
    if expected is not None and not _alike(
        noise_features(network.backbone, config.image.size), expected
    ):
        raise CbmzooError(
            f"With the weights in {folder}, this module gives other features than the one in "
            "training did. Give one with the same code."
        )
    network.to(choose_device(device))
    return model


def _pop_part(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Takes the tensors under a `prefix`, which are saved beside the network, out of `weights`."""
    names = [name for name in weights if name.startswith(prefix)]
    # Loaded tensors keep their file mapped, and Windows cannot replace a mapped file.
    return detached({name.removeprefix(prefix): weights.pop(name) for name in names})


def _check_shapes(model: Model) -> None:
    """Raises now, rather than at the first prediction, if the model's parts do not fit together."""
    schema, images = model.schema, model.config.image.per_case
    _ = model.predictor  # Building it checks the conditions.
    values = torch.zeros(2, images, model.network.backbone.width)
    features = Features(values, torch.full((2, images), PLAIN), torch.zeros(2, 0))
    if model.familiarity and model.familiarity(features).shape != (2,):
        raise ValueError("the familiarity has another shape")
    shape = sum(schema.sizes), len(schema.classes)
    if any(tensor.shape != shape for tensor in model.effects or ()):
        raise ValueError("the effects have another shape")


def _alike(output: Tensor, expected: Tensor) -> bool:
    """Whether two outputs differ by no more than another device's rounding."""
    return bool((output - expected).norm() <= 0.01 * expected.norm())


def detached(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies that safetensors accepts: on the CPU, contiguous, and sharing no memory."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


class _OverBudget(BaseException):
    """Stops an oversized build. It is not an Exception, so that no plugin catches it."""


class _Budget(TorchFunctionMode):
    """Stops a config from building a network far larger than the weights that came with it."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.left = size

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func in _FACTORIES:
            self.left -= func(*args, **(kwargs or {}) | {"device": "meta"}).nbytes
            if self.left < 0:
                raise _OverBudget
        return func(*args, **(kwargs or {}))
