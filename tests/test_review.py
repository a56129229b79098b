"""A review's answers: how they are kept, exported, scored and learnt from."""

import json
import random
import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.analysis.usefulness import NOISE, greedy_design
from cbmzoo.data.source import locate
from cbmzoo.review import worklist
from cbmzoo.review.commands import next_commands
from cbmzoo.review.location import review_folder
from cbmzoo.review.sights import Sights
from cbmzoo.review.store import Caller
from cbmzoo_plugins.datasets import demo
from cohort import QUICK, make_cohort, table
from conftest import read_rows
from reviewing import ME, act, session_of

OTHER_TAB, COLLEAGUE = Caller("A", "second tab"), Caller("B", "third tab")


@pytest.fixture
def session(runs):
    return session_of(runs["coop"].model)


@pytest.fixture
def key(session):
    return next(iter(session.offered))


def drawn(name, seed=0):
    states = {concept: choices[0] for concept, choices in demo.STATES.items()}
    demo.draw(states, 0.5, np.random.RandomState(10_000 + seed)).save(name)
    return Path(name).absolute()


def test_cases_come_least_certain_first_and_resume_at_the_last_answer(runs, session):
    listed = session.cases(ME)
    keys = [case["key"] for case in listed["cases"]]
    said = session.model.predict([session.case(key, ME).image for key in keys])
    certainty = [max(one.probabilities.values()) for one in said]
    assert (certainty, listed["resume"]) == (pytest.approx(sorted(certainty), abs=1e-6), keys[0])
    act(session, keys[5], concepts={"size": "large"})
    again = session_of(runs["coop"].model)
    assert (again.cases(ME)["resume"], again.cases(COLLEAGUE)["resume"]) == (keys[5], keys[0])


def test_each_answer_has_its_reviewer_and_time_and_needs_no_backbone(session, key, monkeypatch):
    monkeypatch.setattr(session.model.network.backbone, "with_maps", None)
    act(session, key, concepts={"colour": "red"})
    (entry,) = cbmzoo.Review("review", session.model.schema).journal.entries[key]
    assert (entry.reviewer, entry.changes) == ("A", {"concept:colour": "red"})
    assert abs(datetime.now(UTC) - datetime.fromisoformat(entry.time)).total_seconds() < 60


def test_undo_takes_back_only_the_tabs_own_answer(session, key):
    act(session, key, concepts={"colour": "red"})
    act(session, key, OTHER_TAB, concepts={"colour": "black", "size": "large"})
    view = act(session, key, undo=True)
    assert (view["corrections"], view["can_undo"]) == ({"colour": "black", "size": "large"}, False)
    assert act(session, key, undo=True) == view
    assert act(session, key, OTHER_TAB, undo=True)["corrections"] == {}


def test_a_tab_cannot_replace_an_answer_that_it_has_not_shown(session, key):
    act(session, key, OTHER_TAB, concepts={"colour": "black"}, seen={})
    view = act(session, key, concepts={"colour": "red"}, seen={})
    assert (view["corrections"], view["was_stale"]) == ({"colour": "black"}, True)


def test_a_compressed_copy_of_a_training_image_is_that_case(runs, session):
    train = runs["coop"].split.train
    Image.open(train.images[4]).save("copy.jpg", quality=90)
    subject = session.case(session.upload(Path("copy.jpg").absolute())["key"], ME).subject
    assert (subject.name, subject.group, subject.source) == (
        train.ids[4],
        train.groups[4],
        "training",
    )


def test_a_reset_can_be_undone_after_a_restart(runs, session, key):
    act(session, key, concepts={"colour": "red"}, diagnosis="benign")
    assert not act(session, key, concepts={"colour": None}, diagnosis=None)["reviewed"]
    view = act(session_of(runs["coop"].model), key, OTHER_TAB, undo=True)
    assert (view["corrections"], view["diagnosis"]) == ({"colour": "red"}, "benign")


@pytest.mark.parametrize("seed", range(3))
def test_any_answers_and_undos_end_as_a_plain_stack_of_states_would(runs, key, seed):
    lots, model, stack = random.Random(seed), runs["coop"].model, [{}]
    # Two servers share the folder.
    sessions = [session_of(model, blind=True) for _ in range(2)]
    for _ in range(40):
        name = lots.choice(list(demo.STATES))
        state = lots.choice([None, *demo.STATES[name]])
        if lots.random() < 0.3:
            view, stack = act(lots.choice(sessions), key, undo=True), stack[:-1] or stack
        else:
            view = act(lots.choice(sessions), key, concepts={name: state})
            now = {n: s for n, s in (stack[-1] | {name: state}).items() if s}
            stack += [now] * (now != stack[-1])
        assert view["corrections"] == stack[-1]


