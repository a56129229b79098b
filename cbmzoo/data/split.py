"""Five stratified folds that keep each patient's cases, and identical images, together."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, chain, compress, pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cbmzoo._helpers.options import Options
from cbmzoo._helpers.text import counted
from cbmzoo.data.cases import Cases, Indices, LeftOut, digest
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError, fold_text, quoted

FOLDS = 5
VALIDATION_FOLDS = 8
MOST_LEAKS = 0.2
"""The largest share of an official split's training and validation data that may be left out."""
PARTS = ("train", "val", "test")
_FINER_GROUPS = (
    "If the groups are hospitals or the like, group by patient instead. To test on another "
    "hospital as well, add a column that says test for its cases and train for all others, and "
    "name that column with --split. Or train without that hospital's rows, and give them to "
    "`cbmzoo evaluate` as a second table."
)
_TOO_FEW_GROUPS = f"The groups are too few or too uneven to split. {_FINER_GROUPS}"


class SplitOptions(Options):
    fold: int = Field(0, ge=0, lt=FOLDS)
    seed: int = Field(0, ge=0)
    group: str | None = None
    """A column whose values are kept together as well, such as the hospital."""
    limit: int | None = Field(None, ge=10)
    """Use about this many cases, drawn from each part in proportion."""


@dataclass(frozen=True, repr=False)
class Split:
    """The training, validation and test cases of one run."""

    joined: Cases
    """The three parts, one after another."""
    train: Cases
    val: Cases
    test: Cases
    groups: dict[str, str]
    """The group that each case was split with, keyed by the case's id."""
    unit: str
    """What those groups are, in words."""

    @classmethod
    def of(cls, joined: Cases, sizes: Sequence[int], groups: dict[str, str], unit: str) -> Self:
        """Cuts the `joined` cases into parts of these `sizes`, with their `groups` and `unit`."""
        spans = pairwise(accumulate(sizes, initial=0))
        train, val, test = (joined.take(range(*span)) for span in spans)
        return cls(joined, train, val, test, groups, unit)

    def with_cases(self, joined: Cases) -> Self:
        """Returns this split with changed cases, which are `joined` in the same order."""
        return self.of(joined, list(map(len, self.parts.values())), self.groups, self.unit)

    def __repr__(self) -> str:
        return f"<Split: {', '.join(f'{len(part):,} {name}' for name, part in self.parts.items())}>"

    @property
    def parts(self) -> dict[str, Cases]:
        return {name: getattr(self, name) for name in PARTS}

    @property
    def test_digest(self) -> str:
        return digest(list(self.test.ids))

    @property
    def has_official_val(self) -> bool:
        """Tells whether the validation part is the dataset's own, rather than drawn."""
        return "val" in self.val.parts

    @property
    def development_cases(self) -> Cases:
        """The cases that cross-fitting trains on: all but the test part and an official `val`."""
        count = len(self.train) + (0 if self.has_official_val else len(self.val))
        return self.joined.take(range(count))


def draw_split(cases: Cases, options: SplitOptions, *, again: bool = False) -> Split:
    """Splits the cases. The result depends on the options and the cases, not on their order.

    An official split is kept, less the cases that would leak across it. Numeric concepts are
    binned on the training part. With `again`, the split is one that a saved model was trained on,
    so it may have fewer patients than a new one needs.
    """
    groups = split_groups(cases, options.group)
    order = _hashed_order(groups, options.seed)
    if cases.parts:
        cases, (train, val, test) = _official_split(cases, options, groups)
    else:
        class_sizes = count_distinct(cases.ids if again else cases.people, cases.labels)
        if len(set(groups)) < FOLDS or class_sizes.max() < FOLDS:
            raise CbmzooError(too_few_to_split(cases, options.group))
        train, test = _hold_out(np.arange(len(cases)), cases.labels, order, FOLDS, options.fold)
        val = train[:0]
    if not len(val):
        train, val = _hold_out(train, cases.labels, order, VALIDATION_FOLDS, 0)

    def sample(rows: Indices) -> list[int]:
        if not len(rows):
            raise CbmzooError(_TOO_FEW_GROUPS)
        if options.limit:
            shuffled = sorted(rows, key=lambda row: digest([options.seed, "limit", cases.ids[row]]))
            rows = np.array(shuffled[: math.ceil(len(rows) * options.limit / len(cases))])
        return sorted(rows.tolist(), key=cases.ids.__getitem__)

    parts = sample(train), sample(val), sample(test)
    if options.limit and (used := sum(map(len, parts))) < len(cases):
        cases = cases.with_handling(
            f"Limited to {used:,} of the {len(cases):,} cases, for a trial."
        )
    joined = cases.take(chain(*parts)).in_terms_of(cases.take(parts[0]).fitted_schema())
    if joined.schema.model_labelled:
        tested = np.arange(len(joined))[:, None] >= len(joined) - len(parts[2])
        truth = joined.with_true_concepts().concepts
        joined = replace(joined, concepts=np.where(tested, truth, joined.concepts))
    by_id = dict(zip(cases.ids, groups, strict=True))
    return Split.of(joined, list(map(len, parts)), by_id, describe_groups(cases, options.group))


