"""Scores. One that the cases cannot define is None, and stays out of every mean."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional import classification as metrics

from cbmzoo.data.cases import Indices
from cbmzoo.schema import Schema

Scores = dict[str, Any]
CALIBRATION_BINS = 10


def mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


def classification(probs: Tensor, truth: Tensor) -> Scores:
    """Probabilities [N, C] against indices [N]. Rows whose truth is unknown (-1) are left out."""
    probs, truth = probs[truth >= 0], truth[truth >= 0]
    count, width = probs.shape
    support = torch.bincount(truth, minlength=width)
    undefined = dict.fromkeys(["accuracy", "balanced_accuracy", "f1", "auroc"])
    if not count or width < 2:
        return {"n": count, **undefined, "counts": support.tolist(), "recalls": [None] * width}
    guess = probs.argmax(1)

    # torchmetrics scores an absent class as 0 and averages it in, so the means are taken here.
    present = support > 0
    recall = metrics.multiclass_recall(guess, truth, width, average="none")
    f1 = metrics.multiclass_f1_score(guess, truth, width, average="none")
    ranked = torch.nonzero(present & (support < count)).flatten().tolist()
    right = metrics.multiclass_stat_scores(guess, truth, width, average="micro")[0]
    return {
        "n": count,
        "accuracy": int(right) / count,
        "balanced_accuracy": mean(recall[present].tolist()),
        "f1": mean(f1[present | (torch.bincount(guess, minlength=width) > 0)].tolist()),
        "auroc": mean(
            float(metrics.binary_auroc(probs[:, c], (truth == c).long(), validate_args=False))
            for c in ranked
        ),
        "counts": support.tolist(),
        "recalls": [r if p else None for r, p in zip(recall.tolist(), present, strict=True)],
    }


def only_answer(schema: Schema, guesses: Indices, labels: Indices) -> str | None:
    """The class that was named for every case, although the cases are of several."""
    collapsed = len(np.unique(guesses)) == 1 < len(np.unique(labels))
    return schema.classes[guesses[0]] if collapsed else None


def label_scores(schema: Schema, probs: Tensor, labels: Tensor, majority_class: str) -> Scores:
    scores = classification(probs, labels)
    counts, recalls = scores.pop("counts"), scores.pop("recalls")
    error = metrics.multiclass_calibration_error(probs, labels, probs.shape[1], CALIBRATION_BINS)
    scores["calibration_error"] = float(error)
    scores["only_answer"] = only_answer(schema, probs.argmax(1).numpy(), labels.numpy())
    scores["majority_class"] = majority_class
    scores["majority_accuracy"] = counts[schema.classes.index(majority_class)] / len(labels)
    scores["classes"] = {
        name: {"n": count, "recall": recall}
        for name, count, recall in zip(schema.classes, counts, recalls, strict=True)
    }
    return scores


def concept_scores(schema: Schema, probs: Tensor | None, concepts: Tensor) -> Scores:
    """State probabilities [N, K], or None for a model without concepts, against indices [N, G]."""
    each: dict[str, Scores] = {}
    for position, block in enumerate(() if probs is None else probs.split(schema.sizes, dim=1)):
        concept = schema.concepts[position]
        scores = classification(block, concepts[:, position])
        counts = scores.pop("counts")
        del scores["recalls"]
        scores["majority_accuracy"] = max(counts) / scores["n"] if scores["n"] else None
        each[concept.name] = scores | {"counts": dict(zip(concept.states, counts, strict=True))}
    # A concept with one true state throughout is always right, and would only lift the means.
    varied = [scores for scores in each.values() if scores["auroc"] is not None]
    means = {
        f"concept_{name}": mean(scores[name] for scores in varied)
        for name in ("accuracy", "auroc", "f1")
    }
    return means | {"concepts": each}
