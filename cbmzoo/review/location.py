"""Where a model's review is kept, whichever folder a command starts from."""

import os
import re
from pathlib import Path

import platformdirs

from cbmzoo.data.cases import digest
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.review.journal import holds_a_review
from cbmzoo.review.store import Review
from cbmzoo.runs.records import RUN_FACTS, read_json


def review_folder(model: Model, asked: str | Path | None) -> Path:
    """The folder `asked` for, or else the one that is named after the model's concepts."""
    if asked is not None:
        return Path(asked).expanduser().absolute()
    words = re.sub(r"\W+", "-", model.config.data.name)[:40]
    name, run = f"{words}-{digest(model.schema.names)[:6]}", model.folder
    if run and (run / RUN_FACTS).is_file():
        learnt_from = read_json(run / RUN_FACTS).get("review")
        if learnt_from and holds_a_review(Path(learnt_from)):
            return Path(learnt_from)
    home = platformdirs.user_data_path("cbmzoo")
    if run:
        parent = run.resolve().parent
        beside = parent.parent if parent.name == "runs" else parent
        home = beside if os.access(beside, os.W_OK) else home
    usual, here = home / "reviews" / name, Path("reviews", name).absolute()
    return here if holds_a_review(here) and not holds_a_review(usual) else usual


def existing_review(model: Model, asked: str | Path | None) -> Review:
    if not holds_a_review(folder := review_folder(model, asked)):
        raise CbmzooError(f"There is no review in {folder}. Give its folder with --review.")
    return Review(folder, model.schema)
