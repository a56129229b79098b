"""Other people's plugins: the scaffold, broken ones, and the conformance kit."""

import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import cbmzoo
from cbmzoo import CbmzooError, testing
from cbmzoo.nn import Bottleneck, Joint, Parts, PerceptronLabelHead, Stage, States
from cbmzoo.plugins import Entry
from cbmzoo.testing import methods as checks
from cbmzoo_plugins.methods.cbm import Cbm, LinearHead

BUILT_IN = [
    (entry.name, {}) for entry in cbmzoo.available("methods") if entry.distribution == "cbmzoo"
]
VARIANTS = [
    ("cbm", {"training": "sequential", "bottleneck": "logit"}),
    ("pcbm", {"residual": True}),
]


@pytest.mark.parametrize(("name", "options"), [*BUILT_IN, *VARIANTS], ids=str)
def test_every_built_in_method_conforms(name, options):
    results = testing.run_checks(name, options)
    assert len(results) == len(testing.METHOD_CHECKS)
    assert [result for result in results if not result.passed] == []


def broken(head=None, label_head=None, strategy=None):
    """A cbm in which some methods are replaced."""

    class Broken(Cbm):
        def build(self, schema, features):
            first = type("Head", (LinearHead,), head or {})(features, States(schema.sizes))
            second = type("Label", (PerceptronLabelHead,), label_head or {})(sum(schema.sizes), 3)
            second.seen = first.seen = []
            first.spare = torch.randn(sum(schema.sizes))
            return Parts(first, second, type("Strategy", (Joint,), strategy or {})(self))

    return Broken


def scores_then(change):
    return {"scores": lambda self, x: self.states.log_softmax(change(self, self.linear(x)))}


def remembering(self, logits):
    self.seen[:] = [logits[:, None, :3]]
    return logits


def meddling(self, network, batch):
    network.neck.scale.mean += 0.01
    return Joint.loss(self, network, batch)


def heads_only(self, network):
    return [
        Stage(
            "heads",
            [network.concept_head, network.label_head],
            lambda b: meddling(self, network, b),
        )
    ]


FAULTS = {
    checks.check_shapes: broken({"bottleneck": lambda _, s, k: Bottleneck(s.exp(), s, s[:, :1])}),
    checks.check_probabilities: broken({"scores": lambda self, x: self.linear(x).log_softmax(1)}),
    checks.check_corrections_are_honoured: broken(
        {
            "bottleneck": lambda self, s, k: Bottleneck.single(
                self.states.correct(s.exp(), k), s.exp()
            )
        }
    ),
    checks.check_all_concepts_unknown: broken(
        {"concept_loss": lambda self, s, c: self.states.nll(s, c.clamp(min=0))}
    ),
    checks.check_gradients_reach_every_trained_parameter: broken(
        scores_then(lambda _, x: x.detach())
    ),
    checks.check_frozen_parts_are_unchanged: broken(strategy={"stages": heads_only}),
    checks.check_a_batch_of_one: broken(
        scores_then(lambda self, x: x / x.std(0) if self.training else x)
    ),
    checks.check_a_prediction_ignores_its_batch: broken(scores_then(lambda _, x: x - x.mean(0))),
    checks.check_the_label_head_reads_only_the_code: broken(
        scores_then(remembering), {"forward": lambda self, code: self.layers(code) + self.seen[0]}
    ),
    checks.check_repeatability: broken(
        scores_then(lambda self, x: x * (1 + self.training * random.random()))
    ),
    checks.check_save_and_load: broken(scores_then(lambda self, x: x + self.spare)),
    checks.check_learning: broken(label_head={"forward": lambda self, code: 0 * self.layers(code)}),
}


@pytest.mark.parametrize("check", testing.METHOD_CHECKS)
def test_each_check_catches_its_fault(register, check):
    register(methods=[Entry("broken", "", FAULTS[check])])
    check(broken())
    with pytest.raises(AssertionError):
        check("broken")


