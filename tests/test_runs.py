"""The run folder: what it holds, and that no earlier work is lost."""

import os
from pathlib import Path

import pytest

import cbmzoo.runs.folder
from cbmzoo import CbmzooError
from conftest import edit_table, read_rows


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_the_shareable_files_name_no_case_and_no_local_path(runs, small):
    run = runs["coop"]
    split = read_rows(run.folder / "split.csv")
    assert list(split[0]) == ["id", "group", "split"]
    assert len(split) == 120
    assert {row["split"] for row in split} == {"train", "val", "test"}
    shared = b"".join(
        contents(run.folder)[n] for n in ["config.json", "README.md", "model.safetensors"]
    )
    for secret in [str(small.data_dir.parent), *(row["id"] for row in split)]:
        assert secret.encode() not in shared
    assert b"synthetic" in contents(run.folder)["README.md"]


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_the_files_are_as_readable_as_any_other(runs):
    Path("ordinary").mkdir()
    Path("ordinary/file").touch()
    folder = runs["coop"].folder
    assert folder.stat().st_mode == Path("ordinary").stat().st_mode
    assert {path.stat().st_mode for path in folder.iterdir()} == {
        Path("ordinary/file").stat().st_mode
    }


def test_default_names_never_collide(quick):
    folders = [quick(out=None, epochs=1).folder for _ in range(3)]
    assert [folder.name for folder in folders] == ["coop-demo", "coop-demo-2", "coop-demo-3"]
    assert sorted(Path("runs").iterdir()) == folders


def test_a_run_is_replaced_only_when_asked_and_the_users_files_stay(quick):
    quick(out="run")
    Path("run/notes.txt").write_text("mine")
    before = contents("run")
    with pytest.raises(CbmzooError, match=r"already holds a run.*--overwrite"):
        quick(out="run", seed=1)
    assert contents("run") == before
    quick(out="run", seed=1, overwrite=True)
    assert contents("run")["model.safetensors"] != before["model.safetensors"]
    assert contents("run")["notes.txt"] == b"mine"
    assert list(Path().iterdir()) == [Path("run")]


@pytest.mark.parametrize("out", ["thesis", "thesis/config.json", "thesis/config.json/run", "."])
def test_what_is_not_a_run_is_never_replaced(quick, out):
    Path("thesis").mkdir()
    Path("thesis/config.json").write_text("mine")
    with pytest.raises(CbmzooError, match="--out"):
        quick(out=out, overwrite=True)
    assert contents("thesis") == {"config.json": b"mine"}


def test_a_failure_while_saving_leaves_the_old_run_whole(quick, monkeypatch):
    quick(out="run")
    before = contents("run")

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(cbmzoo.runs.folder, "write_csv", full_disk)
    for out in ["run", "new"]:
        with pytest.raises(OSError, match="No space"):
            quick(out=out, seed=1, overwrite=True)
    assert contents("run") == before
    assert sorted(map(str, Path().iterdir())) == ["new.resume", "run", "run.resume"]


def test_a_folder_taken_during_training_loses_neither_run(quick, monkeypatch):
    card = cbmzoo.runs.folder.model_card

    def someone_else_finishes(*arguments):
        Path("run").mkdir()
        Path("run/theirs").touch()
        return card(*arguments)

    monkeypatch.setattr(cbmzoo.runs.folder, "model_card", someone_else_finishes)
    assert quick(out="run").folder == Path("run-2")
    assert list(contents("run")) == ["theirs"]


def test_users_text_stays_text(quick, editable, command):
    names = {"benign": "=1+1", "malignant": "<b>x</b>|[y](z)", "atypical": "[red]:x:"}
    edit_table(
        editable, lambda rows: [row | {"diagnosis": names[row["diagnosis"]]} for row in rows]
    )
    run = quick("coop", editable)
    assert "'=1+1" in {row["label"] for row in read_rows(run.folder / "predictions.csv")}
    assert r"&lt;b&gt;x&lt;/b&gt;\|\[y\](z)" in (run.folder / "README.md").read_text()
    printed = command("predict", run.folder, run.split.test.images[0]).out
    assert all(name in printed for name in names.values())


def test_an_empty_folder_can_take_the_run_where_renaming_onto_one_fails(quick, monkeypatch):
    rename = Path.rename

    def as_on_windows(source, target):
        if Path(target).exists():
            raise FileExistsError(target)
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", as_on_windows)
    Path("made").mkdir()
    assert quick(out="made").folder == Path("made")


def test_a_picture_replaces_no_file_unasked(runs, pictures, command):
    for arguments in (["explain", pictures[0]], ["intervene"]):
        Path("mine.png").write_text("mine")
        arguments = [arguments[0], runs["cbm"].folder, *arguments[1:], "--out", "mine.png"]
        assert "--overwrite" in command(*arguments).err
        assert Path("mine.png").read_text() == "mine"
        assert command(*arguments, "--overwrite").code == 0
        assert Path("mine.png").read_bytes().startswith(b"\x89PNG")


def test_a_cache_that_cannot_be_written_says_how_to_move_it(quick, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("CBMZOO_CACHE", "file/cache")
    with pytest.raises(CbmzooError, match=r"Cannot write to the cache.*CBMZOO_CACHE"):
        quick()
