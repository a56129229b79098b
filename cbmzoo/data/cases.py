"""Cases: what every dataset is turned into."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cbmzoo.data.images import read_bytes
from cbmzoo.errors import CbmzooError, find_name, quoted
from cbmzoo.progress import progress
from cbmzoo.schema import UNKNOWN, Schema

Indices = NDArray[np.int64]


def digest(value: Any) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True, eq=False)
class Cases:
    """N labelled images, in any order: nothing may depend on it."""

    schema: Schema
    ids: Sequence[str]
    """A unique name for each case."""
    images: Sequence[Path]
    labels: Indices
    """[N] positions in `schema.classes`."""
    concepts: Indices
    """[N, G] positions in each concept's states, -1 where unknown."""
    groups: Sequence[str]
    """Cases of one group, usually a patient, are never split apart."""
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Further facts about each case, such as its hospital. No model reads them."""

    def __post_init__(self) -> None:
        count = len(self.ids)
        parts: list[Sized] = [self.images, self.labels, self.groups, *self.columns.values()]
        if any(len(part) != count for part in parts):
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

    def take(self, rows: Iterable[int]) -> Self:
        chosen = list(rows)
        return type(self)(
            self.schema,
            [self.ids[row] for row in chosen],
            [self.images[row] for row in chosen],
            self.labels[chosen],
            self.concepts[chosen],
            [self.groups[row] for row in chosen],
            {name: [cells[row] for row in chosen] for name, cells in self.columns.items()},
        )

    def sorted(self) -> Self:
        return self.take(sorted(range(len(self)), key=self.ids.__getitem__))

    @cached_property
    def image_digests(self) -> list[str]:
        paths = progress(self.images, "Reading images")
        return [hashlib.sha256(read_bytes(path)).hexdigest() for path in paths]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for data that splits alike: the same images, ids, groups and classes.

        Concepts are left out on purpose. A model's training cases stay its training cases when
        their annotation is revised, and must still be kept out of its scores.
        """
        facts = zip(self.ids, self.image_digests, self.groups, self.labels.tolist(), strict=True)
        return digest(sorted(facts))

    def in_terms_of(self, schema: Schema) -> Self:
        """The same cases, indexed by another schema's classes and states, matched by name.

        A concept that these cases lack, or a state that the schema lacks, becomes unknown.
        """
        classes = _positions(self.schema.classes, schema.classes)
        if foreign := [self.schema.classes[i] for i in np.unique(self.labels) if classes[i] < 0]:
            raise CbmzooError(
                f"The data has classes that the model does not: {quoted(foreign)}. "
                f"The model knows {quoted(schema.classes)}. Rename those cases or leave them out."
            )
        concepts = np.full((len(self), len(schema.concepts)), UNKNOWN)
        for ours, theirs in enumerate(_positions(self.schema.names, schema.names)):
            if theirs >= 0:
                states = _positions(
                    self.schema.concepts[ours].states, schema.concepts[theirs].states
                )
                concepts[:, theirs] = np.append(states, UNKNOWN)[self.concepts[:, ours]]
        labels = classes[self.labels]
        return type(self)(
            schema, self.ids, self.images, labels, concepts, self.groups, self.columns
        )


def _positions(names: Sequence[str], among: Sequence[str]) -> Indices:
    def position(name: str) -> int:
        try:
            return find_name("name", name, among)
        except CbmzooError:
            return UNKNOWN

    return np.array([position(name) for name in names], dtype=np.int64)
