import html
import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from sklearn import metrics

import cbmzoo
import cohort
from cbmzoo import CbmzooError
from cbmzoo.analysis.scoring.subgroups import BLANK, POOLED, subgroups_of
from cbmzoo.data.sources.source import locate
from cbmzoo.plugins import Entry
from cbmzoo.reports import comparison_files
from cbmzoo.reports.figures import render
from cbmzoo.reports.figures.comparison import confusion_figure
from cbmzoo.reports.results import ComparisonResults
from cbmzoo_plugins.methods.cbm import Cbm
from cohort import make_cohort
from conftest import edit_table, read_rows, write_rows

QUICK = {"finetune": False, "epochs": 2, "device": "cpu"}
AWKWARD = ["<b>x</b>", "=1+1", "50%_a", "$x$"]
VARIANT = "coop:orthogonality_weight=1,reveal=0"


@pytest.fixture(scope="module")
def table(small, tmp_path_factory):
    """The demo as one's own table, with awkward names, a giveaway and a column to score by."""
    folder = Path(shutil.copytree(small.data_dir, tmp_path_factory.mktemp("secret") / "clinic"))
    names = dict(zip(["benign", "atypical", "malignant"], AWKWARD[1:], strict=True))
    rows = [
        {
            "image": row["image"],
            "patient": f"MRN{row['patient']}",
            "label": names[row["diagnosis"]].replace("50%_a", AWKWARD[0]),
            "sex": AWKWARD[n // 2 % 2],
            **dict(
                zip(
                    AWKWARD, [row["shape"], row["size"], row["dots"], row["diagnosis"]], strict=True
                )
            ),
        }
        for n, row in enumerate(read_rows(folder / "synthetic-cases.csv"))
    ]
    write_rows(folder / "cases.csv", rows)
    return cbmzoo.Data(folder / "cases.csv", folder, image="image", label="label", concepts=AWKWARD)


@pytest.fixture(scope="module")
def done(table, tmp_path_factory):
    methods, out = ["standard", "coop", VARIANT], tmp_path_factory.mktemp("compared")
    more = {"recipe": "demo", "by": ["sex"], "policies": ["oracle"], "options": {"aux_weight": 0.5}}
    return cbmzoo.compare(methods, table, out=out, **QUICK, **more)


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(comparison_files, "render", lambda *_: {})


def predictions(done, method):
    paths = sorted(done.folder.glob(f"runs/{method}-?/predictions.csv"))
    return [row for path in paths for row in read_rows(path) if row["split"] == "test"]


def test_five_repeats_test_every_case_once_and_agree_with_scikit_learn(done):
    rows, scores = predictions(done, "coop"), done.results["methods"]["coop"]
    assert len({row["id"] for row in rows}) == len(rows) == done.results["n"] == 120
    assert [row["id"] for row in predictions(done, "standard")] == [row["id"] for row in rows]
    truth, guess = ([row[key].lstrip("'") for row in rows] for key in ("label", "predicted"))
    classes = done.results["classes"]

    def auroc(some):
        labels = np.array([row["label"].lstrip("'") for row in some])
        each = ((labels == c, [float(row[f"p({c})"]) for row in some]) for c in classes)
        return np.mean([metrics.roc_auc_score(*pair) for pair in each])

    folds = [read_rows(path) for path in done.folder.glob("runs/coop-?/predictions.csv")]
    ranks = [auroc([row for row in fold if row["split"] == "test"]) for fold in folds]
    assert scores["pooled_auroc"]["mean"] == pytest.approx(auroc(rows))
    expected = [
        metrics.accuracy_score(truth, guess),
        metrics.balanced_accuracy_score(truth, guess),
        np.mean(ranks),
    ]
    found = [scores[name] for name in ("accuracy", "balanced_accuracy", "auroc")]
    assert [score["mean"] for score in found] == pytest.approx(expected)
    assert all(score["low"] < score["mean"] < score["high"] for score in found)
    assert scores["confusion"] == metrics.confusion_matrix(truth, guess, labels=classes).tolist()
    assert done.results["groups"] == 60
    by_sex = scores["subgroups"]["sex"].values()
    assert sum(own["n"] * own["accuracy"]["mean"] for own in by_sex) == pytest.approx(
        120 * expected[0]
    )


def test_a_variant_and_a_shared_option_reach_only_the_methods_that_have_them(done):
    settings = {name: own["settings"] for name, own in done.results["methods"].items()}
    assert [own.get("method.aux_weight") for own in settings.values()] == [None, 0.5, 0.5]
    assert [own.get("method.orthogonality_weight") for own in settings.values()] == [None, 0, 1]


def test_curves_are_also_drawn_without_the_giveaway(done):
    coop = done.results["methods"]["coop"]
    assert done.results["clinicians"]["without_giveaways"]["withhold"] == ["$x$"]
    assert done.results["baselines"]["true_concepts"]["mean"] == 1
    for title, correctable in [("all", 4), ("without_giveaways", 3)]:
        assert list(coop["curves"][title]) == ["random", "oracle"]
        curve = coop["curves"][title]["random"]
        assert (curve["accuracy"][0], curve["correctable"]) == (
            pytest.approx(coop["accuracy"]["mean"]),
            correctable,
        )


def test_nothing_at_the_top_of_the_folder_names_a_case_or_a_folder(done, table):
    files = {
        path.name: path.read_bytes() for path in done.folder.glob("*.*") if path.name[0] != "."
    }
    pictures = {
        f"{name}.{kind}"
        for name in ("interventions", "benefit", "confusion", "clinical", "effects")
        for kind in ("png", "pdf")
    }
    assert set(files) == {
        "report.html",
        *pictures,
        *(f"results.{k}" for k in ("json", "csv", "md", "tex")),
    }
    for content in files.values():
        for secret in ["synthetic-0", "MRNp0", "secret", str(done.folder.parent)]:
            assert secret.encode() not in content
    page = files["report.html"].decode()
    assert (
        len(re.findall('src="data:image/png', page))
        == len(re.findall('src=|href="[^#]', page))
        == 5
    )
    assert all(
        words in page for words in ["nearly is the label", "research only", "sees the truth"]
    )


def test_awkward_names_stay_text_in_every_output(done):
    page, markdown, latex = (
        (done.folder / n).read_text() for n in ["report.html", "results.md", "results.tex"]
    )
    assert "<b>" not in page
    assert all(f"<td>{html.escape(name)}</td>" in page for name in AWKWARD)
    assert all(f"| {cell} |" in markdown for cell in ["&lt;b&gt;x&lt;/b&gt;", r"50%\_a", r"\$x\$"])
    escaped = [r"\textless{}b\textgreater{}x\textless{}/b\textgreater{}", r"50\%\_a", r"\$x\$"]
    assert all(f"\n{cell} &" in latex for cell in escaped)
    assert not re.search(r"(?<!\\)[%$_]", latex.partition("\n")[2])
    cells = [cell for row in read_rows(done.folder / "results.csv") for cell in row.values()]
    assert "concept =1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)
    renamed = ComparisonResults(**done.results | {"classes": [r"$\x$", "b", "c"]})
    # Read as mathematics, this name would stop the drawing.
    assert render(lambda: confusion_figure(renamed), ["png"])


def test_the_reports_command_reproduces_it_without_training_again(
    done, table, command, monkeypatch, no_figures
):
    out = shutil.copytree(done.folder, Path("again").absolute())
    times = [path.stat().st_mtime_ns for path in sorted(out.glob("runs/*/*"))]
    monkeypatch.chdir(table.data_dir)
    printed = command(*shlex.split(done.results["command"])[1:], "--out", out).out
    assert [path.stat().st_mtime_ns for path in sorted(out.glob("runs/*/*"))] == times
    assert json.loads((out / "results.json").read_text()) == done.results
    assert all(name in printed for name in [*AWKWARD[:2], VARIANT])


def test_verdicts_and_a_failing_method(small, register, command, no_figures):
    class Broken(Cbm):
        def build(self, schema, features):
            raise ZeroDivisionError

    register(methods=[Entry("broken", "", Broken), Entry("absent", "", "no_such_module:Method")])
    methods = ["cbm:lr=1e-9", "broken", "absent", "cbm", "cbm:lr=1e-10"]
    flags = ["--dataset", "xor", "--epochs", 15, "--repeats", 2, "--set", "label_hidden=16"]
    outcome = command("compare", *methods, *flags, "--json")
    results = json.loads(outcome.out)
    assert outcome.code == 1
    assert "broken failed: ZeroDivisionError" in outcome.err
    assert sorted(results["failed"]) == ["absent", "broken"]
    verdicts = [
        own["versus"].get("accuracy", {}).get("verdict") for own in results["methods"].values()
    ]
    assert verdicts == [None, "better", "no detectable difference"]
    assert (
        "cbm has the highest accuracy. It is detectably ahead of cbm:lr=1e-9, cbm:lr=1e-10."
        in next(Path().rglob("report.html")).read_text()
    )
    # On an official split the seeds differ, and each case still counts once.
    own = results["methods"]["cbm"]
    assert (results["n"], np.sum(own["confusion"])) == (600, pytest.approx(600))
    assert own["accuracy"]["mean"] == pytest.approx(np.mean(own["repeats"]))


def report_files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("re*")}


