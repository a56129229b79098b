import csv
import json
import multiprocessing
import multiprocessing.forkserver
import os
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

import pytest

import cbmzoo
from apart import child
from cbmzoo import cli, plugins
from cbmzoo_plugins.datasets import demo
from fake_hub import TOKEN, FakeHub
from reviewing import session_of

METHODS = ["standard", "cbm", "cem", "ar", "coop"]
TIL_TABLE = "data/TCGA-TIL-Data-Harmonized.csv"


def pytest_xdist_setupnodes():
    """The workers fill the cores, so each gets one thread."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CBMZOO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power, so none needs its files flushed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_network(monkeypatch):
    """Fails the test at any attempt to connect, also if the code swallows the error."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network in this test")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not attempts


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """120 demo pictures of 60 patients."""
    folder = tmp_path_factory.mktemp("small")
    demo.generate(folder, patients=60)
    return cbmzoo.Data("demo", folder)


@pytest.fixture
def editable(small, tmp_path):
    """A copy of `small` that a test may change."""
    return cbmzoo.Data("demo", shutil.copytree(small.data_dir, tmp_path / "copy"))


@pytest.fixture(scope="session")
def pictures(small):
    return sorted((small.data_dir / "images").iterdir())


@pytest.fixture(scope="session")
def quick(small, tmp_path_factory):
    """Trains in a fraction of a second: on `small`, with a frozen random backbone."""

    def train(method="coop", data=small, **arguments):
        out = tmp_path_factory.mktemp("runs") / "run"
        defaults = {"epochs": 3, "finetune": False, "device": "cpu", "out": out}
        return cbmzoo.train(method, data, **defaults | arguments)

    return train


@pytest.fixture(scope="session")
def runs(quick):
    return {method: quick(method) for method in METHODS}


@pytest.fixture
def session(runs):
    """A review of the test cases of a model, without a browser."""
    return session_of(runs["coop"].model)


@pytest.fixture
def key(session):
    """The key of its first case."""
    return next(iter(session.offered))


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def command(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def forks(tmp_path_factory):
    """A source of new processes whose Hub is a server on this machine, and whose home is empty."""
    hub, context = FakeHub(), multiprocessing.get_context("forkserver")
    hub.home = tmp_path_factory.mktemp("hf")
    context.set_forkserver_preload(["cbmzoo.comparison.compare", "timm", "torch._dynamo"])
    # The Hub's client reads these once, when it is imported.
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            patch.delenv(name)
        patch.setenv("HF_ENDPOINT", hub.url)
        patch.setenv("HF_HOME", str(hub.home))
        patch.setenv("HF_HUB_DISABLE_XET", "1")
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        multiprocessing.forkserver.ensure_running()
    yield context, hub
    hub.shutdown()
    hub.server_close()


@pytest.fixture
def hub(forks):
    forks[1].reset()
    shutil.rmtree(forks[1].home / "hub", ignore_errors=True)
    return forks[1]


@pytest.fixture
def apart(forks, tmp_path_factory):
    """Like `command`, in a new process. With `wait=False` it returns the running process."""
    started = []

    def run(*arguments, source=None, paths=(), trap=None, wait=True, **environment):
        folder = tmp_path_factory.mktemp("streams")
        files = [folder / "out", folder / "err"]
        for file in files:
            file.touch()
        environment = {"CBMZOO_CACHE": os.environ["CBMZOO_CACHE"], "HF_TOKEN": TOKEN} | environment
        what = source or [str(argument) for argument in arguments]
        process = forks[0].Process(target=child, args=[what, files, environment, paths, trap])
        process.start()
        started.append(process)

        def outcome():
            process.join(120)
            return Outcome(process.exitcode, *(file.read_text() for file in files))

        process.outcome, process.errors = outcome, files[1]
        return outcome() if wait else process

    yield run
    for process in started:
        process.kill()


@pytest.fixture
def register():
    """Registers entries for one test: `register(methods=[Entry(...)])`."""
    added = []

    def add(name="throwaway:plugin", **kinds):
        hooks = {
            f"cbmzoo_{kind}": plugins.hookimpl(lambda self, entries=entries: entries)
            for kind, entries in kinds.items()
        }
        added.append(plugins.manager().register(type("Plugin", (), hooks)(), name))

    yield add
    for name in added:
        plugins.manager().unregister(name=name)


def real_data(name):
    folder = Path(os.environ.get("CBMZOO_DATA", "/nowhere")).absolute() / name
    if not folder.is_dir():
        pytest.skip(f"CBMZOO_DATA does not hold {name}")
    return folder


@pytest.fixture(scope="session")
def til():
    return real_data("til")


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def edit_table(data, change):
    path = data.data_dir / demo.TABLE
    write_rows(path, change(read_rows(path)))


def same_weights(first, second):
    weights = [(run.folder / "model.safetensors").read_bytes() for run in (first, second)]
    return weights[0] == weights[1]


def bare(run):
    """A copy of the model without its private records, as it would come from the Hub."""
    Path("bare").mkdir()
    for name in ["config.json", "model.safetensors"]:
        shutil.copy(run.folder / name, "bare")
    return Path("bare")
