import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import cbmzoo
from cbmzoo._helpers.options import parse_options
from cbmzoo.cli import app
from cbmzoo.cli.flags import parse_corrections
from conftest import METHODS

ROOT = Path(__file__).parent.parent


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert process.returncode == 0, process.stderr
    return process


@pytest.fixture
def train(command, small):
    flags = ["--dataset", "demo", "--data-dir", small.data_dir, "--epochs", 1, "--frozen"]
    return lambda method, *more: command("train", method, *flags, *more)


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["list"]], ids=" ".join)
def test_help_and_list_import_no_torch(arguments):
    report = python("-X", "importtime", "-m", "cbmzoo", *arguments).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "typer" in imported
    assert "torch" not in imported


@pytest.mark.parametrize("name", ["train", "compare", "stress", "tune", "intervene"])
def test_the_defaults_in_the_help_are_those_of_the_library(name):
    defaults = inspect.signature(getattr(cbmzoo, name)).parameters
    flags = typer.main.get_command(app).commands[name].params
    pattern = rf"Default: (\d+)\.|(\d+) in `{name}`"
    stated = {flag.name: re.search(pattern, flag.help or "") for flag in flags}
    stated = {key: int(match[1] or match[2]) for key, match in stated.items() if match}
    assert stated
    assert stated == {key: defaults[key].default for key in stated}


def test_list(command):
    methods = command("list", "methods", "--json").json
    assert [method["name"] for method in methods][:5] == METHODS
    assert all(method["summary"] for method in methods)
    assert {"paper", "til", "demo"} <= {
        r["name"] for r in command("list", "--json").json["recipes"]
    }


def test_train_evaluate_and_predict_as_json(train, command, pictures):
    trained = train("coop", "--out", "run", "--set", "aux_weight=0.5", "--json").json
    fixed = {"n", "accuracy", "balanced_accuracy", "auroc", "concept_auroc", "concept_f1"}
    assert fixed <= trained["test"].keys()
    assert cbmzoo.load("run").config.method.options["aux_weight"] == 0.5
    assert command("evaluate", "run", "--json").json["test"] == trained["test"]
    predicted = command("predict", "run", *pictures[:2], "--correct", "size=large", "--json").json
    assert [row["image"] for row in predicted] == list(map(str, pictures[:2]))
    for row in predicted:
        assert row["label"] == max(row["probabilities"], key=row["probabilities"].get)
        assert row["concepts"]["size"] == {"large": 1, "small": 0}


def test_scores_without_concepts_are_null(train):
    test = train("standard", "--json").json["test"]
    assert test["concept_auroc"] is test["concept_f1"] is test["corrected_accuracy"] is None


def test_the_table_shows_accuracy_beside_its_baseline(train):
    outcome = train("coop", "--out", "run")
    test = json.loads(Path("run/metrics.json").read_text())["test"]
    accuracy, baseline = outcome.out.splitlines()[3:5]
    assert accuracy.split()[:2] == ["Accuracy", f"{test['accuracy']:.1%}"]
    assert baseline.startswith("Majority baseline")
    assert "synthetic" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["copo"], "Did you mean 'coop'"),
        (["coop", "--dataset", "tils"], "Did you mean 'til'"),
        (["coop", "--recipe", "papr"], "Did you mean 'paper'"),
        (["coop", "--backbone", "resnt18"], "Did you mean 'resnet18'"),
        (["coop", "--set", "aux_wieght=1"], "Did you mean 'aux_weight'"),
        (["coop", "--set", "train.rl=1"], "Did you mean 'train.lr'"),
        (["cbm", "--set", "training=sequental"], "Did you mean 'sequential'"),
        (["cem", "--set", "aux_weight=1"], "Unknown option 'aux_weight' for method 'cem'"),
        (["coop", "--set", "lr=-1"], "Bad value -1 for 'lr'"),
        (["coop", "--set", "lr=nan"], "Bad value nan for 'lr'"),
        (["coop", "--set", "lr"], "--set takes KEY=VALUE"),
        (["coop", "--set", "bottleneck=logit", "--set", "reveal=0.5"], "needs reveal=0"),
        (["coop", "--epochs", "0"], "Bad value 0 for 'epochs'"),
        (["coop", "--fold", "5"], "Bad value 5 for 'fold'"),
        (["coop", "--seed", "-1"], "seed must be"),
    ],
)
def test_a_mistake_in_train_gets_one_message(train, arguments, message):
    outcome = train(*arguments)
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("corrections", "message"),
    [
        (["color=red"], "Did you mean 'colour'"),
        (["colour=blak"], "Did you mean 'black'"),
        (["colour=green"], "Valid: 'black', 'brown', 'red'"),
        (["colour"], "takes CONCEPT=STATE"),
        (["colour=red", "colour=black"], "named twice"),
        (["colour=red", "Colour=black"], "corrected twice"),
    ],
)
def test_a_mistake_in_predict_gets_one_message(command, runs, pictures, corrections, message):
    flags = [f"--correct={correction}" for correction in corrections]
    outcome = command("predict", runs["coop"].folder, pictures[0], *flags)
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err


def test_pairs_may_hold_equals_signs():
    parsed = parse_corrections(["index=>= 0.03", "a=b=c"], ["index", "a=b"])
    assert parsed == {"index": ">= 0.03", "a=b": "c"}
    options = parse_options(["stages=[0, 1]", "fit=native", "lr=1e-3", "pretrained=false"])
    assert options == {"stages": [0, 1], "fit": "native", "lr": 0.001, "pretrained": False}


def test_a_recipe_file_gives_way_to_flags_and_its_path_is_not_saved(train, tmp_path):
    recipe = tmp_path / "mine.toml"
    recipe.write_text(
        "backbone.name = 'convnet'\nimage.size = 32\n[train]\nlr = 0.1\nepochs = 9\n"
        "[methods.cem]\nembedding = 2\ntrain.lr = 0.002\n"
    )
    config = cbmzoo.load(train("cem", "--recipe", recipe, "--json").json["run"]).config
    assert (config.train.lr, config.train.epochs, config.method.options["embedding"]) == (
        0.002,
        1,
        2,
    )
    assert config.recipe == "mine.toml"


def test_core_imports_no_plugin():
    sources = list((ROOT / "cbmzoo").rglob("*.py"))
    assert sources
    assert [path for path in sources if "cbmzoo_plugins" in path.read_text(encoding="utf-8")] == []


def test_a_built_wheel_trains_the_demo_and_a_new_process_uses_the_model(tmp_path, pictures):
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    python("-m", "pip", "wheel", *offline, "--wheel-dir", tmp_path, ROOT)
    python("-m", "pip", "install", *offline, "--target", site, *tmp_path.glob("*.whl"))
    script = (
        "import cbmzoo.cli, cbmzoo_plugins, cbmzoo_registry\n"
        "for package in cbmzoo, cbmzoo_plugins, cbmzoo_registry:\n"
        f"    assert package.__file__.startswith({str(site)!r})\n"
        "cbmzoo.cli.main('train coop --dataset demo --epochs 1 --limit 100 --out run'.split())"
    )
    assert "Accuracy" in python("-c", script, PYTHONPATH=str(site)).stdout
    (printed,) = json.loads(python("-m", "cbmzoo", "predict", "run", pictures[0], "--json").stdout)
    expected = cbmzoo.load("run").predict(pictures[0])[0].probabilities
    assert printed["probabilities"] == pytest.approx(expected, abs=1e-6)
