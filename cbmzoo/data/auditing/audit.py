"""Finds what would make scores on a dataset misleading."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from cbmzoo._helpers.text import counted, model_labelled_caution, printable
from cbmzoo.data.associations import Associations
from cbmzoo.data.auditing.giveaways import Giveaway, find_giveaways, group_folds
from cbmzoo.data.cases import Cases
from cbmzoo.data.split import (
    FOLDS,
    count_distinct,
    leaks,
    leaks_too_much,
    split_groups,
    too_few_to_split,
)
from cbmzoo.data.table.cells.lists import list_hint
from cbmzoo.data.table.cells.numbers import digitise, quantile_edges
from cbmzoo.errors import quoted
from cbmzoo.schema import Concept, Schema

log = logging.getLogger(__name__)
RARE_STATE = 10
"""A state with fewer patients can hardly be learned."""
FEWEST_TEST_PATIENTS = 5
_SMALL_CLASSES = "small classes"


@dataclass(frozen=True)
class Finding:
    kind: str
    serious: bool
    """Whether the finding changes what the scores mean. `train` prints such findings."""
    text: str
    """The finding in words. It names no case, so a report may include it."""
    examples: list[str] = field(default_factory=list)
    """The cases or groups concerned. They are private."""


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    giveaways: list[Giveaway]

    @property
    def cautions(self) -> list[str]:
        """The serious findings, which stay with the scores."""
        return [finding.text for finding in self.findings if finding.serious]

    def warn(self) -> None:
        for text in self.cautions:
            log.warning("Warning: %s", printable(text))

    def over_all_folds(self, cases: Cases, group: str | None) -> "Audit":
        """The findings for scores that test every case, and not only a fold's."""
        kept = [finding for finding in self.findings if finding.kind != _SMALL_CLASSES]
        return replace(
            self, findings=[*_small_classes(cases, split_groups(cases, group), 1), *kept]
        )

    @property
    def giveaway_concepts(self) -> list[str]:
        return [name for giveaway in self.giveaways for name in giveaway.concepts]


def audit(cases: Cases, group: str | None = None) -> Audit:
    groups, giveaways = split_groups(cases, group), _giveaways(cases)
    labelled = cases.schema.model_labelled
    with_truth = {n: len(set(compress(cases.people, cases.true_cells(n)))) for n in labelled}
    findings = [
        *(Finding("ungrouped ids", True, text) for text in cases.remarks.cautions),
        *(Finding("model-labelled concepts", True, t) for t in model_labelled_caution(with_truth)),
        *map(_giveaway_finding, giveaways),
        *_given_giveaways(cases),
        *_contradicted_directions(cases),
        *_copies(cases),
        *_split_problems(cases, group, groups),
        *_small_classes(cases, groups, 1 / FOLDS),
        *_weak_concepts(cases),
        *_lopsided(cases),
    ]
    return Audit(sorted(findings, key=lambda finding: not finding.serious), giveaways)


def cautions_about_scoring(cases: Cases) -> list[str]:
    """The serious findings about cases that all get scored, with none trained on."""
    tested = count_distinct(cases.people, cases.labels)
    findings = [
        *map(_giveaway_finding, _giveaways(cases)),
        *_contradicted_directions(cases),
        *_copies(cases),
        *_too_small(cases, (tested > 0) & (tested < FEWEST_TEST_PATIENTS)),
    ]
    return [*cases.remarks.cautions, *Audit(findings, []).cautions]


def _giveaways(cases: Cases) -> list[Giveaway]:
    return find_giveaways(cases, group_folds(split_groups(cases, None)))


def _giveaway_finding(giveaway: Giveaway) -> Finding:
    names = " and ".join(f"'{name}'" for name in giveaway.concepts)
    is_pair = len(giveaway.concepts) > 1
    verb, it = ("together nearly are", "them") if is_pair else ("nearly is", "it")
    text = (
        f"{names} {verb} the label: the true states alone give {giveaway.accuracy:.1%} "
        f"accuracy. Correcting {it} gives the answer away, which flatters intervention scores."
    )
    return Finding("giveaway", True, text)


