"""A review's answers: how they are given, kept and exported."""

import random
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.data.sources.source import locate
from cbmzoo.data.table.cells.scales import in_reading_order
from cbmzoo.review import worklist
from cbmzoo.review.downloads import next_commands
from cbmzoo.review.revision import revise
from cbmzoo_plugins.datasets import demo
from conftest import read_rows
from lesions import make_lesions
from reviewing import COLLEAGUE, ME, OTHER_TAB, act, drawn, session_of


def test_cases_come_least_certain_first_and_resume_at_the_last_answer(runs, session):
    listed = session.cases(ME)
    keys = [case["key"] for case in listed["cases"]]
    predictions = session.model.predict([session.case(key, ME).image for key in keys])
    certainty = [max(prediction.probabilities.values()) for prediction in predictions]
    assert (certainty, listed["resume"]) == (pytest.approx(sorted(certainty), abs=1e-6), keys[0])
    act(session, keys[5], concepts={"size": "large"})
    again = session_of(runs["coop"].model)
    assert (again.cases(ME)["resume"], again.cases(COLLEAGUE)["resume"]) == (keys[5], keys[0])


def test_each_answer_has_its_reviewer_and_time_and_needs_no_backbone(session, key, monkeypatch):
    monkeypatch.setattr(session.model.network.backbone, "with_maps", None)
    act(session, key, concepts={"colour": "red"})
    (edit,) = cbmzoo.Review("review", session.model.schema).journal.edits[key]
    assert (edit.reviewer, edit.changes) == ("A", {"concept:colour": "red"})
    assert abs(datetime.now(UTC) - datetime.fromisoformat(edit.time)).total_seconds() < 60


def test_undo_takes_back_only_the_tabs_own_answer(session, key):
    act(session, key, concepts={"colour": "red"})
    act(session, key, OTHER_TAB, concepts={"colour": "black", "size": "large"})
    view = act(session, key, undo=True)
    assert (view["corrections"], view["can_undo"]) == ({"colour": "black", "size": "large"}, False)
    assert act(session, key, undo=True) == view
    assert act(session, key, OTHER_TAB, undo=True)["corrections"] == {}


@pytest.mark.parametrize(
    ("theirs", "mine"),
    [
        ({"concepts": {"colour": "black"}}, {"concepts": {"colour": "red"}}),
        ({"concepts": {"colour": "black"}}, {"concepts": {"colour": None, "size": "small"}}),
        ({"diagnosis": "benign"}, {"diagnosis": "malignant"}),
        ({"diagnosis": "benign"}, {"diagnosis": None}),
    ],
)
def test_a_tab_cannot_replace_an_answer_that_it_has_not_shown(session, key, theirs, mine):
    before = act(session, key, OTHER_TAB, **theirs, seen={}) | {"can_undo": False}
    assert act(session, key, **mine, seen={}) == before | {"was_stale": True}
    # To give the same answer replaces nothing.
    assert act(session, key, **theirs, seen={}) == before
    assert "was_stale" not in act(session, key, **mine, seen=theirs)


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ({"concepts": {"colour": "no such state"}}, "out of date"),
        ({"concepts": {"no such concept": None}}, "out of date"),
        ({"diagnosis": "no such class"}, "out of date"),
        ({"boxes": {0: "red"}}, "out of date"),
        ({"boxes": {0: (1, 1, 9, 9)}}, "trained without masks"),
    ],
)
def test_an_answer_that_the_model_cannot_take_is_refused(session, key, answers, reason):
    with pytest.raises(CbmzooError, match=reason):
        act(session, key, **answers)
    assert session.review.checked() == []


def test_a_tab_cannot_undo_a_reset_that_it_has_not_shown(session, key):
    act(session, key, diagnosis="benign")
    act(session, key, OTHER_TAB, diagnosis=None)
    assert act(session, key, undo=True, seen={"diagnosis": "benign"})["was_stale"]


def test_of_servers_that_answer_at_once_only_one_is_accepted(runs, key):
    sessions = [session_of(runs["coop"].model, blind=True) for _ in demo.STATES["colour"]]
    with ThreadPoolExecutor(len(sessions)) as threads:
        views = threads.map(
            lambda session, state: act(session, key, concepts={"colour": state}, seen={}),
            sessions,
            demo.STATES["colour"],
        )
    assert sum("was_stale" not in view for view in views) == 1


def test_only_equal_pixels_are_the_same_image(runs, session):
    train = runs["coop"].split.train
    image = Image.open(train.images[4])
    image.save("same.bmp")
    image.save("compressed.jpg", quality=90)
    image.paste("white", (0, 0, 3, 2))
    image.save("edited.png")
    for name, opened, note in [
        ("same.bmp", train.ids[4], "was trained on this case"),
        ("compressed.jpg", "compressed.jpg", "nearly the same as one"),
        ("edited.png", "edited.png", "nearly the same as one"),
    ]:
        key = session.upload(Path(name).absolute())["key"]
        view = act(session, key, concepts={"size": "large"})
        assert (session.case(key, ME).info.name, note in view["notes"][0]) == (opened, True)
    listed = session_of(runs["coop"].model).cases(ME)["cases"]
    assert [(c["number"], c["trained_on"]) for c in listed if c["uploaded"]] == [
        (25, True),
        (26, False),
        (27, False),
    ]
    revision = revise(runs["coop"].split, session.review.checked(), session.model)
    assert revision.summary.endswith(
        "1 training case, and 0 new cases. Left out: 2 nearly the same as a training image."
    )


