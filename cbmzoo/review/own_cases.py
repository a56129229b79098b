"""Describes a table's cases for a review, and recognises the model's own in loose images."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from cbmzoo.analysis.evaluating.overlap import rows_showing
from cbmzoo.analysis.evaluating.scored_cases import source_of, training_rows
from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.image.picture import Ranges
from cbmzoo.data.image.regions import Box
from cbmzoo.data.inputs import Identity
from cbmzoo.errors import CbmzooError
from cbmzoo.model.model import Model
from cbmzoo.review.lines import Subject


@dataclass(frozen=True)
class Offered:
    """A case on the page."""

    subject: Subject
    features: Tensor | None = None
    """None until the case is opened."""
    concepts: dict[str, str] = field(default_factory=dict)
    """The states in its table."""
    extremes: Ranges = field(default_factory=dict)
    """The range of values in the images that it came with."""
    is_copy: bool = False
    """Whether it stands for a loose image with the same pixels."""


@dataclass
class OwnCases:
    """The model's own data, if it is on this machine. It is read when it is first needed."""

    model: Model

    def with_pixels(self, pixels: str) -> Offered | None:
        """The first case whose image has these very pixels."""
        return self._offered(self._rows.get(pixels))

    def with_key(self, key: str) -> Offered | None:
        return self._offered(self._rows.get(key))

    def resembles_a_learnt_case(self, image: Identity) -> bool:
        """Whether an image is a training image that was compressed, resized or retouched."""
        return bool(self._cases and self._learnt.intersection(rows_showing(self._cases, image)))

    def _offered(self, row: int | None) -> Offered | None:
        if row is None or self._cases is None:
            return None
        source: Literal["training", "test"] = "training" if row in self._learnt else "test"
        return offered_row(self._cases, row, source, is_copy=True)

    @cached_property
    def _cases(self) -> Cases | None:
        with suppress(CbmzooError):
            return source_of(self.model).usable_cases().in_terms_of(self.model.schema)
        return None

    @cached_property
    def _rows(self) -> dict[str, int]:
        """The first row with each key, and with each digest of pixels."""
        rows: dict[str, int] = {}
        for row, identity in enumerate(self._cases.inputs.identities if self._cases else ()):
            rows.setdefault(key_of(identity), row)
            rows.setdefault(identity.pixel_digest, row)
        return rows

    @cached_property
    def _learnt(self) -> set[int]:
        with suppress(CbmzooError):
            return set(training_rows(self.model, self._cases) if self._cases else ())
        return set()


def key_of(identity: Identity) -> str:
    further = [identity.regions, *(one.file_digest for one in identity.others)]
    return digest([identity.file_digest, *further]) if any(further) else identity.file_digest


def loose_subject(
    model: Model, path: Path, identity: Identity, source: Literal["folder", "upload"]
) -> Subject:
    """An image that no table describes."""
    return Subject(
        key=identity.file_digest,
        name=path.name,
        views=[(str(path), None), *[(None, None)] * (model.config.image.per_case - 1)],
        source=source,
        pixels=identity.pixel_digest,
    )


def offered_row(
    cases: Cases,
    row: int,
    source: Literal["test", "training", "other table"],
    features: Tensor | None = None,
    *,
    other_people: bool = False,
    is_copy: bool = False,
) -> Offered:
    def saved(file: Any) -> Any:
        return file if file is None or isinstance(file, Box) else str(Path(file).absolute())

    identity, views = cases.inputs.identities[row], cases.inputs.views[row]
    subject = Subject(
        key=key_of(identity),
        name=cases.ids[row],
        views=[(saved(image), saved(region)) for image, region in views],
        source=source,
        recorded=cases.schema.classes[cases.labels[row]],
        group=cases.groups[row],
        mask_convention=cases.inputs.mask_convention,
        given={name: cells[row] for name, cells in cases.inputs.given.items()},
        pixels=identity.pixel_digest,
        ids={title: cases.columns[title][row] for title in cases.remarks.id_columns},
        other_people=other_people,
    )
    concepts = cases.schema.decode(cases.concepts[row].tolist())
    return Offered(subject, features, concepts, cases.inputs.extremes, is_copy)
