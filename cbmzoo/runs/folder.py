"""The run folder: a saved model, plus the records that name cases and must stay private."""

import csv
import json
import os
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from cbmzoo._helpers.folders import CARD, CONFIG, WEIGHTS
from cbmzoo._helpers.text import write_csv
from cbmzoo.data.split import Split
from cbmzoo.model.card import model_card
from cbmzoo.model.model import Model
from cbmzoo.model.predictions import Predictions
from cbmzoo.model.storage import save_folder
from cbmzoo.runs.checkpoint import EpochRow
from cbmzoo.runs.records import RUN_FACTS, SPLIT, read_json, traces_as_json

_METRICS, _HISTORY = "metrics.json", "history.csv"


def is_run(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (CONFIG, WEIGHTS, RUN_FACTS))


def write_run(
    folder: Path,
    model: Model,
    split: Split,
    metrics: Mapping[str, Any],
    predictions: Sequence[Predictions],
    history: Sequence[EpochRow],
    facts: Mapping[str, Any],
) -> None:
    """Fills an empty folder. `predictions` are those of the held-out cases."""
    save_folder(model, folder)
    (folder / CARD).write_text(model_card(model.config), encoding="utf-8")
    private = {**facts, **traces_as_json(split)}
    for name, content in [(_METRICS, metrics), (RUN_FACTS, private)]:
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")

    members = [(i, split.groups[i], name) for name, part in split.parts.items() for i in part.ids]
    write_csv(folder / SPLIT, ["id", "group", "split"], sorted(members))
    left_out = [*split.joined.remarks.unusable, *split.joined.remarks.set_aside]
    write_csv(folder / "left_out.csv", ["place", "reason"], left_out)
    cases = chain.from_iterable(part.rows() for part in predictions)
    write_csv(folder / "predictions.csv", predictions[0].header(), cases)

    columns = list(dict.fromkeys(key for row in history for key in row))
    write_csv(folder / _HISTORY, columns, ([row.get(key) for key in columns] for row in history))
    for path in folder.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def read_metrics(folder: Path) -> dict[str, Any]:
    return read_json(folder / _METRICS)


def read_history(folder: Path) -> list[EpochRow]:
    """Reads a run's history. It is empty if the file is gone or damaged."""
    kinds: dict[str, Any] = {"stage": str, "epoch": int}
    try:
        with (folder / _HISTORY).open(newline="", encoding="utf-8") as file:
            rows = csv.DictReader(file)
            return [{k: kinds.get(k, float)(v) for k, v in row.items() if v} for row in rows]
    except (OSError, ValueError, TypeError):
        return []