def test_a_finished_report_is_never_lost(small, no_figures):
    def compare(*methods, **changes):
        return cbmzoo.compare(methods, small, repeats=1, out="out", **QUICK | changes)

    compare("cbm", "coop")
    finished = report_files("out")
    with pytest.raises(CbmzooError, match=r"aux_weight was 1.0 and is now 0.5"):
        compare("cem", "cbm", "coop", options={"aux_weight": 0.5})
    assert not Path("out/runs/cem-0").exists()
    with FileLock("out/.lock"), pytest.raises(CbmzooError, match="Another comparison is writing"):
        compare("cbm", "coop")
    weights = Path("out/runs/coop-0/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:99])
    with pytest.raises(CbmzooError, match=r"(?s)coop failed.*stays as it was"):
        compare("cbm", "coop")
    assert report_files("out") == finished
    compare("cbm")
    assert report_files("out/earlier/1") == finished != report_files("out")


def test_cautions_and_what_was_dropped_stay_with_the_scores_everywhere(no_figures, command):
    rows = make_cohort(60, 2, lesion_id=lambda p: f"L{p}")
    rows = [r | {"dx": "rare" if n < 20 else "common"} for n, r in enumerate(rows)]
    data = cohort.table([*rows, rows[0]])
    options = {"options": {"size": 16, "lr": 0.05, "input_dropout": 0.99}, "epochs": 4}
    done = cbmzoo.compare(["cbm"], data, repeats=1, **cohort.QUICK | options)
    run = done.folder / "runs" / "cbm-0"
    texts = [*report_files(done.folder).values()]
    texts += [(run / name).read_bytes() for name in ("README.md", "metrics.json")]
    for arguments in (["evaluate", run], ["intervene", run]):
        outcome = command(*arguments)
        texts.append(" ".join((outcome.out + outcome.err).split()).encode())
    assert len(texts) == 9
    for text in texts:
        for words in ["always predicts one class", "Too small to score", "in use: 1 row", "lesion"]:
            assert words.encode() in text


def test_other_work_in_the_folder_is_never_replaced(small):
    Path("thesis").mkdir()
    Path("thesis/results.csv").touch()
    with pytest.raises(CbmzooError, match="is not from a comparison"):
        cbmzoo.compare(["cbm"], small, repeats=1, out="thesis", **QUICK)


def test_subgroups_bin_amounts_pool_the_small_and_refuse_patients(editable, runs):
    wards = ["East", "east", "West"] * 39 + ["", "North", "South"]
    edit_table(
        editable, lambda rows: [r | {"age": n % 80, "ward": wards[n]} for n, r in enumerate(rows)]
    )
    cases = locate(editable).cases()
    assert len(set(subgroups_of(cases, "age").values())) == 4
    scored = cbmzoo.evaluate(runs["coop"].model, editable, by=["Ward"])
    assert sum(own["n"] for own in scored["subgroups"]["Ward"].values()) == scored["test"]["n"]
    assert set(subgroups_of(cases, "ward").values()) == {"East", "West", BLANK, POOLED}
    renamed = replace(cases, columns={"nhs": cases.groups})
    for these, column in [(cases, "patient"), (cases, "id"), (renamed, "nhs")]:
        with pytest.raises(CbmzooError, match=r"must stay out of .*reports"):
            subgroups_of(these, column)
