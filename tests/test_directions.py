"""A correction never moves the diagnosis against a declared direction."""

import json
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, special
from sklearn.isotonic import isotonic_regression

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo._helpers import graphs
from cbmzoo.model.calibration import Calibration
from cbmzoo.model.conditions import Scaling
from cbmzoo.nn.features import Features
from cbmzoo.plugins import Entry
from cbmzoo_plugins.methods.cbm import Cbm, LinearHead
from cbmzoo_plugins.methods.weight_limits import WeightLimits, projected
from contrary import DECLARED, STATES, as_data, contrary
from reviewing import ME, act, session_of

OF_THREE = [*DECLARED, "odd:shape=round", "odd:spot=no", "odd:halo"]
RANKS = {
    "ill:halo": [0, 1],
    "ill:shape=irregular": [1, 0, 0],
    "ill:grade": [0, 1, 2, 3],
    "odd:shape=round": [0, 0, 1],
    "odd:spot=no": [1, 0],
    "odd:halo": [0, 1],
}
ROUNDING = 2e-6
FROM_TRUTH = {"probes": False, "width": 0, "dropout": 0, "training": "independent", "lr": 0.03}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Runs on the contrary cases, by their method and their number of classes."""

    def train(method, classes, **options):
        data = as_data(contrary(classes), suggests=DECLARED if classes == 2 else OF_THREE)
        data = replace(data, given="age") if method == "cbm" else data
        out = tmp_path_factory.mktemp("directions") / "run"
        return cbmzoo.train(method, data, positive="ill", epochs=6, options=options, out=out)

    return {
        "coop": train("coop", 2),
        "cbm": train("cbm", 3, probes=False, training="independent"),
        "cem": train("cem", 2, probes=False),
    }


def worst_move(diagnose, model, declared, seed=0, count=60):
    """How far a correction goes the wrong way at most, in random cases with random corrections."""
    rng, schema, worst = np.random.default_rng(seed), model.schema, 0
    vectors = rng.normal(size=(count, 11)) * rng.choice([0.3, 1, 5, 40], (count, 1))
    ages = np.where(rng.random((count, 1)) < 0.3, np.nan, rng.uniform(20, 90, (count, 1)))
    known = np.where(rng.random((count, 4)) < 0.5, rng.integers(schema.sizes, size=(count, 4)), -1)
    for text in declared:
        label, concept = text.partition("=")[0].split(":")
        ranks, risks = RANKS[text], []
        for state in [*range(len(ranks)), -1]:
            entered = np.where(np.array(schema.names) == concept, state, known)
            classes = diagnose(vectors.astype("f4"), ages[:, : len(schema.given)], entered)
            risks.append(classes[:, schema.classes.index(label)])
        ranks = [*ranks, 0.5] if len(ranks) == 2 else ranks  # No answer lies between no and yes.
        for higher, lower in permutations(range(len(ranks)), 2):
            if ranks[higher] > ranks[lower]:
                worst = max(worst, (risks[lower] - risks[higher]).max())
    return worst


def in_python(model):
    def diagnose(vectors, ages, known):
        features = replace(Features.plain(torch.tensor(vectors)), given=torch.tensor(ages).float())
        return model.from_features(features, known).classes

    return diagnose


@pytest.mark.parametrize(("method", "declared"), [("coop", DECLARED), ("cbm", OF_THREE)])
def test_a_saved_model_and_its_export_keep_to_the_declarations(trained, method, declared):
    model = cbmzoo.load(trained[method].folder)
    assert worst_move(in_python(model), model, declared, count=500) < ROUNDING
    session = graphs.onnx_session(cbmzoo.export(model, "model.onnx").file.read_bytes())

    def exported(vectors, ages, known):
        inputs = {"vector": vectors, "known": known, "given": ages.astype("f4")}
        names = [entry.name for entry in session.get_inputs()]
        rows = ({name: inputs[name][[row]] for name in names} for row in range(len(known)))
        return np.concatenate([session.run(["diagnosis"], row)[0] for row in rows])

    assert worst_move(exported, model, declared) < ROUNDING
    assert json.loads(session.get_modelmeta().custom_metadata_map["directions_guaranteed"])
    counts = trained[method].metrics.test.single_corrections
    assert (counts.guaranteed, counts.wrong_way, counts.wrong_way_share) == (True, 0, 0)


def test_a_model_without_the_guarantee_fails_that_check(trained):
    model = trained["cem"].model
    assert worst_move(in_python(model), model, DECLARED) > 0.05


@pytest.mark.parametrize(("method", "declared"), [("coop", DECLARED), ("cbm", OF_THREE)])
@pytest.mark.parametrize("seed", range(8))
def test_the_guarantee_holds_for_any_weights_and_calibration(trained, method, declared, seed):
    rng, model = np.random.default_rng(seed), cbmzoo.load(trained[method].folder)
    head, classes = model.network.label_head, len(model.schema.classes)
    for weight in head.parameters():
        weight.copy_(torch.tensor(rng.normal(0, 2, weight.shape)))
    head.prepare(trained[method].split.train)
    calibration = Calibration(
        gain=rng.uniform(1, 4),
        sharpening=rng.uniform(1, 5),
        usual_states=[rng.random(size).tolist() for size in model.schema.sizes],
    )
    conditions = model.config.conditions
    fitted = [
        condition.model_copy(
            update={
                "scaling": Scaling(images=rng.uniform(0.1, 2), intercepts=rng.normal(size=classes)),
                "concept_temperatures": rng.uniform(0.3, 3, 4).tolist(),
            }
        )
        for condition in conditions.fitted
    ]
    conditions = conditions.model_copy(update={"fitted": fitted})
    model = model.with_config(calibration=calibration, conditions=conditions)
    assert worst_move(in_python(model), model, declared, seed, count=200) < 1e-5


def test_the_weights_of_a_scale_move_to_their_isotonic_regression():
    rng = np.random.default_rng(0)
    weights, patients = rng.normal(size=(1, 9)), rng.integers(1, 50, 9)
    rising = np.diff(np.eye(9), axis=0)
    expected = isotonic_regression(weights[0], sample_weight=patients)
    assert projected(weights, rising, patients)[0] == pytest.approx(expected)


def test_a_step_whose_projection_fails_is_not_taken(trained, monkeypatch):
    limits = WeightLimits(trained["cbm"].split.train)
    first, second = np.random.default_rng(0).normal(size=(2, 3, 11))
    accepted = limits.nearest(first).copy()
    monkeypatch.setattr(optimize, "nnls", lambda normals, *_, **__: [np.zeros(normals.shape[1])])
    weights = limits.nearest(second)
    assert min((matrix @ weights[:, s].ravel()).min() for s, matrix in limits.inequalities) > -1e-9
    assert (weights[:, 5:9] == accepted[:, 5:9]).all()


def test_confirming_a_state_does_less_the_surer_it_is_shown(trained):
    model = trained["coop"].model
    vectors = torch.randn(3000, 11, generator=torch.Generator().manual_seed(0)) * 3
    plain = model.from_features(features := Features.plain(vectors))
    for position, (_, shown) in enumerate(plain.concepts):
        known = np.where(np.arange(4) == position, shown.argmax(1)[:, None], -1)
        moved = np.abs(model.from_features(features, known).classes - plain.classes).max(1)
        assert (shown.max(1) > 0.99).any()
        assert (moved <= 3 * (1 - shown.max(1)) + ROUNDING).all()


def effect_of(run, concept, state):
    wanted = concept, state, "ill"
    effects = cbmzoo.explain(run.model).effects
    return next(e for e in effects if (e.concept, e.state, e.diagnosis) == wanted)


def yes_or_no(ill, **findings):
    columns = {name: np.where(present, "yes", "no") for name, present in findings.items()}
    return pd.DataFrame(columns).assign(dx=np.where(ill, "ill", "well"))


@pytest.mark.parametrize(("within_strata", "opposes"), [(-0.6, False), (-2.5, True)])
def test_an_effect_opposes_a_clear_association_only_with_clear_support(within_strata, opposes):
    # Simpson's paradox: `echo` goes with `mass`, and so with the disease, though it speaks against.
    rng = np.random.default_rng(3)
    mass = rng.random(600) < 0.5
    echo = mass ^ (rng.random(600) < 0.15)
    ill = rng.random(600) < special.expit(4.5 * mass + within_strata * echo - 1.5)
    data = as_data(yes_or_no(ill, mass=mass, echo=echo), noise=0.1)
    echo = effect_of(cbmzoo.train("cbm", data, epochs=5, options=FROM_TRUTH), "echo", "yes")
    assert echo.low > 0
    assert echo.effect < -0.05 if opposes else echo.effect >= 0
    free = cbmzoo.train("cbm", data, epochs=5, options=FROM_TRUTH | {"constrained": False})
    assert effect_of(free, "echo", "yes").effect < -0.02


def test_a_handful_of_patients_give_a_state_no_large_effect():
    rng = np.random.default_rng(0)
    mass, rare = rng.random(300) < 0.3, np.arange(300) < 5
    ill = rare | (rng.random(300) < np.where(mass, 0.8, 0.15))
    data = as_data(yes_or_no(ill, mass=mass, rare=rare), noise=0.1)
    bounded, free = (
        cbmzoo.train("cbm", data, epochs=5, options=FROM_TRUTH | {"constrained": constrained})
        for constrained in (True, False)
    )
    assert effect_of(bounded, "rare", "yes").effect < 0.1
    assert effect_of(free, "rare", "yes").effect > 0.3
    assert effect_of(bounded, "mass", "yes").effect > 0.4


def test_the_counts_are_those_of_trying_each_correction(trained):
    run = trained["cem"]
    model, test, wrong_way, turned = run.model, run.split.test, 0, 0
    plain, names = model.predict(test.vectors), model.schema.classes
    truths = [model.schema.decode(row) for row in test.concepts]
    right = np.array([p.label == names[y] for p, y in zip(plain, test.labels, strict=True)])
    for concept, states in STATES.items():
        tried = {state: model.predict(test.vectors, {concept: state}) for state in states}
        true = [tried[truth[concept]][row] for row, truth in enumerate(truths)]
        turned |= right != [p.label == names[y] for p, y in zip(true, test.labels, strict=True)]
        ranks = next((RANKS[text] for text in DECLARED if concept in text), None)
        for row, truth in enumerate(truths if ranks else ()):
            rank, risk = ranks[states.index(truth[concept])], true[row].probabilities["ill"]
            others = [(r, tried[s][row]) for r, s in zip(ranks, states, strict=True)]
            if ranks.count(rank) == 1 and rank in (0, max(ranks)):
                others.append((0.5, plain[row]))
            moves = [np.sign(rank - r) * (risk - p.probabilities["ill"]) for r, p in others]
            wrong_way += min(moves) < -1e-5
    counts = run.metrics.test.single_corrections
    assert counts == {
        "n": 4 * len(test),
        "declared": 3 * len(test),
        "wrong_way": wrong_way,
        "wrong_way_share": wrong_way / (3 * len(test)),
        "right": right.sum(),
        "spoiled": (turned & right).sum(),
        "wrong": (~right).sum(),
        "mended": (turned & ~right).sum(),
        "guaranteed": False,
    }
    assert min(wrong_way, counts.spoiled, counts.mended) > 0


def test_cards_and_effects_say_what_is_declared_and_guaranteed(trained, command):
    cards = {name: (run.folder / "README.md").read_text() for name, run in trained.items()}
    assert "It is guaranteed" in cards["coop"]
    assert "| shape | irregular | ill |" in cards["coop"]
    assert "gives no guarantee" in cards["cem"]
    assert f"{trained['cem'].metrics.test.single_corrections.wrong_way} of 144" in cards["cem"]
    halo, kept = (effect_of(trained[name], "halo", "yes") for name in ("cem", "coop"))
    assert (halo.declared, halo.against_declaration) == ("for", True)
    assert (kept.declared, kept.against_declaration, kept.effect) == ("for", False, 0)
    assert effect_of(trained["coop"], "halo", "no").declared == "against"
    assert effect_of(trained["coop"], "shape", "oval").declared is None
    assert effect_of(trained["coop"], "grade", "mild").declared == "higher is for"
    assert "for (data disagrees)" in command("explain", trained["coop"].folder).out
    assert "for (NOT KEPT)" in command("explain", trained["cem"].folder).out


@pytest.mark.parametrize(
    "options", [{"label_hidden": 4}, {"nec": 1}, {"bottleneck": "sigmoid"}, {"constrained": False}]
)
def test_another_head_trains_without_the_guarantee(options):
    data = as_data(contrary(), suggests=DECLARED)
    run = cbmzoo.train("coop", data, epochs=1, options=options | {"probes": False})
    assert not run.metrics.test.single_corrections.guaranteed
    assert "gives no guarantee" in run.model.notes[-1]


def test_a_plugins_own_concept_head_is_read_as_it_was_trained(register):
    class Hard(LinearHead):
        def bottleneck(self, scores, known):
            soft = super().bottleneck(scores, known)
            return replace(soft, code=self.states.hardened(soft.probs)[:, None])

    class Method(Cbm):
        def heads(self, schema, features):
            concept_head, label_head = super().heads(schema, features)
            return Hard(features, concept_head.states), label_head

    register(methods=[Entry("hard", "Hard concepts", Method)])
    data = as_data(contrary(), suggests=DECLARED)
    run = cbmzoo.train("hard", data, epochs=1, options={"probes": False})
    assert "gives no guarantee" in run.model.notes[-1]
    assert len(np.unique(run.tested.predictions.classes[:, 0].round(5))) <= 2 * 3 * 4 * 2


def test_every_effect_is_about_the_positive_class(trained):
    run, signs = trained["coop"], set()
    for vector in run.split.test.vectors:
        explanation = cbmzoo.explain(run.model, vector[None], {"grade": "none"})
        signs.add((explanation.label, explanation.effects_on, explanation.concepts[2].effect < 0))
    assert signs == {("ill", "ill", True), ("well", "ill", True)}


def test_the_page_keeps_to_a_declaration_whichever_way_the_data_points(quick, small):
    moves = []
    for state in ("present", "absent"):
        data = replace(small, suggests=f"malignant:dots={state}")
        session = session_of(quick(data=data, positive="malignant").model, folder=state)
        for key in list(session.offered)[:6]:
            before = session.view(key, ME)["explanation"]["probabilities"]["malignant"]
            after = act(session, key, concepts={"dots": state})["explanation"]
            assert after["effects_on"] == "malignant"
            moves.append(after["probabilities"]["malignant"] - before)
    assert min(moves) > -ROUNDING
    assert max(moves) > 100 * ROUNDING


def test_a_run_that_diverges_says_so():
    data = as_data(contrary(), suggests=DECLARED)
    with pytest.raises(CbmzooError, match="not finite"):
        cbmzoo.train("cbm", data, options={"probes": False, "lr": 1e30, "label_lr_scale": 1e8})


def test_evaluate_measures_a_model_against_directions_that_it_was_not_given(trained):
    run = trained["coop"]
    data = as_data(contrary(), suggests="well:spot")
    counts = cbmzoo.evaluate(run.folder, data).test.single_corrections
    assert (counts.declared, counts.wrong_way, counts.guaranteed) == (4 * 48, 48, False)


def test_a_report_sets_methods_with_and_without_the_guarantee_side_by_side():
    data = as_data(contrary(), suggests=DECLARED)
    options = {"probes": False}
    done = cbmzoo.compare(["standard", "cem", "coop"], data, repeats=2, epochs=2, options=options)
    counts = {name: scores.single_corrections for name, scores in done.results.methods.items()}
    assert (counts["standard"], counts["coop"].wrong_way, counts["cem"].declared) == (None, 0, 288)
    report = (done.folder / "report.html").read_text()
    assert "With coop, it is guaranteed" in report
    assert "cem gives no guarantee" in report
    assert f"{counts['cem'].wrong_way} of 288" in report
    assert "--suggests ill:halo" in done.results.command
