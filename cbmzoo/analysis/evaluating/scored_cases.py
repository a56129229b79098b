"""Chooses the cases to score a saved model on, without any that it was trained on."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cbmzoo import plugins
from cbmzoo._helpers.text import counted
from cbmzoo.analysis.evaluating.overlap import Flags, find_matches, refuse_unsure, with_relatives
from cbmzoo.data.auditing.audit import cautions_about_scoring
from cbmzoo.data.cases import Cases
from cbmzoo.data.choice import Data, DataLike, as_data
from cbmzoo.data.sources.model_facts import ModelFacts
from cbmzoo.data.sources.source import DataSource, locate
from cbmzoo.data.split import Split, describe_groups, draw_split, link, split_groups
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError
from cbmzoo.model.cautions import after_tuning
from cbmzoo.model.config import Caveats, TrainedOn
from cbmzoo.model.model import Model
from cbmzoo.runs.records import Records

_SEEN = "the model was trained or validated on their image or their patient"
_FINAL = (
    "This is a final model: it was trained on all of its data, so no case is left to score. Its "
    "card has the cross-validated scores. Give other data with --dataset."
)


@dataclass(frozen=True)
class ScoredCases:
    source: DataSource
    everything: Cases
    """All usable cases of the data, whether they are scored or not."""
    cases: Cases
    """The cases to score, indexed by the model's own schema."""
    groups: list[str]
    """The unit of each case, for the bootstrap."""
    held_out: bool
    """Whether all the cases are from the model's own test part, or of that part's patients."""
    left_out: int
    """How many cases were trained or validated on, or belong with one that was."""
    caveats: Caveats
    notes: list[str]


@dataclass(frozen=True)
class _Selection:
    scored: Flags
    seen: Flags
    held_out: bool
    notes: list[str]
    groups: dict[str, str]
    """The units that the model's split was drawn by, where they are known."""


def cases_to_score(model: Model, dataset: DataLike | None, *, fetch: bool = True) -> ScoredCases:
    trained, data, records = model.config.data, as_data(dataset), Records.read(model.folder)
    final = model.config.test.cross_validated
    if final and data.dataset is None:
        raise CbmzooError(_FINAL)
    source = source_of(model, dataset, fetch=fetch)
    everything = source.usable_cases()
    same_data = _is_training_data(everything, trained)
    if final and (same_data or (trained.listed and source.name == trained.name)):
        raise CbmzooError(_FINAL)
    if not same_data:
        if data.dataset is None:
            everything = everything.with_remarks(question=None, unclear_cells=None)
        everything = source.refuse_unresolved(everything)
    if records:
        selection = _by_records(everything, trained, records, data, same_data=same_data)
    else:
        selection = _by_config(everything, trained, source, same_data=same_data)

    added = source.added_group or (trained.split.group if selection.held_out else None)
    added = added if added and header_key(added) in map(header_key, everything.columns) else None
    groups, ids = split_groups(everything, added), everything.ids
    if selection.held_out:
        groups = link([list(map(selection.groups.get, ids, groups)), groups])
    rows = sorted(selection.scored.nonzero()[0].tolist(), key=ids.__getitem__)
    cases = everything.with_true_concepts().take(rows).in_terms_of(model.schema)
    cases = source.with_directions(cases, of_model=True)
    as_trained = same_data and all(selection.groups.get(ids[row]) == groups[row] for row in rows)
    caveats = (trained.caveats if as_trained else None) or Caveats(
        unit=describe_groups(everything, added),
        cautions=(
            *after_tuning(trained.tuning_trials if selection.held_out else 0),
            *cautions_about_scoring(cases),
            *model.about_concepts,
        ),
        handling=tuple(everything.remarks.handling),
    )
    notes = [*cases.remarks.notes, *caveats.handling]
    notes += [*model.config.image.notes(everything.inputs.extremes), *source.dataset.about.notes]
    marked = sum(cases.inputs.marked)
    if model.config.image.regions and marked < len(cases):
        unmarked = counted(len(cases) - marked, "case")
        notes.append(f"The model found the region itself in {unmarked}.")
    elif marked and not model.config.image.regions:
        notes.append("The model was trained without masks, and uses none.")
    notes, left_out = list(dict.fromkeys(notes + selection.notes)), int(selection.seen.sum())
    groups, held_out = [groups[row] for row in rows], selection.held_out
    return ScoredCases(source, everything, cases, groups, held_out, left_out, caveats, notes)


def source_of(model: Model, dataset: DataLike | None = None, *, fetch: bool = False) -> DataSource:
    """Finds the data to read in a model's terms. The default is what it was trained on."""
    trained, data = model.config.data, as_data(dataset)
    if data.dataset is None:
        data = recorded_data(trained, data, Records.read(model.folder))
    source = locate(data, ModelFacts(trained.columns, model.schema, model.config.image))
    if not (fetch or source.dataset.about.synthetic or source.dataset.is_present(source.folder)):
        raise CbmzooError(f"To get the model's own cases, add --dataset {source.name}.")
    return source


def training_cases(model: Model, dataset: DataLike | None = None) -> Cases:
    """The cases of a model's own data that it was trained on, in the model's terms."""
    cases = source_of(model, dataset).usable_cases()
    if not (rows := training_rows(model, cases)):
        raise CbmzooError("This data holds none of the cases that the model was trained on.")
    return cases.take(rows).sorted().in_terms_of(model.schema)


