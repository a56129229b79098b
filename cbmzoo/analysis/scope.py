"""Which cases a saved model may be scored on: its own test part, or all of some other data."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cbmzoo import plugins
from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.checks import refusal
from cbmzoo.data.choice import Data, DataLike, as_data
from cbmzoo.data.source import Source, locate
from cbmzoo.data.split import draw_split, units
from cbmzoo.data.tables import header_key
from cbmzoo.errors import CbmzooError
from cbmzoo.model import Model
from cbmzoo.text import counted

RUN_FACTS = "run.json"
DIGEST_LENGTH = 20
"""How much of each image's digest a run folder keeps."""


@dataclass(frozen=True)
class Scope:
    source: Source
    everything: Cases
    cases: Cases
    """Those to score, indexed by the model's own schema."""
    groups: list[str]
    """The unit of each case, for the bootstrap."""
    held_out: bool
    notes: list[str]


def scope_of(model: Model, dataset: DataLike | None, *, fetch: bool = True) -> Scope:
    trained, asked, facts = model.config.data, as_data(dataset), _run_facts(model)
    source = locate(asked if asked.dataset else _own_data(model, asked, facts), trained.columns)
    if (
        not fetch
        and not source.dataset.about.synthetic
        and not source.dataset.is_present(source.folder)
    ):
        raise CbmzooError(f"To get the model's own test cases, add --dataset {source.name}.")
    everything = source.usable_cases()
    held_out = everything.fingerprint == trained.fingerprint
    if everything.unusable and not (held_out or source.data.skip_unusable):
        raise refusal(everything.unusable, len(everything))
    notes = list(source.dataset.about.notes)
    if held_out:
        rows, groups = _test_part(model, everything, asked.group)
    else:
        rows, groups = list(range(len(everything))), units(everything, asked.group)
        images = {part: set(digests) for part, digests in facts.get("images", {}).items()}
        own = [digest[:DIGEST_LENGTH] for digest in everything.file_digests]
        tested = [row for row in rows if own[row] in images.get("test", ())]
        if asked.dataset is None and tested:
            rows, held_out = tested, True
            notes.append(
                f"The data has changed since training. Only the {counted(len(rows), 'case')} with "
                "an image from the model's test part are scored."
            )
        else:
            notes.append(_overlap(own, images.get("train", set()) | images.get("val", set())))
    rows.sort(key=everything.ids.__getitem__)
    cases = everything.take(rows).in_terms_of(model.schema)
    return Scope(
        source, everything, cases, [groups[r] for r in rows], held_out, [*cases.notes, *notes]
    )


def _run_facts(model: Model) -> dict[str, Any]:
    path = model.folder / RUN_FACTS if model.folder else None
    return json.loads(path.read_bytes()) if path and path.is_file() else {}


def _own_data(model: Model, asked: Data, facts: dict[str, Any]) -> Data:
    """What the model was trained on. A config can name a registered dataset, but never a file."""
    trained = model.config.data
    recorded = Data(**facts.get("data", {}))
    if trained.listed:
        moved = recorded.data_dir is None or not Path(recorded.data_dir).is_dir()
        name = plugins.find("dataset", trained.name).name
        recorded = replace(recorded, dataset=name, data_dir=None if moved else recorded.data_dir)
    elif recorded.dataset is None or not Path(recorded.dataset).is_file():
        where = f" ({recorded.dataset})" if recorded.dataset else ""
        raise CbmzooError(
            f"The table that this model was trained on{where} is not here. Give a table, or a "
            "description of one, with --dataset."
        )
    return replace(recorded, **{key: value for key, value in vars(asked).items() if value})


def _test_part(model: Model, cases: Cases, group: str | None) -> tuple[list[int], list[str]]:
    trained = model.config.data
    used = [trained.split.group, trained.columns and trained.columns.group]
    if group and header_key(group) not in [header_key(name) for name in used if name]:
        raise CbmzooError(
            f"This model's test part was not drawn by '{group}'. Leave --group out, "
            "or train again with it."
        )
    split = draw_split(cases, trained.split)
    if digest(list(split.test.ids)) != trained.test_digest:
        raise CbmzooError(
            "The model's test part cannot be drawn again from this data, so its scores could "
            "include training cases. Use the data, and the scikit-learn, that trained it."
        )
    tested = set(split.test.ids)
    rows = [row for row, case in enumerate(cases.ids) if case in tested]
    return rows, [split.groups[case] for case in cases.ids]


def _overlap(digests: list[str], trained_on: set[str]) -> str:
    note = (
        f"This is not the data that the model was trained on, so all {len(digests):,} cases "
        "are scored. Their overlap with the training data is unknown"
    )
    if seen := sum(digest in trained_on for digest in digests):
        return f"{note}, but at least {seen:,} of the images were in it: THE SCORES ARE INFLATED."
    return f"{note}."
