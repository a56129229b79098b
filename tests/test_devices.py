"""What is asked of a GPU and of SLURM, checked without either."""

import multiprocessing
import sys
from pathlib import Path

import pytest
import torch

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo._helpers import devices
from cbmzoo._helpers.launch import is_first_process, launched_layout
from cbmzoo._helpers.process_group import start_process_group
from cbmzoo.training.batches import default_workers
from conftest import bare, same_weights

SRUN = {
    "SLURM_NTASKS": "2",
    "SLURM_STEP_NUM_TASKS": "2",
    "SLURM_NTASKS_PER_NODE": "2",
    "SLURM_PROCID": "1",
    "SLURM_JOB_NAME": "training",
}


@pytest.fixture
def srun(monkeypatch):
    for name, value in SRUN.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)


@pytest.mark.parametrize(
    ("job", "layout"), [("training", (1, 2)), ("interactive", (1, 1)), ("bash", (1, 1))]
)
def test_a_process_group_is_seen_exactly_where_fabric_sees_one(srun, monkeypatch, job, layout):
    monkeypatch.setenv("SLURM_JOB_NAME", job)
    assert (launched_layout(), is_first_process()) == (layout, layout == (1, 1))


def test_what_fabric_cannot_run_under_srun_is_refused_with_the_flag(srun, one_gpu, monkeypatch):
    with pytest.raises(CbmzooError, match="--gpus-per-node=2, rather than --gpus-per-task"):
        start_process_group("cuda", None)
    monkeypatch.delenv("SLURM_NTASKS_PER_NODE")
    with pytest.raises(CbmzooError, match="--ntasks-per-node=2"):
        start_process_group("cpu", None)


def test_convolutions_on_a_gpu_keep_all_32_bits(one_gpu):
    assert devices.choose_device("auto").type == "cuda"
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("system", "used"), [("linux", True), ("darwin", False), ("win32", False)])
def test_workers_are_the_default_only_where_they_cannot_rerun_a_script(monkeypatch, system, used):
    monkeypatch.setattr(sys, "platform", system)
    assert bool(default_workers(torch.device("cuda"))) == used
    assert default_workers(torch.device("cpu")) == 0


def test_the_number_of_workers_changes_no_weight(quick):
    runs = [quick(finetune=True, epochs=1, limit=30, options={"workers": n}) for n in (0, 1)]
    assert same_weights(*runs)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks")
def test_workers_are_forked_where_that_is_not_pythons_default(quick, monkeypatch):
    forkserver, started = multiprocessing.get_context("forkserver"), []
    monkeypatch.setattr(multiprocessing.context._default_context, "_actual_context", forkserver)
    start = multiprocessing.process.BaseProcess.start
    monkeypatch.setattr(
        multiprocessing.process.BaseProcess,
        "start",
        lambda process: (started.append(type(process).__name__), start(process)),
    )
    quick(finetune=True, epochs=1, limit=30, options={"workers": 1})
    assert set(started) == {"ForkProcess"}


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lists its mapped files")
def test_a_loaded_model_lets_go_of_its_file_as_windows_needs(runs):
    model = cbmzoo.load(bare(runs["coop"]))
    assert model.familiarity
    assert str(Path.cwd()) not in Path("/proc/self/maps").read_text()


def test_an_apple_gpu_is_used_only_if_asked_for_and_present(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [devices.choose_device(name).type for name in ("mps", "auto")] == ["mps", "cpu"]
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(CbmzooError, match="no Apple GPU"):
        devices.choose_device("mps")
