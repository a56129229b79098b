"""The real Hub client, in a process of its own, against a server on this machine."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

import cbmzoo
from cbmzoo import CbmzooError
from conftest import read_rows
from fake_hub import Repo

SHARED = ["config.json", "model.safetensors", "README.md"]


@pytest.fixture
def files(runs):
    return {name: (runs["coop"].folder / name).read_bytes() for name in SHARED}


def publish(hub, files, private=False, **config):
    changed = json.dumps(json.loads(files["config.json"]) | config).encode()
    repo = hub.repos.setdefault("lab/model", Repo(private))
    return repo.commit(files | {"config.json": changed} if config else files)


def test_a_push_is_one_private_commit_that_holds_nothing_about_any_case(apart, hub, runs, small):
    run = Path(shutil.copytree(runs["coop"].folder, "run"))
    (run / "README.md").write_text(f"My notes on {small.data_dir}")
    pushed = apart("push", run, "lab/model", "--json").json
    repo = hub.repos["lab/model"]
    assert (repo.private, list(repo.commits), list(repo.files)) == (
        True,
        [pushed["commit"]],
        SHARED,
    )
    assert list(hub.blobs.values()) == [(run / "model.safetensors").read_bytes()]
    split = read_rows(run / "split.csv")
    secrets = [str(small.data_dir.parent), str(Path.cwd()), *(row["id"] for row in split)]
    secrets += [f'"{row["group"]}"' for row in split] + ["My notes", "PNG\r\n", "torch/"]
    assert b"concept_quality" in hub.received
    assert [secret for secret in secrets if secret.encode() in hub.received] == []


def test_the_card_is_valid_and_its_snippet_runs(apart, hub, runs, pictures):
    apart("push", runs["coop"].folder, "lab/model", "--public")
    card = ModelCard(hub.repos["lab/model"].files["README.md"].decode())
    test = runs["coop"].metrics["test"]
    assert not hub.repos["lab/model"].private
    assert card.data.library_name == "cbmzoo"
    assert card.data.eval_results[0].metric_value == round(test["accuracy"], 4)
    low = f"({100 * test['intervals']['accuracy']['low']:.1f} to"
    assert all(words in card.text for words in [low, "research only", "CC0-1.0", "| colour | 3 |"])
    shutil.copy(pictures[0], "image.png")
    ran = apart(source=re.search("```python\n(.*?)```", card.text, re.S)[1], HF_TOKEN="")
    assert ran.out.startswith(f"True {runs['coop'].model.predict(pictures[0])[0].label}"), ran.err


def test_a_dry_run_lists_the_files_and_sends_nothing(apart, hub, runs):
    listed = apart("push", runs["coop"].folder, "lab/model", "--dry-run", HF_TOKEN="").out
    assert all(name in listed for name in [*SHARED, "private"])
    assert not hub.requests


@pytest.mark.parametrize("exists", [True, False])
def test_nothing_goes_to_a_public_repository_unasked(apart, hub, runs, exists):
    hub.always_public = True
    hub.repos |= {"lab/model": Repo(private=False)} if exists else {}
    assert (
        "is public, so nothing was uploaded" in apart("push", runs["coop"].folder, "lab/model").err
    )
    assert not hub.blobs
    assert not hub.repos["lab/model"].commits


@pytest.mark.parametrize(
    ("token", "message"), [("", "needs a Hugging Face token"), ("hf_old", "refused your token")]
)
def test_a_push_without_a_good_token(apart, hub, runs, token, message):
    assert message in apart("push", runs["coop"].folder, "lab/model", HF_TOKEN=token).err


def test_a_revision_is_pulled_alone_and_then_works_offline(apart, hub, files, runs, pictures):
    first = publish(hub, files | {"run.json": b"{}", "code.py": b""})
    publish(hub, files, temperature=50)
    expected = runs["coop"].model.predict(pictures[0])[0].probabilities
    assert apart("pull", f"lab/model@{first}", "--out", "copy").code == 0
    assert {path.name: path.read_bytes() for path in Path("copy").iterdir()} == files
    assert {path.rpartition("/")[2] for _, path in hub.requests if "resolve" in path} == set(SHARED)
    assert apart("pull", "lab/model").code == 0
    hub.down = True
    old, new = (
        apart("predict", name, pictures[0], "--json").json
        for name in [f"lab/model@{first}", "lab/model"]
    )
    assert old[0]["probabilities"] == pytest.approx(expected) != new[0]["probabilities"]


def test_a_model_from_the_hub_is_scored_on_its_own_test_part(apart, hub, files, runs, small):
    publish(hub, files, private=True)
    result = apart("evaluate", "lab/model", "--data-dir", small.data_dir, "--json").json
    assert (result["held_out"], result["test"]["n"]) == (True, runs["coop"].metrics["test"]["n"])


PLUGIN = {"name": "new", "distribution": "cbmzoo-new", "options": {}}


@pytest.mark.parametrize(
    ("prepare", "name", "message"),
    [
        (lambda hub, f: None, "lab/model", "no such repository"),
        (lambda hub, f: publish(hub, f, private=True), "lab/model", "you have no token"),
        (lambda hub, f: publish(hub, f), "lab/model@v9", "no such revision"),
        (lambda hub, f: setattr(hub, "down", True), "lab/model", "cannot be reached"),
        (lambda hub, f: publish(hub, f | {SHARED[1]: f[SHARED[1]][:-9]}), "lab/model", "truncated"),
        (lambda hub, f: publish(hub, f | {SHARED[1]: None}), "lab/model", "holds no cbmzoo model"),
        (lambda hub, f: publish(hub, f, format_version=99), "lab/model", "Upgrade cbmzoo"),
        (lambda hub, f: publish(hub, f, method=PLUGIN), "lab/model", "pip install -U cbmzoo-new"),
        (lambda hub, f: None, "model", "looks like owner/name"),
    ],
    ids=range(9),
)
def test_each_failure_of_a_pull_has_its_own_message(apart, hub, files, prepare, name, message):
    prepare(hub, files)
    # The client waits for seconds between its tries.
    source = (
        f"import time, cbmzoo.cli\ntime.sleep = lambda _: None\ncbmzoo.cli.main(['pull', '{name}'])"
    )
    outcome = apart(source=source, HF_TOKEN="")
    assert (outcome.code, "Traceback" in outcome.err) == (1, False)
    assert message in outcome.err


def test_a_mistyped_path_is_not_sent_to_the_hub(apart, hub, pictures):
    Path("patients").mkdir()
    for name in ["runs/copo", "patients/smith", "a/b/c", "./a"]:
        assert "is not a folder" in apart("predict", name, pictures[0]).err
    assert not hub.requests


def test_the_printed_entry_loads_by_name_and_its_checksum_is_verified(apart, hub, runs, pictures):
    entry = apart("push", runs["coop"].folder, "lab/skin", "--public", "--json").json["entry"]
    assert tomllib.loads(entry)["skin"]["scores"]["accuracy"] == round(
        runs["coop"].metrics["test"]["accuracy"], 4
    )
    Path("models.toml").write_text(entry)
    source = """if True:
        import pathlib, cbmzoo
        from cbmzoo import plugins
        from cbmzoo.hub.index import read_index

        class Plugin:
            @plugins.hookimpl
            def cbmzoo_models(self):
                return read_index(pathlib.Path("models.toml"))

        plugins.manager().register(Plugin(), "mine:plugin")
        print([entry.name for entry in cbmzoo.available("models")], cbmzoo.load("skin").config.seed)
    """
    assert apart(source=source).out == "['skin'] 0\n"
    (cached,) = hub.home.glob("hub/*/snapshots/*/config.json")
    cached.write_text(cached.read_text().replace("benign", "harmless"))
    assert "do not have the checksum in the index" in apart(source=source).err


def test_the_index_ships_empty():
    assert cbmzoo.available("models") == []


TIMM = {"name": "resnet18", "distribution": "cbmzoo", "options": {}}
MANY = [{"name": f"c{n}", "states": list(map(str, range(100)))} for n in range(90)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backbone": TIMM | {"name": "local-dir:."}}, "Unknown backbone"),
        ({"backbone": TIMM | {"options": {"also": ["hf-hub:lab/model"]}}}, "Unknown backbone"),
        ({"backbone": TIMM | {"options": {"checkpoint_path": "a.pt"}}}, "Unknown option"),
        ({"backbone": TIMM | {"name": "vit_gigantic_patch14_224"}}, "do not fit"),
        ({"backbone": TIMM | {"name": "hf-hub:lab/model"}}, "Unknown backbone"),
        ({"backbone": TIMM | {"name": "./model.safetensors"}}, "Unknown backbone"),
        ({"backbone": TIMM | {"options": {"arguments": {"act_layer": "os"}}}}, "Bad value"),
        ({"backbone": TIMM | {"name": "torch.nn.Module"}}, "code is not saved"),
        ({"method": TIMM | {"name": "os:system"}}, "Unknown method"),
        ({"method": PLUGIN | {"distribution": "x; rm -r"}}, "Bad value"),
        (
            {"method": TIMM | {"name": "cem", "options": {"embedding": 1024}}, "concepts": MANY},
            "do not fit",
        ),
        (
            {"method": TIMM | {"name": "ar", "options": {"samples": 65536}}, "concepts": MANY},
            "samples",
        ),
        ({"concepts": MANY * 2}, "past the limit"),
        ({"image": {"size": 10**6}}, "Bad value"),
        ({"recipe": "x" * 2**22}, "too large"),
    ],
    ids=range(15),
)
def test_a_config_cannot_import_fetch_read_or_allocate(runs, no_network, changes, message):
    folder = Path(shutil.copytree(runs["coop"].folder, "model"))
    config = json.loads((folder / "config.json").read_text()) | changes
    config |= {"concept_quality": {}, "calibration": None}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(CbmzooError, match=message):
        cbmzoo.load(folder)


def test_a_failure_of_xet_says_how_to_do_without_it(monkeypatch):
    def blocked(*_, **__):
        raise RuntimeError("CAS service error")

    monkeypatch.setattr("cbmzoo.hub.pull.hf_hub_download", blocked)
    with pytest.raises(CbmzooError, match=r"CAS service error.*HF_HUB_DISABLE_XET=1"):
        cbmzoo.pull("lab/model")
