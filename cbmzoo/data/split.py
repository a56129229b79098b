"""Five stratified folds that keep each patient's cases, and identical images, together."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from pydantic import Field
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import StratifiedGroupKFold

from cbmzoo.data.cases import Cases, Indices, digest
from cbmzoo.errors import CbmzooError, find_name
from cbmzoo.options import Options

FOLDS = 5
VALIDATION_FOLDS = 8
PARTS = ("train", "val", "test")


class SplitOptions(Options):
    fold: int = Field(0, ge=0, lt=FOLDS)
    seed: int = Field(0, ge=0)
    group: str | None = None
    """A column whose values are kept together as well, such as the hospital."""
    limit: int | None = Field(None, ge=10)
    """Use about this many cases, drawn from each part in proportion."""


@dataclass(frozen=True)
class Split:
    train: Cases
    val: Cases
    test: Cases
    groups: dict[str, str]
    """The unit that each case was split by, keyed by the case's id."""

    @property
    def parts(self) -> dict[str, Cases]:
        return {name: getattr(self, name) for name in PARTS}


def draw_split(cases: Cases, options: SplitOptions) -> Split:
    """Depends on the options and the cases alone, not on their order."""
    groups = _linked_groups(cases, options.group)
    # The seed enters through a hash that orders the groups. The rest is free of randomness, so a
    # library's change of generator cannot move a saved model's test cases.
    order = np.unique([digest([options.seed, group]) for group in groups], return_inverse=True)[1]
    everything = np.arange(len(cases))
    if len(set(groups)) < FOLDS or np.bincount(cases.labels).max() < FOLDS:
        raise CbmzooError(
            f"Too little data to split: {len(cases)} cases in {len(set(groups))} groups. "
            f"It takes at least {FOLDS} groups, and a class with at least {FOLDS} cases."
        )
    rest, test = _hold_out(everything, cases.labels, order, FOLDS, options.fold)
    train, val = _hold_out(rest, cases.labels, order, VALIDATION_FOLDS, 0)

    def part(rows: Indices) -> Cases:
        if not len(rows):
            raise CbmzooError("The groups are too few or too uneven to split. Use a finer group.")
        if options.limit:
            shuffled = sorted(rows, key=lambda row: digest([options.seed, "limit", cases.ids[row]]))
            rows = np.array(shuffled[: math.ceil(len(rows) * options.limit / len(cases))])
        return cases.take(rows).sorted()

    return Split(part(train), part(val), part(test), dict(zip(cases.ids, groups, strict=True)))


def _hold_out(
    rows: Indices, labels: Indices, groups: Indices, folds: int, fold: int
) -> tuple[Indices, Indices]:
    folds = min(folds, len(np.unique(groups[rows])), np.bincount(labels[rows]).max())
    # A class with fewer cases than folds is expected: its scores come out as undefined.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        splitter = StratifiedGroupKFold(max(folds, 2))
        kept, held = list(splitter.split(rows, labels[rows], groups[rows]))[fold]
    return rows[kept], rows[held]


def _linked_groups(cases: Cases, column: str | None) -> list[str]:
    """Cases that share a group, an image or a value of `column` form one unit, named after one."""
    names, links = cases.groups, [cases.groups, cases.image_digests]
    if column is not None:
        offered = list(cases.columns)
        names = cases.columns[offered[find_name("column", column, offered, "to group by")]]
        names = [name or group for name, group in zip(names, cases.groups, strict=True)]
        links.append(names)
    firsts = []
    for link in links:
        _, first, inverse = np.unique(np.array(link), return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    edges = np.tile(np.arange(len(cases)), len(links)), np.concatenate(firsts)
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(len(cases), len(cases)))
    units = connected_components(graph, directed=False)[1].tolist()
    smallest = dict(sorted(zip(units, names, strict=True), reverse=True))
    return [smallest[unit] for unit in units]
