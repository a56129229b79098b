"""Scores that stand side by side rest on the same cases."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import cbmzoo
from cbmzoo._helpers.text import with_interval
from cbmzoo.analysis.results.scores import Difference
from cbmzoo.cli import show
from cbmzoo.reports import comparison_files, comparison_tables
from cbmzoo.reports.in_brief import in_brief
from cbmzoo.reports.results import ComparisonResults
from vectors import cohort, data


@pytest.fixture(scope="module")
def clinic():
    """Only some cases have concepts, and the reader answers others."""
    frame, vectors = cohort(200, width=30, noise=3)
    ill = frame["diagnosis"] == "ill"
    frame["reader"] = (1 + 2 * ill + np.random.default_rng(0).integers(3, size=200)).astype(str)
    frame.loc[frame.index % 5 < 2, ["dots", "luck", "grade"]] = ""
    frame.loc[::3, "reader"] = ""
    return frame, vectors


@pytest.fixture(scope="module")
def compared(clinic, tmp_path_factory):
    asked = {"positive": "ill", "reader": "reader", "repeats": 1, "epochs": 3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparison_files, "render", lambda *_: {})
        out = tmp_path_factory.mktemp("out")
        return cbmzoo.compare(["cbm"], data(*clinic, given=["age"]), out=out, **asked)


@pytest.fixture(scope="module")
def tested(compared, clinic):
    rows = pd.read_csv(compared.folder / "runs/cbm-0/predictions.csv").query("split == 'test'")
    table = clinic[0].set_index("patient").loc[rows["id"]]
    return rows.assign(annotated=table["dots"].to_numpy() != "", reader=table["reader"].to_numpy())


def auroc(rows):
    return metrics.roc_auc_score(rows["label"] == "ill", rows["p(ill)"])


def test_corrections_are_set_against_the_cases_that_have_concepts(compared, tested):
    scores, annotated = compared.results.methods["cbm"], tested[tested["annotated"]]
    assert scores.auroc["mean"] == pytest.approx(auroc(tested))
    assert scores.annotated_auroc["mean"] == pytest.approx(auroc(annotated))
    gain = scores.corrected_auroc["mean"] - auroc(annotated)
    assert scores.gains["auroc"]["mean"] == pytest.approx(gain)
    assert scores.clinical["annotated"].n == scores.clinical["corrected"].n == len(annotated)
    sentence = f"{len(annotated)} cases with concepts, the AUROC goes from {auroc(annotated):.3f}"
    assert sentence in " ".join(in_brief(compared.results))
    for table in comparison_tables.main_tables(compared.results):
        if "corrected" in str([table.header, table.rows]):
            assert f"in the {len(annotated)} cases with concepts" in table.title


def test_the_terminal_the_card_and_the_notebook_keep_the_two_sets_apart(compared, clinic, capsys):
    run = compared.folder / "runs" / "cbm-0"
    evaluated = cbmzoo.evaluate(run, data(*clinic, given=["age"]))
    show.scores("Scores", evaluated.test)
    outputs = capsys.readouterr().out, (run / "README.md").read_text(), evaluated._repr_html_()
    test = evaluated.test
    for output in map(html.unescape, outputs):
        everyone, annotated = output.split(f"in the {test.n_with_concepts} cases with concepts")[:2]
        assert f"{test.auroc:.3f}" in everyone
        assert "corrected" not in everyone.partition("\n## Scores")[2 if "---" in output else 0]
        assert re.search(f"(?s){test.annotated_auroc:.3f}.*{test.corrected_auroc:.3f}", annotated)


def test_a_reader_is_set_against_the_model_on_the_answered_cases(compared, tested):
    reader, answered = compared.results.reader, tested[tested["reader"] != ""]
    assert reader.methods["cbm"]["auroc"]["mean"] == pytest.approx(auroc(answered))
    ill = answered[answered["label"] == "ill"]
    cut = next(cut for cut in reader.cuts if cut.at_least == "4")
    gap = (ill["predicted"] == "ill").mean() - (ill["reader"] >= "4").mean()
    assert cut.versus["cbm"]["sensitivity"]["mean"] == pytest.approx(gap)
    assert f"and cbm's is {auroc(answered):.3f}" in " ".join(in_brief(compared.results))


@pytest.mark.parametrize(
    ("verdict", "ahead"), [("worse", True), ("no detectable difference", False)]
)
def test_a_reader_is_ahead_only_by_the_paired_intervals(compared, verdict, ahead):
    reader = compared.results.reader
    gap = {"mean": -0.2, "low": -0.4, "high": -0.1, "verdict": "worse"}
    versus = {
        "cbm": {
            "sensitivity": Difference(**gap),
            "specificity": Difference(**gap | {"verdict": verdict}),
        }
    }
    cut = type(reader.cuts[0])(**reader.cuts[0] | {"versus": versus})
    changed = {"reader": type(reader)(**reader | {"cuts": [cut]})}
    brief = " ".join(in_brief(ComparisonResults(**compared.results | changed)))
    assert ("the reader is detectably ahead" in brief) == ahead


def test_in_brief_says_what_the_scores_needed(compared):
    results, scores = compared.results, compared.results.methods["cbm"]
    assert "was told 'age'" in " ".join(in_brief(results))
    assert "masks" not in " ".join(in_brief(results))
    maskless = {"mean": 0.6, "low": 0.5, "high": 0.7}
    methods = {"cbm": type(scores)(**scores | {"maskless_auroc": maskless})}
    brief = " ".join(
        in_brief(ComparisonResults(**results | {"n_with_masks": 9, "methods": methods}))
    )
    assert f"where the lesion is in 9 of the {results.n} cases" in brief
    assert f"Without the masks, its AUROC is {with_interval('auroc', maskless)}" in brief
