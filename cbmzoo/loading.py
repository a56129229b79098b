"""Opening a saved model. Its files may come from anyone, so nothing in them is trusted."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch.overrides import TorchFunctionMode

from cbmzoo.config import Config
from cbmzoo.devices import choose_device
from cbmzoo.errors import CbmzooError
from cbmzoo.folders import CONFIG, WEIGHTS
from cbmzoo.hub.pull import fetch_model
from cbmzoo.model import Model, build_network

_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.eye}
_SPARE_BYTES = 2**28


def load(model: str | Path, *, device: str = "auto", bits: int | None = None) -> Model:
    """Open a folder, a model in the registry's index, or a Hub id, as in `owner/name@revision`.

    `bits` is the depth of the 16-bit files that it will be given, where their header has none.
    """
    folder = Path(model).expanduser()
    if folder.name in (CONFIG, WEIGHTS) and folder.is_file():
        folder = folder.parent
    fetched = None if isinstance(model, Path) else fetch_model(model)
    opened = open_folder(fetched or folder, device, bits)
    # Only a folder that the user named may hold run records, which say where data is to be read.
    opened.folder = None if fetched else folder
    return opened


def as_model(model: Model | str | Path) -> Model:
    return model if isinstance(model, Model) else load(model)


def open_folder(folder: Path, device: str, bits: int | None = None) -> Model:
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
    settings = config.settings()
    try:
        weights = safetensors.torch.load_file(folder / WEIGHTS)
    except SafetensorError as error:
        raise CbmzooError(f"{folder / WEIGHTS} is damaged ({error}). Copy it again.") from None
    try:
        # A trunk is built whole before its unused stages are cut off, hence the factor.
        budget = _SPARE_BYTES + 16 * (folder / WEIGHTS).stat().st_size
        with torch.random.fork_rng([]), _Budget(budget):
            network, _ = build_network(settings, config.vocabulary, initialise=False)
        network.load_state_dict(weights)
    except (RuntimeError, _OverBudget):
        raise CbmzooError(
            f"The weights in {folder} do not fit its {CONFIG}. Copy both from the same run."
        ) from None
    if any(tensor.isnan().any() for tensor in network.state_dict().values()):
        raise CbmzooError(f"{folder / WEIGHTS} is damaged (it holds NaN). Copy it again.")
    return Model(config, settings, network.to(choose_device(device)))


class _OverBudget(BaseException):
    """Not an Exception, so that no plugin's own error handling catches it."""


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
