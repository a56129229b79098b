"""Predictions: what a model says about some cases, as arrays, as records and as a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, count
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.frames import DataFrame, frame, notebook_html
from cbmzoo._helpers.table_output import write_table
from cbmzoo._helpers.text import RESEARCH_ONLY, UNFAMILIAR, counted
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.inputs import Inputs, pick
from cbmzoo.schema import UNKNOWN, Concept, Schema

Floats = NDArray[np.float32]
_ROWS_AT_ONCE = 2048
_REGIONS = ("found", "given")
_RESULT_COLUMNS = ("image", "label", "familiar", "predicted", "candidates", "error")
_BY_CASE = (
    *("names", "classes", "known", "decided", "ids", "given", "marked", "missing"),
    *("familiar", "candidates", "thresholds", "ignored"),
)
"""The fields of `Predictions` that have an entry for each case, unless they are empty."""


@dataclass(frozen=True)
class Prediction:
    """Holds what a model says about one case.

    Attributes:
        image: The path as it was given, or None for an image in memory.
        label: The diagnosis.
        probabilities: Each class's probability.
        concepts: Each concept's states with their probabilities. Empty if the model has none.
        corrections: The concepts that were set, with their states.
        given: The clinical inputs, such as age, with None for one that was not known.
        region: "given" or "found", in a model that was trained with masks.
        missing_images: How many of the case's images were missing.
        familiar: False if the image is unlike the training data, so that nothing else here is to
            be trusted. None if the model cannot tell.
        candidates: A short list of diagnoses, likeliest first. None in format 1.
        threshold: The positive class and its decision threshold, if the model has one.
        model_labelled: The concepts whose training labels came from an image-text model.
        ignored: The given inputs that were left out, because too few patients had them together.
    """

    image: str | None
    label: str
    probabilities: dict[str, float]
    concepts: dict[str, dict[str, float]]
    corrections: dict[str, str]
    given: dict[str, str | None] = field(default_factory=dict)
    region: str | None = None
    missing_images: int = 0
    familiar: bool | None = None
    candidates: list[str] | None = None
    threshold: dict[str, float] = field(default_factory=dict)
    model_labelled: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Unusable:
    """Stands in for the prediction of an input that cannot be read.

    Attributes:
        image: The path as it was given, or None for an image in memory.
        error: The cause and the remedy.
    """

    image: str | None
    error: str


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """Holds what a model says about N cases. Each item is a `Prediction` or an `Unusable`.

    Attributes:
        schema: The model's classes and concepts.
        names: Each case's path or id.
        classes: The classes' probabilities [N, C].
        states: The states' probabilities [N, K], in the schema's order. K is 0 without concepts.
        known: The corrections [N, G], as positions among each concept's states, or -1.
        decided: The diagnoses [N], as positions among the classes. -1 for an unusable input.
        errors: The error of each unusable row. Its probabilities are NaN.
        ids: Further columns that identify the cases, such as a table's patient ids.
        index: The row labels of the DataFrame that the cases came in, if they did.
        truth: The annotated cases, if these predictions were scored.
        given: Each given input's cell in each case, blank where it was not known.
        marked: Whether each case had a mask or a box. Empty if the model uses none.
        missing: How many images each case lacked. Empty if a case is one image.
        familiar: Whether each case [N] is like the training data. None if the model cannot tell.
        candidates: Marks the classes [N, C] that are candidates. None in format 1.
        thresholds: The positive class with each case's threshold [N], if the model has one.
        ignored: Marks the given inputs [N, J] that were left out. None before format 3.
    """

    schema: Schema
    names: Sequence[str | None]
    classes: Floats
    states: Floats
    known: Indices
    decided: Indices
    errors: Mapping[int, str] = field(default_factory=dict)
    ids: Mapping[str, Sequence[str]] = field(default_factory=dict)
    index: Any = None
    truth: Cases | None = None
    given: Mapping[str, Sequence[str]] = field(default_factory=dict)
    marked: Sequence[bool] = ()
    missing: Sequence[int] = ()
    familiar: NDArray[np.bool_] | None = None
    candidates: NDArray[np.bool_] | None = None
    thresholds: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    ignored: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.decided)

    def __iter__(self) -> Iterator[Prediction | Unusable]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, row: int) -> Prediction | Unusable:
        row = range(len(self))[row]
        if row in self.errors:
            return Unusable(self.names[row], self.errors[row])
        return Prediction(
            self.names[row],
            self.schema.classes[self.decided[row]],
            dict(zip(self.schema.classes, self.classes[row].tolist(), strict=True)),
            {
                concept.name: dict(zip(concept.states, block[row].tolist(), strict=True))
                for concept, block in self.concepts
            },
            self._corrections(row),
            {name: cells[row] or None for name, cells in self.given.items()},
            _REGIONS[self.marked[row]] if self.marked else None,
            self.missing[row] if self.missing else 0,
            None if self.familiar is None else bool(self.familiar[row]),
            self._candidates(row),
            {name: float(thresholds[row]) for name, thresholds in self.thresholds.items()},
            self.schema.model_labelled if self.concepts else [],
            self._ignored(row),
        )

    @cached_property
    def concepts(self) -> list[tuple[Concept, NDArray[np.float32]]]:
        """Each concept with its states' probabilities [N, states]. Empty if the model has none."""
        blocks = np.split(self.states, np.cumsum(self.schema.sizes)[:-1], axis=1)
        return list(zip(self.schema.concepts, blocks, strict=True)) if self.states.shape[1] else []

    @property
    def unfamiliar(self) -> list[int]:
        """Lists the rows of the usable cases that are unlike the training data."""
        rows = [] if self.familiar is None else np.flatnonzero(~self.familiar).tolist()
        return [row for row in rows if row not in self.errors]

    @classmethod
    def joined(cls, parts: Sequence[Self], schema: Schema | None = None) -> Self:
        """Concatenates `parts`, without their `truth` or any field that only some of them have.

        `schema` must have all their states. The default is the first part's schema.
        """
        schema, first = schema or parts[0].schema, parts[0]

        def states(part: Self) -> NDArray[np.float32]:
            blocks = zip(part.concepts, schema.sizes, strict=False)
            padded = [np.pad(p, [(0, 0), (0, size - p.shape[1])]) for (_, p), size in blocks]
            return np.hstack(padded) if padded else part.states

        def joined(values: Sequence[Any]) -> Any:
            if isinstance(values[0], Mapping):
                shared = [key for key in values[0] if all(key in value for value in values)]
                return {key: joined([value[key] for value in values]) for key in shared}
            if any(value is None for value in values):
                return None
            if isinstance(values[0], np.ndarray):
                return np.concatenate(values)
            cells = [cell for value in values for cell in value]
            return cells if len(cells) == starts[-1] else ()

        starts = list(accumulate(map(len, parts), initial=0))
        indexed = all(part.index is not None for part in parts)
        return cls(
            schema,
            states=np.concatenate([states(part) for part in parts]),
            errors={
                start + row: error
                for start, part in zip(starts, parts, strict=False)
                for row, error in part.errors.items()
            },
            index=first.index.append([part.index for part in parts[1:]]) if indexed else None,
            **{name: joined([getattr(part, name) for part in parts]) for name in _BY_CASE},
        )

    def take(self, rows: Sequence[int]) -> Self:
        """Returns the predictions of some `rows`, in that order."""
        chosen = np.arange(len(self))[list(rows)].tolist()

        def taken(values: Any) -> Any:
            if isinstance(values, Mapping):
                return {key: taken(value) for key, value in values.items()}
            if isinstance(values, np.ndarray):
                return values[chosen]
            return pick(values, chosen) if values else values

        return replace(
            self,
            states=self.states[chosen],
            errors={new: self.errors[row] for new, row in enumerate(chosen) if row in self.errors},
            index=None if self.index is None else self.index[chosen],
            truth=None if self.truth is None else self.truth.take(chosen),
            **{name: taken(getattr(self, name)) for name in _BY_CASE},
        )

    def with_inputs(self, inputs: Inputs, *, regions: bool) -> Self:
        """Returns a copy that records `inputs`, and their masks if the model uses `regions`."""
        blanks = [""] * len(self)
        given = {column.name: inputs.given.get(column.name, blanks) for column in self.schema.given}
        marked = inputs.marked if regions else ()
        return replace(self, given=given, marked=marked, missing=inputs.missing)

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each case, as `write` saves it."""
        table = frame(self.header(), self.rows())
        if self.index is not None:
            # Without its name, which a column of ids may have too.
            table.index = self.index.set_names([None] * self.index.nlevels)
        return table

    @checks_types
    def write(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Saves the table of `to_frame`, and returns its path.

        Args:
            path: A .csv or .xlsx file.
            overwrite: Replace that file if it exists.
        """
        return write_table(path, self.header(), self.rows(), overwrite=overwrite)

    def header(self) -> list[str]:
        """Returns the names of the table's columns. A name that is taken gets a number."""
        titles: dict[str, None] = {}
        for title, _ in self._columns(slice(0)):
            numbered = (f"{title} ({n})" if n > 1 else title for n in count(1))
            titles[next(name for name in numbered if name not in titles)] = None
        return list(titles)

    def rows(self) -> Iterator[Sequence[object]]:
        """Yields the table's rows. A cell that does not apply is None."""
        for start in range(0, len(self), _ROWS_AT_ONCE):
            columns = self._columns(slice(start, start + _ROWS_AT_ONCE))
            yield from zip(*(cells for _, cells in columns), strict=True)

    def _columns(self, rows: slice) -> Iterator[tuple[str, Sequence[object]]]:
        truth, numbers = self.truth, range(len(self))[rows]
        usable = self.decided[rows] != UNKNOWN

        def where_usable(cells: Sequence[object]) -> list[object]:
            return [cell if ok else None for cell, ok in zip(cells, usable, strict=True)]

        yield "image" if truth is None else "id", self.names[rows]
        # An id column with a name such as "label" must not take that name from the results.
        reserved = {*_RESULT_COLUMNS, *self.schema.names}
        for title, cells in self.ids.items():
            yield f"{title} (given)" if title in reserved and truth is None else title, cells[rows]
        if truth is not None:
            yield "label", _named(self.schema.classes, truth.labels[rows])
        flags = np.full(len(usable), 2) if self.familiar is None else self.familiar[rows]
        yield "familiar", _named(["no", "yes", "not checked"], np.where(usable, flags, UNKNOWN))
        yield "predicted", _named(self.schema.classes, self.decided[rows])
        if self.candidates is not None:
            yield "candidates", ["; ".join(self._candidates(row) or ()) or None for row in numbers]
        for name, column in zip(self.schema.classes, self.classes[rows].T, strict=True):
            yield f"p({name})", _numbers(column)
        for name, thresholds in self.thresholds.items():
            yield f"threshold({name})", where_usable(thresholds[rows].tolist())
        for position, (concept, block) in enumerate(self.concepts):
            likeliest = np.where(usable, block[rows].argmax(1), UNKNOWN)
            yield concept.name, _named(concept.states, likeliest)
            yield f"{concept.name} probability", _numbers(block[rows].max(1))
            if truth is not None:
                yield f"true {concept.name}", _named(concept.states, truth.concepts[rows, position])
        if self.concepts and (labelled := "; ".join(self.schema.model_labelled)):
            yield "model-labelled concepts", [labelled] * len(numbers)
        for name, cells in self.given.items():
            yield f"given {name}", [cell or None for cell in cells[rows]]
        if self._ignores_any:
            yield "ignored", ["; ".join(self._ignored(row)) or None for row in numbers]
        if self.marked:
            yield "region", where_usable([_REGIONS[marked] for marked in self.marked[rows]])
        if self.missing:
            yield "missing images", self.missing[rows]
        if self._is_corrected:
            yield "corrected", ["; ".join(self._corrections(row)) or None for row in numbers]
        if truth is None:
            yield "error", [self.errors.get(row) for row in numbers]

    @cached_property
    def _is_corrected(self) -> bool:
        return bool((self.known != UNKNOWN).any())

    @cached_property
    def _ignores_any(self) -> bool:
        return self.ignored is not None and bool(self.ignored[self.decided != UNKNOWN].any())

    def _ignored(self, row: int) -> list[str]:
        if self.ignored is None or row in self.errors:
            return []
        return [self.schema.given[column].name for column in np.flatnonzero(self.ignored[row])]

    def _candidates(self, row: int) -> list[str] | None:
        if self.candidates is None or row in self.errors:
            return None
        ranked = np.argsort(-self.classes[row], kind="stable")
        return [self.schema.classes[c] for c in ranked[self.candidates[row, ranked]].tolist()]

    def _corrections(self, row: int) -> dict[str, str]:
        return self.schema.decode(self.known[row].tolist())

    def __repr__(self) -> str:
        return f"<Predictions for {counted(len(self), 'case')}, {len(self.errors):,} unusable>"

    def _repr_html_(self) -> str:
        title, notes = repr(self).strip("<>"), [RESEARCH_ONLY]
        if self.unfamiliar:
            title += f", {len(self.unfamiliar):,} unfamiliar"
            notes.insert(0, f"{UNFAMILIAR} That applies to the rows where `familiar` is no.")
        return notebook_html(title, self.to_frame(), notes=notes)


class PredictionList(list[Prediction]):
    """Lists the `Prediction`s of `predictions`, none of which may be unusable."""

    def __init__(self, predictions: Predictions) -> None:
        super().__init__(row for row in predictions if isinstance(row, Prediction))
        self._table = predictions

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each case, in the order in which they were given."""
        return self._table.to_frame()

    def _repr_html_(self) -> str:
        return self._table._repr_html_()


def _named(names: Sequence[str], positions: Indices) -> list[str | None]:
    return [names[position] if position >= 0 else None for position in positions.tolist()]


def _numbers(values: NDArray[Any]) -> list[float | None]:
    """Converts to the shortest decimals that identify the float32 values. NaN becomes None."""
    return [None if text == "nan" else float(text) for text in values.astype(str).tolist()]
