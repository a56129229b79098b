"""Finds the cases of some data that a run has met before, by their pixels or their patient."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbmzoo.data.cases import Cases
from cbmzoo.data.grouping import FILENAME, FOLDER, name_starts, person_key
from cbmzoo.data.identifiers import id_rank, names_patients
from cbmzoo.data.image_paths import without_extension
from cbmzoo.data.split import link
from cbmzoo.data.tables import header_key
from cbmzoo.data.unknowns import is_no_value
from cbmzoo.errors import CbmzooError, quoted
from cbmzoo.records import DIGEST_LENGTH, Traces, id_kind, picture_name

Mask = NDArray[np.bool_]
_NAMESAKES_TO_COMPARE = 200


@dataclass(frozen=True)
class Matches:
    """Each mask has a place for every case."""

    image: Mask
    """The picture itself was met."""
    patient: Mask
    """The picture, or the patient, was met."""
    unsure: dict[int, str]
    """Further rows whose id was met, but is a counter that any other table may have too."""


def find_matches(
    cases: Cases, traces: Traces, id_columns: list[str], other_people: bool | None
) -> Matches:
    """`id_columns` are the ones that the model's own patients were known by."""
    pairs = zip(cases.file_digests, cases.pixel_digests, strict=True)
    image = np.array([any(d[:DIGEST_LENGTH] in traces.digests for d in pair) for pair in pairs])
    image[_saved_another_way(cases, traces, image)] = True
    patient, counters = image.copy(), dict[int, str]()
    for row, cell, kind in () if other_people else _ids(cases, traces, id_columns):
        if _is_counter(key := person_key(cell)):
            counters |= {row: cell} if kind in traces.ids.get(key, ()) else {}
        elif key in traces.ids:
            patient[row] = True
    # One patient whose number and picture both match shows that the numbering is the same.
    if other_people is False or image[list(counters)].any():
        patient[list(counters)] = True
    patient = with_relatives(cases, patient)
    return Matches(
        image, patient, {row: cell for row, cell in counters.items() if not patient[row]}
    )


def with_relatives(cases: Cases, marked: Mask) -> Mask:
    """The marked cases, and all others of the same patients or with the same pixels."""
    codes = np.unique(link([cases.people, cases.pixel_digests]), return_inverse=True)[1]
    return np.isin(codes, codes[marked])


def refuse_unsure(matches: Matches) -> None:
    if matches.unsure:
        examples = quoted(list(dict.fromkeys(matches.unsure.values())), 3)
        raise CbmzooError(
            f"{len(matches.unsure):,} cases have ids that the model was trained on, such as "
            f"{examples}. But these are plain counters, which any table may have. Add "
            "--same-people to leave those cases out, or --other-people to score them."
        )


def _is_counter(key: str) -> bool:
    return key.isdecimal() and len(key) < 5


def _ids(cases: Cases, traces: Traces, trained: list[str]) -> Iterator[tuple[int, str, int | None]]:
    """Each row's ids with their kind, which is None where a counter could count anything."""
    known = set(map(header_key, [*cases.id_columns, *trained]))
    for title, cells in cases.columns.items():
        certain = header_key(title) in known or names_patients(title)
        if certain or id_rank(title, cells):
            kind = id_kind(title, cells) if certain else None
            blank = set(filter(is_no_value, set(cells)))
            yield from ((row, cell, kind) for row, cell in enumerate(cells) if cell not in blank)
    if not cases.patients or not (traces.thumbnails or cases.id_columns):
        yield from ((row, without_extension(name), 0) for row, name in enumerate(cases.groups))
    if FOLDER in trained:
        yield from ((row, n, 0) for row, path in enumerate(cases.images) for n in path.parts[:-1])
    for starts in name_starts([path.name for path in cases.images]) if FILENAME in trained else ():
        yield from ((row, start, 0) for row, start in enumerate(starts))


def _saved_another_way(cases: Cases, traces: Traces, met: Mask) -> list[int]:
    """Rows with the name of a picture that was met, if most of them also look most like it."""
    places = {name: place for place, name in enumerate(traces.thumbnails)}
    names = list(map(picture_name, cases.ids))
    rows = [row for row, name in enumerate(names) if name in places and not met[row]]
    if not rows or not cases.thumbnails:
        return []
    sample = rows[:: -(-len(rows) // _NAMESAKES_TO_COMPARE)]
    theirs = _directions(list(traces.thumbnails.values()))
    likeness = _directions([cases.thumbnails[row] for row in sample]) @ theirs.T
    namesake = likeness[np.arange(len(sample)), [places[names[row]] for row in sample]]
    same = (namesake > 0.9) & (namesake >= likeness.max(1) - 1e-6)
    return rows if same.mean() > 0.5 else []


def _directions(thumbnails: list[str]) -> NDArray[np.float64]:
    """Rows whose dot products are the pictures' correlations."""
    values = np.frombuffer(bytes.fromhex("".join(thumbnails)), np.uint8)
    centred = values.reshape(len(thumbnails), -1).astype(float)
    centred -= centred.mean(1, keepdims=True)
    return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1))