def all_training_split(cases: Cases, options: SplitOptions) -> Split:
    """Puts every case that the folds use into the training part, and none into the others."""
    split = draw_split(cases, options)
    used = set(split.joined.ids)
    cases = cases.take(row for row, case in enumerate(cases.ids) if case in used).sorted()
    cases = cases.in_terms_of(cases.fitted_schema())
    cases = cases.with_remarks(handling=split.joined.remarks.handling)
    return replace(split, joined=cases, train=cases, val=cases.take([]), test=cases.take([]))


def inner_folds(cases: Cases, groups: Sequence[str]) -> list[tuple[Indices, Indices]]:
    """The rows to train on and the held-out rows, for each fold within these training cases."""
    # Annotated cases are spread evenly too, in case they are few.
    strata = 2 * cases.labels + cases.annotated
    folds = _folds(tuple(strata.tolist()), tuple(_hashed_order(groups, "inner").tolist()), FOLDS)
    return [(train, held_out) for train, held_out in folds if len(train) and len(held_out)]


def _hashed_order(groups: Sequence[str], seed: int | str) -> Indices:
    """Numbers the groups by a hash with the seed, which is all the randomness that a split has.

    So a library's change of random generator cannot move a saved model's test cases.
    """
    return np.unique([digest([seed, group]) for group in groups], return_inverse=True)[1]


def _official_split(
    cases: Cases, options: SplitOptions, groups: Sequence[str]
) -> tuple[Cases, list[Indices]]:
    """Returns the cases with a note of those that leak, and each part's rows without them."""
    if options.fold:
        raise CbmzooError("This data has an official split, and so no folds. Vary --seed instead.")
    for name in ("train", "test"):
        if name not in cases.parts:
            raise CbmzooError(
                f"The official split has no {name} cases. Mark some as {name}, or add "
                "--split none to have a split drawn."
            )
    parts = np.array(cases.parts)
    from_test = leaks(cases, groups)
    if leaks_too_much(cases, from_test):
        raise CbmzooError(
            f"The official split does not hold its test cases out: {from_test.sum():,} of the "
            f"{np.sum(parts != 'test'):,} training and validation cases share an image or a group "
            "(a patient, as a rule) with one. That is too many to leave out. Add --split none to "
            "have a split drawn that keeps them together."
        )
    from_training = leaks(cases, groups, "train") & (parts == "val") & ~from_test
    sides = (
        (from_test, "training and validation", "test"),
        (from_training, "validation", "training"),
    )
    for leaking, where, other in sides:
        why = f"an image or a group with the official split's {other} part"
        if left := [LeftOut(case, f"it shares {why}.") for case in compress(cases.ids, leaking)]:
            count = f"Left out of {where}, for sharing {why}: {counted(len(left), 'case')}."
            cases = cases.with_handling(
                count, set_aside=left, excluded={f"Sharing {why}": len(left)}
            )
    return cases, [np.flatnonzero((parts == name) & ~from_test & ~from_training) for name in PARTS]


def count_distinct(patients: Sequence[str], values: Indices, size: int = 0) -> Indices:
    """Like `np.bincount`, but counts a patient or group once for each value, and skips -1."""
    pairs = set(zip(values.tolist(), patients, strict=True))
    return np.bincount(np.array([value for value, _ in pairs if value >= 0], int), minlength=size)


