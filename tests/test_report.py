"""What a journal asks for: curves, a reader's baseline, the cohort, and what a model has learnt."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from sklearn import metrics

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.analysis.explaining.effects import associations
from cbmzoo.analysis.scoring.assessment import diagnoses_of
from cbmzoo.analysis.scoring.clinical import clinical_curves
from cbmzoo.analysis.scoring.reader import Reader
from cbmzoo.data.sources.source import locate
from test_scores import assessed
from test_trust import drawn
from vectors import cohort, data

RARE = "seen with her sister"
STEPS = ["2", "3", "4a", "4b", "5"]


def clinic():
    frame, vectors = cohort(300, noise=2.5)
    rng, ill = np.random.default_rng(1), frame["diagnosis"] == "ill"
    frame["BIRADS"] = np.array(STEPS)[(2 * ill + rng.integers(3, size=300))]
    frame.loc[::10, "BIRADS"] = ""
    frame.loc[:2, "luck"], frame.loc[3:6, "diagnosis"] = RARE, ""
    frame["sex"] = ["female", "male"] * 150
    return frame, vectors


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    chosen = data(*clinic(), skip_unusable=True, given=["age"])
    asked = {"positive": "ill", "sensitivity": 0.9, "reader": "birads", "by": "sex", "epochs": 6}
    return cbmzoo.compare(["standard", "cbm"], chosen, out=tmp_path_factory.mktemp("out"), **asked)


@pytest.fixture(scope="module")
def folds(done):
    """cbm's test cases in each fold, beside their rows of the table."""
    frame = clinic()[0].assign(id=lambda own: own["patient"])
    tables = map(pd.read_csv, sorted(done.folder.glob("runs/cbm-?/predictions.csv")))
    return [one.query("split == 'test'").merge(frame[["id", "BIRADS", "sex"]]) for one in tables]


def test_the_curves_agree_with_scikit_learn_and_closed_forms():
    probs, labels = drawn(np.random.default_rng(0), 1000, classes=2)
    own = replace(assessed(probs, labels), positive=1)
    curves, score = clinical_curves(diagnoses_of([own]))["uncorrected"], probs[:, 1]
    area = np.trapezoid(curves.roc["y"], curves.roc["x"])
    assert area == pytest.approx(metrics.roc_auc_score(labels, score), abs=0.003)
    assert curves.average_precision == pytest.approx(metrics.average_precision_score(labels, score))
    precision, recall, _ = metrics.precision_recall_curve(labels, score)
    assert curves.precision_recall["y"][80] == pytest.approx(precision[recall >= 0.8][-1], abs=1e-4)
    assert curves.calibration["y"] == pytest.approx(curves.calibration["x"], abs=0.12)
    _, alarms, _, hits = metrics.confusion_matrix(labels, score >= 0.2).ravel()
    assert curves.net_benefit["y"][19] == pytest.approx((hits - alarms / 4) / 1000, abs=1e-4)
    surest = probs.max(1) > np.median(probs.max(1))
    assert curves.deferral["y"][10] == pytest.approx((probs.argmax(1) == labels)[surest].mean())


def test_the_reader_is_scored_and_paired_on_the_cases_that_it_answered(done, folds):
    answered = [one[one["BIRADS"] != ""] for one in folds]
    theirs, ours = (
        np.mean([metrics.roc_auc_score(one["label"] == "ill", score(one)) for one in answered])
        for score in (lambda one: one["BIRADS"].map(STEPS.index), lambda one: one["p(ill)"])
    )
    reader, rows = done.results.reader, pd.concat(answered)
    assert (reader.n, reader.scores["auroc"]["mean"]) == (len(rows), pytest.approx(theirs))
    assert reader.versus["cbm"]["auroc"]["mean"] == pytest.approx(ours - theirs)
    cut = next(cut for cut in reader.cuts if cut.at_least == "4b")
    expected = metrics.recall_score(rows["label"] == "ill", rows["BIRADS"] >= "4b")
    assert cut.sensitivity["mean"] == pytest.approx(expected)


def test_subgroups_have_their_own_sensitivity_and_coverage(done, folds):
    rows = pd.concat(folds).query("sex == 'male'")
    own = done.results.methods["cbm"].subgroups["sex"]["male"]
    found = metrics.recall_score(rows["label"] == "ill", rows["predicted"] == "ill")
    covered = [row.label in row.candidates.split("; ") for row in rows.itertuples()]
    assert [own.sensitivity["mean"], own.coverage["mean"]] == pytest.approx(
        [found, np.mean(covered)]
    )
    assert own.corrected_sensitivity["mean"] > 0.95