def test_a_line_that_a_crash_cut_off_costs_nothing_else(runs, session, key):
    act(session, key, concepts={"colour": "red"})
    with session.review.journal.path.open("a") as file:
        file.write('{"entry": {"case": "cut')
    act(session_of(runs["coop"].model), key, concepts={"size": "large"})
    (case,) = cbmzoo.Review("review", session.model.schema).checked()
    assert case.corrections == {"colour": "red", "size": "large"}
    with session.review.journal.path.open("a") as file:
        file.write("damage\n")
    with pytest.raises(CbmzooError, match=r"Line 5 of .*answers.jsonl is damaged"):
        cbmzoo.Review("review", session.model.schema)


def test_a_copy_of_a_test_image_is_that_case_and_its_label_stays(session, key):
    case = session.case(key, ME)
    Image.open(case.image).save("copy.bmp")
    assert session.upload(Path("copy.bmp").absolute()) == {"key": key, "is_copy": True}
    other = next(name for name in session.model.schema.classes if name != case.label)
    assert session.view(key, ME)["diagnosis"] is None
    act(session, key, diagnosis=other)
    # Nor does it give way where the dataset is not on offer.
    alone = session_of(session.model, lambda *_: worklist.Worklist())
    act(
        alone,
        alone.upload(Path(shutil.copy(case.image, "x.png")).absolute())["key"],
        concepts={"size": "small"},
    )
    assert [row["label"] for row in read_rows(alone.review.export().table)] == [case.label]


def test_an_upload_with_only_a_diagnosis_is_kept_exported_and_withdrawn(runs, session):
    key = session.upload(path := drawn("mine.png"))["key"]
    act(session, key, diagnosis="atypical")
    path.unlink()
    again = session_of(runs["coop"].model)
    assert [case["key"] for case in again.cases(ME)["cases"] if case["uploaded"]] == [key]
    cases = locate(again.review.export().description).usable_cases()
    assert (cases.schema.classes, cases.annotated.tolist()) == (("atypical",), [False])
    assert act(again, key, diagnosis=None)["diagnosis"] is None
    assert act(again, key, undo=True)["diagnosis"] == "atypical"


def test_nothing_but_the_record_names_a_case_and_a_blind_page_gets_no_guess(runs, key):
    session = session_of(runs["coop"].model, blind=True)
    sent = json.dumps([session.cases(ME), session.view(key, ME)])
    assert not any(word in sent for word in ["synthetic-", *runs["coop"].model.schema.classes])
    assert session.record(key, ME)["name"].startswith("synthetic-")
    act(session, key, concepts={"size": "large"})
    assert not session.review.journal.entries[key][0].blind
    sights, case = Sights(session, cbmzoo.Data()), session.case(key, ME)
    for sight in (lambda: sights.heat(case, 0, 0), lambda: sights.similar(case)):
        with pytest.raises(CbmzooError, match="is blind"):
            sight()


def test_readers_are_apart_and_only_what_they_agree_on_is_exported(session, command, runs):
    keys = list(session.offered)[:10]
    answers = {ME: "LLLLLLSSSS", COLLEAGUE: "LLLLSSLSSS"}
    for caller, own in answers.items():
        for key, letter in zip(keys, own, strict=True):
            assert session.view(key, caller)["corrections"] == {}
            act(session, key, caller, concepts={"size": {"L": "large", "S": "small"}[letter]})
    exported = [row["size"][0].upper() for row in read_rows(session.review.export().table)]
    assert ("".join(exported), session.review.disputed()) == ("LLLLSSS", 3)
    found = command("review", runs["coop"].folder, "--review", "review", "--json").json
    by_chance = 0.6 * 0.5 + 0.4 * 0.5
    kappa = pytest.approx((0.7 - by_chance) / (1 - by_chance))
    assert found["pairs"] == [
        {"reviewers": ["A", "B"], "concepts": {"size": {"n": 10, "share": 0.7, "kappa": kappa}}}
    ]
    cases = [session.case(key, ME) for key in keys]
    for when, correct in [("before", None), ("after", [case.corrections for case in cases])]:
        said = session.model.predict([case.image for case in cases], correct)
        right = np.mean([one.label == case.label for one, case in zip(said, cases, strict=True)])
        assert found["reviewers"]["A"][when]["mean"] == pytest.approx(right)
    assert (
        "Agreement of A and B" in command("review", runs["coop"].folder, "--review", "review").out
    )


def test_every_command_of_an_export_runs_from_anywhere(runs, command, monkeypatch):
    session = session_of(runs["coop"].model, folder="my review")
    for number, key in enumerate(session.offered):
        act(session, key, concepts={"colour": demo.STATES["colour"][number % 3]})
    done = session.review.export()
    commands = list(next_commands(session.model, session.review, done).values())
    assert [line.split()[1] for line in commands] == ["train", "review"]
    assert (locate(done.description).cases().concepts >= 0).sum(0).tolist() == [
        0,
        0,
        done.cases,
        0,
        0,
    ]
    act(session, session.upload(drawn("mine.png"))["key"], diagnosis="benign")
    commands = next_commands(session.model, session.review, session.review.export()).values()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for words in map(shlex.split, commands):
        quickly = ["--recipe", "demo", "--epochs", 1] * (words[1] == "train")
        assert command(*words[1:], *quickly).code == 0
    assert len(commands) == 3


