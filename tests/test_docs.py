"""The manual says what the code does."""

import re
import shlex
import tomllib
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import typer.main
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cbmzoo
from cbmzoo.cli import app
from cbmzoo.data.dataset import TableDataset
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.nn import NeckOptions
from cbmzoo.recipes.recipe import Recipe, read_recipe
from cbmzoo.recipes.settings import NOT_SET_BY_USERS, TrainOptions, resolve
from cohort import QUICK, make_cohort, with_cells

ROOT = Path(__file__).parent.parent
PAGES = {
    path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", PAGES[ROOT / "docs" / page], re.S)


def test_every_option_is_documented():
    entries = [entry for kind in ("methods", "backbones") for entry in cbmzoo.available(kind)]
    kinds = [
        Preprocessing,
        NeckOptions,
        TrainOptions,
        *(e.load() for e in entries if e.distribution == "cbmzoo"),
    ]
    manual = PAGES[ROOT / "docs/recipes.md"] + PAGES[ROOT / "docs/methods.md"]
    assert {name for kind in kinds for name in kind.model_fields if f"`{name}`" not in manual} == {
        key.partition(".")[2] for key in NOT_SET_BY_USERS
    } - {"name"}


def test_every_command_in_the_manual_parses():
    lines = [line for text in PAGES.values() for line in re.findall(r"^cbmzoo .*", text, re.M)]
    commands = [shlex.split(line, comments=True)[1:] for line in lines]
    assert len(commands) > 15
    for words in commands:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("cbmzoo", words)


def test_every_link_leads_somewhere():
    for path, text in PAGES.items():
        for target, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", text)
        ):
            linked = (path.parent / target if target else path).resolve()
            assert linked.exists(), (path, target)
            if anchor:
                titles = re.findall("^#+ (.*)", PAGES[linked], re.M)
                anchors = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in anchors, (path, anchor)


def test_the_toml_examples_are_valid():
    dataset = TableDataset()
    dataset.describe(tomllib.loads(*blocks("own-data.md", "toml")), "in the manual")
    assert list(dataset.description.concepts) == ["shape", "margin", "age", "signs", "halo"]
    for page in ("inputs.md", "walkthrough.md"):
        dataset.describe(tomllib.loads(blocks(page, "toml")[0]), "in the manual")
    recipe = Recipe.parse(tomllib.loads(*blocks("recipes.md", "toml")), "in the manual")
    settings = resolve(cbmzoo.available("methods")[2], recipe.for_dataset("til"), {})
    assert (settings.method.embedding, settings.train.lr, settings.image.fit) == (
        32,
        0.002,
        "native",
    )


def test_the_python_example_runs(monkeypatch, quick, capsys):
    run = quick()
    monkeypatch.setattr(cbmzoo, "train", lambda *_, **__: run, raising=False)
    exec(blocks("python.md", "python")[0])
    assert capsys.readouterr().out.split()[-1] in run.model.schema.names


def test_the_examples_of_dataframes_corrections_and_tensorboard_run(monkeypatch):
    rows = with_cells(make_cohort(patient=lambda p: f"P{p}"), shape=["round", "oval", ""])
    pd.DataFrame(rows).rename(columns={"dx": "diagnosis"}).to_csv("cases.csv")
    monkeypatch.setattr(cbmzoo, "train", partial(cbmzoo.train, epochs=2, **QUICK))
    names = {"cbmzoo": cbmzoo}
    exec("\n".join(blocks("python.md", "python")[1:]), names)
    run = names["run"]
    assert names["cases"]["image"].tolist() == [row["file"] for row in rows]
    logged = EventAccumulator("logs").Reload().Scalars(f"{run.folder.name}/val_loss")
    assert [event.step for event in logged] == [1, 2]
    assert [event.value for event in logged] == pytest.approx([e["val_loss"] for e in run.history])


@pytest.mark.parametrize("name", [entry.name for entry in cbmzoo.available("recipes")])
def test_every_recipe_suits_every_method(name):
    recipe = read_recipe(name)[1]
    for dataset in [None, *recipe.datasets]:
        for method in cbmzoo.available("methods"):
            assert resolve(method, recipe.for_dataset(dataset), {}).train.epochs > 0
