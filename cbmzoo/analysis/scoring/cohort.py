"""Who the cases are: the cohort table of a report, and the flow of rows to the cases used."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cbmzoo.analysis.results.cohort import Cohort, CohortRow
from cbmzoo.analysis.scoring.subgroups import BLANK, subgroup_order
from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.data.cases import Cases
from cbmzoo.data.split import PARTS
from cbmzoo.schema import FEWEST_SHARED

MOST_COLUMNS, MOST_VALUES = 4, 8
OTHERS = "(others)"


def cohort_of(
    cases: Cases, excluded: Mapping[str, int], subgroups: Mapping[str, Mapping[str, str]]
) -> Cohort:
    """Counts the `cases` that were used: by an official split's parts, or else by a few classes."""
    classes, columns = cases.schema.classes, {"All": np.ones(len(cases), bool)}
    by_class = not cases.parts and len(classes) <= MOST_COLUMNS
    if by_class:
        columns |= {f"'{name}'": cases.labels == label for label, name in enumerate(classes)}
    columns |= {part: np.array(cases.parts) == part for part in PARTS if part in cases.parts}
    people = np.array(cases.people)
    facts = [] if by_class else [("Diagnosis", [classes[c] for c in cases.labels], classes)]
    for title, members in subgroups.items():
        cells = [members[case] for case in cases.ids]
        facts.append((title, cells, tuple(sorted(set(cells), key=subgroup_order))))
    facts += [
        (g.name, list(cases.inputs.given[g.name]), g.states) for g in cases.schema.given if g.states
    ]
    for concept, truth in zip(cases.schema.concepts, cases.concepts.T, strict=True):
        if concept.name not in subgroups:
            facts.append((concept.name, [(*concept.states, "")[s] for s in truth], concept.states))
    rows = [
        CohortRow(name=title, value=value, counts=[int((own & c).sum()) for c in columns.values()])
        for title, cells, order in facts
        for value, own in _values(cells, order, people, every=order is classes)
    ]
    return Cohort(
        flow=dict(excluded),
        columns=list(columns),
        cases=[int(own.sum()) for own in columns.values()],
        patients=[len(set(people[own])) for own in columns.values()],
        rows=rows,
        amounts={
            one.name: [_quartiles(values[own], people[own]) for own in columns.values()]
            for one in cases.schema.given
            if not one.states
            for values in [np.array([*map(one.value, cases.inputs.given[one.name])])]
        },
    )


def _values(
    cells: Sequence[str], order: Sequence[str], people: Array, *, every: bool
) -> Iterator[tuple[str, Array]]:
    """The commonest values with their rows. Those of few patients are pooled, and stay unnamed."""
    own = np.array(cells, dtype=object)
    patients = Counter(cell for cell, _ in set(zip(cells, people.tolist(), strict=True)))
    common = [value for value in order if patients[value] >= FEWEST_SHARED and value != BLANK]
    named = order if every else sorted(common, key=lambda value: -patients[value])[:MOST_VALUES]
    blank = (own == "") | (own == BLANK)
    yield from ((value, own == value) for value in order if value in named)
    pools = {OTHERS: ~blank & np.array([cell not in named for cell in cells]), BLANK: blank}
    yield from ((title, rows) for title, rows in pools.items() if rows.any())


def _quartiles(values: Array, people: Array) -> list[float] | None:
    known = ~np.isnan(values)
    if len(set(people[known])) < FEWEST_SHARED:
        return None
    return [float(f"{value:.3g}") for value in np.quantile(values[known], [0.25, 0.5, 0.75])]
