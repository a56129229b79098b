"""The cohort table of a report."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cbmzoo._helpers.record import Record

if TYPE_CHECKING:
    pass


class CohortRow(Record):
    """Holds how many cases of each of the cohort's columns have one `value` of a fact."""

    name: str
    value: str
    counts: list[int]


class Cohort(Record):
    """Describes the cases that were used, in all and in each further one of `columns`."""

    flow: dict[str, int]
    """How many rows were excluded for each reason."""
    columns: list[str]
    cases: list[int]
    patients: list[int]
    rows: list[CohortRow]
    amounts: dict[str, list[list[float] | None]]
    """The three quartiles of each given input that is a number."""
