"""Five stratified folds that keep each patient's cases, and identical images, together."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cbmzoo._helpers.options import Options
from cbmzoo._helpers.text import counted
from cbmzoo.data.cases import Cases, Indices, LeftOut, digest
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError, fold, quoted

FOLDS = 5
VALIDATION_FOLDS = 8
MOST_LEAKS = 0.2
"""The share of an official split's training and validation data that may be left out."""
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
    """The unit that each case was split by, keyed by the case's id."""
    unit: str
    """What those units are, in words."""

    @classmethod
    def of(cls, joined: Cases, sizes: Sequence[int], groups: dict[str, str], unit: str) -> Self:
        """Cuts the `joined` cases into parts of these `sizes`, with their `groups` and `unit`."""
        first, second, third = (
            joined.take(range(*span)) for span in pairwise(accumulate(sizes, initial=0))
        )
        return cls(joined, first, second, third, groups, unit)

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
    def teaching(self) -> Cases:
        """The cases that cross-fitting learns from: all but the test part and an official `val`."""
        count = len(self.train) + len(self.val) * ("val" not in self.val.parts)
        return self.joined.take(range(count))


def draw_split(cases: Cases, options: SplitOptions, *, again: bool = False) -> Split:
    """Splits the cases. The result depends on the options and the cases, not on their order.

    An official split is kept, less the cases that would leak across it. Numeric concepts are
    binned on the training part. With `again`, the split is one that a saved model was trained on,
    so it may have fewer patients than a new one needs.
    """
    groups = units(cases, options.group)
    # The seed enters through a hash that orders the groups. The rest is free of randomness, so a
    # library's change of generator cannot move a saved model's test cases.
    order = np.unique([digest([options.seed, group]) for group in groups], return_inverse=True)[1]
    if cases.parts:
        train, val, test = _official(cases, options, groups)
        cases = _with_leaks_noted(cases, groups)
    else:
        class_sizes = np.bincount(cases.labels) if again else count_patients(cases, cases.labels)
        if len(set(groups)) < FOLDS or class_sizes.max() < FOLDS:
            raise CbmzooError(too_few_to_split(cases, options.group))
        train, test = _hold_out(np.arange(len(cases)), cases.labels, order, FOLDS, options.fold)
        val = train[:0]
    if not len(val):
        train, val = _hold_out(train, cases.labels, order, VALIDATION_FOLDS, 0)

    def part(rows: Indices) -> list[int]:
        if not len(rows):
            raise CbmzooError(_TOO_FEW_GROUPS)
        if options.limit:
            shuffled = sorted(rows, key=lambda row: digest([options.seed, "limit", cases.ids[row]]))
            rows = np.array(shuffled[: math.ceil(len(rows) * options.limit / len(cases))])
        return sorted(rows.tolist(), key=cases.ids.__getitem__)

    parts = part(train), part(val), part(test)
    if options.limit and (used := sum(map(len, parts))) < len(cases):
        cases = cases.noting(f"Limited to {used:,} of the {len(cases):,} cases, for a trial.")
    joined = cases.take(chain(*parts)).in_terms_of(cases.take(parts[0]).fitted_schema())
    if joined.schema.model_labelled:
        tested = np.arange(len(joined))[:, None] >= len(joined) - len(parts[2])
        truth = joined.with_true_concepts().concepts
        joined = replace(joined, concepts=np.where(tested, truth, joined.concepts))
    by_id = dict(zip(cases.ids, groups, strict=True))
    return Split.of(joined, list(map(len, parts)), by_id, unit_in_words(cases, options.group))


def whole_split(cases: Cases, options: SplitOptions) -> Split:
    """Puts every case that the folds use into the training part, and none into the others."""
    drawn = draw_split(cases, options)
    used = set(drawn.joined.ids)
    cases = cases.take(row for row, case in enumerate(cases.ids) if case in used).sorted()
    cases = cases.in_terms_of(cases.fitted_schema())
    cases = cases.with_remarks(handling=drawn.joined.remarks.handling)
    return replace(drawn, joined=cases, train=cases, val=cases.take([]), test=cases.take([]))


def inner_folds(cases: Cases, groups: Sequence[str]) -> list[tuple[Indices, Indices]]:
    """The rows to learn from and to predict, in each fold within some training cases."""
    order = np.unique([digest(["inner", group]) for group in groups], return_inverse=True)[1]
    # Cases with concepts are spread evenly too, in case they are few.
    strata = 2 * cases.labels + cases.annotated
    count = min(FOLDS, int(order.max()) + 1, int(np.bincount(strata).max()))
    if count < 2:
        raise CbmzooError(_TOO_FEW_GROUPS)
    drawn = _folds(tuple(strata.tolist()), tuple(order.tolist()), count)
    return [(kept, held) for kept, held in drawn if len(kept) and len(held)]


def _official(cases: Cases, options: SplitOptions, groups: Sequence[str]) -> list[Indices]:
    if options.fold:
        raise CbmzooError("This data has an official split, and so no folds. Vary --seed instead.")
    for name in ("train", "test"):
        if name not in cases.parts:
            raise CbmzooError(
                f"The official split has no {name} cases. Mark some as {name}, or add "
                "--split none to have a split drawn."
            )
    parts, (of_test, of_training) = np.array(cases.parts), leaks(cases.parts, groups)
    if leaks_too_much(cases, groups):
        raise CbmzooError(
            f"The official split does not hold its test cases out: {of_test.sum():,} of the "
            f"{np.sum(parts != 'test'):,} training and validation cases share an image or a group "
            "(a patient, as a rule) with one. That is too many to leave out. Add --split none to "
            "have a split drawn that keeps them together."
        )
    return [np.flatnonzero((parts == name) & ~of_test & ~of_training) for name in PARTS]


