"""Ordinal concepts, and the inputs that a model is given."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.data.table.cells.scales import scale_order
from cbmzoo.finishing.calibration import best_given_weights
from cbmzoo.nn import States
from clinic import describe, make_clinic, read
from conftest import write_rows
from vectors import GRADES, cohort, data


@pytest.mark.parametrize(
    "steps",
    [
        "1 2 3 10",
        "-1 0 0.5",
        "Low Medium High",
        "none mild severe",
        "I II IV V",
        "G1 G2 G3",
        "neg 1+ 2+",
        "2 3 4a 4b 5",
        "I IIa IIb IV",
    ],
)
def test_usual_scales_are_put_in_order(steps):
    assert scale_order(sorted(steps.split())) == steps.split()


@pytest.mark.parametrize(
    "states", ["oval round irregular", "low high", "01 02 03", "1 2 other", "T1 N1 G1"]
)
def test_other_states_are_no_scale(states):
    assert scale_order(states.split()) is None


def test_a_description_gives_or_denies_an_order():
    rows = make_clinic(20)
    halo, code = ["thin", "Thick", "faint"], ["1", "2", "3"]
    write_rows(
        "cases.csv", [r | {"halo": halo[n % 3], "code": code[n % 3]} for n, r in enumerate(rows)]
    )
    rules = (
        'concepts.code.order = false\nconcepts.size = {}\nconcepts.halo.order = ["faint", "thin"'
    )
    schema = read(describe(concepts=rules + ', "thick", "vast"]')).schema
    assert schema.ordinal == [False, True, True]
    assert schema.concepts[2].states == ("faint", "thin", "thick", "vast")
    with pytest.raises(CbmzooError, match=r"row 3.*'Thick' is not in the order"):
        read(describe(concepts=rules + "]"))


def test_the_loss_grows_with_the_distance_along_a_scale():
    states = States([2, 4], [False, True])
    probs = torch.tensor([[0.5, 0.5, 0.1, 0.2, 0.3, 0.4]])
    for true in range(4):
        score = sum((probs[0, 2:].cumsum(0)[k] - float(true <= k)) ** 2 for k in range(3))
        expected = -np.log(0.5) - probs[0, 2 + true].log() + score
        assert states.nll(probs.log(), torch.tensor([[0, true]])) == pytest.approx(expected)
    assert states.nll(probs.log(), torch.tensor([[0, -1]])) == pytest.approx(np.log(2))


def test_ordinal_scores_count_steps_and_states_are_listed_in_order(command):
    frame, vectors = cohort(noise=3)
    run = cbmzoo.train("coop", data(frame, vectors), epochs=5)
    table, scores = run.predictions.to_frame(), run.metrics.test.concepts
    steps = (table["grade"].map(GRADES.index) - table["true grade"].map(GRADES.index)).abs()
    assert scores["grade"].mean_error == pytest.approx(steps.mean())
    assert scores["grade"].within_one == pytest.approx((steps <= 1).mean())
    assert scores["dots"].mean_error is None
    assert list(run.model.predict(vectors[0])[0].concepts["grade"]) == GRADES
    assert list(cbmzoo.check_data(data(frame, vectors)).concepts["grade"]) == GRADES


def test_the_given_inputs_weights_are_a_logistic_regressions():
    rng = np.random.default_rng(0)
    score, code = rng.normal(size=3000), rng.normal(size=(3000, 2))
    labels = (rng.logistic(size=3000) < score / 2 + code @ [1.0, -0.5]).astype(int)
    log_probs = torch.tensor(np.column_stack([0 * score, score])).log_softmax(1)
    temperature, weight = best_given_weights(log_probs, torch.tensor(code), torch.tensor(labels))
    plain = LogisticRegression(alpha=0.5, fit_intercept=False).fit(
        np.column_stack([score, code]), labels
    )
    found = [1 / temperature, *(weight[:, 1] - weight[:, 0])]
    np.testing.assert_allclose(found, plain.coef_[0], atol=0.01)


def by_age():
    frame, vectors = cohort(300, width=30)
    frame["diagnosis"] = np.where(frame.age + 30 * (frame.dots == "yes") > 70, "ill", "well")
    return frame, vectors


@pytest.mark.parametrize("method", ["standard", "coop"])
def test_a_given_input_reaches_the_diagnosis_and_no_concept(method):
    frame, vectors = by_age()
    chosen = data(frame, vectors, concepts=["dots", "age"], given="age,luck")
    run = cbmzoo.train(method, chosen, epochs=8)
    assert run.metrics.test.auroc > 0.95
    model = cbmzoo.load(run.folder)
    assert model.schema.names == ["dots"]
    young, old, unknown = model.predict(
        vectors[[0, 0, 0]], given=[{"age": 20}, {"Age": "88"}, None]
    )
    assert (young.label, old.label) == ("well", "ill")
    assert young.concepts == old.concepts
    assert (old.given, unknown.given["age"]) == ({"age": "88", "luck": None}, None)
    age = cbmzoo.explain(model, vectors[0], given={"age": 88, "luck": "Y"}).given[0]
    lucky, both = model.predict(
        vectors[[0, 0]], given=[{"luck": "yes"}, {"luck": "yes", "age": 88}]
    )
    assert age.effect == pytest.approx(
        both.probabilities["ill"] - lucky.probabilities["ill"], abs=1e-5
    )

    from_table = cbmzoo.predict(model, cbmzoo.Data(frame, embeddings=vectors)).to_frame()
    tested = run.predictions.to_frame().set_index("id")["p(ill)"]
    np.testing.assert_allclose(
        from_table.set_index("image")["p(ill)"][tested.index], tested, atol=1e-5
    )
    lacking = cbmzoo.evaluate(model, cbmzoo.Data(frame.drop(columns="age"), embeddings=vectors))
    assert lacking.test.auroc < 0.9
    assert "The data lacks 'age', so the model goes without it." in lacking.notes
    for given, message in [({"age": "old"}, "plain number"), ({"aeg": 3}, "Did you mean 'age'")]:
        with pytest.raises(CbmzooError, match=message):
            model.predict(vectors[0], given=given)


def test_a_few_stray_numbers_do_not_erase_a_given_input():
    frame, vectors = by_age()
    frame.loc[::20, "age"] = 999
    chosen = data(frame, vectors, concepts="dots", given="age", keep=999)
    model = cbmzoo.train("standard", chosen, epochs=4).model
    ages = [{"age": age} for age in (20, 88, "not available")]
    young, old, unknown = model.predict(vectors[[0, 0, 0]], given=ages)
    assert (young.label, old.label, unknown.given) == ("well", "ill", {"age": None})
    assert any("from 20 to 999" in note for note in cbmzoo.check_data(chosen).notes)


def test_a_given_input_that_is_the_label_is_a_caution():
    frame, vectors = by_age()
    frame["rating"] = np.where(frame.diagnosis == "ill", 4, 2) + frame.index % 2
    found = cbmzoo.check_data(data(frame, vectors, given="rating,luck")).warnings
    assert "What is given as 'rating' nearly is the label" in found[0]


def test_the_label_and_ids_cannot_be_given():
    frame, vectors = by_age()
    for column in ("diagnosis", "patient"):
        with pytest.raises(CbmzooError, match="Leave it out of the given inputs"):
            cbmzoo.check_data(data(frame, vectors, given=column))