def test_the_review_is_found_from_any_folder(runs, monkeypatch):
    model = cbmzoo.load(shutil.copytree(runs["coop"].folder, Path("runs/coop").absolute()))
    usual = review_folder(model, None)
    assert usual.parent == Path("reviews").resolve()
    monkeypatch.chdir("runs")
    assert review_folder(model, None) == usual


@pytest.fixture
def sparse():
    """A run on a table that has a number and a shape for every third patient."""
    rows = make_cohort(30, 2, patient=lambda p: f"P{p}", width=lambda p: 1.5 * p + 0.25)
    for number, row in enumerate(rows):
        row["width"] += number / 100
        row |= {"shape": "", "width": ""} if number // 2 % 3 else {}
    return cbmzoo.train("coop", table(rows, concepts=["shape", "width"]), epochs=2, **QUICK)


def test_retraining_learns_the_answers_and_leaves_the_test_part_and_the_edges(sparse, command):
    model, split = sparse.model, sparse.split
    session, width = session_of(model, worklist.unannotated), model.schema.concepts[1]
    names = {one.subject.name for one in session.offered.values()}
    assert names == {
        i
        for p in (split.train, split.val)
        for i, a in zip(p.ids, p.annotated, strict=True)
        if not a
    }
    tested = session_of(model)
    for key in tested.offered:
        act(tested, key, concepts={"shape": "round"})
    with pytest.raises(CbmzooError, match=r"nothing new to learn.*12 test cases"):
        cbmzoo.retrain(model, "review")
    for key in session.offered:
        act(session, key, concepts={"width": width.states[-1]})
    Image.open(split.test.images[0]).resize((32, 32)).save("of a test case.jpg", quality=95)
    session.review.save(session.review.open("of a test case.jpg"), {"shape": "oval"}, "benign")
    for path, diagnosis in [
        (drawn("new.png"), "benign"),
        (drawn("unsure.png", 1), None),
    ]:
        key = session.upload(Path(path).absolute())["key"]
        act(session, key, concepts={"shape": "oval"}, diagnosis=diagnosis)

    again = cbmzoo.retrain(model, "review")
    assert (again.model.schema, width.edges is not None) == (model.schema, True)
    assert (again.split.test.ids, again.split.val.ids) == (split.test.ids, split.val.ids)
    assert (again.split.test.concepts == split.test.concepts).all()
    assert (again.split.train.ids[:-1], again.split.train.annotated.all()) == (
        split.train.ids,
        True,
    )
    assert (
        again.split.train.concepts[:-1][~split.train.annotated, 1] == len(width.states) - 1
    ).all()
    scored = command("evaluate", again.folder, "--json").json
    assert (scored["test"]["accuracy"], scored["held_out"]) == (again.metrics.test.accuracy, True)
    assert review_folder(again.model, None) == session.review.folder
    assert command("retrain", again.folder, "--json").json["test"]["n"] == len(split.test)


def test_a_final_model_is_retrained_on_every_case():
    rows = make_cohort(20, 1, patient=lambda p: f"P{p}")
    rows[0]["shape"] = ""
    run = cbmzoo.train("cbm", table(rows), epochs=1, final=True, **QUICK)
    session = session_of(run.model, worklist.unannotated)
    act(session, *session.offered, concepts={"shape": "oval"})
    again = cbmzoo.retrain(run.model, "review")
    assert (int(again.split.train.annotated.sum()), again.metrics.cross_validated) == (20, True)


def test_a_folder_is_offered_without_what_cannot_be_read(runs):
    Path("new").mkdir()
    paths = {drawn(f"new/{n}.png", n) for n in range(3)}
    Path("new/broken.png").write_bytes(b"not a picture")
    offered = worklist.in_folder(runs["coop"].model, Path("new")).cases
    assert {Path(one.subject.views[0][0]) for one in offered} == paths


def test_each_next_case_lowers_the_uncertainty_most():
    points = torch.randn(12, 4, generator=torch.Generator().manual_seed(0)).double()
    lacking = torch.tensor([0.0] * 3 + [1.0] * 9)

    def uncertainty(rows):
        precision = torch.eye(4) + points[rows].T @ points[rows] / NOISE
        return float((points @ precision.inverse() @ points.T).trace())

    seen = [0, 1, 2]
    for row in greedy_design(points.float(), lacking):
        assert row == min(set(range(12)) - set(seen), key=lambda r: uncertainty([*seen, r]))
        seen.append(row)
    assert len(seen) == 12
