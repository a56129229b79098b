"""Several reviewers: what a blind one is shown, and how their answers are tabled and scored."""

import csv
import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import recall_score

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.analysis.evaluating.scored_cases import training_cases
from cbmzoo.review import worklist
from cbmzoo.review.pictures import CasePictures
from cbmzoo.review.store import Caller
from cohort import make_cohort, table, train, with_cells
from conftest import read_rows
from lesions import make_lesions
from reviewing import COLLEAGUE, ME, act, session_of


def test_nothing_but_the_record_names_a_case_and_a_blind_page_gets_no_guess(runs, key):
    session = session_of(runs["coop"].model, blind=True)
    sent = json.dumps([session.cases(ME), session.view(key, ME)])
    assert not any(word in sent for word in ["synthetic-", *runs["coop"].model.schema.classes])
    assert session.record(key, ME)["name"].startswith("synthetic-")
    act(session, key, concepts={"size": "large"})
    assert not session.review.journal.edits[key][0].blind
    pictures, case = CasePictures(session, cbmzoo.Data()), session.case(key, ME)
    for show in (lambda: pictures.heat(case, 0, 0), lambda: pictures.similar(key, ME)):
        with pytest.raises(CbmzooError, match="is blind"):
            show()


def test_readers_are_apart_and_only_what_they_agree_on_is_exported(session, command, runs):
    keys = list(session.offered)[:10]
    answers = {ME: "LLLLLLSSSS", COLLEAGUE: "LLLLSSLSSS"}
    for caller, letters in answers.items():
        for key, letter in zip(keys, letters, strict=True):
            assert session.view(key, caller)["corrections"] == {}
            act(session, key, caller, concepts={"size": {"L": "large", "S": "small"}[letter]})
    exported = [row["size"][0].upper() for row in read_rows(session.review.export().table)]
    assert ("".join(exported), session.review.disputed()) == ("LLLLSSS", 3)
    result = command("review", runs["coop"].folder, "--review", "review", "--json").json
    by_chance = 0.6 * 0.5 + 0.4 * 0.5
    kappa = pytest.approx((0.7 - by_chance) / (1 - by_chance))
    assert result["pairs"] == [
        {"reviewers": ["A", "B"], "concepts": {"size": {"n": 10, "share": 0.7, "kappa": kappa}}}
    ]
    cases = [session.case(key, ME) for key in keys]
    for when, correct in [("before", None), ("after", [case.corrections for case in cases])]:
        predictions = session.model.predict([case.image for case in cases], correct)
        right = np.mean([p.label == case.label for p, case in zip(predictions, cases, strict=True)])
        assert result["reviewers"]["A"][when]["mean"] == pytest.approx(right)
    assert (
        "Agreement of A and B" in command("review", runs["coop"].folder, "--review", "review").out
    )


def test_a_blind_export_has_only_the_reviewers_own_answers(runs, key):
    session = session_of(runs["coop"].model, blind=True)
    act(session, key, COLLEAGUE, concepts={"colour": "black"}, diagnosis="benign")
    with pytest.raises(CbmzooError, match="You have given no answer"):
        session.export(ME)
    act(session, key, concepts={"size": "large"})
    download = session.export(ME)
    (row,) = csv.DictReader(download["text"].splitlines())
    assert (row["reviewer"], row["question"], row["answer"]) == ("A", "size", "large")
    hidden = ["synthetic-", "black", *session.model.schema.classes]
    assert not any(word in json.dumps(download) for word in hidden)
    assert session.view(key, ME)["is_blind"]


def test_a_blind_page_hides_the_models_certainty_and_the_answers_of_format_1(session):
    assert list(session_of(session.model, blind=True).offered) == sorted(session.offered)
    released = Path(__file__).parent / "released" / "0.1.0"
    model, folder = cbmzoo.load(released / "run"), shutil.copytree(released / "review", "old")
    blind = session_of(model, lambda *_: worklist.Worklist(), folder, blind=True)
    assert [blind.view(key, ME)["corrections"] for key in blind.offered] == [{}, {}]
    for key in blind.offered:
        assert act(blind, key, concepts={"shape": "oval"})["corrections"] == {"shape": "oval"}


