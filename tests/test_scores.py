import numpy as np
import pytest
import torch
from sklearn import metrics

from cbmzoo.analysis.scores import classification, concept_scores, label_scores
from cbmzoo.schema import Concept, Schema


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(25))
def test_scores_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    width = int(rng.integers(2, 8))
    # Coarse probabilities make ties, and the last class is often absent.
    weights = rng.integers(1, 5, (40, width))
    probs = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    truth = rng.integers(-1, max(2, width - seed % 2), 40)
    scores = classification(torch.tensor(probs), torch.tensor(truth))

    probs, truth = probs[truth >= 0], truth[truth >= 0]
    guess = probs.argmax(1)
    expected = {
        "n": len(truth),
        "accuracy": metrics.accuracy_score(truth, guess),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, guess),
        "f1": metrics.f1_score(truth, guess, average="macro"),
        "auroc": np.mean([metrics.roc_auc_score(truth == c, probs[:, c]) for c in set(truth)]),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_perfect_predictions_score_one_although_a_class_is_absent():
    scores = classification(torch.eye(3)[[0, 1, 1]], torch.tensor([0, 1, 1]))
    assert [scores[name] for name in ["accuracy", "balanced_accuracy", "f1", "auroc"]] == [1] * 4


def test_undefined_concept_scores_are_none_and_stay_out_of_the_means():
    concepts = tuple(Concept(name=n, states=("no", "yes")) for n in ["mixed", "never", "unknown"])
    probs = torch.tensor([[0.9, 0.1] * 3, [0.4, 0.6] * 3, [0.3, 0.7] * 3])
    truth = torch.tensor([[0, 0, -1], [1, 0, -1], [0, -1, -1]])
    scores = concept_scores(Schema(concepts=concepts, classes=("a",)), probs, truth)
    each = scores["concepts"]
    assert [each[name]["n"] for name in each] == [3, 2, 0]
    assert [each[name]["auroc"] for name in each] == [0.5, None, None]
    assert each["unknown"]["accuracy"] is None
    assert scores["concept_auroc"] == 0.5
    assert scores["concept_accuracy"] == pytest.approx(2 / 3)


def test_the_baseline_answers_the_training_majority_not_the_test_majority():
    schema = Schema(concepts=(), classes=("a", "b"))
    scores = label_scores(schema, torch.eye(2)[[0] * 4], torch.tensor([0, 0, 0, 1]), "b")
    assert scores["majority_accuracy"] == 0.25
