"""Finds what would make scores on a dataset misleading."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from cbmzoo._helpers.text import counted, model_labelled_caution, printable
from cbmzoo.data.auditing.giveaways import Giveaway, find_giveaways, group_folds
from cbmzoo.data.cases import Cases
from cbmzoo.data.split import FOLDS, count_patients, leaks, leaks_too_much, too_few_to_split, units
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
    """The finding in words. It names no case, so a report may hold it."""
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
        return replace(self, findings=[*_small_classes(cases, group, 1), *kept])

    @property
    def giveaway_concepts(self) -> list[str]:
        return [name for giveaway in self.giveaways for name in giveaway.concepts]


def audit(cases: Cases, group: str | None = None) -> Audit:
    giveaways = find_giveaways(cases, group_folds(units(cases, None)))
    findings = [
        *(Finding("ungrouped ids", True, text) for text in cases.remarks.cautions),
        *(Finding("model-labelled concepts", True, text) for text in _model_labelled(cases)),
        *map(_gives_away, giveaways),
        *_telling_inputs(cases),
        *_copies(cases),
        *_leaks(cases, group),
        *_few_groups(cases, group),
        *_small_classes(cases, group, 1 / FOLDS),
        *_weak_concepts(cases),
        *_lopsided(cases),
    ]
    return Audit(sorted(findings, key=lambda finding: not finding.serious), giveaways)


def _model_labelled(cases: Cases) -> list[str]:
    patients = {
        name: len(set(compress(cases.people, cases.true_cells(name))))
        for name in cases.schema.model_labelled
    }
    return model_labelled_caution(patients)


def _gives_away(giveaway: Giveaway) -> Finding:
    names = " and ".join(f"'{name}'" for name in giveaway.concepts)
    subject, it = ("together nearly are", "them") if giveaway.concepts[1:] else ("nearly is", "it")
    return Finding(
        "giveaway",
        True,
        f"{names} {subject} the label: the true states alone give {giveaway.accuracy:.1%} "
        f"accuracy. Correcting {it} gives the answer away, which flatters intervention scores.",
    )


def _telling_inputs(cases: Cases) -> Iterator[Finding]:
    """Finds given inputs that nearly are the label, by taking them for concepts."""
    if not cases.schema.given:
        return
    concepts, columns = [], []
    for one in cases.schema.given:
        values = np.array(list(map(one.value, cases.inputs.given[one.name])))
        steps = np.arange(1, len(one.states)) if one.states else quantile_edges(values, 10)
        concepts.append(Concept(name=one.name, states=tuple(map(str, range(len(steps) + 1)))))
        columns.append(digitise(values, tuple(steps)))
    schema = Schema(concepts=tuple(concepts), classes=cases.schema.classes)
    as_concepts = replace(cases, schema=schema, concepts=np.column_stack(columns))
    for found in find_giveaways(as_concepts, group_folds(units(cases, None))):
        text = (
            f"What is given as {quoted(found.concepts)} nearly is the label: alone it gives "
            f"{found.accuracy:.1%} accuracy. The scores then say little about the images."
        )
        yield Finding("given giveaway", True, text)


def _sets(keys: Sequence[str]) -> list[list[int]]:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return [members for members in rows.values() if len(members) > 1]


def _copies(cases: Cases) -> Iterator[Finding]:
    def finding(kind: str, serious: bool, sets: list[list[int]], text: str) -> Finding:
        examples = [" = ".join(cases.ids[row] for row in rows) for rows in sets]
        return Finding(kind, serious, f"{counted(len(sets), 'set')} of identical {text}", examples)

    copies = _sets(cases.inputs.whole_digests)
    if conflicts := [rows for rows in copies if len(set(cases.labels[rows])) > 1]:
        text = "images with different labels. One label in each is wrong."
        yield finding("conflicting copies", True, conflicts, text)
    if copies:
        kept = "" if cases.parts else " Each set stays in one part of the split."
        yield finding("copies", False, copies, f"images in all.{kept}")


def _leaks(cases: Cases, column: str | None) -> Iterator[Finding]:
    if not cases.parts:
        return
    groups = units(cases, column)
    leaking = leaks(cases.parts, groups)[0]
    if leaking.any():
        stops = leaks_too_much(cases, groups)
        outcome = "too many to leave out. Add --split none" if stops else "left out of training"
        yield Finding(
            "leaks across parts",
            stops,
            "Training and validation cases that share an image or a group with the official "
            f"split's test part: {leaking.sum():,}. They are {outcome}.",
            [cases.ids[row] for row in leaking.nonzero()[0].tolist()],
        )


def _few_groups(cases: Cases, column: str | None) -> Iterator[Finding]:
    if not cases.parts and len(set(units(cases, column))) < FOLDS:
        yield Finding("few groups", True, too_few_to_split(cases, column))


def cautions_about_scoring(cases: Cases) -> list[str]:
    """The serious findings about cases that all get scored, with none trained on."""
    tested = count_patients(cases, cases.labels)
    small = [position for position, count in enumerate(tested) if 0 < count < FEWEST_TEST_PATIENTS]
    findings = [
        *map(_gives_away, find_giveaways(cases, group_folds(units(cases, None)))),
        *_copies(cases),
        *([_too_small(cases, small)] if small else []),
    ]
    return [*cases.remarks.cautions, *(finding.text for finding in findings if finding.serious)]


def _small_classes(cases: Cases, column: str | None, tested_share: float) -> Iterator[Finding]:
    groups, small = np.array(units(cases, column)), []
    parts, patients = np.array(cases.parts or ["any"] * len(cases)), np.array(cases.people)
    for position in range(len(cases.schema.classes)):
        in_class = cases.labels == position
        if cases.parts:
            tested: float = len(set(patients[in_class & (parts == "test")]))
            trainable = bool(np.any(in_class & (parts == "train")))
        else:
            tested = len(set(patients[in_class])) * tested_share
            trainable = len(set(groups[in_class])) >= FOLDS
        if tested < FEWEST_TEST_PATIENTS or not trainable:
            small.append(position)
    if small:
        yield _too_small(cases, small)


def _too_small(cases: Cases, positions: list[int]) -> Finding:
    names, classes = cases.schema.classes, []
    patients = count_patients(cases, cases.labels, len(names)).tolist()
    for position in positions:
        count = int(np.sum(cases.labels == position))
        whose = (
            f" of {counted(patients[position], 'patient')}" if patients[position] < count else ""
        )
        classes.append(f"'{names[position]}' ({counted(count, 'case')}{whose})")
    return Finding(
        _SMALL_CLASSES,
        True,
        f"Too small to score: {', '.join(classes[:20])}{' and more' if classes[20:] else ''}. A "
        f"class needs {FEWEST_TEST_PATIENTS} test patients, and others to train on. With fewer, "
        "balanced accuracy and AUROC swing on single patients. Add patients, or merge or exclude "
        "such classes.",
    )


def _lopsided(cases: Cases) -> Iterator[Finding]:
    """Finds classes that lack concepts, masks or images which the other classes have."""
    classes, pairs = (
        cases.schema.classes,
        list(zip(cases.labels.tolist(), cases.people, strict=True)),
    )
    counts, patients = Counter(pairs), count_patients(cases, cases.labels).clip(min=1)
    # Each patient weighs the same in a class, however many images they have.
    weights = 1 / np.array([counts[pair] for pair in pairs])

    def shares(has: Sequence[bool]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(cases.labels, weights * np.array(has)) / patients)

    annotated, present = shares(cases.annotated.tolist()), np.unique(cases.labels)
    if annotated.any() and (bare := [classes[c] for c in present if not annotated[c]]):
        yield Finding(
            "classes without concepts",
            True,
            f"No case of {quoted(bare, 8)} has a concept, so the model cannot learn what the "
            "concepts are there, and a correction may mislead it. Annotate some of each class.",
        )
    whole = [not count for count in cases.inputs.missing]
    for what, has in [("a mask or a box", cases.inputs.marked), ("all images", whole)]:
        if any(has) and np.ptp(own := shares(has)[present]) > 0.5:
            most, least = classes[present[own.argmax()]], classes[present[own.argmin()]]
            yield Finding(
                "lopsided inputs",
                True,
                f"{own.max():.0%} of '{most}' have {what}, and {own.min():.0%} of "
                f"'{least}'. A model can tell the class from that alone, which "
                "flatters its scores. Complete the cases, or leave that column out.",
            )


def state_counts(cases: Cases) -> list[list[int]]:
    return [
        np.bincount(column[column >= 0], minlength=size).tolist()
        for column, size in zip(cases.concepts.T, cases.schema.sizes, strict=True)
    ]


def rare_states(cases: Cases) -> dict[str, int]:
    """How many states of each concept occur, but in too few patients."""
    return {
        name: sum(0 < count < RARE_STATE for count in count_patients(cases, column).tolist())
        for name, column in zip(cases.schema.names, cases.concepts.T, strict=True)
    }


def _weak_concepts(cases: Cases) -> Iterator[Finding]:
    counts = dict(zip(cases.schema.names, state_counts(cases), strict=True))
    if constant := [name for name, own in counts.items() if sum(map(bool, own)) < 2]:
        text = f"{counted(len(constant), 'concept')} with one state or none, so nothing to learn"
        yield Finding("constant concepts", False, f"{text}: {quoted(constant, 8)}.")
    rare = rare_states(cases)
    if any(rare.values()):
        text = f"{counted(sum(rare.values()), 'state')} with under {RARE_STATE} patients, in"
        yield Finding("rare states", False, f"{text} {quoted([n for n in rare if rare[n]], 8)}.")
    for concept in cases.schema.concepts:
        if len(concept.states) > 8 and (hint := list_hint(concept.name, concept.states)):
            yield Finding("lists", False, f"'{concept.name}' has many states. {hint}")
    patients = np.unique(cases.people, return_inverse=True)[1]
    sparse = [
        name
        for name, column in zip(cases.schema.names, cases.concepts.T, strict=True)
        if 2 * len(np.unique(patients[column >= 0])) < patients.max() + 1
    ]
    if sparse:
        yield Finding("sparse concepts", False, f"Unknown in most patients: {quoted(sparse, 8)}.")
