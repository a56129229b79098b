"""What defines intcem, scbm and pcbm."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import cbmzoo
import cbmzoo.testing
import vectors
from cbmzoo.data.cases import Cases
from cbmzoo.data.dataset import Dataset
from cbmzoo.nn import Batch, States
from cbmzoo.plugins import Entry
from cbmzoo.schema import Concept, Schema
from cbmzoo_plugins.methods.cbm import Cbm
from cbmzoo_plugins.methods.mixcem import MixCem, MixingHead
from cbmzoo_plugins.methods.pcbm import Pcbm, ProbeHead
from cbmzoo_plugins.methods.scbm import GaussianHead


class Hidden(Dataset):
    """The input shows one bit clearly, and nothing of six others.

    The concepts are those six, the first twice. The label is the fourth with the visible bit.
    """

    recipe = "synthetic"

    def is_present(self, folder):
        return True

    def load(self, folder):
        rng, ids = np.random.default_rng(0), [str(row) for row in range(900)]
        bits = rng.integers(2, size=(900, 7))
        vectors = (bits[:, 6:] + rng.normal(0, 0.05, (900, 2))).astype(np.float32)
        concepts = tuple(Concept(name=f"c{g}", states=("0", "1")) for g in range(7))
        schema = Schema(concepts=concepts, classes=tuple("0123"))
        labels = 2 * bits[:, 3] + bits[:, 6]
        return Cases(schema, ids, (), labels, bits[:, [*range(6), 0]], ids, vectors=vectors)


@pytest.fixture
def train(register):
    register(datasets=[Entry("hidden", "", Hidden)])
    steady = {"schedule": "cosine", "patience": 0, "batch_size": 64, "units": 16}
    return lambda method, **options: cbmzoo.train(
        method, "hidden", epochs=12, options=steady | options
    )


def test_intcem_learns_to_ask_for_the_concept_that_matters(train):
    run = train("intcem", embedding=8)
    curves = cbmzoo.intervene(run.model, policies=["learned", "random"])["curves"]
    assert curves["learned"][1] > 0.95
    assert curves["random"][1] < 0.7


def test_a_correction_moves_a_correlated_concept_in_scbm_and_not_in_cbm(train):
    def moved(model):
        low, high = (model.predict([[0, 0]], {"c6": state})[0].concepts for state in "01")
        return [high[name]["1"] - low[name]["1"] for name in ("c0", "c1")]

    twin, unrelated = moved(train("scbm").model)
    assert twin > 0.5
    assert abs(unrelated) < 0.2
    assert moved(train("cbm").model) == [0, 0]


@torch.no_grad()
def test_scbm_draws_the_other_logits_from_the_conditional_gaussian():
    torch.manual_seed(0)
    head = GaussianHead(3, States([2, 3]), samples=4096, training_samples=1)
    head.spread.normal_(std=0.2)
    mean, factor = torch.randn(1, 5), head.factor()
    covariance, prior = factor @ factor.T, mean[:, None] + head.normal @ factor.T
    drawn = head._conditioned(prior, mean, torch.tensor([[1, -1]]), covariance)[0]
    move = drawn[0, :2] - mean[0, :2]
    assert move[0] < 0 < move[1]
    assert (
        move @ covariance[:2, :2].inverse() @ move <= 9.22
    )  # The 99% point of chi-squared, 2 d.f.
    slope = covariance[2:, :2] @ covariance[:2, :2].inverse()
    torch.testing.assert_close(drawn[:, 2:].mean(0), mean[0, 2:] + slope @ move, atol=0.01, rtol=0)
    expected = covariance[2:, 2:] - slope @ covariance[:2, 2:]
    torch.testing.assert_close(drawn[:, 2:].T.cov(), expected, atol=0.05, rtol=0.1)


def test_pcbms_probes_are_balanced_logistic_regressions_on_the_known_cases():
    torch.manual_seed(0)
    features = torch.randn(300, 4) + 2
    concepts = (features[:, :1] + 0.5 * torch.randn(300, 1) > 3).long()
    concepts[:50] = -1
    head = ProbeHead(4, States([3]), Pcbm(probe_c=0.1))
    head.fit(Batch(features, concepts, concepts[:, 0]))
    theirs = LogisticRegression(alpha=10, class_weight="balanced", tol=1e-8).fit(
        features[50:], concepts[50:, 0]
    )
    distances = theirs.decision_function(features) / np.linalg.norm(theirs.coef_)
    np.testing.assert_allclose(head.scores(features)[:, 1], distances, atol=0.01)
    assert not head.scores(features)[:, 2].any(), "no case has the third state"


def test_pcbm_leaves_its_black_box_alone_and_only_the_residual_bypasses_the_concepts(train):
    plain, hybrid = train("pcbm"), train("pcbm", residual=True)
    ours, theirs = (run.model.network.state_dict() for run in (plain, hybrid))
    assert all(torch.equal(ours[name], theirs[name]) for name in ours if "label_head" not in name)
    everything = dict.fromkeys(plain.model.schema.names, "1")
    answers = [
        [p.probabilities for p in r.model.predict([[0, 0], [1, 1]], everything)]
        for r in (plain, hybrid)
    ]
    assert answers[0][0] == answers[0][1]
    assert answers[1][0] != answers[1][1]


@pytest.mark.parametrize("options", [{}, {"training": "independent"}])
def test_a_sparse_head_conforms_and_keeps_the_concepts_that_decide(options):
    for check in cbmzoo.testing.METHOD_CHECKS:
        check(Cbm(nec=2, **options))
    chosen = vectors.data(*vectors.cohort(300, 20, noise=0.3))
    run = cbmzoo.train("cbm", chosen, options={"nec": 2, **options}, epochs=20)
    effects = {
        one.name: one.effect for one in cbmzoo.explain(run.folder, chosen.embeddings[0]).concepts
    }
    assert (effects["luck"], run.metrics.test.corrected_accuracy) == (pytest.approx(0, abs=1e-6), 1)
    assert run.model.network.label_head.kept.tolist() == [[1, 0, 1]] * 2


def test_mixcem_reads_the_global_embeddings_alone_where_it_is_unsure():
    options = MixCem(embedding=3, corrected_residual=1)
    head, features = MixingHead(4, States([2, 3]), options).eval(), torch.randn(6, 4)
    known = torch.tensor([[1, -1]] * 6)
    residuals, log_probs = head.embed_states(features)
    entropy = torch.distributions.Categorical(logits=log_probs[:, :2]).entropy() / np.log(2)
    expected = head.globals[1] + 0.5 * (1 - entropy[:, None]) * residuals[:, 1]
    torch.testing.assert_close(head(features, known).code[:, 0, :3], expected)
    torch.nn.init.zeros_(head.scorer.weight)
    torch.testing.assert_close(head(features, known).code[:, 0, :3], head.globals[1].expand(6, 3))
