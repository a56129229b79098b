"""`load`: opens a model from a folder, from the index of published models, or from the Hub."""

from dataclasses import replace
from pathlib import Path

from torch import nn

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.folders import CONFIG, WEIGHTS
from cbmzoo.hub.pull import fetch_model
from cbmzoo.model.model import Model
from cbmzoo.model.storage import open_folder

ModelLike = Model | str | Path


@checks_types
def load(
    model: str | Path,
    *,
    device: str = "auto",
    bits: int | None = None,
    backbone: nn.Module | None = None,
) -> Model:
    """Opens a saved model.

    Args:
        model: A folder, a published model's name, or a Hub id as in `owner/name@revision`. A
            `Path` is always a folder.
        device: "auto", "cpu", "cuda" or "mps".
        bits: The bit depth of 16-bit input files whose header does not state it.
        backbone: For a model that was trained on a `torch.nn.Module`, a module of the same
            architecture. The saved weights are loaded into a copy, so its own do not matter.
    """
    folder = Path(model).expanduser()
    if folder.name in (CONFIG, WEIGHTS) and folder.is_file():
        folder = folder.parent
    fetched = None if isinstance(model, Path) else fetch_model(model)
    opened = open_folder(fetched or folder, device, bits, backbone)
    # Only a folder that the user named may hold run records, which say where data is to be read.
    return replace(opened, folder=None if fetched else folder)


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else load(model)
