"""Scores for each value of a column, such as skin tone, sex or hospital."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cbmzoo._helpers.spellings import bin_names, categories, holds_codes, readings, respell
from cbmzoo.analysis.results.scores import DIAGNOSIS_SCORES, SubgroupScores, picked
from cbmzoo.analysis.scoring.assessment import Assessment, answers_of
from cbmzoo.analysis.statistics.bootstrap import Bootstrap
from cbmzoo.data.cases import Cases
from cbmzoo.data.table.cells.numbers import digitise, quantile_edges
from cbmzoo.data.table.cells.unknowns import meanings
from cbmzoo.data.table.columns import header_key
from cbmzoo.data.table.concepts import DEFAULT_BINS, MOST_NUMBERS_AS_STATES
from cbmzoo.data.table.patients.identifiers import (
    FEWEST_PATIENTS,
    holds_dates,
    id_rank,
    is_personal,
    names_patients,
    names_places,
    refuse_identifiers,
)
from cbmzoo.errors import CbmzooError

POOLED, BLANK = f"(others, under {FEWEST_PATIENTS} patients each)", "(not recorded)"
"""The names of blank cells, and of the pool of subgroups too small to score or to name."""
_REMEDY = "Score by a column that many patients share, or call it 'site' if it names places."


def subgroups_of(cases: Cases, column: str) -> dict[str, str]:
    """Each case's subgroup, by its id. An amount, such as age, is cut into quartiles."""
    cells = cases.column(column, "to score by")
    cells = respell(
        cells, {}, [cell for cell, says in meanings(cells).items() if says == "unknown"]
    )
    names, positions = categories(cells)
    is_place = names_places(column)
    is_id = header_key(column) in map(header_key, cases.remarks.id_columns) or (
        id_rank(column, cells) and len(names) >= FEWEST_PATIENTS
    )
    if names_patients(column) or is_personal(column) or (is_id and not is_place):
        raise CbmzooError(
            f"'{column}' names single cases or patients, who must stay out of reports. {_REMEDY}"
        )
    amounts = [next(iter(readings(name).values()), np.nan) for name in names]
    coded = (
        is_place
        or holds_codes([c for c in names if len(c) > 2])
        or header_key(column).endswith(("code", "id"))
    )
    if np.isfinite(amounts).sum() > max(MOST_NUMBERS_AS_STATES, len(names) / 2) and not (
        coded or holds_dates(cells)
    ):
        values = np.append(amounts, np.nan)[positions]
        edges = quantile_edges(values, DEFAULT_BINS)
        names, positions = bin_names(edges), digitise(values, edges)
    elif not is_place:
        refuse_identifiers(column, f"The column '{column}'", cells, cases.people, _REMEDY)
    sizes = Counter(i for i, _ in set(zip(positions.tolist(), cases.people, strict=True)))
    return {
        case: BLANK if i < 0 else names[i] if sizes[i] >= FEWEST_PATIENTS else POOLED
        for case, i in zip(cases.ids, positions.tolist(), strict=True)
    }


def subgroup_scores(
    subgroups: Mapping[str, str], assessments: Sequence[Assessment], groups: Sequence[str]
) -> dict[str, SubgroupScores]:
    """Scores each subgroup of the cases of `assessments`. `groups` has one for each case."""
    ids = [case for one in assessments for case in one.cases.ids]
    # A fold has too few of a subgroup's cases to rank them by themselves.
    answers = replace(answers_of(assessments), folds=np.zeros(len(ids), np.int64))
    members = defaultdict(list)
    for row, case in enumerate(ids):
        members[subgroups[case]].append(row)
    scores = {}
    for name in sorted(members, key=subgroup_order):
        rows = members[name]
        # Within one hospital of a split by hospital, there are only its patients to resample.
        own, units = answers.take(rows), [groups[row] for row in rows]
        bootstrap = Bootstrap(units if len(set(units)) > 1 else own.patients)
        intervals = own.intervals(bootstrap, own.draws(bootstrap))
        scores[name] = SubgroupScores(
            n=len({ids[row] for row in rows}),
            n_with_concepts=len(np.unique(own.cases[own.annotated])),
            groups=bootstrap.groups,
            **picked(intervals, DIAGNOSIS_SCORES),
        )
    return scores


def subgroup_order(name: str) -> tuple[bool, float, str]:
    first = "-inf" if name.startswith("under ") else name.split()[0]
    number = -np.inf if first == "-inf" else readings(first).get(".", np.inf)
    return name in (POOLED, BLANK), number, name.casefold()
