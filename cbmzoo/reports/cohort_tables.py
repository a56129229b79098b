"""The cohort table, and the flow from the data's rows to the cases that were tested."""

from cbmzoo.analysis.results.cohort import Cohort
from cbmzoo.reports.results import ComparisonResults
from cbmzoo.reports.text_table import TextTable
from cbmzoo.schema import MIN_PATIENTS_TO_SHARE


def flow(results: ComparisonResults) -> TextTable:
    excluded, used = results.cohort.flow, results.cases
    steps = [
        ("Rows in the data", used + sum(excluded.values())),
        *((f"\N{EN DASH} {reason}", count) for reason, count in excluded.items()),
        ("Cases used", used),
        ("Cases tested, each by models that were not trained on it", results.n),
        ("Of those, with a concept to correct", results.n_with_concepts),
    ]
    return TextTable("Flow of the cases", ["Step", "Count"], [[s, f"{n:,}"] for s, n in steps])


def cohort(cohort: Cohort) -> TextTable:
    rows = [
        ["Cases", "", *(f"{count:,}" for count in cohort.cases)],
        ["Patients", "", *(f"{count:,}" for count in cohort.patients)],
    ]
    for name, quartiles in cohort.amounts.items():
        cells = (f"{q[1]:g} ({q[0]:g} to {q[2]:g})" if q else "n/a" for q in quartiles)
        rows.append([name, "median (quartiles)", *cells])
    for row, above in zip(cohort.rows, [None, *cohort.rows], strict=False):
        counts = zip(row.counts, cohort.cases, strict=True)
        cells = (f"{count:,} ({count / max(total, 1):.0%})" for count, total in counts)
        rows.append(["" if above and above.name == row.name else row.name, row.value, *cells])
    note = (
        f"Values with fewer than {MIN_PATIENTS_TO_SHARE} patients, and all but the eight most "
        "common, are "
        "pooled as others. If the data has no patient ids, each case counts as one patient."
    )
    return TextTable("The cohort", ["", "", *cohort.columns], rows, note, words=2)
