"""Cross-fitting: the ridge probes, the inner folds, few concept labels and the final model."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as PlainRidge
from sklearn.metrics import roc_auc_score

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.analysis.scoring.concept_quality import beats_base_rates
from cbmzoo.analysis.statistics.ridge import PENALTIES, Ridge
from cbmzoo.data.cases import Cases
from cbmzoo.nn.interfaces import weights_digest
from cbmzoo.schema import Concept, Schema
from cbmzoo.training.batches import epoch_rows
from cbmzoo.training.probes import fit_probes
from conftest import bare, read_rows, same_weights
from vectors import cohort, data


@pytest.mark.parametrize(("width", "count"), [(5, 25), (80, 25), (5, 3), (12, 4), (80, 3)])
def test_leaving_groups_out_equals_refitting_without_them(width, count):
    rng = np.random.default_rng(width)
    features, variant = rng.normal(2, 1, (2, 60, width)).astype("f4")
    targets = (features[:, :2] + rng.normal(size=(60, 2))).astype("f4")
    rows, groups, weights = np.arange(45), rng.integers(count, size=60), rng.uniform(0.2, 1, 60)
    weights /= weights[rows].sum()
    ridge = Ridge(
        torch.tensor(features), groups, rows, torch.tensor(weights), [torch.tensor(variant)]
    )
    fit = ridge.fit(torch.tensor(targets[rows]))

    def refitted(penalty):
        scores, errors = np.empty((2, 60, 2)), np.empty((60, 2))
        for group in set(groups):
            others, held = rows[groups[rows] != group], groups == group
            plain = PlainRidge(penalty).fit(features[others], targets[others], weights[others])
            guesses = np.stack([plain.predict(inputs[held]) for inputs in (features, variant)])
            scores[:, held] = guesses - np.average(targets[others], 0, weights[others])
            errors[held] = guesses[0] - targets[held]
        return scores, (weights[rows] @ errors[rows] ** 2).sum()

    np.testing.assert_allclose(fit.left_out, refitted(fit.penalty)[0], atol=2e-3)
    whole = PlainRidge(fit.penalty).fit(features[rows], targets[rows], weights[rows])
    np.testing.assert_allclose(fit.weight.T, whole.coef_, atol=1e-3)
    step = float(PENALTIES[1] / PENALTIES[0])
    assert refitted(fit.penalty)[1] <= min(refitted(fit.penalty * f)[1] for f in (step, 1 / step))


def test_a_group_of_many_cases_needs_no_system_larger_than_the_features(monkeypatch):
    solve, sizes = torch.linalg.solve, set()
    monkeypatch.setattr(torch.linalg, "solve", lambda a, b: sizes.add(a.shape[-1]) or solve(a, b))
    features, cases = torch.randn(2000, 8), np.arange(2000)
    Ridge(features, cases % 5, cases, torch.ones(2000)).fit(features[:, :1])
    assert sizes == {8 + 1}


def test_a_state_of_one_patient_gets_no_probe_that_would_hold_its_features():
    schema = Schema(concepts=(Concept(name="c", states=("a", "b", "rare")),), classes=("x", "y"))
    truth = torch.tensor([[n % 2, n // 2 % 2] for n in range(40)])
    truth[:4, 0], groups = 2, np.maximum(np.arange(40), 3)
    probes = torch.nn.Linear(50, 5)
    (scores,) = fit_probes(probes, torch.randn(40, 50), truth, groups, groups, schema)
    assert (
        probes.weight.any(1).tolist() == scores.any(0).tolist() == [True, True, False, True, True]
    )


def test_concepts_with_different_blanks_are_each_fitted_on_their_own_cases():
    schema = Schema(
        concepts=tuple(Concept(name=n, states=("0", "1")) for n in "ab"), classes=("x", "y")
    )
    features = torch.randn(200, 10, generator=torch.Generator().manual_seed(0))
    truth = (features[:, :3] > 0).long()
    hidden = truth.clone()
    groups = np.arange(200) // 40  # Each concept was annotated at one hospital alone.
    hidden[40:, 0], hidden[:160, 1] = -1, -1
    (scores,) = fit_probes(torch.nn.Linear(10, 6), features, hidden, groups, np.arange(200), schema)
    assert min(roc_auc_score(truth[:, n], scores[:, 2 * n + 1]) for n in range(3)) > 0.9


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return cbmzoo.train("coop", data(*cohort()), out=tmp_path_factory.mktemp("small") / "run")


def test_every_training_case_teaches_and_is_scored_out_of_fold(trained):
    split, metrics = trained.split, trained.metrics
    assert [len(part) for part in split.parts.values()] == [140, 20, 40]
    assert (metrics.out_of_fold, metrics.val.n, metrics.test.n) == (True, 160, 40)
    rows = read_rows(trained.folder / "predictions.csv")
    parts = {case: name for name, part in split.parts.items() for case in part.ids}
    assert {row["id"]: row["split"] for row in rows} == {
        c: p for c, p in parts.items() if p != "train"
    }
    assert metrics.val.auroc > 0.9
    assert metrics.test.auroc > 0.9
    assert trained.model.unreliable_concepts == ["luck"]


def test_out_of_fold_scores_find_nothing_in_noise_even_with_twins():
    """Each patient has two near-copies, which a split by case would recognise."""
    frame, vectors = cohort(150, noise=1000)
    twins = vectors.repeat(2, 0) + np.random.default_rng(1).normal(size=(300, 300)).astype("f4")
    run = cbmzoo.train("coop", data(frame.loc[frame.index.repeat(2)], twins), epochs=10)
    assert run.metrics.val.auroc < 0.62
    assert run.metrics.val.concept_auroc < 0.58
    assert run.model.unreliable_concepts == ["dots", "luck", "grade"]
    assert np.abs(run.predictions.classes - 0.5).mean() < 0.1


def test_the_test_part_changes_nothing_in_the_model(trained):
    frame, vectors = cohort()
    tested = frame.patient.isin(trained.split.test.groups).to_numpy()
    vectors[tested] += 5
    frame.loc[tested, "dots"] = "yes"
    again = cbmzoo.train("coop", data(frame, vectors))
    assert same_weights(trained, again)
    assert again.model.config.temperature == trained.model.config.temperature


def test_the_model_is_no_larger_for_more_cases(trained):
    more = cbmzoo.train("coop", data(*cohort(400)), epochs=1)
    shapes = [
        {k: v.shape for k, v in r.model.network.state_dict().items()} for r in (trained, more)
    ]
    assert shapes[0] == shapes[1]


def test_an_official_validation_part_stays_out_of_training():
    frame, vectors = cohort()
    frame["split"] = ["train", "train", "val", "test"] * 50
    first = cbmzoo.train("cbm", data(frame, vectors), epochs=2)
    vectors[2::4] *= -1
    second = cbmzoo.train("cbm", data(frame, vectors), epochs=2)
    assert weights_digest(first.model.network) == weights_digest(second.model.network)
    assert (first.metrics.out_of_fold, first.metrics.val.n) == (False, 50)
    assert first.model.config.concept_quality["dots"].n == 150


def test_the_small_data_defaults_yield_to_a_users_options_and_to_large_data():
    config = cbmzoo.train("coop", data(*cohort(60)), epochs=1, options={"lr": 0.03}).model.config
    assert (config.neck.probes, config.train.lr) == (True, 0.03)
    assert config.method.options["reveal_all"] > 0
    for count, options in [(60, {"probes": False}), (2600, {})]:
        run = cbmzoo.train("coop", data(*cohort(count, 4)), epochs=1, options=options)
        assert not run.model.config.neck.probes
        assert (run.model.config.method.options["reveal_all"], run.metrics.out_of_fold) == (
            0,
            False,
        )


@pytest.mark.parametrize("method", ["standard", "cbm", "cem", "ar", "intcem", "scbm", "pcbm"])
def test_every_method_learns_from_few_cases_and_reloads(method):
    frame, vectors = cohort(120)
    run = cbmzoo.train(method, data(frame, vectors), epochs=8)
    assert run.metrics.val.auroc > 0.85
    again = cbmzoo.evaluate(run.folder, data(frame, vectors)).predictions
    np.testing.assert_allclose(again.classes, run.predictions.classes, atol=1e-5)


def test_a_rare_finding_with_telling_probabilities_is_reliable():
    rng = np.random.default_rng(0)
    chance = np.where(np.arange(400) < 100, 0.4, 0.01)
    truth, probs = (rng.random(400) < chance).astype(int), np.column_stack([1 - chance, chance])
    assert beats_base_rates(probs, truth)
    assert np.mean([beats_base_rates(probs, rng.permutation(truth)) for _ in range(100)]) <= 0.05


def test_cases_with_concepts_are_repeated_without_changing_the_classes_shares():
    labels, concepts = np.repeat([0, 1, 2], [100, 60, 40]), np.full((200, 1), -1)
    concepts[:5], concepts[100:150] = 0, 0
    schema, ids = (
        Schema(concepts=(Concept(name="c", states=("a",)),), classes=tuple("xyz")),
        [*map(str, range(200))],
    )
    cases = Cases(schema, ids, (), labels, concepts, ids, vectors=np.zeros((200, 1), "f4"))
    rows = epoch_rows(cases, 0.5, np.random.default_rng(0))
    assert np.bincount(labels[rows]).tolist() == [100, 60, 40]
    assert np.bincount(labels[rows], cases.annotated[rows]).tolist() == [50, 50, 0]


@pytest.mark.parametrize("probes", [True, False])
def test_with_few_concept_labels_corrections_still_help(probes):
    frame, vectors = cohort(900, width=40, noise=2)
    frame["split"] = ["train"] * 600 + ["test"] * 300
    frame.loc[40:599, ["dots", "luck", "grade"]] = None
    frame.loc[800:, ["dots", "luck", "grade"]] = None
    chosen = data(frame, vectors)
    run = cbmzoo.train("coop", chosen, options={"probes": probes})
    test, curves = run.metrics.test, cbmzoo.intervene(run.model, chosen, orders=1)
    assert test.corrected_accuracy >= max(0.95 * probes, test.accuracy)
    assert test.concepts["dots"].auroc > 0.85
    assert (test.n, test.n_with_concepts, curves.n) == (300, 200, 200)
    right = (run.predictions.decided == run.split.test.labels)[run.split.test.annotated]
    assert curves.curves["random"][0] == pytest.approx(right.mean())
    assert curves.curves["random"][-1] == pytest.approx(test.corrected_accuracy)
    assert cbmzoo.check_data(chosen).accuracy_from_concepts == 1


def test_a_corrected_score_has_the_interval_of_its_own_few_cases():
    frame, vectors = cohort()
    frame["split"] = ["train"] * 150 + ["test"] * 50
    frame.loc[153:, ["dots", "luck", "grade"]] = None
    run = cbmzoo.train("coop", data(frame, vectors), epochs=10)
    exact = {"mean": 1, "low": 0.025 ** (1 / 3), "high": 1}
    assert run.metrics.test.intervals["corrected_accuracy"] == pytest.approx(exact)
    assert "the 3 cases with concepts" in (run.folder / "README.md").read_text()


def test_standard_needs_no_concepts_and_never_reads_them():
    frame, vectors = cohort(80)
    without = data(frame, vectors, concepts=None)
    runs = [cbmzoo.train("standard", one, epochs=2) for one in (without, data(frame, vectors))]
    assert same_weights(*runs)
    assert cbmzoo.load(runs[0].folder).predict(vectors[0])[0].concepts == {}
    assert cbmzoo.compare("standard", without, epochs=1, repeats=1).results.n_with_concepts == 0
    with pytest.raises(CbmzooError, match=r"coop needs some.*--concepts"):
        cbmzoo.train("coop", without)


def test_a_class_without_any_concepts_is_a_caution():
    frame, vectors = cohort(80)
    frame.loc[frame.diagnosis == "ill", ["dots", "luck", "grade"]] = None
    assert "No case of 'ill' has a concept" in cbmzoo.check_data(data(frame, vectors)).warnings[0]


@pytest.mark.parametrize("probes", [True, False])
def test_a_final_model_learns_from_all_and_carries_the_folds_scores(probes, command):
    frame, vectors = cohort(100, width=20)
    chosen = data(frame, vectors, concepts=["dots", "grade", "age"])
    shared = {"epochs": 1, "options": {"probes": probes}}
    final = cbmzoo.train("coop", chosen, final=True, out="final", **shared)
    folds = cbmzoo.compare("coop", chosen, **shared).results.methods["coop"]
    assert [len(part) for part in final.split.parts.values()] == [100, 0, 0]
    for score in ("accuracy", "auroc", "corrected_auroc"):
        assert final.metrics.test.intervals[score] == folds[score]
    assert sorted(final.predictions.names) == sorted(frame.patient)
    mean = final.model.network.neck.scale.mean
    np.testing.assert_allclose(mean, vectors.mean(0), atol=1e-5)
    assert json.loads(Path("final/metrics.json").read_text())["cross_validated"]
    assert "Cross-validated scores on 100 cases" in Path("final/README.md").read_text()
    assert "cross-validated" in final.title
    assert not Path("final.folds").exists()
    for model in (final.folder, bare(final)):
        with pytest.raises(CbmzooError, match="final model"):
            cbmzoo.evaluate(model, chosen)
    other, new = cohort(120, width=20)
    assert cbmzoo.evaluate(final.folder, data(other, new * 1.01)).test.n == 20


def test_an_interrupted_final_run_keeps_its_folds_and_ends_alike():
    chosen, seen = data(*cohort(60, width=8)), []

    def stop(epoch):
        if epoch.run == "fold-3":
            raise KeyboardInterrupt

    shared = {"final": True, "epochs": 1}
    with pytest.raises(KeyboardInterrupt):
        cbmzoo.train("cbm", chosen, out="run", on_epoch=stop, **shared)
    with pytest.raises(CbmzooError, match="unfinished"):
        cbmzoo.train("cbm", chosen, out="run", **shared)
    resumed = cbmzoo.train("cbm", chosen, out="run", resume=True, on_epoch=seen.append, **shared)
    whole = cbmzoo.train("cbm", chosen, **shared)
    assert [epoch.run for epoch in seen] == ["fold-3", "fold-4", "run"]
    assert same_weights(resumed, whole)
    assert resumed.metrics == whole.metrics
    assert cbmzoo.train("cbm", chosen, out="run", resume=True, **shared).metrics == whole.metrics
