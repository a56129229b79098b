"""Which review a model gets, and what it learns from it."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.analysis.correcting.usefulness import NOISE, greedy_design
from cbmzoo.data.cases import digest
from cbmzoo.review import worklist
from cbmzoo.review.session import ReviewSession
from cbmzoo.review.study import Study
from cohort import FLAGS, QUICK, make_cohort, table, train, with_cells
from conftest import bare, read_rows, write_rows
from reviewing import COLLEAGUE, ME, act, drawn, session_of


def test_the_review_is_found_from_any_folder(runs, monkeypatch):
    model = cbmzoo.load(shutil.copytree(runs["coop"].folder, Path("runs/coop").absolute()))
    usual = cbmzoo.open_review(model).folder
    assert usual.parent == Path("reviews").resolve()
    monkeypatch.chdir("runs")
    assert cbmzoo.open_review(model).folder == usual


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
    names = {case.info.name for case in session.offered.values()}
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
    assert cbmzoo.open_review(again.model).folder == session.review.folder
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
    offered = worklist.in_folder(Study(runs["coop"].model), Path("new")).cases
    assert {Path(case.info.views[0][0]) for case in offered} == paths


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


def study(name, seed, patients=20, **more):
    rows = make_cohort(
        patients, 1, seed, lambda p, n: f"{name}/{n}.png", patient=lambda p: 1001 + p
    )
    return rows, train(table(rows, f"{name}.csv"), out=f"runs/{name}", **more)


def served(model, data=None, folder=None):
    """A session on the review that `serve` would use."""
    review = cbmzoo.open_review(model, reviewer="A")
    if folder:
        return ReviewSession(review, worklist.in_folder(review.study, Path(folder)))
    return ReviewSession(review, worklist.held_out(review.study, data or cbmzoo.Data()))


def answer_all(session, **answers):
    for key in session.offered:
        act(session, key, **answers or {"concepts": {"shape": "oval"}})
    return session.review


def as_format_2(reviews, model):
    """Joins reviews into the one that 0.2.0 kept for all tables with these concepts."""
    lines = [{"format_version": 2}]
    for review in reviews:
        for line in map(json.loads, review.journal.path.read_text().splitlines()):
            if subject := line.get("subject"):
                kept = subject.keys() - {"study", "pixels", "ids"}
                lines.append({"subject": {key: subject[key] for key in kept}})
            elif "entry" in line:
                lines.append(line)
        shutil.rmtree(review.folder)
    folder = Path("reviews", f"own-data-{digest(model.schema.names)[:6]}").resolve()
    folder.mkdir()
    (folder / "answers.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def test_each_study_has_its_own_review_and_keeps_it_as_its_table_changes():
    (rows, breast), (_, thyroid) = study("breast", 0), study("thyroid", 1)
    review = answer_all(served(breast.model))
    assert (review.folder.name[:7], served(thyroid.model).review.checked()) == ("breast-", [])
    for use in (cbmzoo.retrain, cbmzoo.score_review, cbmzoo.open_review):
        with pytest.raises(CbmzooError, match="the review of another study, 'breast'"):
            use(thyroid.model, review.folder)
    more = make_cohort(5, 1, 2, lambda p, n: f"more/{n}.png", patient=lambda p: 2001 + p)
    grown = train(table([*rows[2:], *more], "renamed.csv"), "coop", fold=1, out="runs/grown")
    assert cbmzoo.open_review(grown.model).folder == review.folder
    assert cbmzoo.open_review(cbmzoo.load(bare(breast))).folder == review.folder
    graded = table(with_cells(rows, grade=["low", "high"]), "breast.csv", label="grade")
    assert cbmzoo.open_review(train(graded, out="runs/graded").model).folder != review.folder


def test_a_review_that_two_studies_shared_gives_each_its_own_cases():
    models = [study(name, seed)[1].model for seed, name in enumerate(["breast", "thyroid"])]
    reviews = [answer_all(served(model)) for model in models]
    images = [[case.image for case in review.checked()] for review in reviews]
    shared = as_format_2(reviews[:1], models[0])
    assert [cbmzoo.open_review(model).folder == shared for model in models] == [True, False]
    shutil.rmtree(shared)
    shared = as_format_2([answer_all(served(model)) for model in models], models[0])
    for _ in ("before it is served", "after"):
        for model, expected in zip(models, images, strict=True):
            for review in (cbmzoo.open_review(model), cbmzoo.open_review(model, shared)):
                assert (review.folder, [case.image for case in review.checked()]) == (
                    shared,
                    expected,
                )
            with pytest.raises(CbmzooError, match=r"0 new cases. Left out: 4 test cases\."):
                cbmzoo.retrain(model)
            served(model)


def test_an_old_review_in_the_working_folder_opens_only_when_it_is_named(command, monkeypatch):
    model = study("first", 0)[1].model
    old = as_format_2([answer_all(served(model))], model)
    Path("elsewhere/reviews").mkdir(parents=True)
    old = old.rename(Path("elsewhere/reviews", old.name).absolute())
    run = model.folder.absolute()
    model = cbmzoo.load(run)
    monkeypatch.chdir("elsewhere")
    assert cbmzoo.open_review(model).checked() == []
    scores = command("review", run, "--review", f"reviews/{old.name}", "--json").json
    assert scores["reviewers"]["A"]["cases"] == 4


@pytest.mark.parametrize("other_people", [False, True])
def test_later_images_of_test_patients_are_left_out(other_people):
    _, run = study("first", 0)
    tested = sorted(run.split.test.groups)
    later = make_cohort(6, 1, 3, patient=lambda p: [*tested, 3001, 3002][p])
    write_rows("later.csv", later)
    answer_all(served(run.model, cbmzoo.Data("later.csv", other_people=other_people)))
    again = cbmzoo.retrain(run.model)
    assert len(again.split.train) - len(run.split.train) == (6 if other_people else 2)
    assert not set(again.split.train.groups) & set(again.split.test.groups)
    if not other_people:
        # The new model knows the added patients too.
        write_rows("last.csv", make_cohort(4, 1, 4, patient=lambda p: 3001 + p))
        last = cbmzoo.Data("last.csv", other_people=False)
        assert cbmzoo.evaluate(again.model, last).left_out == 2


def test_a_folder_is_found_again_and_a_changed_image_is_not_trained_on(caplog):
    model = study("first", 0)[1].model
    Path("new").mkdir()
    for number in range(3):
        drawn(f"new/{number}.png", number)
    answer_all(served(model, folder="new"), diagnosis="benign")
    Path("new").rename("renamed")
    with pytest.raises(CbmzooError, match=r"3 whose image has moved.*serve its new --folder"):
        cbmzoo.retrain(model)
    review = served(model, folder="renamed").review
    drawn("renamed/0.png", 9)
    again = cbmzoo.retrain(model)
    assert sorted(p.name for p in again.split.train.images if p.parent.name == "renamed") == [
        "1.png",
        "2.png",
    ]
    assert "renamed/0.png" in caplog.text
    exported = {row["name"]: bool(row["image"]) for row in read_rows(review.export().table)}
    assert exported == {"0.png": False, "1.png": True, "2.png": True}
    session = served(again.model, folder="renamed")
    assert session.case(session.cases(ME)["resume"], ME).image.name == "0.png"


def test_a_project_that_has_moved_is_retrained_with_only_its_tables_new_place(monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    _, run = study("first", 0)
    session = served(run.model)
    act(session, session.upload(drawn("new.png"))["key"], diagnosis="benign")
    monkeypatch.chdir("..")
    Path("old").rename("new")
    again = cbmzoo.retrain("new/runs/first", dataset="new/first.csv")
    assert len(again.split.train) == len(run.split.train) + 1


def test_another_fold_is_retrained_on_the_first_folds_test_cases():
    _, first = study("first", 0)
    other = train(cbmzoo.Data("first.csv", **FLAGS), fold=2, out="runs/other")
    answer_all(served(first.model))
    assert cbmzoo.score_review(other.model).reviewers["A"].scored == 0
    again = cbmzoo.retrain(other.model)
    assert again.split.test.ids == other.split.test.ids
    cases = again.split.joined
    states = dict(zip(cases.ids, cases.concepts[:, 0].tolist(), strict=True))
    assert {cases.schema.concepts[0].states[states[i]] for i in first.split.test.ids} == {"oval"}


def test_annotating_goes_on_with_new_cases_for_any_reviewer(sparse):
    session = session_of(sparse.model, worklist.unannotated)
    numbers = {case["key"]: case["number"] for case in session.cases(ME)["cases"]}
    annotated = list(numbers)[:10]
    for key in annotated:
        act(session, key, concepts={"shape": "oval"})
    again = cbmzoo.retrain(sparse.model, "review")
    for is_of_format_2 in (False, True):
        if is_of_format_2:
            facts = json.loads((again.folder / "run.json").read_text())
            del facts["reviewed"]
            (again.folder / "run.json").write_text(json.dumps(facts))
        for caller in (ME, COLLEAGUE):
            listed = session_of(again.model, worklist.unannotated).cases(caller)
            keys = [case["key"] for case in listed["cases"]]
            assert (set(keys[-10:]), listed["resume"]) == (set(annotated), keys[0])
            assert {case["key"]: case["number"] for case in listed["cases"]} == numbers