def count_patients(cases: Cases, values: Indices, size: int = 0) -> Indices:
    """Like `np.bincount` of the cases' `values`, but of patients. Negative values are skipped."""
    pairs = set(zip(values.tolist(), cases.people, strict=True))
    counted_values = np.array([value for value, _ in pairs if value >= 0], dtype=np.int64)
    return np.bincount(counted_values, minlength=size)


def too_few_to_split(cases: Cases, column: str | None) -> str:
    """Says whether it is the patients or their groups that are too few, and what to do."""
    groups, patients = len(set(units(cases, column))), len(set(cases.people))
    start = f"Too little data to split: {len(cases):,} cases in {counted(groups, 'group')}."
    if titles := _group_columns(cases, column):
        start += f" The groups come from {quoted(titles)}."
    if groups < FOLDS <= patients:
        return f"{start} Drawing a split takes at least {FOLDS} groups. {_FINER_GROUPS}"
    return (
        f"{start} It takes a class with at least {FOLDS} patients, however many images each has. "
        "Add patients."
    )


def leaks_too_much(cases: Cases, groups: Sequence[str]) -> bool:
    """Whether an official split would lose too many patients, and too many cases, to its leaks."""
    patients, leaking = np.array(cases.people), leaks(cases.parts, groups)[0]
    outside_test = patients[np.array(cases.parts) != "test"]
    many_patients = len(set(patients[leaking])) > MOST_LEAKS * len(set(outside_test))
    return many_patients and bool(leaking.sum() > MOST_LEAKS * len(outside_test))


def leaks(parts: Sequence[str], groups: Sequence[str]) -> tuple[NDArray[np.bool_], ...]:
    """Finds the cases that share a group with a test case, or validate a training group."""
    own, codes = np.array(parts), np.unique(groups, return_inverse=True)[1]
    of_test = (own != "test") & np.isin(codes, codes[own == "test"])
    return of_test, (own == "val") & ~of_test & np.isin(codes, codes[own == "train"])


def _with_leaks_noted(cases: Cases, groups: Sequence[str]) -> Cases:
    sides = [("training and validation", "test"), ("validation", "training")]
    for leaking, (where, other) in zip(leaks(cases.parts, groups), sides, strict=True):
        why = f"an image or a group with the official split's {other} part"
        if left := [
            LeftOut(cases.ids[row], f"it shares {why}.") for row in leaking.nonzero()[0].tolist()
        ]:
            count = f"Left out of {where}, for sharing {why}: {counted(len(left), 'case')}."
            cases = cases.noting(count, set_aside=left, excluded={f"Sharing {why}": len(left)})
    return cases


def _hold_out(
    rows: Indices, labels: Indices, groups: Indices, folds: int, number: int
) -> tuple[Indices, Indices]:
    folds = min(folds, len(np.unique(groups[rows])), int(np.bincount(labels[rows]).max()))
    if folds < 2:
        raise CbmzooError(_TOO_FEW_GROUPS)
    kept, held = _folds(tuple(labels[rows].tolist()), tuple(groups[rows].tolist()), folds)[number]
    return rows[kept], rows[held]


@lru_cache(maxsize=16)
def _folds(
    labels: tuple[int, ...], groups: tuple[int, ...], folds: int
) -> list[tuple[Indices, Indices]]:
    """Draws the folds. They are cached, because a comparison asks for each in turn."""
    # Imported here, and SciPy below, because they would add a second to every prediction.
    from sklearn.model_selection import StratifiedGroupKFold

    # A class with fewer cases than folds is expected: its scores come out as undefined.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return list(StratifiedGroupKFold(folds).split(labels, labels, groups))


def units(cases: Cases, column: str | None) -> list[str]:
    """Names each case's unit: the cases that share its group, its image or its `column`."""
    links = [cases.groups, sharing_an_image(cases) or cases.groups]
    if column is not None:
        cells = cases.column(column, "to group by")
        links.insert(0, [fold(c) or own for c, own in zip(cells, cases.groups, strict=True)])
    return link(links)


def sharing_an_image(cases: Cases) -> list[str]:
    """A name for each case that it shares with those that have one of its images."""
    every = cases.inputs.every_identity
    if len(every) <= len(cases):
        return cases.inputs.pixel_digests
    names = link([[one.pixel_digest for _, one in every], [str(row) for row, _ in every]])
    return list(dict(zip((row for row, _ in every), names, strict=True)).values())


def unit_in_words(cases: Cases, column: str | None) -> str:
    """What `units` are, to follow "a bootstrap over"."""
    if titles := _group_columns(cases, column):
        return f"groups of cases with the same {' or '.join(map(repr, titles))}"
    own_groups = len(set(cases.groups)) < len(cases)
    return "the dataset's own groups" if own_groups else "single cases, taken as independent"


def _group_columns(cases: Cases, column: str | None) -> list[str]:
    titles = [*filter(None, [column]), *cases.remarks.grouped_by]
    return list({header_key(title): title for title in titles}.values())


def link(links: Sequence[Sequence[str]]) -> list[str]:
    """Gives rows one name if they agree in any of `links`: their smallest in the first link."""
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
