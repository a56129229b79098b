"""The commands that make use of a review, to be pasted into a terminal in any folder."""

import shlex
from contextlib import suppress

from cbmzoo.data.choice import Data
from cbmzoo.data.sources.source import locate
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.review.export import Export
from cbmzoo.review.retraining import original_split
from cbmzoo.review.revision import revise
from cbmzoo.review.store import Review


def next_commands(model: Model, review: Review, export: Export | None) -> dict[str, str]:
    """Each command by what it does. One that would be refused is left out."""
    commands: dict[str, list[str]] = {}
    arguments = []
    if model.folder and not model.config.needs_module:
        arguments = [str(model.folder.absolute()), "--review", str(review.folder)]
        with suppress(CbmzooError):
            if revise(original_split(model), review.checked(), model).learnt:
                purpose = "Train again, on the original table plus this review"
                commands[purpose] = ["retrain", *arguments]
    if export and (words := _train_command(model, export)):
        commands["Train on these cases alone"] = words
    if arguments:
        purpose = "Score the answers and the readers' agreement, and write everyone's answers"
        commands[purpose] = ["review", *arguments, "--export"]
    return {purpose: shlex.join(["cbmzoo", *words]) for purpose, words in commands.items()}


def _train_command(model: Model, export: Export) -> list[str] | None:
    with suppress(CbmzooError):
        source = locate(Data(export.description, skip_unusable=True))
        cases = source.settled(source.usable_cases())
        if draw_split(cases, SplitOptions()).train.annotated.any() and cases.schema.classes[1:]:
            words = ["train", model.config.method.name, "--dataset", str(export.description)]
            return [*words, "--skip-unusable"] if cases.remarks.unusable else words
    return None