def read(cells, column="answer", positive=0):
    frame, vectors = cohort(len(cells) * 10)
    source = locate(data(frame.assign(**{column: cells * 10}), vectors))
    cases = source.cases()
    found = Reader.of(source, column, cases, cases.schema.classes, positive)
    return [found.answers[case] for case in frame["patient"][: len(cells)]], list(found.steps)


@pytest.mark.parametrize(
    ("cells", "column", "answers", "steps"),
    [
        (["Well", "ILL ", "n/a"], "answer", [1, 0, -1], []),
        (["Y", "no", "yes", ""], "answer", [1, 0, 1, -1], ["no", "yes"]),
        (["BI-RADS 4 a", "birads3", "4A", "0", "5"], "x", [1, 0, 1, -1, 2], ["3", "4A", "5"]),
        (["0", "2", "4"], "BI-RADS", [-1, 0, 1], ["2", "4"]),
        (["10", "0", "2,5"], "risk", [2, 0, 1], ["0", "2.5", "10"]),
        (["high", "low", "moderate"], "suspicion", [2, 0, 1], ["low", "moderate", "high"]),
    ],
)
def test_a_readers_answers_as_people_write_them(cells, column, answers, steps):
    found = read(cells, column)
    assert (found[0], [step.upper() for step in found[1]]) == (answers, [s.upper() for s in steps])


@pytest.mark.parametrize(
    ("cells", "positive", "message"),
    [
        (["3", "3", "4a", "4 or 5"], 0, r"row \d+, column 'answer'.*'4 or 5'"),
        (["ill", "ill", "well", "wel"], 0, "by 'wel'"),
        (["2", "3", "4a", "5", "5", "99"], 0, "by '99'"),
        (["3", "4a", "4b", "4"], 0, r"row \d+, column 'answer': '4' has no place among '4a', '4b'"),
        (["2", "3", "4"], None, "with --positive"),
        (["", "", "?"], 0, "is empty"),
    ],
)
def test_answers_that_cannot_be_read_are_refused(cells, positive, message):
    with pytest.raises(CbmzooError, match=message):
        read(cells, positive=positive)


def test_a_scale_that_runs_the_wrong_way_is_refused():
    frame, vectors = cohort(100)
    source = locate(data(frame.assign(answer=np.where(frame["diagnosis"] == "ill", 5, 2)), vectors))
    cases = source.cases()
    with pytest.raises(CbmzooError, match="speak against 'well'"):
        Reader.of(source, "answer", cases, cases.schema.classes, 1)


def test_yes_and_no_are_set_against_the_models_own_answers_and_not_its_ranking(runs, small):
    table = pd.read_csv(small.data_dir / "synthetic-cases.csv")
    table["biopsy"] = np.where(table["dots"] == "present", "Y", "N")
    chosen = cbmzoo.Data(table, small.data_dir)
    found = cbmzoo.evaluate(runs["coop"].model, chosen, positive="malignant", reader="biopsy")
    tested = table.set_index("id").loc[list(runs["coop"].split.test.ids)]
    theirs = (tested["biopsy"] == "Y")[tested["diagnosis"] == "malignant"].mean()
    assert "auroc" not in found.reader.scores
    assert found.reader.versus["coop"]["sensitivity"]["mean"] == pytest.approx(
        found.test.sensitivity - theirs
    )


def test_evaluate_compares_with_a_readers_diagnoses_and_draws_the_curves(runs, small, command):
    frame = pd.read_csv(small.data_dir / "synthetic-cases.csv")
    frame["second"] = frame["diagnosis"].where(frame.index % 3 > 0, "benign")
    frame.to_csv("cases.csv")
    flags = ["--dataset", "cases.csv", "--data-dir", small.data_dir, "--positive", "malignant"]
    more = ["--reader", "second", "--curves", "roc.svg", "--json"]
    found = command("evaluate", runs["coop"].folder, *flags, *more).json
    tested = frame[frame["patient"].isin(runs["coop"].split.test.groups)]
    expected = (tested["second"] == tested["diagnosis"]).mean()
    assert found["reader"]["scores"]["accuracy"]["mean"] == pytest.approx(expected)
    difference = found["reader"]["versus"]["coop"]["accuracy"]["mean"]
    assert difference == pytest.approx(found["test"]["accuracy"] - expected)
    assert "Decision curve" in Path("roc.svg").read_text()


