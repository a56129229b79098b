"""The commands that make use of a review, to be pasted into a terminal in any folder."""

import shlex
from contextlib import suppress

from cbmzoo.data.choice import Data
from cbmzoo.data.source import locate
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.review.export import Export
from cbmzoo.review.retraining import original_split, revised
from cbmzoo.review.store import Review


def next_commands(model: Model, review: Review, export: Export) -> dict[str, str]:
    """Each command by what it does. One that would be refused is left out."""
    commands: dict[str, list[str]] = {}
    if model.folder and not model.config.needs_module:
        both = [str(model.folder.absolute()), "--review", str(review.folder)]
        with suppress(CbmzooError):
            revised(original_split(model), review, model)
            commands["Train again, on the original table plus this review"] = ["retrain", *both]
    with suppress(CbmzooError):
        source = locate(Data(export.description, skip_unusable=True))
        cases = source.settled(source.usable_cases())
        if draw_split(cases, SplitOptions()).train.annotated.any() and cases.schema.classes[1:]:
            words = ["train", model.config.method.name, "--dataset", str(export.description)]
            commands["Train on these cases alone"] = words + ["--skip-unusable"] * bool(
                cases.unusable
            )
    if model.folder and not model.config.needs_module:
        commands["Measure what the answers changed, and the readers' agreement"] = ["review", *both]
    return {purpose: shlex.join(["cbmzoo", *words]) for purpose, words in commands.items()}
