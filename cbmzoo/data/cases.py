"""Cases: what every dataset is turned into."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cbmzoo._helpers.spellings import number_name, spelling_key
from cbmzoo.data.inputs import Images, Inputs, Vectors, first_image, pick
from cbmzoo.data.table.cells.numbers import Floats, digitise, quantile_edges
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError, fold_text, quoted, unknown_name
from cbmzoo.schema import TRUE_STATES, UNKNOWN, Concept, Given, Schema

Indices = NDArray[np.int64]


def digest(value: Any) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Numbers(NamedTuple):
    """The values of a numeric concept, before they were binned into states."""

    values: Floats
    bins: int | None = None
    """How many bins to fit on the training part. None keeps the concept's states as they are."""


class LeftOut(NamedTuple):
    place: str
    """The row or the file."""
    reason: str


@dataclass(frozen=True)
class Remarks:
    """What was noticed and decided about a dataset as a whole while it was read."""

    notes: Sequence[str] = ()
    """What was decided while reading, for the user to check."""
    cautions: Sequence[str] = ()
    """Findings that make the scores look better than they are. Reports may include them."""
    handling: Sequence[str] = ()
    """Counts of what was left out, merged or read as unknown. Reports may include them."""
    excluded: Mapping[str, int] = field(default_factory=dict)
    """How many rows did not become cases, by the reason, in order. Reports may include them."""
    unusable: Sequence[LeftOut] = ()
    """What should have been a case, but lacks an image, a label or a group."""
    set_aside: Sequence[LeftOut] = ()
    """The rows that were left out on purpose."""
    question: str | None = None
    """Why the cases may be related although nothing groups them. It stops a run."""
    unclear_cells: str | None = None
    """Which cells may be codes for "not known", and how to say so. It stops a run."""
    rare_spellings: Sequence[str] = ()
    """Cells that the description names, and that hardly any patients have."""
    feature_names: Sequence[str] = ()
    """The columns that the vectors were read from, if they had names."""
    grouped_by: Sequence[str] = ()
    """The names of the columns that the groups come from."""
    id_columns: Sequence[str] = ()
    """The names of the columns by which a patient is recognised in other data."""


