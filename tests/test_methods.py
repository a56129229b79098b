"""Each method against its definition."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.nn import functional

import cbmzoo
from cbmzoo.nn import Batch, Network, States
from cbmzoo.nn.joint import reveal
from cbmzoo.schema import Concept, Schema
from cbmzoo_plugins.methods.ar import Ar
from cbmzoo_plugins.methods.cbm import Cbm
from cbmzoo_plugins.methods.cem import Cem
from cbmzoo_plugins.methods.coop import Coop, orthogonality
from conftest import same_weights

SIZES = [2, 3, 2, 4]
SCHEMA = Schema(
    concepts=tuple(Concept(name=f"c{g}", states=tuple("abcd"[:n])) for g, n in enumerate(SIZES)),
    classes=("x", "y", "z"),
)
WITH_CONCEPTS = [
    Cbm(),
    Cbm(bottleneck="sigmoid"),
    Cbm(bottleneck="logit"),
    Cbm(training="sequential"),
    Cbm(training="independent"),
    Cem(),
    Ar(),
    Coop(),
    Coop(orthogonality_weight=1, orthogonality_by="concepts"),
]
every_variant = pytest.mark.parametrize("method", WITH_CONCEPTS, ids=range(len(WITH_CONCEPTS)))


def build(method):
    torch.manual_seed(0)
    concept_head, label_head, strategy = method.build(SCHEMA, 6)
    identity = torch.nn.Identity()
    return Network(identity, identity, concept_head, label_head).eval(), strategy


def batch(rows=8):
    concepts = torch.stack([torch.randint(size, (rows,)) for size in SIZES], dim=1)
    return Batch(torch.randn(rows, 6), concepts, torch.randint(3, (rows,)))


def nothing_known(rows):
    return torch.full((rows, len(SIZES)), -1)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.sampled_from([1, 30, 1e4]))
def test_softmax_and_loss_per_concept_agree_with_torch(sizes, scale):
    torch.manual_seed(0)
    states, logits = States(sizes), scale * torch.randn(5, sum(sizes))
    targets = torch.stack([torch.randint(-1, size, (5,)) for size in sizes], dim=1)
    blocks = logits.split(sizes, dim=1)
    expected = torch.cat([block.log_softmax(1) for block in blocks], dim=1)
    torch.testing.assert_close(states.log_softmax(logits), expected)
    loss = sum(
        functional.cross_entropy(block, target, ignore_index=-1, reduction="sum")
        for block, target in zip(blocks, targets.T, strict=True)
    )
    torch.testing.assert_close(states.nll(expected, targets), loss / 5)


@every_variant
def test_a_correction_is_certain_and_probabilities_sum_to_one(method):
    network, _ = build(method)
    known = torch.tensor([[-1, 2, -1, -1], [1, -1, -1, 0], [-1, -1, -1, -1]])
    bottleneck = network.concept_head(torch.randn(3, 6), known)
    blocks = bottleneck.probs.split(SIZES, dim=1)
    assert blocks[1][0].tolist() == [0, 0, 1]
    assert blocks[3][1].tolist() == [1, 0, 0, 0]
    for block in [*blocks, network.diagnose(bottleneck).exp()]:
        torch.testing.assert_close(block.sum(1), torch.ones(3))


@every_variant
def test_an_unknown_concept_adds_nothing_to_the_concept_loss(method):
    network, _ = build(method)
    head, (features, concepts, *_) = network.concept_head, batch()
    assert head.loss(features, nothing_known(8)) == 0
    half = concepts.clone()
    half[4:] = -1
    torch.testing.assert_close(head.loss(features, half), head.loss(features[:4], concepts[:4]) / 2)
    together = head.forward_with_loss(features, concepts, half)[1]
    torch.testing.assert_close(together, head.loss(features, half))


@pytest.mark.parametrize("method", [Cbm(), Cbm(bottleneck="logit"), Ar()], ids=range(3))
def test_an_unknown_concept_sends_no_gradient_to_its_own_outputs(method):
    head = build(method)[0].concept_head
    features, concepts, *_ = batch()
    concepts[:, 1] = -1
    head.loss(features, concepts).backward()
    moved = (head.output if isinstance(method, Ar) else head.linear).weight.grad.abs().sum(1) > 0
    assert moved.tolist() == [True] * 2 + [False] * 3 + [True] * 6


@every_variant
def test_every_stage_copes_with_no_known_concept(method):
    network, strategy = build(method)
    for stage in strategy.stages(network):
        losses = stage.loss(batch()._replace(concepts=nothing_known(8)))
        assert all(loss.isfinite() for loss in losses.values())
        assert losses.get("concept", 0) == losses.get("orthogonality", 0) == 0


def test_reveal_shows_true_states_at_its_rate_and_never_an_unknown_one():
    torch.manual_seed(0)
    concepts = torch.randint(-1, 3, (5000, 4))
    known = reveal(concepts, 0.25)
    assert ((known == concepts) | (known == -1)).all()
    assert (known >= 0).sum() / (concepts >= 0).sum() == pytest.approx(0.25, abs=0.015)


def test_cem_reveals_in_training_only_and_scores_its_own_predictions():
    network, strategy = build(Cem(reveal=1.0))
    rows, (stage,) = batch(), strategy.stages(network)
    training = stage.loss(rows)
    strategy.eval()
    validation = stage.loss(rows)
    for losses, known in [(training, rows.concepts), (validation, nothing_known(8))]:
        bottleneck = network.concept_head(rows.features, known)
        assert losses["label"] == network.label_loss(bottleneck, rows.labels)
    assert training["concept"] == validation["concept"] > 0


def test_cem_mixes_state_embeddings_by_their_probabilities():
    head, features = build(Cem())[0].concept_head, torch.randn(1, 6)
    free = head(features, nothing_known(1))
    own = [head(features, torch.tensor([[-1, s, -1, -1]])).code[0, 0] for s in range(3)]
    mixed = sum(p * code for p, code in zip(free.probs[0, 2:5], own, strict=True))
    torch.testing.assert_close(free.code[0, 0], mixed)
    changed = (own[0] != own[1]).nonzero().flatten()
    assert changed.tolist() == list(range(64))[head.slices[1]]


def enumerate_ar(network, features, known):
    """Exact posteriors of states and classes, summing over all 48 concept vectors."""
    head = network.concept_head
    vectors = torch.tensor(list(itertools.product(*map(range, SIZES))))
    joint = torch.stack([(-head.loss(features, vector[None])).exp() for vector in vectors])
    assert joint.sum() == pytest.approx(1, abs=1e-5)
    posterior = joint * ((vectors == known) | (known < 0)).all(1)
    posterior /= posterior.sum()
    codes = torch.cat(
        [functional.one_hot(vectors[:, g], n) for g, n in enumerate(SIZES)], 1
    ).float()
    return posterior @ codes, posterior @ network.label_head(codes - 0.5).softmax(1)


def strongly_coupled_ar(samples):
    network, _ = build(Ar(samples=samples))
    network.requires_grad_(False)
    network.concept_head.from_earlier.weight *= 6
    network.label_head.layers[-1].weight *= 12
    return network, torch.randn(1, 6)


@pytest.mark.parametrize(
    "known", [[-1, -1, -1, -1], [1, -1, -1, -1], [-1, -1, -1, 2], [-1, 0, 1, -1], [0, 2, 1, 3]]
)
@pytest.mark.parametrize(("samples", "tolerance"), [(16384, 0.003), (256, 0.04)])
def test_ar_agrees_with_exact_enumeration(known, samples, tolerance):
    network, features = strongly_coupled_ar(samples)
    states, classes = enumerate_ar(network, features, torch.tensor(known))
    bottleneck = network.concept_head(features, torch.tensor([known]))
    torch.testing.assert_close(bottleneck.probs[0], states, atol=tolerance, rtol=0)
    torch.testing.assert_close(
        network.diagnose(bottleneck)[0].exp(), classes, atol=tolerance, rtol=0
    )


def test_ar_lets_a_late_correction_move_earlier_concepts():
    network, features = strongly_coupled_ar(256)
    before, after = (
        network.concept_head(features, torch.tensor([[-1, -1, -1, last]])).probs[0, :7]
        for last in (-1, 2)
    )
    assert (before - after).abs().max() > 0.1


def test_ar_fills_in_an_unknown_concept_from_its_posterior():
    network, features = strongly_coupled_ar(1)
    known = torch.tensor([0, -1, 1, 2])
    drawn = network.concept_head.fill_in(features.expand(4000, -1), known.expand(4000, -1))
    exact = enumerate_ar(network, features, known)[0]
    torch.testing.assert_close(drawn.mean(0), exact, atol=0.05, rtol=0)


def test_no_label_gradient_reaches_the_features_of_ar():
    network, strategy = build(Ar())
    rows = batch()
    rows.features.requires_grad_(True)
    strategy.stages(network)[0].loss(rows)["label"].backward()
    assert rows.features.grad is None


@pytest.mark.parametrize("finetune", [False, True])
def test_coop_is_joint_cbm_exactly_when_its_auxiliary_weight_is_zero(quick, pictures, finetune):
    shared = {"finetune": finetune, "epochs": 2}
    cbm = quick("cbm", options={"dropout": 0.3}, **shared)
    assert same_weights(cbm, quick("coop", options={"dropout": 0.3, "aux_weight": 0}, **shared))
    coop = quick("coop", options={"dropout": 0.3}, **shared)
    ours, theirs = (run.model.predict(pictures[0])[0].concepts["dots"] for run in (coop, cbm))
    assert ours["present"] != pytest.approx(theirs["present"], abs=1e-4)


def test_the_diagnosis_of_coop_depends_on_the_concepts_alone(runs, pictures):
    model = runs["coop"].model
    everything = {concept.name: concept.states[0] for concept in model.schema.concepts}
    first, second = model.predict(pictures[:2], everything)
    assert first.probabilities == second.probabilities
    # Without corrections too, the concepts are enough to rebuild the diagnosis.
    model = cbmzoo.load(runs["coop"].folder)
    model = model.with_config(calibration=None, conditions=None)
    (plain,) = model.predict(pictures[0])
    reported = torch.tensor([p for states in plain.concepts.values() for p in states.values()])
    weights = load_file(runs["coop"].folder / "model.safetensors")
    logits = weights["label_head.layers.0.weight"] @ reported + weights["label_head.layers.0.bias"]
    logits /= model.config.temperature
    assert logits.softmax(0).tolist() == pytest.approx(list(plain.probabilities.values()), abs=1e-6)
    assert weights.keys() == load_file(runs["cbm"].folder / "model.safetensors").keys()


def test_orthogonality_in_closed_form():
    features = torch.tensor([[2.0, 0], [1, 1], [0, 3], [5, -7]])
    root_half = 0.5**0.5
    values = torch.tensor([[0, 0, -1], [0, 0, -1], [1, 0, -1], [-1, -1, 0]])
    expected = [1 - root_half + 0.5 * root_half / 2, 1 - 2 * root_half / 3, 0]
    assert orthogonality(features, values).tolist() == pytest.approx(expected)


def test_the_orthogonality_option_changes_training(quick, runs):
    assert not same_weights(runs["coop"], quick("coop", options={"orthogonality_weight": 1}))


def test_the_summed_loss_is_the_papers_formula():
    method = Coop(bottleneck="logit", concept_weight=0.01, concept_reduction="sum", aux_weight=0.5)
    (network, strategy), (features, concepts, labels, _) = build(method), batch()
    logits = network.concept_head.linear(features)
    bits = torch.cat(
        [functional.one_hot(concepts[:, g], n) for g, n in enumerate(SIZES)], 1
    ).float()
    expected = (
        functional.cross_entropy(network.label_head(logits), labels)
        + 0.5 * functional.cross_entropy(strategy.auxiliary(features), labels)
        + 0.01 * sum(map(functional.binary_cross_entropy_with_logits, logits.T, bits.T))
    ) / (1 + 0.01 * 11)
    losses = strategy.stages(network)[0].loss(Batch(features, concepts, labels))
    torch.testing.assert_close(sum(losses.values()), expected)


@pytest.mark.parametrize("training", ["joint", "sequential"])
def test_logit_corrections_are_percentiles_of_the_training_part(quick, training):
    run = quick("cbm", options={"bottleneck": "logit", "training": training, "probes": False})
    network = run.model.network
    features = network.neck(run.model.encoder.encode(run.split.train.inputs))
    logits = network.concept_head.linear(features)
    code = network.concept_head(features[:1], torch.tensor([[1, -1, -1, -1, -1]])).code[0, 0]
    expected = [logits[:, 0].quantile(0.05), logits[:, 1].quantile(0.95), *logits[0, 2:]]
    torch.testing.assert_close(code, torch.stack(expected))


def test_two_stage_training_shares_the_concepts_and_differs_in_the_label_head(quick):
    sequential, independent = (
        quick("cbm", options={"training": way}).model.network.state_dict()
        for way in ("sequential", "independent")
    )
    for name in sequential:
        assert torch.equal(sequential[name], independent[name]) != name.startswith("label_head")


@pytest.mark.parametrize(("training", "sees_image"), [("sequential", True), ("independent", False)])
def test_what_the_second_stage_reads(training, sees_image):
    network, strategy = build(Cbm(training=training))
    loss, rows = strategy.stages(network)[1].loss, batch()
    assert (loss(rows) != loss(rows._replace(features=-rows.features))) == sees_image
    assert (loss(rows) != loss(rows._replace(concepts=rows.concepts * 0))) != sees_image
