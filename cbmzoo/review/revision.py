"""Puts a review's answers into a split, and leaves its test part alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from cbmzoo._helpers.text import counted
from cbmzoo.analysis.evaluating.overlap import Mask, rows_showing
from cbmzoo.data.cases import Cases
from cbmzoo.data.inputs import Images, View, Views
from cbmzoo.data.sources.checks import checked, identity_of, refusal
from cbmzoo.data.split import Split
from cbmzoo.data.table.columns import header_key
from cbmzoo.model.model import Model
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.as_cases import as_cases, share_a_patient
from cbmzoo.review.own_cases import key_of
from cbmzoo.runs.records import id_kind, traces_of

_UNKNOWN_PATIENTS = (
    "Cases that a review added name no patient. If one is of a test patient, the scores flatter."
)
_TEST, _NO_DIAGNOSIS = "test case", "without a diagnosis"
_NEAR_COPY = "nearly the same as a training image"
_NOT_IN_TABLE, _LOST = "no longer in the table", "whose image has moved or changed"
_OTHER_IMAGES = "with another number of images"


@dataclass(frozen=True)
class Revision:
    split: Split
    learnt: list[str]
    """The keys of the cases whose answers are in the split."""
    summary: str
    lost: list[ReviewedCase]
    """The cases that were left out because their image has moved or changed."""


def revise(split: Split, reviewed: Sequence[ReviewedCase], model: Model) -> Revision:
    cases, left_out = split.joined.in_terms_of(model.schema), Counter[str]()
    first_test_row = len(split.train) + len(split.val)
    keys = [key_of(identity) for identity in cases.inputs.identities]
    row_of = {key: row for row, key in enumerate(keys)}
    answered, new, lost = list[tuple[int, ReviewedCase]](), [], []
    for case in reviewed:
        key = case.subject.key
        rows, reason = ([row_of[key]], None) if key in row_of else _place(case, cases, model)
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
    is_test, is_val = (_of_patients_in(part, added) for part in (split.test, split.val))
    left_out[_TEST] += int(is_test.sum())
    new, is_val = list(compress(new, ~is_test)), is_val[~is_test]
    added = added.take(np.flatnonzero(~is_test))

    revised_rows = {row for row, _ in answered}
    summary = _summary(len(revised_rows), len(added), left_out)
    whole = _joined(*_with_answers(cases, answered), added).noting(summary)
    if len(split.test) and not all(case.subject.ids for case in new):
        whole = whole.noting(_UNKNOWN_PATIENTS)
    new_rows = len(cases) + np.arange(len(added))
    parts = [
        [*range(len(split.train)), *new_rows[~is_val].tolist()],
        [*range(len(split.train), first_test_row), *new_rows[is_val].tolist()],
        [*range(first_test_row, len(cases))],
    ]
    if whole.parts:
        official = [*cases.parts, *(split.val.parts[0] if own else "train" for own in is_val)]
        whole = replace(whole, parts=official)
    unit_of = {group: split.groups[one] for one, group in zip(cases.ids, cases.groups, strict=True)}
    units = {one: unit_of.get(g, g) for one, g in zip(added.ids, added.groups, strict=True)}
    whole = whole.take(row for part in parts for row in part)
    return Revision(
        Split.of(whole, list(map(len, parts)), split.groups | units, split.unit),
        sorted({*(keys[row] for row in revised_rows), *(case.subject.key for case in new)}),
        summary,
        lost,
    )


def _place(case: ReviewedCase, cases: Cases, model: Model) -> tuple[list[int], str | None]:
    """The rows that show a case whose key the table lacks, and any reason to leave it out."""
    subject = case.subject
    if case.image_state != "there":
        return [], _LOST
    identity = identity_of(case.image)
    if rows := rows_showing(cases, identity):
        shown = [cases.inputs.identities[row] for row in rows]
        # An answer about a whole image does not say which of its lesions it means.
        is_same = all(one.pixel_digest == identity.pixel_digest for one in shown)
        return rows, None if is_same and len({one.regions for one in shown}) == 1 else _NEAR_COPY
    # Before reviews named their study, "test" also stood for any other table.
    if subject.source == "training" or (subject.source == "test" and subject.study):
        return [], _NOT_IN_TABLE
    if len(case.views) != model.config.image.per_case:
        return [], _OTHER_IMAGES
    return [], None if case.label in model.schema.classes else _NO_DIAGNOSIS


def _of_patients_in(part: Cases, added: Cases) -> Mask:
    if not (len(part) and len(added)):
        return np.zeros(len(added), bool)
    # A group may also be a whole hospital. One that is a single case's name says nothing.
    in_group = np.isin(added.groups, list(set(part.groups) - set(part.ids)))
    return in_group | share_a_patient(added, traces_of(part))


def _summary(revised: int, added: int, left_out: Counter[str]) -> str:
    reasons = [
        counted(n, why) if why == _TEST else f"{n:,} {why}" for why, n in (+left_out).items()
    ]
    return (
        f"From the review: answers for {counted(revised, 'training case')}, and "
        f"{counted(added, 'new case')}. Left out: {', '.join(reasons) or 'none'}."
    )


def _with_answers(
    cases: Cases, answered: Sequence[tuple[int, ReviewedCase]]
) -> tuple[Cases, list[Views]]:
    """The cases with the answered concepts, and their views with the drawn boxes."""
    concepts, images = cases.concepts.copy(), cases.inputs
    views = [images.views[row] for row in range(len(cases))]
    for row, case in answered:
        states = np.array(cases.schema.encode(case.corrections), np.int64)
        concepts[row] = np.where(states >= 0, states, concepts[row])
        views[row] = tuple(
            View(view.image, case.boxes.get(number, view.region))
            for number, view in enumerate(views[row])
        )
    return replace(cases, concepts=concepts), views


def _joined(cases: Cases, views: Sequence[Views], added: Cases) -> Cases:
    """The `cases` with these `views`, and then the `added` ones."""
    given = {
        name: [*cells, *added.inputs.given[name]] for name, cells in cases.inputs.given.items()
    }
    whole = replace(
        cases,
        ids=[*cases.ids, *added.ids],
        inputs=Images([*views, *added.inputs.views], given=given),
        labels=np.concatenate([cases.labels, added.labels]),
        concepts=np.concatenate([cases.concepts, added.concepts]),
        groups=[*cases.groups, *added.groups],
        columns={t: [*cells, *_id_cells(added, t, cases)] for t, cells in cases.columns.items()},
        parts=[*cases.parts, *["train"] * len(added)] if cases.parts else (),
        patients=[*cases.patients, *added.groups] if cases.patients else (),
        places=(),
    ).with_remarks(unusable=())
    if unusable := (whole := checked(whole)).remarks.unusable:
        raise refusal(unusable, 0)
    return whole.with_remarks(unusable=cases.remarks.unusable)


def _id_cells(added: Cases, title: str, table: Cases) -> Sequence[str]:
    """The added cases' cells for a table's column. Only ids are filled, to be recognised later."""
    if title in table.remarks.id_columns:
        kind = id_kind(title, table.columns[title])
        alike = [t for t in added.remarks.id_columns if id_kind(t, added.columns[t]) == kind]
        for own in sorted(alike, key=lambda own: header_key(own) != header_key(title)):
            return added.columns[own]
    return [""] * len(added)