def test_the_cohort_and_the_flow_count_the_cases_that_were_used(done):
    frame = clinic()[0].query("diagnosis != ''")
    own, counts = done.results.cohort, pd.crosstab(frame["grade"], frame["diagnosis"])
    assert (own.flow, own.cases[0]) == ({"No usable image, label or group": 4}, 296)
    found = {row.value: row.counts[1:] for row in own.rows if row.name == "grade"}
    assert found == {grade: row.tolist() for grade, row in counts.iterrows()}
    assert own.amounts["age"][0] == pytest.approx(
        frame["age"].quantile([0.25, 0.5, 0.75]), abs=0.06
    )
    for path in done.folder.glob("re*.*"):
        assert RARE not in path.read_text()


def test_a_limit_is_in_the_flow_and_in_the_audit(monkeypatch):
    monkeypatch.setattr("cbmzoo.reports.comparison_files.render", lambda *_: {})
    results = cbmzoo.compare("standard", data(*cohort()), limit=30, repeats=1, epochs=1).results
    assert results.cases < 35
    assert results.cohort.flow == {"Not drawn, under --limit": 200 - results.cases}
    assert f"'ill' ({results.cohort.cases[1]} cases)" in str(results.cautions)


def test_the_association_and_its_interval_in_closed_form():
    frame, vectors = cohort()
    ill, dots = frame["diagnosis"] == "ill", frame["dots"] == "yes"
    found = associations(locate(data(frame, vectors)).cases())[:, 1, 0]
    shares = [(ill[side].sum() + 1) / (side.sum() + 2) for side in (dots, ~dots)]
    variance = sum(p * (1 - p) / (s.sum() + 2) for p, s in zip(shares, (dots, ~dots), strict=True))
    ends = shares[0] - shares[1] + 1.96 * variance**0.5 * np.array([-1, 1])
    assert found == pytest.approx([ill[dots].mean() - ill[~dots].mean(), *ends], abs=0.005)


def test_a_real_effect_is_supported_and_is_what_correcting_it_does(done, command):
    folder, vectors = done.folder / "runs" / "cbm-0", clinic()[1]
    learnt = command("explain", folder, "--json").json
    effects = {(e["concept"], e["state"]): e for e in learnt["effects"] if e["diagnosis"] == "ill"}
    dots, model = effects["dots", "yes"], cbmzoo.load(folder)
    yes, no = (model.predictions(vectors, {"dots": state}).classes[:, 0] for state in ("yes", "no"))
    assert dots["effect"] == pytest.approx((yes - no).mean(), abs=0.08)
    assert (dots["support"], dots["lowest"] < dots["highest"]) == ("supported", True)
    assert effects["luck", RARE]["association"] is None
    assert effects["luck", "yes"]["support"] != "supported"
    assert Path(learnt["picture"]).is_file()
    assert "Association" in command("explain", folder).out


def test_an_effect_against_the_data_is_marked_in_a_single_explanation(done):
    model, vectors = cbmzoo.load(done.folder / "runs" / "cbm-0"), clinic()[1]
    unsure = vectors[np.abs(model.predictions(vectors).classes[:, 0] - 0.5).argmin()]
    assert cbmzoo.explain(model, unsure).concepts[0].supported
    weight = model.network.label_head.layers[0].weight
    weight[:, :2] = weight[:, :2].flip(1)
    assert cbmzoo.explain(model, unsure).concepts[0].supported is False


def test_in_brief_gives_the_main_score_the_corrections_and_the_brackets(done):
    page, own = (done.folder / "report.html").read_text(), done.results.methods["cbm"]
    brief = page.partition("In brief")[2].partition("</ul>")[0]
    assert f"AUROC of {own.auroc['mean']:.3f}" in brief
    assert f"a change of {own.corrected_auroc['mean'] - own.auroc['mean']:+.3f}" in brief
    assert all(words in brief for words in ["Brackets hold", "mean of the folds", "(birads)"])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_tables_fit_a_tablet_and_a_printed_page(done):
    widest = "Math.max(...[...document.querySelectorAll('table')].map(t => t.offsetWidth))"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((done.folder / "report.html").as_uri())
        for media, width in [("screen", 768), ("print", 680)]:
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 1000})
            assert 400 < page.evaluate(widest) <= page.evaluate("document.body.offsetWidth")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles_and_fits_its_pages(done):
    shutil.copy(done.folder / "results.tex", ".")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,adjustbox}"
        r"\begin{document}\input{results}\end{document}"
    )
    ran = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout
    assert "Float too large" not in ran.stdout
