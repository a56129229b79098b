"""Scores for each value of a column, such as skin tone, sex or hospital."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cbmzoo._helpers.spellings import bin_names, categories, holds_codes, parse_number, respell
from cbmzoo.analysis.results.scores import DIAGNOSIS_SCORES, SubgroupScores, pick_fields
from cbmzoo.analysis.scoring.assessment import Assessment, diagnoses_of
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
"""The names of the pool of subgroups too small to score or to name, and of blank cells."""
_REMEDY = "Score by a column that many patients share, or call it 'site' if it names places."


def subgroups_of(cases: Cases, column: str) -> dict[str, str]:
    """Each case's subgroup, by its id. An amount, such as age, is cut into quartiles."""
    cells = cases.column(column, "to score by")
    unknown = [cell for cell, meaning in meanings(cells).items() if meaning == "unknown"]
    cells = respell(cells, {}, unknown)
    names, positions = categories(cells)
    is_place = names_places(column)
    is_id = header_key(column) in map(header_key, cases.remarks.id_columns) or (
        id_rank(column, cells) and len(names) >= FEWEST_PATIENTS
    )
    if names_patients(column) or is_personal(column) or (is_id and not is_place):
        raise CbmzooError(
            f"'{column}' names single cases or patients, who must stay out of reports. {_REMEDY}"
        )
    amounts = [next(iter(parse_number(name).values()), np.nan) for name in names]
    coded = holds_codes([name for name in names if len(name) > 2])
    coded = coded or is_place or header_key(column).endswith(("code", "id"))
    is_numeric = np.isfinite(amounts).sum() > max(MOST_NUMBERS_AS_STATES, len(names) / 2)
    if is_numeric and not coded and not holds_dates(cells):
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
    names = np.array([subgroups[case] for part in assessments for case in part.cases.ids])
    # A fold has too few of a subgroup's cases to rank them by themselves.
    pooled, scores = replace(diagnoses_of(assessments), folds=np.zeros(len(names), np.int64)), {}
    for name in sorted(dict.fromkeys(names.tolist()), key=subgroup_order):
        rows = np.flatnonzero(names == name).tolist()
        # Within one hospital of a split by hospital, there are only its patients to resample.
        diagnoses, units = pooled.take(rows), [groups[row] for row in rows]
        bootstrap = Bootstrap(units if len(set(units)) > 1 else diagnoses.patients)
        scores[name] = SubgroupScores(
            n=len(np.unique(diagnoses.cases)),
            n_with_concepts=len(np.unique(diagnoses.cases[diagnoses.annotated])),
            groups=bootstrap.groups,
            **pick_fields(
                diagnoses.intervals(bootstrap, diagnoses.draws(bootstrap)), DIAGNOSIS_SCORES
            ),
        )
    return scores


def subgroup_order(name: str) -> tuple[bool, float, str]:
    """Sorts by the leading number, then by name. Pooled and blank values come last."""
    number = (
        -np.inf if name.startswith("under ") else parse_number(name.split()[0]).get(".", np.inf)
    )
    return name in (POOLED, BLANK), number, name.casefold()
