"""`check_data`: the counts of a dataset, with the findings of its audit."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.frames import DataFrame, frame, notebook_html
from cbmzoo._helpers.record import Record
from cbmzoo._helpers.text import counted
from cbmzoo.data.auditing.audit import Finding, audit, rare_states
from cbmzoo.data.auditing.giveaways import cross_validated_accuracy, group_folds
from cbmzoo.data.choice import DataLike
from cbmzoo.data.image.intensity import Intensity
from cbmzoo.data.sources.source import locate
from cbmzoo.data.split import describe_groups, split_groups
from cbmzoo.errors import CbmzooError


class DataReport(Record):
    """Holds what `check_data` found. It is also the dictionary that `--json` prints.

    Attributes:
        dataset: The data's name.
        n: How many cases can be used.
        groups: How many groups they lie in.
        grouping: What those groups are, in words.
        parts: The cases in each part of an official split.
        classes: The cases of each class.
        concepts: The cases of each state of each concept.
        ordinal: The concepts whose states are steps on a scale.
        suggests: The declared directions, as `--suggests` takes them.
        annotated: How many cases have any concept.
        with_regions: How many cases have a mask or a box.
        given: In how many cases each given input is known.
        rare: How many states of each concept have under ten patients.
        unknown: In how many cases each concept is unknown.
        majority_accuracy: The accuracy of always naming the commonest class.
        accuracy_from_concepts: The accuracy that the true concepts reach without any image, on
            the cases that have concepts.
        giveaways: The concepts that nearly are the label.
        findings: Each finding's `kind`, `text` and `examples`, and whether it is `serious`.
        warnings: Their texts alone.
        notes: What was decided while the data was read.
    """

    dataset: str
    n: int
    groups: int
    grouping: str
    parts: dict[str, int]
    classes: dict[str, int]
    concepts: dict[str, dict[str, int]]
    ordinal: list[str]
    suggests: list[str]
    annotated: int
    with_regions: int
    given: dict[str, int]
    rare: dict[str, int]
    unknown: dict[str, int]
    majority_accuracy: float
    accuracy_from_concepts: float | None
    giveaways: list[dict[str, Any]]
    findings: list[dict[str, Any]]
    warnings: list[str]
    notes: list[str]

    @property
    def title(self) -> str:
        """Names the data, with its cases, groups and parts."""
        parts = "".join(f", {count:,} {part}" for part, count in self.parts.items())
        groups = counted(self.groups, "group")
        return f"{self.dataset}: {counted(self.n, 'case')} in {groups}{parts}"

    def to_frame(self) -> DataFrame:
        """Returns a DataFrame with a row for each class and each state, and its number of cases."""
        columns = [("(label)", self.classes), *self.concepts.items()]
        rows = ([name, value, n] for name, counts in columns for value, n in counts.items())
        return frame(["column", "value", "cases"], rows)

    def _repr_html_(self) -> str:
        return notebook_html(self.title, self.to_frame(), notes=[*self.warnings, *self.notes])


@checks_types
def check_data(dataset: DataLike) -> DataReport:
    """Counts the cases, and finds what would make scores on them misleading.

    Args:
        dataset: A listed dataset's name, a TOML description, or a `Data`.
    """
    source = locate(dataset)
    cases = source.with_directions(source.usable_cases())
    remarks, extremes, concepts = cases.remarks, cases.inputs.extremes, cases.schema.concepts
    if remarks.unclear_cells:
        raise CbmzooError(remarks.unclear_cells)
    findings = []
    if remarks.unusable:
        text = f"{counted(len(remarks.unusable), 'case')} cannot be used."
        findings.append(Finding("unusable", True, text, list(map(": ".join, remarks.unusable))))
    if remarks.question:
        findings.append(Finding("related cases", True, remarks.question))
    result = audit(cases, source.added_group)
    findings += result.findings
    labels = np.bincount(cases.labels)
    return DataReport(
        dataset=source.name,
        n=len(cases),
        groups=len(set(split_groups(cases, source.added_group))),
        grouping=describe_groups(cases, source.added_group),
        parts=dict(Counter(cases.parts)),
        classes=dict(zip(cases.schema.classes, labels.tolist(), strict=False)),
        concepts={
            concept.name: {
                state: int(np.sum(column == n)) for n, state in enumerate(concept.states)
            }
            for concept, column in zip(concepts, cases.concepts.T, strict=True)
        },
        ordinal=[concept.name for concept in concepts if concept.ordinal],
        suggests=cases.schema.declarations,
        annotated=int(cases.annotated.sum()),
        with_regions=sum(cases.inputs.marked),
        given={name: sum(map(bool, cells)) for name, cells in cases.inputs.given.items()},
        rare=rare_states(cases),
        unknown=dict(zip(cases.schema.names, (cases.concepts < 0).sum(0).tolist(), strict=True)),
        majority_accuracy=float(labels.max() / len(cases)),
        accuracy_from_concepts=cross_validated_accuracy(
            cases, group_folds(split_groups(cases, None))
        ),
        giveaways=[asdict(giveaway) for giveaway in result.giveaways],
        findings=[asdict(finding) for finding in findings],
        warnings=[finding.text for finding in findings],
        notes=[*remarks.notes, *Intensity().notes(extremes), *source.dataset.about.notes],
    )
