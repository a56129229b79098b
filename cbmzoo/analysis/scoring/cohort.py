"""Who the cases are: the cohort table of a report, and the flow of rows to the cases used."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cbmzoo.analysis.results.cohort import Cohort, CohortRow
from cbmzoo.analysis.scoring.subgroups import BLANK, subgroup_order
from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.data.cases import Cases
from cbmzoo.data.split import PARTS
from cbmzoo.schema import MIN_PATIENTS_TO_SHARE

MOST_COLUMNS, MOST_VALUES = 4, 8
OTHERS = "(others)"


def cohort_of(
    cases: Cases, excluded: Mapping[str, int], subgroups: Mapping[str, Mapping[str, str]]
) -> Cohort:
    """Counts the `cases` in each part of an official split, or else in each of a few classes."""
    classes, columns = cases.schema.classes, {"All": np.ones(len(cases), bool)}
    by_class = not cases.parts and len(classes) <= MOST_COLUMNS
    if by_class:
        columns |= {f"'{name}'": cases.labels == label for label, name in enumerate(classes)}
    columns |= {part: np.array(cases.parts) == part for part in PARTS if part in cases.parts}
    people, masks = np.array(cases.people), list(columns.values())
    variables = [] if by_class else [("Diagnosis", [classes[c] for c in cases.labels], classes)]
    for title, members in subgroups.items():
        cells = [members[case] for case in cases.ids]
        variables.append((title, cells, tuple(sorted(set(cells), key=subgroup_order))))
    amounts = {}
    for given in cases.schema.given:
        cells = list(cases.inputs.given[given.name])
        if given.states:
            variables.append((given.name, cells, given.states))
        else:
            numbers = np.array([*map(given.value, cells)])
            amounts[given.name] = [_quartiles(numbers[mask], people[mask]) for mask in masks]
    for concept, truth in zip(cases.schema.concepts, cases.concepts.T, strict=True):
        if concept.name not in subgroups:
            cells = [(*concept.states, "")[state] for state in truth]
            variables.append((concept.name, cells, concept.states))
    return Cohort(
        flow=dict(excluded),
        columns=list(columns),
        cases=[int(mask.sum()) for mask in masks],
        patients=[len(set(people[mask])) for mask in masks],
        rows=[
            CohortRow(name=title, value=value, counts=[int((rows & mask).sum()) for mask in masks])
            for title, cells, order in variables
            for value, rows in _rows_by_value(cells, order, people, name_all=order is classes)
        ],
        amounts=amounts,
    )


def _rows_by_value(
    cells: Sequence[str], order: Sequence[str], people: Array, *, name_all: bool
) -> Iterator[tuple[str, Array]]:
    """The commonest values with their rows. Those of few patients are pooled, and stay unnamed."""
    column = np.array(cells, dtype=object)
    patients = Counter(cell for cell, _ in set(zip(cells, people.tolist(), strict=True)))
    common = [
        value for value in order if patients[value] >= MIN_PATIENTS_TO_SHARE and value != BLANK
    ]
    named = order if name_all else sorted(common, key=lambda value: -patients[value])[:MOST_VALUES]
    blank = (column == "") | (column == BLANK)
    yield from ((value, column == value) for value in order if value in named)
    pools = {OTHERS: ~blank & np.array([cell not in named for cell in cells]), BLANK: blank}
    yield from ((title, rows) for title, rows in pools.items() if rows.any())


def _quartiles(values: Array, people: Array) -> list[float] | None:
    known = ~np.isnan(values)
    if len(set(people[known])) < MIN_PATIENTS_TO_SHARE:
        return None
    return [float(f"{value:.3g}") for value in np.quantile(values[known], [0.25, 0.5, 0.75])]
