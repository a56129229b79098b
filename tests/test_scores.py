import numpy as np
import pytest
import torch
from sklearn import metrics
from torchmetrics.functional.classification import (
    binary_calibration_error,
    multiclass_calibration_error,
)

from cbmzoo.analysis.scoring.assessment import Assessment
from cbmzoo.data.cases import Cases
from cbmzoo.model.decision import Decision
from cbmzoo.model.predictions import Predictions
from cbmzoo.schema import Concept, Schema


def assessed(classes, labels, concepts=(), states=None, truth=None, majority="0"):
    """As if a model had given these probabilities."""
    classes, count = np.asarray(classes, dtype=np.float32), len(labels)
    schema = Schema(concepts=concepts, classes=tuple(map(str, range(classes.shape[1]))))
    truth = np.zeros((count, 0), int) if truth is None else np.asarray(truth)
    states = np.zeros((count, 0)) if states is None else np.asarray(states, dtype=np.float32)
    ids = list(map(str, range(count)))
    cases = Cases(schema, ids, ids, np.asarray(labels), truth, ids)
    predictions = Predictions(schema, ids, classes, states, truth * 0 - 1, Decision().of(classes))
    return Assessment(cases, torch.empty(0), predictions, majority)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(25))
def test_scores_agree_with_scikit_learn_and_torchmetrics(seed):
    rng = np.random.default_rng(seed)
    width = int(rng.integers(2, 8))
    # Coarse probabilities make ties, and the last class is often absent.
    weights = rng.integers(1, 5, (40, width)) + 0.123
    probs = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    truth, guess = rng.integers(max(2, width - seed % 2), size=40), probs.argmax(1)
    scores = assessed(probs, truth).scores()
    expected = {
        "n": len(truth),
        "accuracy": metrics.accuracy_score(truth, guess),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, guess),
        "f1": metrics.f1_score(truth, guess, average="macro"),
        "auroc": np.mean([metrics.roc_auc_score(truth == c, probs[:, c]) for c in set(truth)]),
        "calibration_error": float(
            multiclass_calibration_error(torch.tensor(probs), torch.tensor(truth), width, 10)
            if width > 2
            else binary_calibration_error(torch.tensor(probs[:, 1]), torch.tensor(truth), 10)
        ),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    recalls = metrics.recall_score(
        truth, guess, labels=range(width), average=None, zero_division=np.nan
    )
    found = [np.nan if own.recall is None else own.recall for own in scores.classes.values()]
    np.testing.assert_allclose(found, recalls)


def test_perfect_predictions_score_one_although_a_class_is_absent():
    scores = assessed(np.eye(3)[[0, 1, 1]], [0, 1, 1]).scores()
    assert [scores.accuracy, scores.balanced_accuracy, scores.f1, scores.auroc] == [1] * 4


def test_undefined_concept_scores_are_none_and_stay_out_of_the_means():
    concepts = tuple(Concept(name=n, states=("no", "yes")) for n in ["mixed", "never", "unknown"])
    states = [[0.9, 0.1] * 3, [0.4, 0.6] * 3, [0.3, 0.7] * 3]
    truth = [[0, 0, -1], [1, 0, -1], [0, -1, -1]]
    scores = assessed(np.eye(2)[[0] * 3], [0] * 3, concepts, states, truth).scores()
    each = scores.concepts
    assert [each[name].n for name in each] == [3, 2, 0]
    assert [each[name].auroc for name in each] == [0.5, None, None]
    assert each["unknown"].accuracy is None
    assert (scores.concept_auroc, scores.concept_accuracy) == (0.5, pytest.approx(2 / 3))


def test_the_baseline_answers_the_training_majority_not_the_test_majority():
    scores = assessed(np.eye(2)[[0] * 4], [0, 0, 0, 1], majority="1").scores()
    assert (scores.majority_accuracy, scores.only_answer) == (0.25, "0")