def test_plugin_check_reports_every_result_and_fails(register, command):
    register(methods=[Entry("broken", "", FAULTS[checks.check_save_and_load])])
    outcome = command("plugin", "check", "broken")
    assert (outcome.code, outcome.out.count("FAILED"), outcome.out.count("passed")) == (1, 1, 11)


def test_two_plugins_that_claim_one_name_are_both_named_and_stop_nothing_else(
    command, register, quick
):
    register("other-package:plugin", methods=[Entry("coop", "", None)])
    for arguments in [["list", "methods"], ["train", "coop", "--dataset", "demo"]]:
        outcome = command(*arguments)
        assert outcome.code == 1
        assert "cbmzoo:cbmzoo-methods and other-package:plugin" in outcome.err
    assert quick("cbm", epochs=1).folder.is_dir()


def test_a_broken_plugin_is_named_and_stops_nothing_else(apart):
    hook = "from cbmzoo.plugins import Entry, hookimpl\n@hookimpl\ndef cbmzoo_"
    sources = {
        "crashes": "import a_missing_module",
        "exits": "raise SystemExit",
        "misspelt": f"{hook}method(): return []",
        "raises": f"{hook}methods(): return 1 / 0",
        "garbage": f"{hook}methods(): return ['text']",
        "late": f"{hook}methods(): return [Entry('late', '', 'gone:Method')]",
    }
    for name, source in sources.items():
        Path(f"{name}.py").write_text(source)
        (info := Path(f"{name}-1.dist-info")).mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[cbmzoo]\nplugin = {name}\n")
    listed = apart("list", "methods", "--json", paths=[str(Path.cwd())])
    assert {"coop", "late"} <= {entry["name"] for entry in listed.json}
    assert sorted(re.findall(r"plugin (\w+):plugin failed", listed.err)) == sorted(
        set(sources) - {"late"}
    )
    late = apart("train", "late", "--dataset", "xor", paths=[str(Path.cwd())])
    assert "'late', from the plugin late:plugin, failed to load" in late.err


def test_a_new_plugin_installs_and_works_in_every_command(command, apart, hub, pictures):
    assert command("plugin", "new", "my-own", "--out", "package").code == 0
    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", "site", "./package"], check=True, capture_output=True)
    site, data = [str(Path("site").absolute())], ["--dataset", "my-own-shapes", "--epochs", 1]

    def run(*arguments):
        return apart(*arguments, "--json", paths=site).json

    listed = run("list")
    assert (listed["methods"][-1]["name"], listed["datasets"][-1]["name"]) == (
        "my-own",
        "my-own-shapes",
    )
    trained = run("train", "my-own", *data, "--set", "units=8", "--out", "run")
    assert "my-own" in run("compare", "standard", "my-own", *data, "--repeats", 1)["methods"]
    run("push", "run", "lab/own")
    assert (
        run("intervene", run("pull", "lab/own")["folder"])["curves"]["random"][0]
        == trained["test"]["accuracy"]
    )
    assert all(result["passed"] for result in run("plugin", "check", "my-own-shapes"))
    assert "pip install -U cbmzoo-my-own" in apart("predict", "lab/own", pictures[0]).err
    own_tests = apart(source="import pytest; pytest.main(['-q', 'package/tests'])", paths=site)
    assert "13 passed" in own_tests.out


def test_the_scaffold_replaces_nothing_and_is_what_the_tutorial_shows():
    folder = cbmzoo.new_plugin("deep")
    tutorial = (Path(__file__).parent.parent / "docs" / "plugins.md").read_text(encoding="utf-8")
    for name in ["__init__", "method", "dataset"]:
        assert (folder / f"cbmzoo_deep/{name}.py").read_text() in tutorial
    for name, message in [
        ("deep", "exists already"),
        ("coop", "is taken"),
        ("../x", "cannot name"),
    ]:
        with pytest.raises(CbmzooError, match=message):
            cbmzoo.new_plugin(name)
