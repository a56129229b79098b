"""Finds the cases of a dataset that a run has seen before, by their pixels or their patient."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbmzoo.analysis.statistics.bootstrap import numbered
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.image.likeness import textures_differ, thumbnail_vectors
from cbmzoo.data.image.paths import without_extension
from cbmzoo.data.inputs import Identity
from cbmzoo.data.split import link, sharing_an_image
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import header_key
from cbmzoo.data.table.patients.grouping import person_key
from cbmzoo.data.table.patients.identifiers import id_rank, names_patients
from cbmzoo.data.table.patients.path_ids import FILENAME, FOLDER, candidates
from cbmzoo.errors import CbmzooError, quoted
from cbmzoo.runs.records import DIGEST_LENGTH, CaseTraces, id_kind, picture_name

Flags = NDArray[np.bool_]
_PICTURES_AT_ONCE = 200


@dataclass(frozen=True)
class Matches:
    """Marks the cases that a model has seen before. Each mask has an entry for every case."""

    image: Flags
    """The picture itself was seen."""
    patient: Flags
    """The picture, or the patient, was seen."""
    unsure: dict[int, str]
    """Cases whose id was seen, but is a plain counter that any other table may have too."""


def find_matches(
    cases: Cases, traces: CaseTraces, id_columns: list[str], other_people: bool | None
) -> Matches:
    """Finds the cases that a model has seen. Its own patients were known by `id_columns`."""
    image = np.zeros(len(cases), dtype=bool)
    for row, identity in cases.inputs.all_identities:
        image[row] |= traces.has(identity)
    image[_saved_another_way(cases, traces, image)] = True
    patient, counters = image.copy(), dict[int, str]()
    for row, cell, kind in () if other_people else _ids(cases, traces, id_columns):
        key = person_key(cell)
        if not (key.isdecimal() and len(key) < 5):
            patient[row] |= key in traces.ids
        elif kind in traces.ids.get(key, ()):
            counters[row] = cell
    # One patient whose number and picture both match shows that the numbering is the same.
    if other_people is False or image[list(counters)].any():
        patient[list(counters)] = True
    patient = with_relatives(cases, patient)
    unsure = {row: cell for row, cell in counters.items() if not patient[row]}
    return Matches(image, patient, unsure)


def with_relatives(cases: Cases, marked: Flags) -> Flags:
    """The marked cases, and all others of the same patients or with the same pixels."""
    codes = numbered(link([cases.people, sharing_an_image(cases)]))
    return np.isin(codes, codes[marked])


def refuse_unsure(matches: Matches) -> None:
    if matches.unsure:
        examples = quoted(list(dict.fromkeys(matches.unsure.values())), 3)
        raise CbmzooError(
            f"{len(matches.unsure):,} cases have ids that the model was trained on, such as "
            f"{examples}. But these are plain counters, which any table may have. Add "
            "--same-people to leave those cases out, or --other-people to score them."
        )


def _ids(
    cases: Cases, traces: CaseTraces, trained: list[str]
) -> Iterator[tuple[int, str, int | None]]:
    """Each row's ids with their kind. It is None if a number there may not identify a patient."""
    known = set(map(header_key, [*cases.remarks.id_columns, *trained]))
    for title, cells in cases.columns.items():
        certain = header_key(title) in known or names_patients(title)
        if certain or id_rank(title, cells):
            kind = id_kind(title, cells) if certain else None
            blank = set(filter(is_no_value, set(cells)))
            yield from ((row, cell, kind) for row, cell in enumerate(cells) if cell not in blank)
    if not cases.patients or not (traces.thumbnails or cases.remarks.id_columns):
        yield from ((row, without_extension(name), 0) for row, name in enumerate(cases.groups))
    for word in {FOLDER, FILENAME}.intersection(trained):
        for cells in candidates(word, [path.as_posix() for path in cases.images]):
            # A number that is the same in every path is a folder's, or a year.
            kind = 0 if len(set(cells)) > 1 else None
            yield from ((row, cell, kind) for row, cell in enumerate(cells))


def _saved_another_way(cases: Cases, traces: CaseTraces, seen: Flags) -> list[int]:
    """Rows whose pictures were seen before they were compressed, resized or given another depth.

    Unrelated pictures can be alike by chance, so a match counts only if many pictures match, and
    never if the textures differ. A picture with exactly a test case's pixels is never taken for a
    copy of a training case.
    """
    known = [d[:DIGEST_LENGTH] in traces.in_other_parts for d in cases.inputs.pixel_digests]
    rows = np.flatnonzero(~seen & ~np.array(known, bool))
    if not (len(rows) and cases.inputs.thumbnails and len(traces.thumbnails) > 1):
        return []
    old, new = (
        thumbnail_vectors(list(traces.thumbnails.values())),
        thumbnail_vectors(cases.inputs.thumbnails),
    )
    textures = [traces.textures.get(name, "") for name in traces.thumbnails]
    places = {name: place for place, name in enumerate(traces.thumbnails)}
    namesakes = np.array([places.get(picture_name(case), -1) for case in cases.ids])

    def nearest(batch: Indices) -> tuple[Indices, Flags, Flags]:
        """The most similar picture, whether it is close, and whether it is by far the closest."""
        likeness = new[batch] @ old.T
        second, first = np.partition(likeness, -2, axis=1)[:, -2:].T
        return likeness.argmax(1), first > 0.9, 16 * (1 - first) < 1 - second

    def sample(batch: Indices) -> Indices:
        return batch[:: math.ceil(len(batch) / _PICTURES_AT_ONCE)]

    matched = []
    if len(named := rows[namesakes[rows] >= 0]):
        place, close, _ = nearest(sample(named))
        if (close & (place == namesakes[sample(named)])).mean() > 0.5:
            matched += named.tolist()
    if nearest(sample(rows))[2].mean() > 0.1 and len(rows) >= 10:
        for batch in np.array_split(rows, math.ceil(len(rows) / _PICTURES_AT_ONCE)):
            place, _, stands_out = nearest(batch)
            matched += [
                row
                for row, original in zip(batch[stands_out].tolist(), place[stands_out], strict=True)
                if not textures_differ(cases.inputs.identities[row].texture, textures[original])
            ]
    return matched


def rows_showing(cases: Cases, image: Identity) -> list[int]:
    """The rows that show an `image`: exactly its pixels, or the same picture saved another way."""
    digests = cases.inputs.pixel_digests
    if image.pixel_digest not in digests:
        likeness = (
            thumbnail_vectors(cases.inputs.thumbnails) @ thumbnail_vectors([image.thumbnail])[0]
        )
        nearest = int(likeness.argmax())
        # A patient's own pictures may all be alike, so the runner-up is another patient's.
        others = likeness[np.array(cases.groups) != cases.groups[nearest]].max(initial=0)
        stands_out = likeness[nearest] > 0.98 and 16 * (1 - likeness[nearest]) < 1 - others
        texture = cases.inputs.identities[nearest].texture
        if stands_out and not textures_differ(image.texture, texture):
            image = image._replace(pixel_digest=digests[nearest])
    return [row for row, digest in enumerate(digests) if digest == image.pixel_digest]