def _given_giveaways(cases: Cases) -> Iterator[Finding]:
    """Finds given inputs that nearly are the label, by treating them as concepts."""
    if not cases.schema.given:
        return
    concepts, columns = [], []
    for given in cases.schema.given:
        values = np.array(list(map(given.value, cases.inputs.given[given.name])))
        edges = np.arange(1, len(given.states)) if given.states else quantile_edges(values, 10)
        concepts.append(Concept(name=given.name, states=tuple(map(str, range(len(edges) + 1)))))
        columns.append(digitise(values, tuple(edges)))
    schema = Schema(concepts=tuple(concepts), classes=cases.schema.classes)
    for giveaway in _giveaways(replace(cases, schema=schema, concepts=np.column_stack(columns))):
        text = (
            f"What is given as {quoted(giveaway.concepts)} nearly is the label: alone it gives "
            f"{giveaway.accuracy:.1%} accuracy. The scores then say little about the images."
        )
        yield Finding("given giveaway", True, text)


def _contradicted_directions(cases: Cases) -> Iterator[Finding]:
    """Finds declared findings with which their diagnosis is clearly rarer."""
    associations = Associations(cases)
    for concept, truth in zip(cases.schema.concepts, cases.concepts.T, strict=True):
        for suggestion in concept.suggests:
            ranks = np.where(truth >= 0, np.take(suggestion.ranks(concept), truth), np.nan)
            # A scale is cut where that makes two halves most alike in size.
            cuts = np.unique(ranks[truth >= 0])[1:]
            cut = max(cuts, key=lambda c: np.sum(ranks >= c) * np.sum(ranks < c), default=np.nan)
            _, _, high = associations.between(ranks >= cut, ranks < cut)
            if high[cases.schema.classes.index(suggestion.diagnosis)] < 0:
                finding = f"is {quoted(suggestion.states)}" if suggestion.states else "is higher"
                text = (
                    f"The data contradicts a declared direction: '{suggestion.diagnosis}' is "
                    f"clearly rarer where '{concept.name}' {finding}. Check whether that column is "
                    "coded the other way round."
                )
                yield Finding("contradicted direction", True, text)


def _copies(cases: Cases) -> Iterator[Finding]:
    def finding(kind: str, serious: bool, sets: list[list[int]], text: str) -> Finding:
        examples = [" = ".join(cases.ids[row] for row in rows) for rows in sets]
        return Finding(kind, serious, f"{counted(len(sets), 'set')} of identical {text}", examples)

    rows_by_digest = defaultdict(list)
    for row, digest in enumerate(cases.inputs.case_digests):
        rows_by_digest[digest].append(row)
    copies = [rows for rows in rows_by_digest.values() if len(rows) > 1]
    if conflicts := [rows for rows in copies if len(set(cases.labels[rows])) > 1]:
        text = "images with different labels. One label in each is wrong."
        yield finding("conflicting copies", True, conflicts, text)
    if copies:
        kept = "" if cases.parts else " Each set stays in one part of the split."
        yield finding("copies", False, copies, f"images in all.{kept}")


def _split_problems(cases: Cases, column: str | None, groups: Sequence[str]) -> Iterator[Finding]:
    """Finds leaks across an official split, or too few groups to draw a split from."""
    if not cases.parts and len(set(groups)) < FOLDS:
        yield Finding("few groups", True, too_few_to_split(cases, column))
    if cases.parts and (leaking := leaks(cases, groups)).any():
        stops = leaks_too_much(cases, leaking)
        outcome = "too many to leave out. Add --split none" if stops else "left out of training"
        text = (
            "Training and validation cases that share an image or a group with the official "
            f"split's test part: {leaking.sum():,}. They are {outcome}."
        )
        yield Finding("leaks across parts", stops, text, list(compress(cases.ids, leaking)))


def _small_classes(cases: Cases, groups: Sequence[str], tested_share: float) -> Iterator[Finding]:
    size, parts, labels = len(cases.schema.classes), np.array(cases.parts), cases.labels
    if cases.parts:
        tested: NDArray[np.number] = count_distinct(
            cases.people, np.where(parts == "test", labels, -1), size
        )
        trainable = np.bincount(labels[parts == "train"], minlength=size) > 0
    else:
        tested = count_distinct(cases.people, labels, size) * tested_share
        trainable = count_distinct(groups, labels, size) >= FOLDS
    return _too_small(cases, (tested < FEWEST_TEST_PATIENTS) | ~trainable)


