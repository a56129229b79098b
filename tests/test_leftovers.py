"""A kill leaves no copy of patients' data behind, and a full disk costs one line and no file."""

import errno
import pickle
import shutil
import signal
import tempfile
import time
from pathlib import Path

import openpyxl
import pytest

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo._helpers.scratch import scratch_folder
from cbmzoo._helpers.table_output import write_table
from cohort import COMMAND_FLAGS, make_cohort, table
from limits import room_for
from vectors import cohort, data


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("temporary")))
    return folder


def wait_until_gone(folder, pattern):
    deadline = time.monotonic() + 30
    while list(folder.glob(pattern)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not list(folder.glob(pattern))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_stress_leaves_no_image(apart, temporary, ending):
    table(make_cohort(30, 1))
    words = "stress cbm --dataset t.csv --recipe demo --set size=16 --frozen --test shortcut"
    source = f"import tempfile, cbmzoo.cli\ntempfile.tempdir = {str(temporary)!r}\n"
    source += f"cbmzoo.cli.main({[*words.split(), *COMMAND_FLAGS]})"
    killed = apart(source=source, trap=("cbmzoo_plugins.stresses.shortcut.marked", 9, ending))
    assert killed.code == -ending, killed.err
    assert wait_until_gone(temporary, "cbmzoo-*")


@pytest.mark.parametrize("name", ["p.csv", "p.xlsx"])
def test_a_table_that_is_killed_halfway_leaves_no_row(apart, temporary, name):
    source = f"import os, tempfile\ntempfile.tempdir = {str(temporary)!r}\n"
    source += "from cbmzoo._helpers.table_output import write_table\n"
    source += "def rows():\n yield from [['patient']] * 5000\n os.kill(os.getpid(), 9)\n"
    source += f"write_table({name!r}, ['id'], rows(), overwrite=False)"
    assert apart(source=source).code == -signal.SIGKILL
    assert wait_until_gone(Path(), "*")
    assert not list(temporary.iterdir())


def test_any_command_removes_an_abandoned_folder_and_no_other(command, temporary):
    (temporary / "cbmzoo-my-plugin").mkdir()
    with scratch_folder("stress") as running:
        (running / "patient.png").touch()
        shutil.copytree(running, temporary / "cbmzoo-stress-abandoned")
        starting = shutil.copytree(running, temporary / "cbmzoo-stress-starting")
        (starting / ".starting").touch()
        command("--version")
        assert set(temporary.iterdir()) == {running, starting, temporary / "cbmzoo-my-plugin"}
        assert (running / "patient.png").exists()
    assert not running.exists()


@pytest.mark.parametrize("name", ["p.csv", "p.xlsx"])
@pytest.mark.parametrize(("rows", "room"), [(9000, 4000), (40, 100), (1, 5)])
def test_a_full_disk_names_the_table_and_keeps_the_earlier_one(name, rows, room, temporary):
    Path(name).write_text("the earlier one")
    message = f"^Cannot write {name}: .* Make room"
    with pytest.raises(CbmzooError, match=message) as failure, room_for(room):
        write_table(name, ["id"], [["patient"]] * rows, overwrite=True)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "the earlier one"}
    assert not list(temporary.iterdir())
    from_a_worker = pickle.loads(pickle.dumps(failure.value))
    assert (str(from_a_worker), from_a_worker.errno) == (str(failure.value), errno.EFBIG)


def test_a_full_disk_stops_a_comparison_rather_than_dropping_a_method():
    chosen, fast = data(*cohort(60, 20)), {"repeats": 1, "epochs": 1, "options": {"probes": False}}
    with pytest.raises(OSError, match=r"^Cannot write [^\n]*$"), room_for(3000):
        cbmzoo.compare(["standard", "cbm"], chosen, out="both", **fast)


def test_a_new_plugin_can_be_written_again_after_a_full_disk():
    with pytest.raises(CbmzooError, match="Make room"), room_for(1000):
        cbmzoo.new_plugin("mine")
    assert (cbmzoo.new_plugin("mine") / "pyproject.toml").is_file()


def test_a_workbook_holds_its_longest_cell_whole_and_refuses_a_longer_one():
    row = ["a", "x" * 32_767, "after"]
    sheet = openpyxl.load_workbook(write_table("a.xlsx", "ijk", [row], overwrite=False)).active
    assert [cell.value for cell in sheet[2]] == row
    with pytest.raises(CbmzooError, match=r"Row 3, column 'j', has more than the 32,767"):
        write_table("b.xlsx", "ijk", [row, ["b", "x" * 32_768, "after"]], overwrite=False)
    assert not Path("b.xlsx").exists()
