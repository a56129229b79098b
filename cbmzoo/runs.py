"""The run folder: a saved model, plus the records that name cases and must stay private."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cbmzoo.analysis.evaluation import Assessment
from cbmzoo.analysis.scores import Scores
from cbmzoo.data.split import Split
from cbmzoo.folders import CARD, CONFIG, WEIGHTS
from cbmzoo.hub.card import model_card
from cbmzoo.model import Model
from cbmzoo.records import RUN_FACTS, SPLIT, traces_as_json
from cbmzoo.text import write_csv

METRICS = "metrics.json"


@dataclass(frozen=True)
class Run:
    folder: Path
    model: Model
    metrics: Scores
    """`{"val": {...}, "test": {...}}`, as in `metrics.json`."""
    split: Split


def is_run(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (CONFIG, WEIGHTS, RUN_FACTS))


def write_run(
    folder: Path,
    model: Model,
    split: Split,
    assessments: Mapping[str, Assessment],
    history: Sequence[Mapping[str, Any]],
    facts: Mapping[str, Any],
) -> None:
    metrics = {part: assessment.scores for part, assessment in assessments.items()}
    model.write(folder)
    (folder / CARD).write_text(model_card(model.config), encoding="utf-8")
    for name, content in [(METRICS, metrics), (RUN_FACTS, {**facts, **traces_as_json(split)})]:
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")

    members = [(i, split.groups[i], name) for name, part in split.parts.items() for i in part.ids]
    write_csv(folder / SPLIT, ["id", "group", "split"], sorted(members))
    left_out = [*split.joined.unusable, *split.joined.set_aside]
    write_csv(folder / "left_out.csv", ["place", "reason"], left_out)

    classes = split.test.schema.classes
    write_csv(
        folder / "predictions.csv",
        ["id", "split", "label", "predicted", *(f"p({name})" for name in classes)],
        (
            [case, part, classes[label], classes[row.argmax()], *row]
            for part, done in assessments.items()
            for case, label, row in zip(
                done.cases.ids, done.cases.labels, done.probabilities.numpy(), strict=True
            )
        ),
    )

    columns = list(dict.fromkeys(key for record in history for key in record))
    rows = ([record.get(key, "") for key in columns] for record in history)
    write_csv(folder / "history.csv", columns, rows)
    for path in folder.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
