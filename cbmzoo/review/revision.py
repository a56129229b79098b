"""Puts a review's answers into a split, and leaves its test part alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress

import numpy as np

from cbmzoo._helpers.text import counted
from cbmzoo.analysis.evaluating.overlap import Flags, rows_showing
from cbmzoo.data.cases import Cases
from cbmzoo.data.inputs import Images, View
from cbmzoo.data.sources.checks import identity_of
from cbmzoo.data.split import Split
from cbmzoo.data.table.columns import header_key
from cbmzoo.model.model import Model
from cbmzoo.review.cases import ReviewedCase, as_cases, case_key, require_usable, share_a_patient
from cbmzoo.runs.records import id_kind, traces_of

_UNKNOWN_PATIENTS = (
    "Cases that a review added name no patient. If one is of a test patient, the scores are too "
    "optimistic."
)
_TEST, _LOST = "test case", "whose image has moved or changed"


@dataclass(frozen=True)
class Revision:
    split: Split
    used_keys: list[str]
    """The keys of the cases whose answers are in the split."""
    summary: str
    lost: list[ReviewedCase]
    """The cases that were left out because their image has moved or changed."""


def revise(split: Split, reviewed: Sequence[ReviewedCase], model: Model) -> Revision:
    cases, left_out = split.joined.in_terms_of(model.schema), Counter[str]()
    first_test_row = len(split.train) + len(split.val)
    keys = [case_key(identity) for identity in cases.inputs.identities]
    row_of = {key: row for row, key in enumerate(keys)}
    answered, new, lost = list[tuple[int, ReviewedCase]](), [], []
    for case in reviewed:
        key = case.info.key
        rows, reason = ([row_of[key]], None) if key in row_of else _match_image(case, cases, model)
        if any(row >= first_test_row for row in rows):
            reason = _TEST
        if reason:
            left_out[reason] += 1
            if reason == _LOST:
                lost.append(case)
        elif not rows:
            new.append(case)
        elif case.corrections or case.boxes:
            answered += [(row, case) for row in rows]

    added = as_cases(new, model.schema) if new else cases.take([])
    is_test, is_val = (_has_patient_in(part, added) for part in (split.test, split.val))
    left_out[_TEST] += int(is_test.sum())
    new, is_val = list(compress(new, ~is_test)), is_val[~is_test]
    added = added.take(np.flatnonzero(~is_test))
    if cases.parts:
        added = replace(added, parts=[split.val.parts[0] if val else "train" for val in is_val])

    revised_rows = {row for row, _ in answered}
    counts = (+left_out).items()
    reasons = [counted(n, why) if why == _TEST else f"{n:,} {why}" for why, n in counts]
    summary = (
        f"From the review: answers for {counted(len(revised_rows), 'training case')}, and "
        f"{counted(len(added), 'new case')}. Left out: {', '.join(reasons) or 'none'}."
    )
    merged = _merge(cases, answered, added).with_handling(summary)
    if len(split.test) and not all(case.info.ids for case in new):
        merged = merged.with_handling(_UNKNOWN_PATIENTS)
    new_rows = len(cases) + np.arange(len(added))
    parts = [
        [*range(len(split.train)), *new_rows[~is_val].tolist()],
        [*range(len(split.train), first_test_row), *new_rows[is_val].tolist()],
        [*range(first_test_row, len(cases))],
    ]
    unit_of = {g: split.groups[name] for name, g in zip(cases.ids, cases.groups, strict=True)}
    units = {name: unit_of.get(g, g) for name, g in zip(added.ids, added.groups, strict=True)}
    sizes = list(map(len, parts))
    revised = Split.of(merged.take(chain(*parts)), sizes, split.groups | units, split.unit)
    used_keys = {keys[row] for row in revised_rows} | {case.info.key for case in new}
    return Revision(revised, sorted(used_keys), summary, lost)


def _match_image(case: ReviewedCase, cases: Cases, model: Model) -> tuple[list[int], str | None]:
    """The rows that show a case whose key the table lacks, and any reason to leave it out."""
    if case.image_state != "intact":
        return [], _LOST
    identity = identity_of(case.image)
    if rows := rows_showing(cases, identity):
        matches = [cases.inputs.identities[row] for row in rows]
        is_exact = all(match.pixel_digest == identity.pixel_digest for match in matches)
        # An answer about a whole image does not say which of its lesions it means.
        is_one_lesion = len({match.regions for match in matches}) == 1
        return rows, None if is_exact and is_one_lesion else "nearly the same as a training image"
    # Before reviews named their study, "test" also stood for any other table.
    if case.info.source == "training" or (case.info.source == "test" and case.info.study):
        return [], "no longer in the table"
    if len(case.views) != model.config.image.per_case:
        return [], "with another number of images"
    return [], None if case.label in model.schema.classes else "without a diagnosis"


def _has_patient_in(part: Cases, added: Cases) -> Flags:
    """Marks the `added` cases whose patient is in a `part` of the split."""
    if not (len(part) and len(added)):
        return np.zeros(len(added), bool)
    # A group may also be a whole hospital. One that is a single case's name says nothing.
    in_group = np.isin(added.groups, list(set(part.groups) - set(part.ids)))
    return in_group | share_a_patient(added, traces_of(part))


def _merge(cases: Cases, answered: Sequence[tuple[int, ReviewedCase]], added: Cases) -> Cases:
    """The `cases` with the concepts and boxes of the `answered` rows, and then the `added` ones."""
    concepts, views = cases.concepts.copy(), list(cases.inputs.views)
    for row, case in answered:
        states = np.array(cases.schema.encode(case.corrections), np.int64)
        concepts[row] = np.where(states >= 0, states, concepts[row])
        views[row] = tuple(
            View(view.image, case.boxes.get(number, view.region))
            for number, view in enumerate(views[row])
        )
    given = {n: [*cells, *added.inputs.given[n]] for n, cells in cases.inputs.given.items()}
    merged = replace(
        cases,
        ids=[*cases.ids, *added.ids],
        inputs=Images([*views, *added.inputs.views], given=given),
        labels=np.concatenate([cases.labels, added.labels]),
        concepts=np.concatenate([concepts, added.concepts]),
        groups=[*cases.groups, *added.groups],
        columns={t: [*cells, *_id_cells(added, t, cases)] for t, cells in cases.columns.items()},
        parts=[*cases.parts, *added.parts],
        patients=[*cases.patients, *added.groups] if cases.patients else (),
        places=(),
    )
    return require_usable(merged).with_remarks(unusable=cases.remarks.unusable)


def _id_cells(added: Cases, title: str, table: Cases) -> Sequence[str]:
    """The added cases' cells for a table's column. Only ids are filled, to be recognised later."""
    if title in table.remarks.id_columns:
        kind = id_kind(title, table.columns[title])
        if alike := [t for t in added.remarks.id_columns if id_kind(t, added.columns[t]) == kind]:
            return added.columns[min(alike, key=lambda t: header_key(t) != header_key(title))]
    return [""] * len(added)
