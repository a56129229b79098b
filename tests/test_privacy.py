"""What could tell who a patient is stays out of models, reports and uploads."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.analysis.scoring.subgroups import POOLED, subgroups_of
from cbmzoo.hub.words import rare_words
from cohort import cases_of, make_cohort, table, train, with_cells
from conftest import write_rows
from vectors import cohort

NOTE = "seen with her sister, record 4471"
IDENTIFIERS = {
    "name": lambda p: f"Surname{p}, Given{p}",
    "dob": lambda p: f"19{30 + p}-01-10",
    "Date of birth": lambda p: 19300110 + 10_000 * p,
    "erfasst": lambda p: 19300110 + 10_000 * p,
    "seen": lambda p: f"{p % 7 + 1}/3/2019" if p else "9/9/2019",
    "remark": lambda p: f"lives at number {p}",
}


def code(patient):
    return f"P{patient:02}"


@pytest.mark.parametrize("title", IDENTIFIERS)
def test_what_recurs_in_rows_but_not_in_patients_is_no_concept_label_or_subgroup(title):
    rows = make_cohort(each=6, patient=code)
    rows = [row | {title: IDENTIFIERS[title](n // 6)} for n, row in enumerate(rows)]
    for role in [{"concepts": ["shape", title]}, {"label": title}]:
        with pytest.raises(CbmzooError, match=f"'{title}' .*identifier"):
            cases_of(rows, **role)
    with pytest.raises(CbmzooError, match=r"must stay out of .*reports"):
        subgroups_of(cases_of(rows), title)


def test_names_are_refused_even_where_the_cases_were_declared_independent():
    rows = make_cohort(each=8, Surname=IDENTIFIERS["name"])
    with pytest.raises(CbmzooError, match="identifiers"):
        cases_of(rows, concepts=["Surname"], group="none")


def test_a_subgroup_needs_five_patients_rather_than_five_rows():
    cases = cases_of(make_cohort(each=6, patient=code, ward=lambda p: "AB"[p < 4]))
    assert set(subgroups_of(cases, "ward").values()) == {"A", POOLED}


def test_a_state_of_hardly_any_patients_is_not_pushed_until_agreed(apart, hub):
    rows = make_cohort(
        each=6, patient=code, comment=lambda p: ["crust", "scale"][p % 2] if p else NOTE
    )
    folder = train(table(rows, concepts=["shape", "comment"])).folder
    refused = apart("push", folder, "lab/model")
    assert (refused.code, hub.requests) == (1, [])
    assert all(words in refused.err for words in [f"comment = {NOTE}", "--allow-rare"])
    assert apart("push", folder, "lab/model", "--allow-rare").code == 0
    assert NOTE.encode() in hub.received


def test_a_dry_run_prints_every_word_from_the_data_that_would_leave(command):
    rows = make_cohort(zpatient_id=code, zward=lambda p: f"zward{p % 2}")
    rows = with_cells(rows, zsigns=["zcrust;zscale", "none"], zmargin=["zsmooth", "zspiky", "zfog"])
    rows[0]["zmargin"] = "zstray"
    write_rows("t.csv", [row | {"dx": f"z{row['dx']}"} for row in rows])
    Path("t.toml").write_text(
        'table = "t.csv"\nimage = "file"\nlabel = "dx"\nsubgroups = ["zward"]\n'
        'concepts.zsigns.separator = ";"\nconcepts.zmargin.unknown = ["zfog"]\n'
        'concepts.zmargin.merge.zrough = ["zspiky", "zstray"]\nabout.citation = "zstudy"'
    )
    folder = train("t.toml").folder
    sent = (folder / "config.json").read_text() + (folder / "README.md").read_text()
    printed = command("push", folder, "lab/model", "--dry-run").out
    words = set(re.findall(r"\bz[a-z]+", sent))
    assert len(words) == 14
    assert words == set(re.findall(r"\bz[a-z]+", printed))
    assert cbmzoo.push(folder, "lab/model", dry_run=True).rare == ["zstray"]


def test_a_model_of_format_1_cannot_tell_which_states_are_rare_and_so_asks():
    folder = Path(__file__).parent / "released" / "0.1.0" / "run"
    assert json.loads((folder / "config.json").read_text())["format_version"] == 1
    with pytest.raises(CbmzooError, match=r"(?s)too old.*shape = oval.*--allow-rare"):
        cbmzoo.push(folder, "lab/model")


def stray_words():
    """A table with a stray class, state and list item, and a rare class called "low"."""
    frame, vectors = cohort(60, width=8)
    frame["signs"] = ["crust;scale", "crust", "scale", "none"] * 15
    frame.loc[7, ["diagnosis", "luck", "signs"]] = "ask Mr Roe", NOTE, "crust;see Jane Doe"
    frame.loc[[8, 9], "diagnosis"] = "low"
    frame.to_csv("t.csv", index=False)
    np.save("x.npy", vectors)
    Path("t.toml").write_text(
        'table = "t.csv"\nembeddings = "x.npy"\nlabel = "diagnosis"\ngroup = "patient"\n'
        'concepts = { dots = {}, luck = {}, signs = { separator = ";" } }'
    )
    return {"Mr Roe", "Jane Doe", "record 4471"}


def words_in(folder, words):
    files = [path.read_bytes() for path in Path(folder).iterdir() if path.is_file()]
    return {word for word in words if any(word.encode() in content for content in files)}


def test_an_export_stops_for_rare_words_until_agreed_and_warns_like_push(command):
    words = stray_words()
    folder = cbmzoo.train("cbm", "t.toml", epochs=1).folder
    refused = command("export", folder, "--out", "sent/model.onnx")
    assert (refused.code, Path("sent").exists()) == (1, False)
    assert all(word in refused.err for word in [*words, "--allow-rare"])
    exported = command("export", folder, "--out", "sent/model.onnx", "--allow-rare")
    assert words_in("sent", words) == words
    for printed in (exported, command("push", folder, "lab/model", "--dry-run")):
        assert "holds a patient's image can often tell" in printed.err


def test_a_comparison_has_neutral_names_until_agreed_and_then_trains_nothing(caplog):
    words, epochs = stray_words(), []
    shared = {"epochs": 1, "repeats": 1, "out": "report", "withhold": ["signs: see Jane Doe"]}
    withheld = cbmzoo.compare("cbm", "t.toml", **shared).results
    assert words_in("report", words) == set()
    assert withheld.classes == ["rare class 1", "ill", "rare class 2", "well"]
    assert "rare class 1: ask Mr Roe" in caplog.text
    named = cbmzoo.compare("cbm", "t.toml", **shared, allow_rare=True, on_epoch=epochs.append)
    assert (words_in("report", words), epochs) == ({"Mr Roe", "Jane Doe"}, [])
    scores = [results.methods["cbm"].classes for results in (withheld, named.results)]
    assert scores[0]["rare class 2"] == scores[1]["low"]
    assert withheld.methods["cbm"].accuracy == named.results.methods["cbm"].accuracy


def test_a_stress_report_has_neutral_names():
    words = stray_words()
    stressed = cbmzoo.stress("standard", "t.toml", epochs=1, repeats=1, positive="ask Mr Roe")
    assert words_in(stressed.folder, words) == set()
    assert "'rare class 1'" in stressed.results.command


def test_an_image_a_mask_or_a_number_of_hardly_any_patients_needs_consent_too():
    rows = make_cohort(each=1, patient=code, age=lambda p: "" if p > 3 else 30.5 + p)
    Image.fromarray(np.pad(np.ones((8, 8), bool), 4)).save("mask.png")
    rows = [row | {"second": "", "m1": "", "m2": ""} for row in rows]
    rows[0] |= {"second": make_cohort(1, 1, 1, lambda *_: "other.png")[0]["file"], "m1": "mask.png"}
    cases = cases_of(rows, image="file,second", mask="m1,m2", given="age")
    assert rare_words(cases) == ["a value of age", "a mask or a box", "image 2 of a case"]


def test_the_probes_of_format_2_are_shared_only_if_agreed():
    folder = Path(__file__).parent / "released" / "0.2.0" / "run"
    with pytest.raises(CbmzooError, match=r"(?s)Nothing was uploaded.*probes.*Train it again"):
        cbmzoo.push(folder, "lab/model")
    with pytest.raises(CbmzooError, match=r"(?s)Nothing was written.*probes.*--allow-rare"):
        cbmzoo.export(cbmzoo.load(folder), "model.onnx")