def too_few_to_split(cases: Cases, column: str | None) -> str:
    """Says whether it is the patients or their groups that are too few, and what to do."""
    groups, patients = len(set(split_groups(cases, column))), len(set(cases.people))
    start = f"Too little data to split: {len(cases):,} cases in {counted(groups, 'group')}."
    if titles := _group_columns(cases, column):
        start += f" The groups come from {quoted(titles)}."
    if groups < FOLDS <= patients:
        return f"{start} Drawing a split takes at least {FOLDS} groups. {_FINER_GROUPS}"
    return (
        f"{start} It takes a class with at least {FOLDS} patients, however many images each has. "
        "Add patients."
    )


def leaks(cases: Cases, groups: Sequence[str], part: str = "test") -> NDArray[np.bool_]:
    """Tells for each case outside an official `part` whether it shares a group with one inside."""
    inside, codes = np.array(cases.parts) == part, np.unique(groups, return_inverse=True)[1]
    return np.asarray(~inside & np.isin(codes, codes[inside]))


def leaks_too_much(cases: Cases, leaking: NDArray[np.bool_]) -> bool:
    """Whether leaving out the `leaking` cases would cost too many patients and too many cases."""
    patients = np.array(cases.people)
    outside_test = patients[np.array(cases.parts) != "test"]
    many_patients = len(set(patients[leaking])) > MOST_LEAKS * len(set(outside_test))
    return many_patients and bool(leaking.sum() > MOST_LEAKS * len(outside_test))


def _hold_out(
    rows: Indices, labels: Indices, groups: Indices, folds: int, number: int
) -> tuple[Indices, Indices]:
    kept, held = _folds(tuple(labels[rows].tolist()), tuple(groups[rows].tolist()), folds)[number]
    return rows[kept], rows[held]


@lru_cache(maxsize=16)
def _folds(
    labels: tuple[int, ...], groups: tuple[int, ...], most: int
) -> list[tuple[Indices, Indices]]:
    """Draws up to `most` folds. They are cached, because a comparison asks for each in turn."""
    # Imported here, and SciPy below, because they would add a second to every prediction.
    from sklearn.model_selection import StratifiedGroupKFold

    folds = min(most, len(set(groups)), int(np.bincount(labels).max()))
    if folds < 2:
        raise CbmzooError(_TOO_FEW_GROUPS)
    # A class with fewer cases than folds is expected: its scores come out as undefined.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return list(StratifiedGroupKFold(folds).split(labels, labels, groups))


def split_groups(cases: Cases, column: str | None) -> list[str]:
    """Names each case's group for splitting, which joins cases by group, image and `column`."""
    links = [cases.groups, sharing_an_image(cases) or cases.groups]
    if column is not None:
        cells = cases.column(column, "to group by")
        links.insert(
            0, [fold_text(c) or group for c, group in zip(cells, cases.groups, strict=True)]
        )
    return link(links)


def sharing_an_image(cases: Cases) -> list[str]:
    """Names the cases so that those with an image in common get the same name."""
    images = cases.inputs.all_identities
    if len(images) <= len(cases):
        return cases.inputs.pixel_digests
    rows = [str(row) for row, _ in images]
    names = link([[image.pixel_digest for _, image in images], rows])
    return list(dict(zip(rows, names, strict=True)).values())


def describe_groups(cases: Cases, column: str | None) -> str:
    """Describes the groups of `units`, in words that can follow "a bootstrap over"."""
    if titles := _group_columns(cases, column):
        return f"groups of cases with the same {' or '.join(map(repr, titles))}"
    is_grouped = len(set(cases.groups)) < len(cases)
    return "the dataset's own groups" if is_grouped else "single cases, taken as independent"


def _group_columns(cases: Cases, column: str | None) -> list[str]:
    titles = [*filter(None, [column]), *cases.remarks.grouped_by]
    return list({header_key(title): title for title in titles}.values())


def link(links: Sequence[Sequence[str]]) -> list[str]:
    """Joins rows that agree in any of these columns, and names them by their lowest first cell."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, firsts = len(links[0]), list[int]()
    for values in links:
        first: dict[str, int] = {}
        firsts += [first.setdefault(value, row) for row, value in enumerate(values)]
    edges = np.tile(np.arange(count), len(links)), firsts
    graph = coo_array((np.ones(len(firsts)), edges), shape=(count, count))
    components = connected_components(graph, directed=False)[1].tolist()
    smallest = dict(sorted(zip(components, links[0], strict=True), reverse=True))
    return [smallest[component] for component in components]