def _too_small(cases: Cases, is_small: NDArray[np.bool_]) -> Iterator[Finding]:
    patients, classes = count_distinct(cases.people, cases.labels, len(is_small)), []
    for label in np.flatnonzero(is_small).tolist():
        count = int(np.sum(cases.labels == label))
        whose = f" of {counted(patients[label], 'patient')}" if patients[label] < count else ""
        classes.append(f"'{cases.schema.classes[label]}' ({counted(count, 'case')}{whose})")
    if classes:
        names = ", ".join(classes[:20]) + (" and more" if len(classes) > 20 else "")
        text = (
            f"Too small to score: {names}. A class needs {FEWEST_TEST_PATIENTS} test patients, and "
            "others to train on. With fewer, balanced accuracy and AUROC swing on single patients. "
            "Add patients, or merge or exclude such classes."
        )
        yield Finding(_SMALL_CLASSES, True, text)


def _lopsided(cases: Cases) -> Iterator[Finding]:
    """Finds classes that lack concepts, masks or images which the other classes have."""
    present, labels = np.unique(cases.labels, return_inverse=True)
    classes = [cases.schema.classes[label] for label in present]
    annotated = np.bincount(labels, cases.annotated)
    if annotated.any() and (bare := list(compress(classes, annotated == 0))):
        text = (
            f"No case of {quoted(bare, 8)} has a concept, so the model cannot learn what the "
            "concepts are there, and a correction may mislead it. Annotate some of each class."
        )
        yield Finding("classes without concepts", True, text)
    # Each patient weighs the same in a class, however many images they have.
    pairs = list(zip(labels.tolist(), cases.people, strict=True))
    counts, patients = Counter(pairs), count_distinct(cases.people, labels)
    weights = 1 / np.array([counts[pair] for pair in pairs])
    complete = [not count for count in cases.inputs.missing]
    for what, has in [("a mask or a box", cases.inputs.marked), ("all images", complete)]:
        if any(has) and np.ptp(shares := np.bincount(labels, weights * has) / patients) > 0.5:
            text = (
                f"{shares.max():.0%} of '{classes[shares.argmax()]}' have {what}, and "
                f"{shares.min():.0%} of '{classes[shares.argmin()]}'. A model can tell the class "
                "from that alone, which flatters its scores. Complete the cases, or leave that "
                "column out."
            )
            yield Finding("lopsided inputs", True, text)


def rare_states(cases: Cases) -> dict[str, int]:
    """How many states of each concept occur, but in too few patients."""
    return {
        name: sum(0 < count < RARE_STATE for count in count_distinct(cases.people, column).tolist())
        for name, column in zip(cases.schema.names, cases.concepts.T, strict=True)
    }


def _weak_concepts(cases: Cases) -> Iterator[Finding]:
    columns = dict(zip(cases.schema.names, cases.concepts.T, strict=True))
    if constant := [name for name, c in columns.items() if len(np.unique(c[c >= 0])) < 2]:
        text = f"{counted(len(constant), 'concept')} with one state or none, so nothing to learn"
        yield Finding("constant concepts", False, f"{text}: {quoted(constant, 8)}.")
    if rare := {name: count for name, count in rare_states(cases).items() if count}:
        text = f"{counted(sum(rare.values()), 'state')} with under {RARE_STATE} patients, in"
        yield Finding("rare states", False, f"{text} {quoted(list(rare), 8)}.")
    for concept in cases.schema.concepts:
        if len(concept.states) > 8 and (hint := list_hint(concept.name, concept.states)):
            yield Finding("lists", False, f"'{concept.name}' has many states. {hint}")
    names, patients = np.unique(cases.people, return_inverse=True)
    known = {name: len(np.unique(patients[column >= 0])) for name, column in columns.items()}
    if sparse := [name for name, count in known.items() if 2 * count < len(names)]:
        yield Finding("sparse concepts", False, f"Unknown in most patients: {quoted(sparse, 8)}.")