def test_an_upload_says_when_it_is_read_with_its_stored_mask():
    rows, model = make_lesions(), cbmzoo.load(Path(__file__).parent / "released/0.2.0/run")
    key = session_of(model).upload(Path(rows[0]["file"]).absolute())["key"]
    assert "its stored mask and given inputs" in session_of(model).view(key, ME)["notes"][-1]


def test_an_upload_is_removed_unless_another_reviewer_has_answered(runs, session, key):
    upload = session.upload(drawn("mine.png"))["key"]
    for caller in (ME, COLLEAGUE):
        act(session, upload, caller, diagnosis="benign")
    for refused, reason in [(key, "Only an upload"), (upload, "Another reviewer")]:
        with pytest.raises(CbmzooError, match=reason):
            session.remove(refused, ME)
    other_server = session_of(runs["coop"].model)
    act(session, upload, COLLEAGUE, diagnosis=None)
    assert len(session.remove(upload, ME)["cases"]) == len(other_server.cases(ME)["cases"]) == 24
    assert (session.review.checked(), list(Path("review/images").iterdir())) == ([], [])
    # No number is given twice, and the same pixels get theirs back.
    keys = [session.upload(path)["key"] for path in (drawn("next.png", 1), drawn("mine.bmp"))]
    assert [session.view(key, ME)["number"] for key in keys] == [26, 25]


def test_the_list_says_what_each_case_lacks(session, key):
    def lacks():
        (row,) = (row for row in session.cases(ME)["cases"] if row["key"] == key)
        return row["lacking"], row["lacking_count"], row["lacks_diagnosis"]

    assert lacks() == (["shape", "border", "colour", "size"], 5, True)
    act(session, key, concepts={"shape": "round", "size": "small"}, diagnosis="benign")
    assert lacks() == (["border", "colour", "dots"], 3, False)


@pytest.mark.parametrize(
    "states",
    [
        ["< -1000", "-1000 to -500", "-500 to 0", "0", "0 to 500", "1000 to 1500", ">= 1500"],
        ["< -30K", "-30K - -20K", "-10K - 0", "0 - 10K", "20K - 30K", "> 30K"],
        ["under 0.5", "0.5-2", "2-10", "10-1,000", "over 1,000", "not measured"],
        ["none", "mild", "moderate", "severe"],
        ["Acinar", "basal", "type 2", "type 10"],
    ],
)
def test_ranges_are_listed_by_value(states):
    assert in_reading_order(sorted(states)) == in_reading_order(states[::-1]) == states


def test_a_reset_can_be_undone_after_a_restart(runs, session, key):
    act(session, key, concepts={"colour": "red"}, diagnosis="benign")
    assert not act(session, key, concepts={"colour": None}, diagnosis=None)["reviewed"]
    view = act(session_of(runs["coop"].model), key, OTHER_TAB, undo=True)
    assert (view["corrections"], view["diagnosis"]) == ({"colour": "red"}, "benign")


@pytest.mark.parametrize("seed", range(3))
def test_any_answers_and_undos_end_as_a_plain_stack_of_states_would(runs, key, seed):
    rng, model, stack = random.Random(seed), runs["coop"].model, [{}]
    # Two servers share the folder.
    sessions = [session_of(model, blind=True) for _ in range(2)]
    for _ in range(40):
        name = rng.choice(list(demo.STATES))
        state = rng.choice([None, *demo.STATES[name]])
        if rng.random() < 0.3:
            view, stack = act(rng.choice(sessions), key, undo=True), stack[:-1] or stack
        else:
            view = act(rng.choice(sessions), key, concepts={name: state})
            now = {n: s for n, s in (stack[-1] | {name: state}).items() if s}
            if now != stack[-1]:
                stack.append(now)
        assert view["corrections"] == stack[-1]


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


def test_every_command_of_an_export_runs_from_anywhere(runs, command, monkeypatch):
    session = session_of(runs["coop"].model, folder="my review")
    for number, key in enumerate(session.offered):
        act(session, key, concepts={"colour": demo.STATES["colour"][number % 3]})
    export = session.review.export()
    commands = list(next_commands(session.review, export).values())
    assert [line.split()[1] for line in commands] == ["train", "review"]
    assert (locate(export.description).cases().concepts >= 0).sum(0).tolist() == [
        0,
        0,
        export.cases,
        0,
        0,
    ]
    act(session, session.upload(drawn("mine.png"))["key"], diagnosis="benign")
    commands = next_commands(session.review, session.review.export()).values()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for words in map(shlex.split, commands):
        quickly = ["--recipe", "demo", "--epochs", 1] * (words[1] == "train")
        assert command(*words[1:], *quickly).code == 0
    assert len(commands) == 3
