"""Interruptions, by real signals, and training in several processes."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import cbmzoo
from cbmzoo.runs import checkpoint
from conftest import edit_table, read_rows

pytestmark = pytest.mark.skipif(os.name != "posix", reason="signals and forks")
STEP = "cbmzoo.training.loop.rate"
STAGES = ["cbm", "--set", "training=sequential", "--set", "bottleneck=logit", "--set", "patience=2"]


@pytest.fixture
def flags(small):
    return [
        "--dataset",
        "demo",
        "--data-dir",
        small.data_dir,
        "--epochs",
        3,
        "--limit",
        60,
        "--device",
        "cpu",
    ]


@pytest.fixture
def killed(apart):
    """Runs a command that saves after every step, until its trap springs."""

    def run(*arguments, trap, **environment):
        source = (
            "import cbmzoo.cli, cbmzoo.runs.checkpoint as c\nc.WORK_PER_SAVE = 0\n"
            f"cbmzoo.cli.main({list(map(str, arguments))})"
        )
        outcome = apart(source=source, trap=trap, **environment)
        assert outcome.code == (130 if trap[2] == signal.SIGINT else -trap[2]), outcome.err

    return run


def contents(folder):
    return {p.name: p.read_bytes() for p in Path(folder).iterdir() if p.name != "run.json"}


@pytest.mark.parametrize(
    ("method", "trap"),
    [
        (
            ["coop", "--frozen"],
            ("cbmzoo.model.image_reader.ImageReader.encode_pixels", 20, signal.SIGKILL),
        ),
        (
            ["coop", "--frozen"],
            ("cbmzoo.model.image_reader.ImageReader.encode_pixels", 20, signal.SIGINT),
        ),
        (["coop", "--set", "dropout=0.3"], (STEP, 9, signal.SIGKILL)),
        (
            ["intcem", "--frozen", "--set", "optimizer=sgd", "--set", "probes=false"],
            (STEP, 7, signal.SIGINT),
        ),
        (STAGES, ("cbmzoo_plugins.methods.cbm.LogitHead.fit_percentiles", 1, signal.SIGKILL)),
        (STAGES, (STEP, 29, signal.SIGKILL)),
        (["ar", "--frozen"], ("cbmzoo.runs.checkpoint.Checkpoint.save_if_due", 9, signal.SIGKILL)),
        (["scbm", "--frozen"], ("os.fsync", 6, signal.SIGKILL)),
        (["coop", "--frozen"], ("cbmzoo.runs.folder.write_csv", 2, signal.SIGKILL)),
        (["coop", "--frozen"], ("cbmzoo.runs.destination.Destination.tidy", 2, signal.SIGKILL)),
    ],
    ids=[
        "features",
        "ctrl-c in features",
        "fine-tuning",
        "ctrl-c",
        "between stages",
        "second stage",
        "after the inner folds",
        "checkpoint",
        "saving",
        "saved",
    ],
)
def test_resuming_gives_the_run_that_was_never_interrupted(
    killed, command, flags, tmp_path, monkeypatch, method, trap
):
    assert command("train", *method, *flags, "--out", "whole").code == 0
    monkeypatch.setenv("CBMZOO_CACHE", str(tmp_path / "cache"))
    killed("train", *method, *flags, trap=trap)
    resumed = command("train", *method, *flags, "--resume")
    (run,) = Path("runs").iterdir()
    assert contents(run) == contents("whole")
    if trap[0] == STEP:
        assert f"Resuming at step {(trap[1] - 1) % 18} " in resumed.err


def test_resuming_with_other_options_or_data_is_refused_with_the_difference(
    killed, command, flags, editable
):
    train = ["train", "coop", *flags, "--frozen", "--data-dir", editable.data_dir, "--out", "run"]
    train += ["--set", "probes=false"]
    killed(*train, trap=(STEP, 5, signal.SIGKILL))
    state = Path("run.resume").read_bytes()
    assert "unfinished. Add --resume" in command(*train).err
    changed = command(*train, "--resume", "--set", "lr=0.5", "--seed", 2).err
    assert "train.lr was 0.003 and is now 0.5; seed was 0 and is now 2" in changed
    edit_table(editable, lambda rows: [row | {"dots": "absent"} for row in rows])
    assert "the concepts or classes have changed" in command(*train, "--resume").err
    assert Path("run.resume").read_bytes() == state


def test_a_run_from_before_an_option_existed_is_refused_by_that_option(command, flags):
    train = ["train", "coop", *flags, "--frozen", "--out", "run", "--resume"]
    command(*train)
    facts = json.loads(Path("run/run.json").read_text())
    del facts["identity"]["neck.balance"]
    Path("run/run.json").write_text(json.dumps(facts))
    assert "neck.balance was not set and is now False" in command(*train).err


def test_a_kill_while_replacing_a_run_loses_nothing_of_the_users(killed, command, flags):
    train = ["train", "coop", *flags, "--frozen", "--out", "run"]
    command(*train)
    Path("run/notes.txt").write_text("mine")
    killed(*train, "--seed", 1, "--overwrite", trap=("pathlib.Path.rename", 2, signal.SIGKILL))
    assert not Path("run").exists()
    assert command(*train, "--seed", 1, "--resume").code == 0
    assert (cbmzoo.load("run").config.seed, Path("run/notes.txt").read_text()) == (1, "mine")
    assert list(Path().iterdir()) == [Path("run")]


def test_a_full_disk_leaves_the_last_good_state(killed, apart, command, flags):
    train = ["train", "coop", *flags, "--frozen", "--set", "probes=false"]
    command(*train, "--out", "whole")
    killed(*train, "--out", "run", trap=(STEP, 5, signal.SIGKILL))
    assert checkpoint.Checkpoint.peek(Path("run.resume"))[1].step == 4
    state, arguments = (
        Path("run.resume").read_bytes(),
        [*map(str, train), "--out", "run", "--resume"],
    )
    limited = "import resource, cbmzoo.cli\nresource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))"
    full = apart(source=f"{limited}\ncbmzoo.cli.main({arguments})")
    assert (full.code, "Traceback" in full.err) == (1, False)
    assert sorted(path.name for path in Path().iterdir()) == ["run.resume", "whole"]
    assert Path("run.resume").read_bytes() == state
    command(*arguments)
    assert contents("run") == contents("whole")


def test_saving_takes_a_bounded_share_of_the_time(monkeypatch, tmp_path):
    clock, saves = [0.0], []
    monkeypatch.setattr(checkpoint.time, "monotonic", lambda: clock[0])

    def state():
        saves.append(clock[0])
        clock[0] += 1
        return checkpoint.State()

    saver = checkpoint.Checkpoint(tmp_path / "state", {})
    for _ in range(210):
        saver.save_if_due(state)
        clock[0] += 1
    assert saves == [0, 101, 202]


def team_script(small, method="coop", **arguments):
    """Each process writes down its own weights and what it encoded."""
    return f"""if True:
        import json, pathlib, safetensors.torch, cbmzoo
        from cbmzoo.model.image_reader import ImageReader
        from cbmzoo._helpers.launch import is_first_process
        from cbmzoo.model.storage import detached

        encode, calls = ImageReader.encode_pixels, []
        ImageReader.encode_pixels = lambda *arguments: calls.append(1) or encode(*arguments)
        data = cbmzoo.Data("demo", {str(small.data_dir)!r})
        run = cbmzoo.train({method!r}, data, epochs=2, device="cpu", **{arguments})
        name = "first" if is_first_process() else "second"
        safetensors.torch.save_file(detached(run.model.network.state_dict()), name)
        pathlib.Path(name + ".json").write_text(json.dumps([len(calls), run.metrics]))
    """


def check_team(images):
    (run,) = Path("runs").iterdir()
    first, second, saved = map(load_file, ["first", "second", run / "model.safetensors"])
    saved = {k: v for k, v in saved.items() if not k.startswith(("effects.", "familiarity."))}
    assert all(torch.equal(saved[k], first[k]) and torch.equal(saved[k], second[k]) for k in saved)
    (mine, metrics), (theirs, same) = (
        json.loads(Path(f"{n}.json").read_text()) for n in ("first", "second")
    )
    assert (mine + theirs, abs(mine - theirs) <= 3) == (images, True)
    assert metrics == same
    assert metrics["test"]["accuracy"] == cbmzoo.evaluate(run)["test"]["accuracy"]
    scored = [row["id"] for row in read_rows(run / "predictions.csv")]
    assert sorted(scored) == [
        row["id"] for row in read_rows(run / "split.csv") if row["split"] != "train"
    ]
    return saved


def test_devices_fine_tunes_in_two_processes(small):
    # Two stages, and batches so small that one process gets no case.
    options = {"batch_size": 1, "training": "sequential"}
    Path("script.py").write_text(team_script(small, "cbm", devices=2, options=options, limit=24))
    subprocess.run([sys.executable, "script.py"], check=True, timeout=120)
    check_team(len(read_rows("runs/cbm-demo/split.csv")))


@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_a_launchers_processes_share_the_features_and_learn_what_one_would(
    apart, small, quick, tmp_path, launcher
):
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    names = {
        "torchrun": (
            ["WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"],
            ["RANK", "LOCAL_RANK"],
            ["GROUP_RANK"],
        ),
        "srun": (
            ["SLURM_NTASKS", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS_PER_NODE"],
            ["SLURM_PROCID", "SLURM_LOCALID"],
            ["SLURM_NODEID"],
        ),
    }
    twos, ranks, zeros = names[launcher]
    shared |= (
        dict.fromkeys(twos, "2")
        | dict.fromkeys(zeros, "0")
        | {"CBMZOO_CACHE": str(tmp_path / "cache")}
    )
    # Without anything drawn at random, two half batches must give the whole batch's gradient.
    arguments = {"finetune": False, "options": {"reveal": 0, "noise": 0, "optimizer": "sgd"}}
    team = [
        apart(
            source=team_script(small, **arguments),
            wait=False,
            **shared,
            **dict.fromkeys(ranks, rank),
        )
        for rank in "01"
    ]
    for outcome in [process.outcome() for process in team]:
        assert outcome.code == 0, outcome.err
    alone = load_file(quick(epochs=2, **arguments).folder / "model.safetensors")
    saved = check_team(120)
    torch.testing.assert_close(saved, {name: alone[name] for name in saved}, atol=1e-5, rtol=1e-4)
