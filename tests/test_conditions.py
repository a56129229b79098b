"""A threshold, the calibration and the candidates hold without a given input, mask or image."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.finishing.conditions import _given_subsets, best_scaling
from cbmzoo.finishing.thresholds import fitted_decision
from cbmzoo.model.decision import Aim, Decision
from cbmzoo.nn.features import MASKED, MISSING, PLAIN
from cbmzoo.schema import Given
from cbmzoo.training import job
from conftest import write_rows
from lesions import lesion_data, make_lesions

FORMAT_2 = Path(__file__).parent / "released" / "0.2.0" / "run"
AIM = {"positive": "malignant", "sensitivity": 0.9}
TINY = {"recipe": "demo", "finetune": False, "options": {"size": 32, "channels": 2, "width": 8}}


def patients(count, seed=0):
    """A fifth are malignant. Their age tells much, their PSA a little, and their vectors some."""
    rng = np.random.default_rng(seed)
    malignant = rng.random(count) < 0.2
    irregular = rng.normal(2 * malignant - 1) > 0
    frame = pd.DataFrame(
        {
            "dx": np.where(malignant, "malignant", "benign"),
            "shape": np.where(irregular, "irregular", "oval"),
            "age": rng.normal(48 + 20 * malignant, 9).round(),
            "psa": rng.lognormal(1 + 0.5 * malignant, 0.6).round(1),
        }
    )
    return frame, (rng.normal(size=(count, 20)) + 0.5 * irregular[:, None]).astype("f4")


def train_on(frame, vectors, method="coop", **more):
    given = [name for name in frame if name not in ("dx", "shape")]
    data = cbmzoo.Data(frame, embeddings=vectors, label="dx", concepts=["shape"], given=given)
    return cbmzoo.train(method, data, **AIM | {"epochs": 12} | more)


def two_images(rows):
    write_rows("lesions.csv", [row | {"second outline": row["outline"]} for row in rows])
    return lesion_data(image=["file", "second"], mask=["outline", "second outline"])


def assert_promises_hold(predictions, labels):
    """The bounds allow for the luck of about 100 held-out cancers, and of the new cases."""
    malignant, risk = np.asarray(labels) == "malignant", predictions.classes[:, 1]
    assert 0.82 < (predictions.decided[malignant] == 1).mean() < 0.98
    assert predictions.candidates[np.arange(len(risk)), malignant * 1].mean() > 0.85
    assert risk.mean() == pytest.approx(malignant.mean(), abs=0.04)
    slope = LogisticRegression().fit(special.logit(risk)[:, None], malignant).coef_[0, 0]
    assert 0.6 < slope < 1.5


@pytest.fixture(scope="module")
def with_age(tmp_path_factory):
    return train_on(*patients(700), out=tmp_path_factory.mktemp("age") / "run").folder


@pytest.mark.parametrize("given", [["age", "psa"], ["age"], ["psa"], []])
def test_the_promises_hold_with_any_of_the_given_inputs(with_age, given):
    frame, vectors = patients(1200, seed=1)
    assert_promises_hold(cbmzoo.predict(with_age, vectors, given=frame[given]), frame.dx)


def test_each_case_has_its_own_threshold_in_every_output(with_age):
    frame, vectors = patients(40, seed=1)
    frame.loc[::2, "age"] = None
    model, given = cbmzoo.load(with_age), frame[["age", "psa"]]
    predictions = cbmzoo.predict(model, vectors, given=given)
    table = predictions.to_frame()
    thresholds = table["threshold(malignant)"]
    assert (thresholds[::2].nunique(), thresholds[1::2].nunique(), thresholds.nunique()) == (
        1,
        1,
        2,
    )
    assert list(table.predicted == "malignant") == list(table["p(malignant)"] >= thresholds)
    assert "without one or more of 'age', 'psa' has its own threshold" in model.notes[1]

    session = onnxruntime.InferenceSession(cbmzoo.export(model, "model.onnx").file)
    for row, prediction in enumerate(predictions):
        explained = cbmzoo.explain(model, vectors[row], given=given.iloc[row].to_dict())
        assert explained.threshold == prediction.threshold == {"malignant": thresholds[row]}
        assert explained.label == explained.before.label == prediction.label
        fed = {"vector": vectors[[row]], "known": [[-1]], "given": given.to_numpy("f4")[[row]]}
        diagnosis, threshold = session.run(["diagnosis", "threshold"], fed)
        assert (diagnosis[0, 1], threshold[0]) == pytest.approx(
            (prediction.probabilities["malignant"], thresholds[row]), abs=1e-4
        )


@pytest.mark.parametrize("age", [16436, -9, 999])
def test_a_given_number_far_from_those_of_training_is_that_cases_error(with_age, age):
    frame, vectors = patients(3, seed=1)
    frame["age"] = [19, age, 91]
    predictions = cbmzoo.predict(with_age, cbmzoo.Data(frame, embeddings=vectors))
    assert list(predictions.errors) == [1]
    assert f"'age' is {age}, far from any in training" in predictions.errors[1]
    with pytest.raises(CbmzooError, match="Check its unit"):
        cbmzoo.explain(with_age, vectors[0], given={"age": age})
    scored = cbmzoo.evaluate(with_age, cbmzoo.Data(frame, embeddings=vectors, keep=str(age)))
    assert list(scored.predictions.given["age"]).count("") == 1


@pytest.mark.parametrize(
    ("cells", "limits"),
    [
        (["31", "55", "84", ""], (0, 130)),
        (["0.4", "3", "48"], (0, 770)),
        (["-2.5", "0.1", "1.5"], (-5, 4)),
        (["1.52", "1.7", "1.93"], (1.3, 2.2)),
        (["7", "7"], None),
        ([*map(str, range(30, 81)), "540", "20000"], (0, 120)),
    ],
)
def test_a_given_numbers_limits_are_wide_and_round(cells, limits):
    assert Given(name="x").limited_by(cells).limits == limits


def test_an_input_that_too_few_cancers_have_is_ignored_and_named():
    frame, vectors = patients(200)
    frame.loc[25:, "psa"] = None
    model = train_on(frame, vectors, "standard", epochs=2).model
    told, untold = model.predict(vectors[[0, 0]], given=[{"age": 50, "psa": 9}, {"age": 50}])
    assert (told.ignored, untold.ignored) == (["psa"], [])
    assert told.probabilities == untold.probabilities
    assert "It ignores 'psa'" in model.notes[-1]


def test_having_an_input_does_not_speak_for_the_class_that_mostly_has_it():
    frame, vectors = patients(500)
    frame["age"] = np.random.default_rng(1).normal(50, 9, 500).round()
    frame.loc[(frame.dx == "benign") & (frame.index % 5 > 0), "age"] = None
    model = train_on(frame.drop(columns="psa"), vectors, "standard", epochs=4).model
    risks = [cbmzoo.predict(model, vectors, given=g).classes[:, 1] for g in ({"age": 50}, None)]
    assert risks[0].mean() == pytest.approx(risks[1].mean(), abs=0.04)


def test_of_many_given_inputs_the_weakest_are_switched_together():
    subsets, pooled = _given_subsets(torch.tensor([1.0, 5.0, 2.0, 4.0]), switches=3)
    assert pooled.tolist() == [True, False, True, False]
    assert ["".join(map(str, uses.long().tolist())) for uses in subsets] == [
        *("1111", "0101", "1110", "1011", "0100", "0001", "1010", "0000")
    ]


def test_a_conditions_scaling_is_a_logistic_regressions():
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(5000, 2))
    labels = (rng.logistic(size=5000) < parts @ [0.4, 1.5] - 1).astype(int)
    of_images, of_given = (np.column_stack([0 * part, part]) for part in parts.T)
    scaling = best_scaling(of_images, of_given, labels, np.ones(5000))
    plain = LogisticRegression(alpha=0).fit(parts, labels)
    fitted = [scaling.images, scaling.given, np.diff(scaling.intercepts)[0]]
    assert fitted == pytest.approx([*plain.coef_[0], *plain.intercept_], abs=0.01)


def test_a_conditions_scaling_allows_for_the_sharper_softmax():
    rng = np.random.default_rng(0)
    of_images, of_given = rng.normal(size=(2, 20_000, 3))
    logits = 0.5 * of_images + 1.5 * of_given + [1, 0, -1]
    probs = 0.85 * special.softmax(logits, 1) + 0.15 * special.softmax(6 * logits, 1)
    labels = (np.log(probs) + rng.gumbel(size=probs.shape)).argmax(1)
    scaling = best_scaling(of_images, of_given, labels, np.ones(len(labels)), sharpening=6)
    fitted = [scaling.images, scaling.given, *scaling.intercepts]
    assert fitted == pytest.approx([0.5, 1.5, 1, 0, -1], abs=0.05)


@pytest.mark.parametrize("probes", [True, False])
def test_held_out_cases_lose_an_image_or_a_mask_as_a_new_case_would(monkeypatch, probes):
    def finish(model, held_out):
        cases = held_out[0].cases
        for statuses in [(PLAIN, MASKED), (MISSING, PLAIN), (MASKED, MISSING), (PLAIN, PLAIN)]:
            images = [
                [v.image if s else None for v, s in zip(c, statuses, strict=True)]
                for c in cases.inputs.views
            ]
            masks = [
                [v.region if s == MASKED else None for v, s in zip(c, statuses, strict=True)]
                for c in cases.inputs.views
            ]
            expected = model.encoder.encode(model.read(images, masks).inputs)
            reduced = held_out[0].with_statuses(statuses).features
            assert torch.equal(reduced.statuses, expected.statuses)
            if probes:
                # The probes' own scores have the case's patient in them, and so differ a little.
                neck = model.network.neck
                scores = neck.probes(neck.scaled(expected))
                assert np.corrcoef(scores.flatten(), reduced.values.flatten())[0, 1] > 0.9
            else:
                torch.testing.assert_close(reduced.values, expected.values)
        raise InterruptedError

    rows = make_lesions(150)
    monkeypatch.setattr(job, "finish", finish)
    data = two_images(rows)
    with pytest.raises(InterruptedError):
        cbmzoo.train(
            "cbm", data, epochs=1, **TINY | {"options": TINY["options"] | {"probes": probes}}
        )


def test_the_promises_hold_without_a_mask_or_an_image():
    rows = make_lesions(360)
    new = pd.DataFrame(make_lesions(450, seed=1, folder="new"))
    data = two_images(rows)
    model = cbmzoo.train("standard", data, epochs=8, **TINY, **AIM).model
    assert len(model.config.conditions.fitted) == 8
    blank = new.assign(none=None)
    for images, masks in [
        (["file", "second"], ["outline", "outline"]),
        (["file", "none"], ["outline", "none"]),
        (["none", "second"], ["none", "none"]),
    ]:
        columns = [blank[names].to_numpy().tolist() for names in (images, masks)]
        features = model.encoder.encode(model.read(*columns).inputs)
        assert_promises_hold(model.from_features(features), new.dx)


def test_a_case_is_refused_only_where_too_few_held_out_cancers_had_its_mask():
    rows = make_lesions(90)
    write_rows("lesions.csv", rows[:18] + [row | {"outline": ""} for row in rows[18:]])
    run = cbmzoo.train("cbm", lesion_data(mask="outline"), epochs=1, **TINY, **AIM)
    image, mask = rows[0]["file"], rows[0]["outline"]
    predictions = cbmzoo.predict(run.folder, [image, image], mask=[None, mask])
    assert list(predictions.errors) == [1]
    with pytest.raises(CbmzooError, match=r"too few held-out patients.*Leave out a mask"):
        cbmzoo.explain(run.folder, image, mask=mask)
    assert any("90% does not hold" in caution for caution in run.metrics.test.cautions)
    unaimed = cbmzoo.train("cbm", lesion_data(mask="outline"), epochs=1, **TINY)
    assert unaimed.model.predict(image, mask=mask)[0].region == "given"


def test_a_model_of_format_2_warns_where_its_aim_does_not_hold(caplog):
    rows, model = make_lesions(), cbmzoo.load(FORMAT_2)
    with caplog.at_level(logging.WARNING):
        model.predict(rows[0]["file"], mask=rows[0]["outline"], given={"age": 50})
        assert not caplog.text
        model.predict(rows[0]["file"], mask=rows[0]["outline"])
    assert "sensitivity of 90% does not hold for 1 case" in caplog.text
    assert "that aim, its probabilities and its candidates do not hold" in model.notes[1]
    scored = cbmzoo.evaluate(shutil.copytree(FORMAT_2, "run"), cbmzoo.Data(mask="none"))
    assert any("does not hold for 12 cases" in caution for caution in scored.test.cautions)


def test_a_config_whose_conditions_do_not_fit_is_refused(with_age):
    folder = Path(shutil.copytree(with_age, "model"))
    config = json.loads((folder / "config.json").read_text())
    config["conditions"]["fitted"][1]["given"] = ["height"]
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(CbmzooError, match=r"config\.json"):
        cbmzoo.load(folder)


def test_an_aim_counts_patients_and_not_their_images():
    frame, vectors = patients(300)
    frame = frame[["shape"]].assign(patient=frame.index // 5)
    frame["dx"] = np.where(frame.patient < 5, "malignant", "benign")
    data = cbmzoo.Data(frame, embeddings=vectors, label="dx", group="patient")
    with pytest.raises(CbmzooError, match=r"needs 9 cases.*Only 4 patients"):
        cbmzoo.train("standard", data, **AIM)


@pytest.mark.parametrize("likeness", [0.0, 0.6, 1.0])
def test_cuts_keep_their_promise_with_several_images_for_a_patient(likeness):
    """Twelve malignant patients have from 1 to 12 images each, whose scores are that alike."""
    rng, reached = np.random.default_rng(0), []
    people = np.repeat(np.arange(12), np.arange(1, 13))
    asked = Decision(positive=1, aim=Aim(score="sensitivity", value=0.9))
    for _ in range(400):
        own = likeness**0.5 * rng.normal(size=12)[people]
        risk = special.expit(own + (1 - likeness) ** 0.5 * rng.normal(size=len(people)))
        decision = fitted_decision(asked, np.c_[1 - risk, risk], np.ones_like(people), people)
        reached.append(stats.norm.sf(special.logit([decision.threshold, decision.least_candidate])))
    assert (np.mean(reached, 0) > 0.895).all()
    assert (np.mean(reached, 0) < 0.975).all()
