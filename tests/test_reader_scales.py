"""A reader's answers are read by a concept's rules."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.analysis.scoring.reader import Reader
from cbmzoo.data.sources.source import locate
from vectors import cohort, data


def read(column, cells, rules=""):
    """The position of each of `cells` on the reader's scale, or -1 for no answer."""
    cells = cells.split("|")
    frame, vectors = cohort(len(cells) * 6, width=4)
    frame.assign(**{column: cells * 6}).to_csv("t.csv", index=False)
    np.save("e.npy", vectors)
    Path("t.toml").write_text(
        f'table = "t.csv"\nembeddings = "e.npy"\nlabel = "diagnosis"\n{rules}'
    )
    source = locate("t.toml")
    cases = source.cases()
    reader = Reader.of(source, column, cases, cases.schema.classes, 0)
    return [reader.answers[case] for case in frame["patient"][: len(cells)]]


@pytest.mark.parametrize(
    ("column", "cells", "rules", "expected"),
    [
        ("TI-RADS", "TR3|TR1|tr5", "", [1, 0, 2]),
        ("Lung-RADS", "4X|0|4A|2|4B", "", [3, -1, 1, 0, 2]),
        ("LI-RADS", "LR-5|LR-3|LR-4", "", [2, 0, 1]),
        ("cytology", "Bethesda VI|Bethesda II|Bethesda IV", "", [2, 0, 1]),
        ("ultrasound", "U5|U2|U3", "", [2, 0, 1]),
        ("BI-RADS", "6|0|5|2|6.0", "", [-1, -1, 1, 0, -1]),
        ("call", "BI-RADS 6|BI-RADS 3|5", "", [-1, 0, 1]),
        ("assessment", "6|4a|3|0", "", [-1, 1, 0, -1]),
        ("BI-RADS", "6|2|5", 'reader."BI-RADS".keep = ["6"]', [2, 0, 1]),
        ("CAD-RADS", "0|2|5", "", [0, 1, 2]),
        ("score", "6|0|5|-|None", "", [2, 0, 1, -1, -1]),
        ("suspicion", "high|none|low|?", "", [2, 0, 1, -1]),
        ("score", "1|99|5|99.0", 'unknown = ["99"]', [0, -1, 1, -1]),
        ("score", "1|9|5|4/5", 'reader.score = {unknown = [9], merge.5 = ["4/5"]}', [0, -1, 1, 1]),
        ("score", "1|2|3", "reader.score.order = [3, 2, 1]", [2, 1, 0]),
        ("letters", "M|N|b", 'reader.letters.order = ["N", "B", "M"]', [2, 0, 1]),
        ("letters", "M|N|B", 'concepts.letters.order = ["N", "B", "M"]', [2, 0, 1]),
        ("recall", "yes||?", 'blank = "absent"', [1, 0, -1]),
        ("recall", "x||?", 'blank = "absent"', [1, 0, -1]),
    ],
)
def test_scales_and_rules(column, cells, rules, expected):
    assert read(column, cells, rules) == expected


@pytest.mark.parametrize(
    ("cells", "rules", "message"),
    [
        ("N|B|M", "", r'reader\."call"\.order = \["B", "M", "N"\]'),
        ("N|B|M", 'reader.call.order = ["N", "M"]', r"row \d+.*'B' is not in the order"),
        ("1|2|3|4|5|99", "", r'reader\."call"\.unknown = \["99"\]'),
        ("3|4|4X", "", "'4' has no place among '4x'"),
    ],
)
def test_an_unclear_scale_says_what_to_declare(cells, rules, message):
    with pytest.raises(CbmzooError, match=message):
        read("call", cells, rules)


def test_percentages_are_a_scale():
    assert read("risk", "20%|5%|80 %|") == [1, 0, 2, -1]


def test_of_three_classes_a_scale_is_set_against_the_positive_classs_auroc():
    frame, vectors = cohort(240, width=30)
    frame.loc[(frame.diagnosis == "well") & (frame.luck == "yes"), "diagnosis"] = "other"
    frame["call"] = 1 + (frame.diagnosis == "ill") + frame.index % 3
    asked = data(frame, vectors)
    run = cbmzoo.train("standard", asked, epochs=3, positive="ill")
    scored = cbmzoo.evaluate(run.folder, asked, reader="call")
    table, reader = scored.predictions.to_frame(), scored.reader
    expected = roc_auc_score(table.label == "ill", table["p(ill)"])
    assert reader.methods["standard"]["auroc"]["mean"] == pytest.approx(expected)
    gap = expected - reader.scores["auroc"]["mean"]
    assert reader.versus["standard"]["auroc"]["mean"] == pytest.approx(gap)
    assert scored.test.auroc < expected - 0.05
