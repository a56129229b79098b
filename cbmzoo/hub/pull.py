"""Getting a model from the Hub. Only its config, weights and card are ever requested."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from huggingface_hub import errors, hf_hub_download
from safetensors import SafetensorError, safe_open

from cbmzoo import plugins
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.folders import CARD, CONFIG, WEIGHTS, move_folder, staged_folder
from cbmzoo.errors import CbmzooError, unknown_name
from cbmzoo.hub.failures import hub_errors
from cbmzoo.hub.index import REPOSITORY, Published, checksum, published_models
from cbmzoo.model.config import Config

SCHEME = "hf://"
_HUB_ID = re.compile(rf"({REPOSITORY})(?:@([\w.-]+(?:/[\w.-]+)*))?")


def fetch_model(name: str) -> Path | None:
    """The cached folder of a published model or a Hub id. None if `name` is a path."""
    # A mistyped path, such as runs/copo, must not be sent anywhere.
    first = name.partition("/")[0]
    if not name.startswith(SCHEME) and (first == "runs" or Path(first).exists()):
        return None
    published = any(entry.name == name for entry in published_models())
    return _download(name) if published or _HUB_ID.fullmatch(name.removeprefix(SCHEME)) else None


@checks_types
def pull(model: str, out: str | Path | None = None, *, force: bool = False) -> Path:
    """Downloads a model, and returns its folder. It then works offline.

    Args:
        model: A published model's name, or a Hub id as in `owner/name@revision`.
        out: A new folder to copy it into. The default is to leave it in the Hub's cache.
        force: Download it even if it is cached.
    """
    target = None if out is None else Path(out).expanduser()
    if target and target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise CbmzooError(f"{target} exists already. Choose another --out.")
    folder = _download(model, force)
    if target is None:
        return folder
    with staged_folder(target.absolute()) as staged:
        for name in (CONFIG, WEIGHTS, CARD):
            if (folder / name).is_file():
                shutil.copyfile(folder / name, staged / name)
        move_folder(staged, target)
    return target


def _download(name: str, force: bool = False) -> Path:
    listed = plugins.unique("model", (entry for entry in published_models() if entry.name == name))
    published: Published | None = listed[0].load() if listed else None
    if published:
        repository, revision = published.repository, published.commit
    elif match := _HUB_ID.fullmatch(name.removeprefix(SCHEME)):
        repository, revision = match.groups()
    else:
        unknown = unknown_name("model", name, [entry.name for entry in published_models()])
        raise CbmzooError(f"{unknown} A Hub id looks like owner/name, or owner/name@revision.")

    remedy = f"Download it again with: cbmzoo pull {name} --force"
    with hub_errors(repository):
        config = Path(hf_hub_download(repository, CONFIG, revision=revision, force_download=force))
        # A model that cannot be used here is refused before its weights are downloaded.
        Config.read(config, remedy).settings()
        # The folder's name is the commit, so the weights are those of this very config.
        folder, commit = config.parent, config.parent.name
        hf_hub_download(repository, WEIGHTS, revision=commit, force_download=force)
        with suppress(errors.EntryNotFoundError):
            hf_hub_download(repository, CARD, revision=commit, force_download=force)
    try:
        safe_open(folder / WEIGHTS, "np")
    except SafetensorError as error:
        raise CbmzooError(f"The weights of {name} are truncated ({error}). {remedy}") from None
    if published and checksum(folder) != published.checksum:
        raise CbmzooError(f"The files of {name} do not have the checksum in the index. {remedy}")
    return folder
