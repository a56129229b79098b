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
from limits import room_for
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


@pytest.mark.parametrize("room", [5, 5000])
def test_it_resumes_after_a_full_disk_whatever_lock_was_left(room, monkeypatch):
    chosen = data(FRAME, VECTORS)
    with pytest.raises(CbmzooError, match=r"Cannot write a\.trials"), room_for(room):
        cbmzoo.tune("cbm", chosen, "a.toml", trials=4, **FAST)
    torn = Path("a.trials").read_bytes()
    assert not torn.endswith(b"\n")
    Path("a.trials.lock").touch()
    monkeypatch.delattr("os.symlink")  # As for most accounts on Windows.
    assert [cbmzoo.tune("cbm", chosen, "a.toml", trials=n, **FAST).trials for n in (3, 4)] == [3, 4]
    assert Path("a.trials").read_bytes().startswith(torn[: torn.rfind(b"\n") + 1])


def test_another_programs_file_is_not_taken_for_a_torn_journal():
    Path("a.trials").write_text("my notes")
    with pytest.raises(CbmzooError, match="does not hold a search's trials"):
        cbmzoo.tune("cbm", data(FRAME, VECTORS), "a.toml", **FAST)
    assert Path("a.trials").read_text() == "my notes"


def test_an_edited_recipe_is_refused_before_any_work_or_after_it(monkeypatch):
    chosen, recipe, fit = data(FRAME, VECTORS), Path("a.toml"), Job.fit
    cbmzoo.tune("cbm", chosen, recipe, trials=1, **FAST)
    edited = recipe.read_text() + "# My edit.\n"

    def fit_while_it_is_edited(job):
        recipe.write_text(edited)
        return fit(job)

    with monkeypatch.context() as patch:
        patch.setattr(Job, "fit", fit_while_it_is_edited)
        for dataset in (chosen, "never read.csv"):
            with pytest.raises(CbmzooError, match="may hold your edits"):
                cbmzoo.tune("cbm", dataset, recipe, trials=2, **FAST)
        assert recipe.rename("mine.toml").read_text() == edited
        assert cbmzoo.tune("cbm", chosen, recipe, trials=2, **FAST).trials == 2
    assert "My edit" not in recipe.read_text()
    recipe.write_text(edited)
    assert cbmzoo.tune("cbm", chosen, recipe, trials=1, overwrite=True, **FAST).trials == 1


def test_the_recipe_counts_the_trials_of_the_one_that_it_started_from():
    chosen, split = data(FRAME, VECTORS), {"fold": 1, "split_seed": 3}
    cbmzoo.tune("cbm", chosen, "a.toml", trials=2, **split, **FAST)
    cbmzoo.tune("cbm", chosen, "b.toml", trials=1, recipe="a.toml", **split)
    run = cbmzoo.train("cbm", chosen, recipe="b.toml", **split)
    assert read_recipe("b.toml")[1].tuned.model_dump() == split | {
        "method": "cbm",
        "trials": 3,
        "fingerprint": run.model.config.data.fingerprint,
        "test_digest": run.split.test_digest,
    }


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