_NO_INDICES, _NO_REMARKS = np.empty(0, np.int64), Remarks()


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Cases:
    """Holds N labelled cases. No result may depend on their order.

    Give either `images` (a file for each case) or `vectors` [N, D]. Both are stored as `inputs`.
    """

    schema: Schema
    ids: Sequence[str]
    """A unique name for each case."""
    inputs: Inputs
    """What a model reads: the images with their masks, or the vectors, and the given inputs."""
    labels: Indices
    """[N] positions in `schema.classes`."""
    concepts: Indices
    """[N, G] positions in each concept's states, -1 where unknown."""
    groups: Sequence[str]
    """Each case's group, usually its patient. A group is never split apart."""
    columns: Mapping[str, Sequence[str]]
    """Further facts about each case, such as its hospital. No model reads them."""
    parts: Sequence[str]
    """An official split: "train", "val" or "test" for each case."""
    numbers: Mapping[str, Numbers]
    patients: Sequence[str]
    """Each case's patient, if `groups` hold whole hospitals together. Otherwise it is empty."""
    places: Sequence[str]
    """Each case's file and row, for messages."""
    remarks: Remarks

    def __init__(
        self,
        schema: Schema,
        ids: Sequence[str],
        images: Sequence[Path] = (),
        labels: Indices = _NO_INDICES,
        concepts: Indices = _NO_INDICES,
        groups: Sequence[str] = (),
        columns: Mapping[str, Sequence[str]] = {},
        parts: Sequence[str] = (),
        vectors: NDArray[np.float32] | None = None,
        *,
        inputs: Inputs | None = None,
        numbers: Mapping[str, Numbers] = {},
        patients: Sequence[str] = (),
        places: Sequence[str] = (),
        remarks: Remarks = _NO_REMARKS,
    ) -> None:
        given = inputs.given if inputs else {}
        if vectors is not None:
            inputs = Vectors(vectors, given=given)
        elif images or inputs is None:
            inputs = replace(Images.plain(images), given=given)
        arguments = locals()
        vars(self).update({stored.name: arguments[stored.name] for stored in fields(self)})
        self._check()

    def _check(self) -> None:
        count = len(self.ids)
        columns: list[Sized] = [self.inputs, self.labels, self.groups, *self.columns.values()]
        if any(len(column) != count for column in [*columns, self.parts or self.ids]):
            raise CbmzooError("Every case needs an id, an image, a label and a group.")
        if len(set(self.ids)) != count:
            raise CbmzooError("Two cases have the same id. Give each case its own.")
        if ((self.labels < 0) | (self.labels >= len(self.schema.classes))).any():
            raise CbmzooError("Each label must be the position of one of the schema's classes.")
        if (
            self.concepts.shape != (count, len(self.schema.concepts))
            or ((self.concepts < UNKNOWN) | (self.concepts >= self.schema.sizes)).any()
        ):
            raise CbmzooError("Each case needs a state's position, or -1, for every concept.")

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Cases: {len(self):,} {self.inputs.kind}, {len(self.schema.concepts)} concepts>"

    @cached_property
    def images(self) -> list[Path]:
        """Returns each case's image file, or its first. It is empty if the cases are vectors."""
        return [first_image(views) for views in self.inputs.views]

    @property
    def vectors(self) -> NDArray[np.float32] | None:
        """Returns the vectors [N, D], or None if the cases are images."""
        return self.inputs.values if isinstance(self.inputs, Vectors) else None

    @property
    def annotated(self) -> NDArray[np.bool_]:
        """Tells for each case whether any of its concepts is known."""
        return np.asarray((self.concepts != UNKNOWN).any(1))

    @property
    def training_count(self) -> int:
        """Counts the annotated cases, or all if none is. It decides whether the data is small."""
        return int(self.annotated.sum()) or len(self)

    def column(self, name: str, purpose: str) -> Sequence[str]:
        if matches := _matching(self.columns, name):
            return matches[0]
        raise unknown_name("column", name, self.columns, purpose)

    def take(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return replace(
            self,
            ids=pick(self.ids, rows),
            inputs=self.inputs.take(rows),
            labels=self.labels[rows],
            concepts=self.concepts[rows],
            groups=pick(self.groups, rows),
            columns={name: pick(cells, rows) for name, cells in self.columns.items()},
            parts=pick(self.parts, rows),
            numbers={name: n._replace(values=n.values[rows]) for name, n in self.numbers.items()},
            patients=pick(self.patients, rows),
            places=pick(self.places, rows),
        )

    def with_handling(
        self,
        *counts: str,
        set_aside: Sequence[LeftOut] = (),
        excluded: Mapping[str, int] | None = None,
    ) -> Self:
        """The same cases, with sentences that count what was left out or changed."""
        return self.with_remarks(
            notes=[*self.remarks.notes, *counts],
            handling=[*self.remarks.handling, *counts],
            set_aside=[*self.remarks.set_aside, *set_aside],
            excluded=Counter(self.remarks.excluded) + Counter(excluded),
        )

    def with_remarks(self, **changes: Any) -> Self:
        return replace(self, remarks=replace(self.remarks, **changes))

    def with_notes(self, *notes: str) -> Self:
        return self.with_remarks(notes=[*self.remarks.notes, *notes])

    @property
    def people(self) -> Sequence[str]:
        """Each case's patient, as far as the data tells."""
        return self.patients or self.groups

    def sorted(self) -> Self:
        return self.take(sorted(range(len(self)), key=self.ids.__getitem__))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides a split: the images, ids, groups, classes and parts.

        Concepts are left out on purpose. A model's training cases stay its training cases when
        their annotation is revised, and must still be kept out of its scores.
        """
        facts = [self.ids, self.inputs.file_digests, self.groups, self.labels.tolist(), self.parts]
        return digest(sorted(zip(*filter(None, facts), strict=True)))

    @cached_property
    def pixels_digest(self) -> str:
        """A digest of the pictures alone, whatever their files, names and labels."""
        return digest(sorted(set(self.inputs.pixel_digests)))

    @property
    def key(self) -> tuple[str, ...]:
        """A cache key for these cases. It changes if any id, image or mask does."""
        return (*self.ids, *self.inputs.case_digests)

    @property
    def extras_digest(self) -> str | None:
        """A digest of masks, further images, given inputs and scales. None if there are none."""
        inputs = self.inputs
        scales = [concept.name for concept in self.schema.concepts if concept.ordinal]
        facts = [[] if inputs.is_plain else inputs.case_digests, dict(inputs.given), scales]
        return digest(facts) if any(facts) else None

    def with_true_concepts(self, *, or_none: bool = False) -> Self:
        """Replaces each model-labelled concept by its true states, where the data has them.

        With `or_none`, a model-labelled concept that has no true states becomes unknown.
        """
        concepts = self.concepts.copy()
        for position, concept in enumerate(self.schema.concepts):
            if cells := self.true_cells(concept.name) if concept.model_labelled else None:
                concepts[:, position] = _positions(cells, concept.states, spelling_key)
            elif concept.model_labelled and or_none:
                concepts[:, position] = UNKNOWN
        return replace(self, concepts=concepts)

    def true_cells(self, concept: str) -> Sequence[str]:
        """Returns the column of true states beside a model-labelled `concept`, if it has any."""
        return next(filter(any, _matching(self.columns, TRUE_STATES.format(concept))), ())

    def without_regions(self) -> Self:
        """The same cases without their masks and boxes."""
        return replace(self, inputs=self.inputs.without_regions())

    def fitted_schema(self) -> Schema:
        """The schema with its numeric concepts' edges and given inputs' limits from these cases."""
        concepts = list(self.schema.concepts)
        for name, (values, bins) in self.numbers.items():
            if bins:
                position = self.schema.names.index(name)
                fitted = Concept.binned(name, quantile_edges(values, bins))
                declared = {"suggests": concepts[position].suggests}
                concepts[position] = fitted.model_copy(update=declared)
        given = tuple(item.limited_by(self.inputs.given[item.name]) for item in self.schema.given)
        return self.schema.model_copy(update={"concepts": tuple(concepts), "given": given})

    def in_terms_of(self, schema: Schema) -> Self:
        """The same cases, indexed by another schema's classes and states, matched by name.

        A concept that these cases lack, or a state that the schema lacks, becomes unknown.
        """
        classes = _positions(self.schema.classes, schema.classes, fold_text)
        if foreign := [self.schema.classes[i] for i in np.unique(self.labels) if classes[i] < 0]:
            raise CbmzooError(
                f"The data has classes that the model does not: {quoted(foreign)}. The model knows "
                f"{quoted(schema.classes)}. Rename them, or leave them out with `exclude` in a "
                "TOML description."
            )
        concepts, notes = np.full((len(self), len(schema.concepts)), UNKNOWN), list[str]()
        sources = _positions(schema.names, self.schema.names, header_key)
        for position, (target, source) in enumerate(zip(schema.concepts, sources, strict=True)):
            if source >= 0:
                concepts[:, position] = self._states_as(source, target, notes)
        if lacking := list(compress(schema.names, sources < 0)):
            notes.append(f"The data lacks {quoted(lacking)}, so these concepts are not scored.")
        given = {target.name: self._given_as(target, notes) for target in schema.given}
        return replace(
            self,
            schema=schema,
            labels=classes[self.labels],
            concepts=concepts,
            numbers={},
            inputs=replace(self.inputs, given=given),
        ).with_notes(*notes)

    def _given_as(self, target: Given, notes: list[str]) -> list[str]:
        """The cells of a given input. What the model cannot take becomes a blank, with a note."""
        matches = _matching(self.inputs.given, target.name)
        if not matches:
            notes.append(f"The data lacks '{target.name}', so the model goes without it.")
            return [""] * len(self)
        lost = set()
        for cell in set(matches[0]):
            try:
                target.value(cell)
            except CbmzooError:
                lost.add(cell)
        if lost:
            notes.append(
                f"The model cannot take {quoted(sorted(lost), 5)} as '{target.name}', so those "
                "cells count as unknown."
            )
        return ["" if cell in lost else cell for cell in matches[0]]

    def _states_as(self, position: int, target: Concept, notes: list[str]) -> Indices:
        """A concept's column in the states of `target`. Any other becomes unknown, with a note."""
        concept, indices = self.schema.concepts[position], self.concepts[:, position]
        names: Sequence[str] = concept.states
        if concept.name in self.numbers:
            values = self.numbers[concept.name].values
            if target.edges is not None:
                return digitise(values, target.edges)
            if concept.edges is not None:
                distinct, inverse = np.unique(values, return_inverse=True)
                names = [number_name(value) for value in distinct]
                indices = np.where(np.isnan(values), UNKNOWN, inverse)
        states = _positions(names, target.states, fold_text)
        if lost := [names[i] for i in np.unique(indices[indices >= 0]).tolist() if states[i] < 0]:
            notes.append(
                f"The model has no state {quoted(lost, 5)} of '{target.name}', "
                "so those cells count as unknown."
            )
        return np.asarray(np.append(states, UNKNOWN)[indices])


def _matching(columns: Mapping[str, Sequence[str]], name: str) -> list[Sequence[str]]:
    """The columns with this name, in any spelling. An exact match comes first."""
    titles = sorted(columns, key=lambda title: title != name)
    return [columns[title] for title in titles if header_key(title) == header_key(name)]


def _positions(names: Sequence[str], among: Sequence[str], key: Callable[[str], str]) -> Indices:
    """Each name's position in `among`: the exact match, or else one with its `key`, or else -1."""
    loose = {key(name): position for position, name in enumerate(among)}
    exact = {name: position for position, name in enumerate(among)}
    return np.array([exact.get(name, loose.get(key(name), UNKNOWN)) for name in names], np.int64)