@pytest.mark.parametrize("shown", ["record", "guesses", "export"])
def test_what_a_reviewer_has_seen_is_remembered_after_a_restart(runs, session, key, shown):
    model, unseen = runs["coop"].model, list(session.offered)[1]
    blind = session_of(model, blind=True)
    act(blind, key, concepts={"size": "large"})
    if shown == "export":
        session.export(ME)
    else:
        (blind.record if shown == "record" else session.view)(key, ME)
    again = session_of(model, blind=True)
    for case, caller in [(key, Caller("A")), (unseen, ME), (key, COLLEAGUE)]:
        act(again, case, caller, concepts={"colour": "red"})
    assert [edit.blind for edit in again.review.journal.edits[key]] == [True, False, True]
    scores = cbmzoo.score_review(model, "review").reviewers
    assert [(reader.cases, reader.blind) for reader in scores.values()] == [(2, 1), (1, 1)]


def test_numbers_on_a_blind_page_do_not_tell_the_models_certainty(session):
    def numbers(session):
        return {case["key"]: case["number"] for case in session.cases(ME)["cases"]}

    ranked, blind = numbers(session), session_of(session.model, blind=True)
    assert list(numbers(blind).items()) == list(zip(sorted(ranked), range(25, 49), strict=True))
    assert numbers(session_of(session.model)) == ranked
    for key in ranked:
        act(blind, key, diagnosis="benign")
    exported = csv.DictReader(blind.export(ME)["text"].splitlines())
    assert [int(row["case"]) for row in exported] == list(range(25, 49))
    # Numbers that a blind page gave first hold for every page.
    first = numbers(session_of(session.model, folder="other", blind=True))
    assert numbers(session_of(session.model, folder="other")) == first


def test_what_was_shown_holds_for_the_image_under_any_mask_and_for_similar_cases():
    make_lesions()
    model = cbmzoo.load(Path(__file__).parent / "released/0.2.0/run")
    plain = session_of(model, lambda study, _: worklist.held_out(study, cbmzoo.Data(mask="none")))
    key = next(iter(plain.offered))
    plain.record(key, ME)
    similar = CasePictures(plain, cbmzoo.Data()).similar(key, ME)
    blind = session_of(model, blind=True)
    seen = [blind.case(k, ME).image for k in blind.offered if not blind.view(k, ME)["is_blind"]]
    assert (key in blind.offered, seen) == (False, [plain.case(key, ME).image])
    training_image = training_cases(model).images[similar[0]["row"]]
    assert not blind.view(blind.upload(training_image.absolute())["key"], ME)["is_blind"]


@pytest.mark.parametrize("change", [{"undo": True}, {"diagnosis": None}, {"diagnosis": "benign"}])
def test_a_diagnosis_is_scored_as_it_stood_before_the_record(runs, change):
    blind = session_of(runs["coop"].model, blind=True)
    key = next(key for key in blind.offered if blind.case(key, ME).label == "benign")
    for caller, diagnosis in [(ME, "benign"), (ME, "malignant"), (COLLEAGUE, "malignant")]:
        act(blind, key, caller, diagnosis=diagnosis, concepts={"size": "large"})
    blind.record(key, ME)
    act(blind, key, **change)
    result = cbmzoo.score_review(blind.model, "review")
    reader = result.reviewers["A"]
    assert (reader.blind, reader.after_record, reader.diagnosis.blind) == (0, 1, 1)
    assert reader.diagnosis.reviewer["accuracy"]["mean"] == 0
    assert result.pairs[0].concepts["(their own diagnosis)"].share == 1
    for row in read_rows(blind.review.export().answers):
        if row["answer"] == "benign":
            assert (row["blind"], row["answer_while_blind"]) == ("no", "malignant")


