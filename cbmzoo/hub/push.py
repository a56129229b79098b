"""Putting a model on the Hub. The files are written from the model, never copied from its run."""

import logging
import re
from dataclasses import dataclass

from huggingface_hub import CommitOperationAdd, HfApi, errors, get_token

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.folders import CARD, CONFIG, WEIGHTS, writing
from cbmzoo._helpers.scratch import scratch_folder
from cbmzoo._helpers.text import printable, without_paths
from cbmzoo.errors import CbmzooError
from cbmzoo.hub.consent import MEMBERSHIP_WARNING, privacy_objections
from cbmzoo.hub.failures import LOG_IN, hub_errors
from cbmzoo.hub.index import REPOSITORY, Published, checksum
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.hub.words import words_from_data, words_needing_consent
from cbmzoo.model.card import model_card
from cbmzoo.model.config import Config
from cbmzoo.model.risk import saved_scores
from cbmzoo.model.storage import save_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pushed:
    repository: str
    files: dict[str, int]
    """The name of each file, with its size in bytes."""
    private: bool
    words: dict[str, list[str]]
    """Every word from the data that the files hold, under headings."""
    rare: list[str]
    """The words and inputs that very few patients have. Uploading them needs `allow_rare`."""
    commit: str | None = None
    url: str | None = None
    entry: str | None = None
    """The TOML that lists the model in the registry's index. None after a dry run."""
    warning: str = MEMBERSHIP_WARNING
    """What the weights can still tell about a patient."""


@checks_types
def push(
    model: ModelLike,
    repository: str,
    *,
    public: bool = False,
    dry_run: bool = False,
    allow_rare: bool = False,
    allow_gated: bool = False,
) -> Pushed:
    """Uploads a model's config, weights and card to the Hugging Face Hub, in one commit.

    Someone who holds a patient's image can often tell from the weights that it was trained on.

    Args:
        model: A `Model`, or whatever `load` takes.
        repository: The repository to upload to, as owner/name.
        public: Let everyone see it. Otherwise a new repository is private, and a public one is
            refused.
        dry_run: Only list what would be uploaded. It uses no network.
        allow_rare: Agree to send words of your own data that very few patients have, or the
            probes of a model of format 2.
        allow_gated: Say that the terms of a gated backbone let you pass its weights on.
    """
    if not re.fullmatch(REPOSITORY, repository):
        raise CbmzooError(f"'{repository}' is not a Hub id. Write it as owner/name.")
    model = as_model(model)
    config = model.config
    _check_shareable(config)
    words, rare = words_from_data(config), words_needing_consent(config)
    objections = [] if allow_rare else privacy_objections(config)
    if config.backbone_gated and not allow_gated:
        objections.append(
            f"The model holds the weights of {config.backbone_origin}, which are not open to "
            "everyone. If their terms let you pass them on, push with --allow-gated."
        )
    if objections and not dry_run:
        raise CbmzooError("Nothing was uploaded. " + "\n".join(objections))
    for warning in [*objections, MEMBERSHIP_WARNING]:
        log.warning(printable(warning))
    if not dry_run and not get_token():
        raise CbmzooError(f"Pushing needs a Hugging Face token with write access. {LOG_IN}")
    with scratch_folder("push") as folder:
        with writing(folder):
            save_folder(model, folder)
            (folder / CARD).write_text(model_card(config, repository), encoding="utf-8")
        files = {name: (folder / name).stat().st_size for name in (CONFIG, WEIGHTS, CARD)}
        if dry_run:
            return Pushed(repository, files, not public, words, rare)
        with hub_errors(repository, pushing=True):
            api = HfApi()
            private = _ensure_repository(api, repository, public)
            additions = [CommitOperationAdd(name, folder / name) for name in files]
            commit = api.create_commit(
                repository, additions, commit_message="Upload a cbmzoo model"
            )
        scores = {name: s.mean for name, s in saved_scores(config).items() if s.mean is not None}
        published = Published(
            repository=repository, commit=commit.oid, checksum=checksum(folder), scores=scores
        )
    summary = f"{config.method.name} on {config.data.name}, with {config.backbone.name}"
    summary = " ".join([f"{summary}.", *config.cautions]) if config.cautions else summary
    entry = published.as_toml(repository.partition("/")[2], summary)
    return Pushed(repository, files, private, words, rare, commit.oid, commit.commit_url, entry)


def _ensure_repository(api: HfApi, repository: str, public: bool) -> bool:
    """Creates the repository if need be, and says whether it is private."""
    try:
        private = api.model_info(repository).private
    except errors.RepositoryNotFoundError:
        api.create_repo(repository, private=not public, exist_ok=True)
        # An organisation's rules, or someone else's push, may have decided otherwise.
        private = api.model_info(repository).private
    if not private and not public:
        raise CbmzooError(
            f"{repository} is public, so nothing was uploaded. Add --public to publish the model "
            "there, or push to another repository."
        )
    if private and public:
        log.warning(
            "%s is private and stays so, because its history would become public too. "
            "Change that in its settings on the Hub.",
            repository,
        )
    return bool(private)


def _check_shareable(config: Config) -> None:
    if config.needs_module:
        raise CbmzooError(
            "This model's backbone is a torch.nn.Module, so nobody could open it without your "
            "code. To share it, train on a timm model or on its weights in a .safetensors file."
        )
    # A plugin's options may hold anything.
    for component in (config.method, config.backbone):
        for key, value in component.options.items():
            if without_paths(value) is not value:
                raise CbmzooError(
                    f"The option '{key}' of {component.name} holds a local path, which must not "
                    f"leave this machine. Remove it from the model's {CONFIG}."
                )
