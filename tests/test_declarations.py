"""Declared directions are read as they are meant, and checked against the data."""

from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.data.directions import with_declaration
from cbmzoo.schema import Concept, Given, Schema
from conftest import real_data
from contrary import DECLARED, STATES, as_data, contrary


def test_the_data_is_checked_against_the_declarations_before_training(caplog):
    data = as_data(contrary(), suggests=[*DECLARED, "well:spot=no"])
    (finding,) = (f for f in cbmzoo.check_data(data).findings if "contradict" in f["kind"])
    assert "'ill' is clearly rarer where 'halo' is 'yes'" in finding["text"]
    warned = []
    run = cbmzoo.train("cem", data, epochs=1, on_epoch=lambda _: warned.append(caplog.text))
    assert finding["text"] in warned[0]
    assert finding["text"] in run.model.config.cautions


def test_a_scale_that_is_coded_downwards_is_noticed():
    rng = np.random.default_rng(0)
    grade = rng.integers(1, 6, 200)
    frame = pd.DataFrame({"grade": grade, "dx": np.where(rng.random(200) < grade / 6, "a", "b")})
    for declared, count in [("a:grade", 0), ("b:grade", 1)]:
        warnings = cbmzoo.check_data(as_data(frame, suggests=declared)).warnings
        assert sum("coded the other way round" in text for text in warnings) == count


def test_declaring_a_middle_step_alone_gets_a_note():
    for states, count in [(["moderate"], 1), (["moderate", "severe"], 0)]:
        data = as_data(contrary(), suggests={"ill": [f"grade={state}" for state in states]})
        assert sum("higher steps" in note for note in cbmzoo.check_data(data).notes) == count


SCHEMA = Schema(
    classes=("benign", "grade: 2", "1"),
    given=(Given(name="age"),),
    concepts=(
        Concept(name="Skin_thickening", states=("0", "1")),
        Concept(name="signs: halo", states=("absent", "present")),
        Concept(name="size", states=("<=5", ">5", "a, b")),
        Concept(name="side", states=("1", "2")),
        Concept.binned("depth", [10, 20]),
        Concept(name="rim", states=("yes", "no"), ordered=True),
    ),
)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (" BENIGN : skin thickening ", "benign:Skin_thickening=1"),
        ("1.0:Skin_thickening = No", "1:Skin_thickening=0"),
        ("grade: 2:signs: halo=yes", "grade: 2:signs: halo=present"),
        ("benign:size=<=5", "benign:size=<=5"),
        ("benign:size=a, b", "benign:size=a, b"),
        ("benign:depth", "benign:depth"),
        ("benign:rim", "benign:rim=yes"),
        ("benign:depth=25", "benign:depth=20 or over"),
    ],
)
def test_a_declaration_is_read_as_it_is_meant(text, meaning):
    assert with_declaration(SCHEMA, text).declarations == [meaning]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["halo"], "Write CLASS:CONCEPT=STATE"),
        (["bening:side=1"], "Unknown class 'bening'. Did you mean 'benign'"),
        (["benign:sise=1"], "Unknown concept 'sise'. Did you mean 'si"),
        (["benign:side,depth"], "one finding at a time"),
        (["benign:side=3"], "Unknown state '3' of 'side'"),
        (["benign:side"], "neither a yes-or-no finding nor a scale.*'1', '2'"),
        (["benign:age"], "is a given input"),
        (["benign:side=1", "benign:side=2"], "Every state of 'side'"),
        (["benign:side=1", "1:side=1", "grade: 2:side=1"], "contradict each other"),
        (["benign:depth", "benign:depth=5"], "contradict each other"),
    ],
)
def test_a_declaration_that_cannot_be_meant_is_refused(texts, message):
    *earlier, last = texts
    with pytest.raises(CbmzooError, match=message):
        with_declaration(reduce(with_declaration, earlier, SCHEMA), last)


def test_flags_add_to_a_descriptions_declarations(command):
    data = as_data(contrary())
    data.dataset.to_csv("cases.csv", index=False)
    np.save("vectors.npy", data.embeddings)
    description = f"""
        table = "cases.csv"
        embeddings = "vectors.npy"
        label = "dx"
        group = "none"
        concepts = {[*STATES, "age"]}
        suggests.ill = ["Shape=irregular", "age"]
    """
    Path("cases.toml").write_text(description)

    def declared(*flags):
        return command("data", "check", "--dataset", "cases.toml", "--json", *flags).json[
            "suggests"
        ]

    assert declared("--suggests", "ill:spot") == ["ill:shape=irregular", "ill:spot=yes", "ill:age"]
    assert declared("--suggests", "none", "--suggests", "ill:grade") == ["ill:grade"]
    assert declared("--concepts", "halo,shape") == ["ill:shape=irregular"]
    # Each fold cuts the age into its own bins, and the declaration stays with it.
    run = cbmzoo.train("cbm", "cases.toml", epochs=1, final=True, options={"probes": False})
    assert run.model.schema.declarations == ["ill:shape=irregular", "ill:age"]
    counts = run.metrics.test.single_corrections
    assert (counts.declared, counts.wrong_way, counts.guaranteed) == (480, 0, True)
    Path("cases.toml").write_text(description.replace("=irregular", "=iregular"))
    with pytest.raises(CbmzooError, match=r"cases\.toml, under `suggests`.*Did you mean"):
        cbmzoo.check_data("cases.toml")


def test_breast_declares_the_suspicious_findings_of_birads():
    report = cbmzoo.check_data(cbmzoo.Data("breast", real_data("breast")))
    assert len(report.suggests) == 10
    assert "malignant:Margin_circumscribed=no" in report.suggests
    assert not [text for text in report.warnings if "contradicts" in text]
