"""`tune`: it never sees the test part, resumes, and writes what it found."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import cbmzoo
from cbmzoo import CbmzooError, plugins
from cbmzoo.recipes.recipe import Recipe, read_recipe
from cbmzoo.recipes.settings import as_recipe, resolve
from cbmzoo.training.job import Job
from vectors import cohort, data

FRAME, VECTORS = cohort(120, 20)
FAST = {"epochs": 3, "options": {"probes": False}}


def test_the_recipe_trains_to_the_best_trials_score():
    search = {"lr": [1e-6, 0.01], "aux_weight": [0.5]}
    chosen = data(FRAME, VECTORS)
    done = cbmzoo.tune(
        "coop", chosen, "a.toml", search=search, epochs=3, options={"probes": False, "lr": 1e-7}
    )
    assert (done.trials, done.options["lr"], done.after > done.before) == (6, 0.01, True)
    run = cbmzoo.train("coop", chosen, recipe="a.toml")
    assert (run.metrics.val.auroc, run.model.config.train.epochs) == (pytest.approx(done.after), 3)


def test_the_test_part_plays_no_part():
    ids = cbmzoo.train("cbm", data(FRAME, VECTORS), **FAST).split.test.groups
    spoilt = np.where(FRAME["patient"].isin(ids).to_numpy()[:, None], 50 * VECTORS[::-1], VECTORS)
    first, second = (
        cbmzoo.tune("cbm", data(FRAME, own), f"{n}.toml", trials=3, **FAST)
        for n, own in enumerate([VECTORS, spoilt])
    )
    assert (first.options, first.after, first.before) == (
        second.options,
        second.after,
        second.before,
    )


def test_it_resumes_and_refuses_another_search_or_anyones_file(monkeypatch):
    chosen, plain, calls = data(FRAME, VECTORS), Job.fit, []

    def interrupted(job):
        calls.append(job)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return plain(job)

    monkeypatch.setattr(Job, "fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cbmzoo.tune("cbm", chosen, "a.toml", trials=4, **FAST)
    assert (cbmzoo.tune("cbm", chosen, "a.toml", trials=4, **FAST).trials, len(calls)) == (4, 5)
    with pytest.raises(CbmzooError, match="other data or options"):
        cbmzoo.tune("cem", chosen, "a.toml", **FAST)
    Path("mine.toml").write_text("")
    with pytest.raises(CbmzooError, match="exists already"):
        cbmzoo.tune("cbm", chosen, "mine.toml", **FAST)


def test_the_command_checks_the_search_before_it_starts(command, small):
    words = [
        "tune",
        "cbm",
        "--dataset",
        "demo",
        "--data-dir",
        small.data_dir,
        "--frozen",
        "--epochs",
        1,
        "--out",
        "a.toml",
    ]
    assert "Did you mean 'dropout'" in command(*words, "--search", "dropuot=[0.1]").err
    assert "Give a list" in command(*words, "--search", "dropout=0.1").err
    assert command(*words, "--trials", 2, "--json").json["trials"] == 2
    assert "2 trials" in tomllib.loads(Path("a.toml").read_text())["summary"]


@pytest.mark.parametrize("name", ["til", "general", "best", "demo"])
@pytest.mark.parametrize(
    "changes",
    [{}, {"backbone.finetune": True, "lr": 0.5}, {"backbone.name": "resnet18", "size": 99}],
)
def test_a_written_recipe_resolves_as_its_changes_did(name, changes):
    method, recipe = plugins.find("method", "cem"), read_recipe(name)[1].for_dataset("til")
    written = Recipe.parse(as_recipe(method, recipe, changes), "as written")
    dumps = [
        {k: v.model_dump() for k, v in vars(s).items()}
        for s in (resolve(method, written, {}), resolve(method, recipe, changes))
    ]
    assert dumps[0] == dumps[1]
