"""A reader's own answers, such as BI-RADS categories, as a baseline on the same cases."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import stats

from cbmzoo._helpers.spellings import categories, number_name, respell, spelling_key
from cbmzoo.analysis.statistics.bootstrap import numbered
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.description import Columns, ConceptColumn
from cbmzoo.data.sources.source import DataSource
from cbmzoo.data.table.cells.blanks import NO, YES, resolved_cells
from cbmzoo.data.table.cells.missing_codes import likely_codes
from cbmzoo.data.table.cells.numbers import read_numbers
from cbmzoo.data.table.cells.scales import scale_order
from cbmzoo.data.table.cells.unknowns import is_no_value, says_not_known
from cbmzoo.data.table.columns import Column, header_key
from cbmzoo.data.table.concepts import read_column
from cbmzoo.errors import CbmzooError, fold_text, quoted
from cbmzoo.schema import UNKNOWN

_RADS = re.compile(r"rads(?![a-z])|birads", re.IGNORECASE)
_RADS_TITLE = re.compile(r"^[a-z]{0,4}[ _-]?rads(?![a-z])[ :_-]*", re.IGNORECASE)
_STEP_AND_LETTER = re.compile(r"^(\d) ([abcx])$", re.IGNORECASE)


@dataclass(frozen=True)
class Reader:
    column: str
    answers: Mapping[str, int]
    """By each case's id, the position of its answer among the classes or the `steps`; or -1."""
    steps: Sequence[str]
    """The steps of a scale, from the least to the most suspicious. Empty for diagnoses."""

    @classmethod
    def of(
        cls,
        source: DataSource,
        requested: str | None,
        cases: Cases,
        classes: Sequence[str],
        positive: int | None,
    ) -> Self | None:
        """Reads the `requested` column, or else the dataset's own, if there is one."""
        if (name := source.reader(requested)) is None:
            return None
        column, description = _column(cases, name), source.description or Columns(label="")
        if header_key(name) == header_key(description.label):
            raise CbmzooError(f"'{name}' is the label. Name the reader's own column instead.")
        rules = source.reader_rules(name)
        column = replace(column, cells=_answers(column, rules, description, classes))
        if not any(column.cells):
            raise CbmzooError(f"The reader's column '{name}' is empty. Add --reader none.")
        labels = {spelling_key(name): label for label, name in enumerate(classes)}
        keys = [spelling_key(cell) for cell in respell(column.cells, description.classes)]
        if not rules.order and set(filter(None, keys)) <= labels.keys():
            diagnoses = (labels.get(key, UNKNOWN) for key in keys)
            return cls(name, dict(zip(cases.ids, diagnoses, strict=True)), ())
        steps: Sequence[str]
        if isinstance(rules.order, tuple):
            as_scale = ConceptColumn(order=rules.order, blank="unknown")
            (scale,) = read_column(name, column, as_scale, cases.people).concepts
            steps, ranks = scale.concept.states, scale.indices
        else:
            steps, ranks = _usual_scale(column, classes)
            _refuse_codes(column, rules, cases.people)
        if positive is None:
            raise CbmzooError(
                f"The reader's answers in '{name}' are a scale. Say which of {quoted(classes)} "
                "its high end stands for, with --positive."
            )
        _refuse_reversed(name, ranks, cases, classes[positive])
        return cls(name, dict(zip(cases.ids, ranks.tolist(), strict=True)), steps)


def _column(cases: Cases, name: str) -> Column:
    """A column of the cases, with each cell's file and row if they come from a table."""
    places = [place.rpartition(", row ") for place in cases.places]
    origins = [(file, int(row)) for file, _, row in places]
    origins = origins or [("the data", row + 1) for row in range(len(cases))]
    return Column(name, cases.column(name, "of a reader's answers"), origins)


def _answers(
    column: Column, rules: ConceptColumn, description: Columns, classes: Sequence[str]
) -> list[str]:
    """The cells cleaned like a concept's, without a prefix like "BI-RADS". Blank is no answer."""
    merged = respell(column.cells, rules.merge, rules.unknown)
    declared = set(map(spelling_key, [*rules.spellings, *classes]))
    steps = {
        cell: _STEP_AND_LETTER.sub(r"\1\2", _RADS_TITLE.sub("", cell))
        for cell in set(merged)
        if spelling_key(cell) not in declared
    }
    blanks = [s for s in _no_answers(column, steps.values()) if spelling_key(s) not in declared]
    cells = respell([steps.get(cell, cell) for cell in merged], {}, blanks)
    # In a column of ticks, only a cell that was blank from the start may mean "no".
    cells = ["unknown" if raw and not c else c for raw, c in zip(column.cells, cells, strict=True)]
    rules = rules.model_copy(update={"keep": (*rules.keep, *filter(is_no_value, classes))})
    return resolved_cells(replace(column, cells=cells), rules, description.blank)


