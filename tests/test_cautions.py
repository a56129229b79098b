"""Scores that miss their aim or chance, or that come after tuning, say so before anything else."""

from pathlib import Path

import numpy as np

import cbmzoo
from vectors import cohort, data

AIM = {"positive": "ill", "sensitivity": 0.9}


def test_scores_under_chance_and_under_the_aim_lead_with_that(command):
    frame, vectors = cohort(240, width=30)
    frame["split"] = ["train", "train", "test"] * 80
    (audited,) = cbmzoo.train("cbm", data(frame, vectors), epochs=8, **AIM).metrics.test.cautions
    vectors[2::3] *= -1
    frame.to_csv("cases.csv", index=False)
    np.save("vectors.npy", vectors)
    dataset = data("cases.csv", "vectors.npy")
    run = cbmzoo.train("cbm", dataset, epochs=8, out="run", **AIM)
    chance, aim, _ = run.metrics.test.cautions
    assert chance.startswith("The model is worse than chance: its AUROC is 0.")
    assert aim.startswith("The model misses its aim: its sensitivity is")
    assert run.model.config.cautions == [chance, aim, audited]
    assert command("evaluate", "run").out.startswith(f"Caution: {chance}\nCaution: {aim}\n")
    for text in (Path("run/README.md").read_text(), run._repr_html_()):
        assert text.index("misses its aim") < text.lower().index("balanced", text.index("Caution"))
    compared = cbmzoo.compare("cbm", dataset, epochs=8, repeats=1, **AIM)
    assert compared.results.cautions[:2] == [t.replace("The model", "cbm") for t in (chance, aim)]


def test_scores_say_when_their_cases_helped_to_tune_the_recipe():
    dataset = data(*cohort(60, width=30))
    cbmzoo.tune("standard", dataset, "tuned.toml", trials=2, epochs=1)

    def train(**more):
        return cbmzoo.train("standard", dataset, recipe="tuned.toml", **more)

    def says_so(cautions):
        return any("after selection" in text and "2 trials" in text for text in cautions)

    untouched, other = train(), train(fold=1)
    assert not says_so(untouched.metrics.test.cautions)
    assert "without its test part" in untouched.metrics.test.handling[-1]
    assert says_so(cbmzoo.evaluate(other.folder, dataset).test.cautions)
    assert "after selection" in (train(final=True).folder / "README.md").read_text()
    assert says_so(
        cbmzoo.compare("standard", dataset, recipe="tuned.toml", repeats=2).results.cautions
    )
    frame, vectors = cohort(60, width=30, seed=1)
    elsewhere = data(frame.assign(patient="other " + frame.patient), vectors)
    assert not says_so(cbmzoo.evaluate(other.folder, elsewhere).test.cautions)
