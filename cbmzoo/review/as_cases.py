"""Reviewed cases as `Cases`, to be trained on or scored."""

import logging
from collections.abc import Sequence

import numpy as np

from cbmzoo._helpers.text import counted, printable
from cbmzoo.analysis.evaluating.overlap import Mask, find_matches
from cbmzoo.data.cases import Cases
from cbmzoo.data.inputs import Images
from cbmzoo.data.sources.checks import checked, refusal
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.lines import Subject
from cbmzoo.runs.records import Traces
from cbmzoo.schema import Schema

log = logging.getLogger(__name__)


def as_cases(reviewed: Sequence[ReviewedCase], schema: Schema) -> Cases:
    """The `reviewed` cases, each of which has a label and images that are there."""
    subjects = [case.subject for case in reviewed]
    titles = list(dict.fromkeys(title for subject in subjects for title in subject.ids))
    cases = Cases(
        schema,
        [_id_of(subject) for subject in subjects],
        (),
        np.array([schema.classes.index(str(case.label)) for case in reviewed]),
        np.array([schema.encode(case.corrections) for case in reviewed], np.int64),
        [_group_of(subject) for subject in subjects],
        {t: ["" if s.other_people else s.ids.get(t, "") for s in subjects] for t in titles},
        inputs=Images(
            [case.views for case in reviewed],
            given={g.name: [s.given.get(g.name, "") for s in subjects] for g in schema.given},
        ),
    ).with_remarks(id_columns=titles)
    if unusable := (cases := checked(cases)).remarks.unusable:
        raise refusal(unusable, 0)
    return cases


def share_a_patient(cases: Cases, traces: Traces) -> Mask:
    """Marks those of `as_cases` whose picture or patient is in the `traces`.

    An id that matches is that patient's, even a plain counter, unless `--other-people` was given.
    """
    return find_matches(cases, traces, [], other_people=False).patient


def warn_of_lost_images(lost: Sequence[ReviewedCase]) -> None:
    if lost:
        log.warning(
            printable(
                f"Left out, because the image has moved or changed: {counted(len(lost), 'case')}, "
                f"such as {lost[0].image}. If it has moved, start `cbmzoo serve` once with its new "
                "--folder or --dataset, and the review will know where it is."
            )
        )


def _id_of(subject: Subject) -> str:
    return f"review/{subject.key[:16]}"


def _group_of(subject: Subject) -> str:
    if subject.group is None:
        return _id_of(subject)
    return f"other/{subject.group}" if subject.other_people else subject.group
