"""The cohort table, and the flow from the data's rows to the cases that were tested."""

from cbmzoo.analysis.results.cohort import Cohort
from cbmzoo.reports.results import ComparisonResults
from cbmzoo.reports.text_table import TextTable
from cbmzoo.schema import FEWEST_SHARED


def flow(results: ComparisonResults) -> TextTable:
    excluded, used = results.cohort.flow, results.cases
    steps = [
        ("Rows in the data", used + sum(excluded.values())),
        *((f"\N{EN DASH} {reason}", count) for reason, count in excluded.items()),
        ("Cases used", used),
        ("Cases tested, each by models that had not learnt from it", results.n),
        ("Of those, with a concept to correct", results.n_with_concepts),
    ]
    return TextTable("Flow of the cases", ["Step", "Count"], [[s, f"{n:,}"] for s, n in steps])


def cohort(found: Cohort) -> TextTable:
    rows = [
        ["Cases", "", *(f"{count:,}" for count in found.cases)],
        ["Patients", "", *(f"{count:,}" for count in found.patients)],
    ]
    for name, each in found.amounts.items():
        cells = (f"{own[1]:g} ({own[0]:g} to {own[2]:g})" if own else "n/a" for own in each)
        rows.append([name, "median (quartiles)", *cells])
    for row, above in zip(found.rows, [None, *found.rows], strict=False):
        cells = (
            f"{n:,} ({n / max(all_, 1):.0%})"
            for n, all_ in zip(row.counts, found.cases, strict=True)
        )
        rows.append(["" if above and above.name == row.name else row.name, row.value, *cells])
    note = (
        f"Values of under {FEWEST_SHARED} patients, and all but the commonest eight, count as "
        "others. Where the data names no patients, each case counts as one."
    )
    return TextTable("The cohort", ["", "", *found.columns], rows, note, words=2)