def test_a_label_that_was_corrected_in_the_table_counts_at_once():
    rows = make_cohort(20, 1, patient=lambda p: f"P{p}")
    model = train(table(rows)).model
    session = session_of(model)
    case = session.case(next(iter(session.offered)), ME)
    (other,) = set(model.schema.classes) - {case.label}
    act(session, case.info.key, diagnosis=other)
    table([row | {"dx": other} if row["patient"] == case.info.group else row for row in rows])
    scores = cbmzoo.score_review(model, "review").reviewers["A"].diagnosis
    (row,) = read_rows(cbmzoo.open_review(model, "review").export().answers)
    assert (scores.reviewer["accuracy"]["mean"], row["recorded_diagnosis"]) == (1, other)


def test_one_table_has_every_reviewers_answers_even_if_they_are_tied(runs, session, key, command):
    act(session_of(session.model, blind=True), key, diagnosis="benign")
    session.record(key, ME)
    act(session, key, diagnosis="atypical", concepts={"size": "large"})
    act(session, key, Caller("=B"), diagnosis="malignant", concepts={"size": "small"})
    printed = command("review", runs["coop"].folder, "--review", "review", "--export")
    assert "answers-1.csv" in printed.out + printed.err
    rows, info = read_rows("review/answers-1.csv"), session.case(key, ME).info
    columns = ["reviewer", "question", "answer", "blind", "after_record", "answer_while_blind"]
    assert [[row[name] for name in columns] for row in rows] == [
        ["A", "size", "large", "no", "yes", ""],
        ["A", "own diagnosis", "atypical", "no", "yes", "benign"],
        ["'=B", "size", "small", "no", "no", ""],
        ["'=B", "own diagnosis", "malignant", "no", "no", ""],
    ]
    for row in rows:
        assert abs(datetime.now(UTC) - datetime.fromisoformat(row["time"])).total_seconds() < 60
        assert (row["case"], row["name"], row["recorded_diagnosis"]) == (
            "1",
            info.name,
            info.recorded,
        )


def test_own_diagnoses_are_scored_beside_the_models_and_grades_by_weighted_kappa(command):
    grades = ["none", "mild", "moderate", "severe"]
    rows = with_cells(make_cohort(60, 1, patient=lambda p: f"P{p}"), grade=grades)
    run = train(table(rows, concepts=["grade"]), positive="malignant")
    session, rng = session_of(run.model, blind=True), np.random.default_rng(0)
    copied, *keys = session.offered
    session.record(copied, ME)
    act(session, copied, diagnosis=session.case(copied, ME).label)
    calls = rng.choice(["benign", "malignant"], len(keys)).tolist()
    # Nobody says "moderate", which must still count as a step.
    steps = rng.choice([0, 1, 3], (2, len(keys)))
    for key, call, (mine, theirs) in zip(keys, calls, steps.T, strict=True):
        act(session, key, diagnosis=call, concepts={"grade": grades[mine]})
        act(session, key, COLLEAGUE, concepts={"grade": grades[theirs]})

    result = cbmzoo.score_review(run.model, "review")
    scores, cases = result.reviewers["A"].diagnosis, [session.case(key, ME) for key in keys]
    truth = [case.info.recorded for case in cases]
    models = [prediction.label for prediction in run.model.predict([case.image for case in cases])]
    assert (scores.n, scores.blind, scores.after_record) == (11, 11, 1)
    for intervals, predicted in [(scores.reviewer, calls), (scores.model, models)]:
        assert {name: interval["mean"] for name, interval in intervals.items()} == pytest.approx(
            {
                "accuracy": np.mean(np.equal(predicted, truth)),
                "sensitivity": recall_score(truth, predicted, pos_label="malignant"),
                "specificity": recall_score(truth, predicted, pos_label="benign"),
            }
        )
    gap = scores.reviewer["accuracy"]["mean"] - scores.model["accuracy"]["mean"]
    assert scores.difference["accuracy"]["mean"] == pytest.approx(gap)
    by_chance = np.mean((steps[0][:, None] - steps[1]) ** 2)
    kappa = 1 - np.mean((steps[0] - steps[1]) ** 2) / by_chance
    assert result.pairs[0].concepts["grade"].kappa == pytest.approx(kappa)
    printed = command("review", run.folder, "--review", "review").out
    assert ("Own diagnosis of A" in printed, "grade *" in printed) == (True, True)