def training_rows(model: Model, cases: Cases) -> list[int]:
    """The rows of `cases` that a model was trained or validated on."""
    trained, records = model.config.data, Records.read(model.folder)
    if records:
        return [row for row, image in enumerate(cases.inputs.identities) if records.used.has(image)]
    if not _is_training_data(cases, trained):
        return []
    if model.config.test.cross_validated:
        return list(range(len(cases)))
    split = _original_split(cases, trained)
    return [*np.flatnonzero(np.isin(cases.ids, [*split.train.ids, *split.val.ids])).tolist()]


def recorded_data(trained: TrainedOn, data: Data, records: Records | None) -> Data:
    """What the model was trained on. A config can name a registered dataset, but never a file."""
    recorded = Data(**records.data) if records else Data()
    if trained.listed:
        moved = recorded.data_dir is None or not Path(recorded.data_dir).is_dir()
        name = plugins.find("dataset", trained.name).name
        recorded = replace(recorded, dataset=name, data_dir=None if moved else recorded.data_dir)
    elif recorded.dataset is None or not Path(str(recorded.dataset)).is_file():
        where = f" ({recorded.dataset})" if recorded.dataset else ""
        raise CbmzooError(
            f"The table that this model was trained on{where} is not here. Give a table, or a "
            "description of one, with --dataset."
        )
    return replace(recorded, **data.chosen)


def _variants(cases: Cases) -> Iterator[Cases]:
    """The cases, and the same without the groups or the split that training may not have used."""
    for groups in (cases.groups, cases.ids):
        for parts in (cases.parts, ()) if cases.parts else [()]:
            yield replace(cases, groups=groups, parts=parts)


def _is_training_data(cases: Cases, trained: TrainedOn) -> bool:
    """Whether these are exactly the pictures that the model's split was made of."""
    if trained.pixels_digest:
        return cases.pixels_digest == trained.pixels_digest
    return any(variant.fingerprint == trained.fingerprint for variant in _variants(cases))


def _by_records(
    cases: Cases, trained: TrainedOn, records: Records, data: Data, *, same_data: bool
) -> _Selection:
    columns = list(trained.id_columns)
    used = find_matches(cases, records.used, columns, data.other_people)
    tested = find_matches(cases, records.tested, columns, data.other_people)
    listed = np.array([records.parts.get(case) == "test" for case in cases.ids])
    in_test_part = listed if same_data and listed.any() else tested.image
    only_test_part = (same_data or data.dataset is None) and in_test_part.any()
    if not only_test_part:
        refuse_unsure(used)
    scored = ~used.patient & (in_test_part if only_test_part else True)
    relatives = int((used.patient & ~used.image).sum())
    hint = ""
    if not same_data and (used.patient & ~with_relatives(cases, used.image)).any():
        hint = " If the matching ids stand for other people, add --other-people."
    if not scored.any():
        raise CbmzooError(
            f"No case is left to score: the model was trained or validated on {used.image.sum():,} "
            f"of the images, and on the patients of {relatives:,} more.{hint}"
        )
    notes = []
    if used.patient.any():
        detail = f" Of those, {relatives:,} match by their patient only." if relatives else ""
        notes.append(_left_out(_SEEN, used.patient) + detail + hint)
    held_out = bool(only_test_part or tested.patient[scored].all())
    if only_test_part and not same_data:
        notes.append("The data has changed since training. Only the model's test part is scored.")
    elif not held_out:
        by_id = bool(trained.id_columns and cases.remarks.id_columns) and not data.other_people
        risk = "but their overlap with the training patients is unknown"
        if by_id:
            risk = "and no id matches, but a patient under another id would go unnoticed"
        notes.append(
            f"New to the model: {counted(int((scored & ~tested.patient).sum()), 'case')}. None of "
            f"their images is recognised from training, {risk}."
        )
    return _Selection(scored, used.patient, held_out, notes, records.groups)


def _by_config(
    cases: Cases, trained: TrainedOn, source: DataSource, *, same_data: bool
) -> _Selection:
    """Finds the test cases of a model without a run folder, by drawing its split again."""
    if same_data:
        split = _original_split(cases, trained)
        scored = np.isin(cases.ids, split.test.ids)
        seen = np.isin(cases.ids, [*split.train.ids, *split.val.ids])
        if split.test.parts and trained.caveats is None:
            # Format 1 left nothing out of an official split.
            seen = np.array(cases.parts) != "test"
        seen |= with_relatives(cases, seen) & scored
        if not (scored & ~seen).any():
            raise CbmzooError("No case is left to score: the model has seen all of these patients.")
        return _Selection(scored & ~seen, seen, True, [_left_out(_SEEN, seen)], split.groups)
    seen, notes = np.zeros(len(cases), dtype=bool), list[str]()
    official = trained.official_split or (trained.listed and source.name == trained.name)
    if official and "test" in cases.parts:
        seen = np.array(cases.parts) != "test"
        notes.append(_left_out("the data marks them for training or validation", seen))
    notes.append(
        "This is not the data that the model was trained on, and only its run folder knows which "
        f"cases were. So these {(~seen).sum():,} are not test cases: their overlap with the "
        "training data is unknown."
    )
    return _Selection(~seen, seen, False, notes, {})


def _left_out(reason: str, rows: Flags) -> str:
    return f"Left out, because {reason}: {counted(int(rows.sum()), 'case')}."


def _original_split(cases: Cases, trained: TrainedOn) -> Split:
    for variant in _variants(cases):
        with suppress(CbmzooError):
            split = draw_split(variant, trained.split, again=True)
            if split.test_digest == trained.test_digest:
                return split
    raise CbmzooError(
        "These are the model's own images, but its test part cannot be drawn again, so the scores "
        "could include training cases. Use its run folder; or the table, the flags and the "
        f"scikit-learn that trained it. {cases.remarks.question or ''}".strip()
    )
