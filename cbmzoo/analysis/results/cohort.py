"""The cohort table of a report."""

from cbmzoo._helpers.record import Record


class CohortRow(Record):
    """Holds how many cases in each of the cohort's columns have one `value` of a variable."""

    name: str
    value: str
    counts: list[int]


class Cohort(Record):
    """Describes the cases that were used. The first of `columns` is all of them together."""

    flow: dict[str, int]
    """How many rows were excluded for each reason."""
    columns: list[str]
    cases: list[int]
    patients: list[int]
    rows: list[CohortRow]
    amounts: dict[str, list[list[float] | None]]
    """The three quartiles of each numeric clinical input."""
