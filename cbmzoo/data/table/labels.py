"""Reads the label, and refuses one that is not a single class for each case."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from cbmzoo._helpers.spellings import parse_number, respell, spelling_key
from cbmzoo.data.description import Columns
from cbmzoo.data.table.cells.lists import bracketed_items, combinations, holds_bracketed_lists
from cbmzoo.data.table.cells.unknowns import meanings
from cbmzoo.data.table.columns import Column, Table
from cbmzoo.data.table.concepts import MOST_NUMBERS_AS_STATES, check_values, number_before_unit
from cbmzoo.data.table.patients.identifiers import holds_dates, title_words
from cbmzoo.errors import CbmzooError

MAX_CLASSES = 1000
_AMOUNTS = {
    *("survival", "surv", "os", "pfs", "dfs", "rfs", "dss", "time", "duration", "followup"),
    *("days", "weeks", "months", "years", "age", "boneage", "size", "volume", "diameter", "mm"),
}
_CODES = {"code", "icd"}
_CLASSES = {*_CODES, "class", "category", "diagnosis", "dx", "id", "morphology", "histology"}


def read_label(description: Columns, table: Table) -> Column:
    """The label's column with each row's class, blank where it is not known."""
    column = table.column(description.label)
    cells = respell(column.cells, description.classes, description.unknown)
    doubtful = meanings(cells, description.label_spellings)
    # A class of "None" is a case without findings. Any other doubt stops the run, as a blank does.
    if doubtful.get("None") == "unclear":
        doubtful["None"] = "state"
    return replace(column, cells=[c if doubtful.get(c, "state") == "state" else "" for c in cells])


def check_label(description: Columns, label: Column, patients: Sequence[str]) -> None:
    """Refuses several diagnoses in a cell, amounts, and identifiers. Unknown cells are blank."""
    undeclared = replace(label, cells=respell(label.cells, {}, description.label_spellings))
    _refuse_amounts(undeclared, patients)
    _refuse_several_diagnoses(undeclared, sorted(set(label.cells)))
    _refuse_stray_punctuation(undeclared, label.cells)
    check_values(label, description.keep, patients, "classes", MAX_CLASSES, "Choose another label.")


def _refuse_several_diagnoses(label: Column, classes: Sequence[str]) -> None:
    if holds_bracketed_lists(classes):
        combined = {name for name in classes if len(bracketed_items(name) or ()) > 1}
    else:
        combined = set(combinations(classes))
    if rows := [row for row, cell in enumerate(label.cells) if cell in combined]:
        others = len({label.cells[row] for row in rows}) - 1
        more = f" Other such combinations: {others:,}." if others else ""
        raise CbmzooError(
            f"{label.at(rows[0])}: '{label.cells[rows[0]]}' names several diagnoses.{more} Several "
            "labels for one case (multi-label) are not supported: a model predicts one class. Make "
            "a yes-or-no column for each diagnosis and train a model on each, or write each case's "
            "main diagnosis. If a combination really is a class of its own, name it with --keep, "
            "or under `keep` in a TOML description."
        )


def _refuse_stray_punctuation(label: Column, classes: Sequence[str]) -> None:
    """Refuses 'benign.' beside 'benign', which would become a class of its own."""
    keys = set(map(spelling_key, set(classes)))
    for row, cell in enumerate(label.cells):
        bare = cell.rstrip(".,; ")
        if bare and spelling_key(bare) in keys and spelling_key(bare) != spelling_key(cell):
            raise CbmzooError(
                f"{label.at(row)}: '{cell}' differs from the class '{bare}' only by punctuation. "
                "Take that away, or merge the two under `classes` in a TOML description. If it "
                "really is a class of its own, name it with --keep."
            )


def _refuse_amounts(label: Column, patients: Sequence[str]) -> None:
    counts = Counter(cell for cell, _ in set(zip(label.cells, patients, strict=True)) if cell)
    words = set(title_words(label.name))
    named_amount = not words.isdisjoint(_AMOUNTS) and words.isdisjoint(_CLASSES)
    # A censored time is often written as 12+ or >12.
    written = [number_before_unit(cell.rstrip("+*")) for cell in counts]
    numbers = {min(values.values()) for text in written if (values := parse_number(text or ""))}
    if len(numbers) <= max(MOST_NUMBERS_AS_STATES, 0.6 * len(counts)) or holds_dates(label.cells):
        return
    class_numbers = numbers <= set(range(len(numbers) + 1)) or not words.isdisjoint(_CLASSES)
    has_units = any(not _AMOUNTS.isdisjoint(title_words(cell)) for cell in counts)
    class_numbers &= all(number.is_integer() for number in numbers) or not words.isdisjoint(_CODES)
    if named_amount or has_units or (not class_numbers and median(counts.values()) < 3):
        raise CbmzooError(
            f"{label.place} holds {len(numbers):,} different numbers, so it looks like a survival "
            "time or another amount. Survival analysis and regression are not supported: a model "
            "predicts a class. Make a column of classes, such as 'died within five years' with yes "
            "or no, and leave out patients whose follow-up is too short to tell. If the numbers "
            "are classes, list them under `keep` in a TOML description."
        )