def _no_answers(column: Column, steps: Iterable[str]) -> list[str]:
    """The steps that do not express a judgement, such as BI-RADS 0 and 6."""
    stated = [step for step in set(steps) if step and not says_not_known(step)]
    # "None" and "-" can be the lowest step of a scale.
    doubtful = [] if scale_order(stated, 2) else list(filter(is_no_value, stated))
    titles = [column.name, *filter(_RADS_TITLE.match, set(column.cells))]
    if not any(map(_RADS.search, titles)) and {"4a", "4b"}.isdisjoint(map(fold_text, stated)):
        return doubtful
    # 6 is what a biopsy found. 0 is an incomplete examination, except in CAD-RADS.
    is_coronary = any(re.search("cad[ _-]?rads", fold_text(title)) for title in titles)
    return [*doubtful, "6"] if is_coronary else [*doubtful, "6", "0"]


def _usual_scale(column: Column, classes: Sequence[str]) -> tuple[Sequence[str], Indices]:
    """The steps of a scale whose order is obvious, and each case's position among them."""
    column = replace(column, cells=[cell.rstrip(" %") for cell in column.cells])
    # No rating runs into the thousands, so a comma is a decimal mark.
    numbers = read_numbers(column, "," if any("," in cell for cell in column.cells) else ".")
    cells = [number_name(numbers[cell]) if cell in numbers else cell for cell in column.cells]
    if {spelling_key(cell) for cell in cells if cell} <= {*YES, *NO}:
        cells = respell(cells, {"yes": YES, "no": NO})
    names, positions = categories(cells)
    steps = names if names == ("no", "yes") else scale_order(names, 2, any_title=True)
    if steps is None:
        raise _unreadable(replace(column, cells=cells), classes)
    keys = list(map(spelling_key, cells))
    for step in map(spelling_key, steps):
        if finer := [f"{step}{letter}" for letter in "abcx" if f"{step}{letter}" in keys]:
            raise CbmzooError(
                f"{column.at(keys.index(step))}: '{step}' has no place among {quoted(finer)}. Give "
                "it its letter, blank it, or take the letters off the others."
            )
    return steps, np.array([*map(steps.index, names), UNKNOWN])[positions]


def _refuse_codes(column: Column, rules: ConceptColumn, patients: Sequence[str]) -> None:
    if codes := likely_codes(column.cells, patients, rules.spellings):
        raise CbmzooError(
            f"The reader's column '{column.name}' holds {quoted(codes)}, which may be a code for "
            f'no answer. If so, write reader."{column.name}".unknown = {json.dumps(codes)} in a '
            "TOML description. If it is a real answer, list it under `keep` instead."
        )


def _refuse_reversed(column: str, ranks: Indices, cases: Cases, positive: str) -> None:
    is_positive = np.array(
        [fold_text(name) == fold_text(positive) for name in cases.schema.classes]
    )
    patients, sides = numbered(cases.people), []
    for side in (True, False):
        rows = (ranks != UNKNOWN) & (is_positive[cases.labels] == side)
        counts, sums = np.bincount(patients[rows]), np.bincount(patients[rows], ranks[rows])
        sides.append(sums[counts > 0] / counts[counts > 0])
    if all(map(len, sides)) and stats.mannwhitneyu(*sides, alternative="less").pvalue < 1e-3:
        raise CbmzooError(
            f"The reader's higher answers in '{column}' speak against '{positive}', and must speak "
            "for it. Choose another --positive, list the steps from the least to the most "
            f"suspicious with {_order_example(column)}, or add --reader none."
        )


def _order_example(column: str, steps: Sequence[str] = ("...",)) -> str:
    listed = json.dumps(list(steps), ensure_ascii=False)
    return f'reader."{column}".order = {listed} in a TOML description'


def _unreadable(column: Column, classes: Sequence[str]) -> CbmzooError:
    """Names the answer that fits neither the classes nor a scale, as far as that can be told."""
    known = set(map(spelling_key, classes))
    ranked = [cell for cell, _ in Counter(filter(None, column.cells)).most_common()]

    def fits(cell: str) -> bool:
        if spelling_key(ranked[0]) in known:
            return spelling_key(cell) in known
        return scale_order(list({ranked[0], cell}), 1, any_title=True) is not None

    odd = next((cell for cell in ranked if not fits(cell)), None)
    if odd is None or spelling_key(ranked[0]) not in known:
        rests = ((cell, list({*ranked} - {cell})) for cell in reversed(ranked[:50]))
        culprits = (cell for cell, rest in rests if scale_order(rest, 2, any_title=True))
        odd = next(culprits, odd or ranked[0])
    return CbmzooError(
        f"{column.at(column.cells.index(odd))}: cannot tell what the reader means by '{odd}'. The "
        f"answers must all be classes ({quoted(classes, 5)}), yes or no, or two or more steps of a "
        "scale such as 2, 3, 4a, 4b, 5. For another scale, write "
        f"{_order_example(column.name, sorted(ranked[:12]))}, with the steps put in order from the "
        "least to the most suspicious. If the cell is no answer, name it with --unknown. Otherwise "
        "correct it, or add --reader none."
    )
