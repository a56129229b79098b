"""What could tell who a patient is stays out of models, reports and uploads."""

import json
import re
from pathlib import Path

import pytest

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.analysis.subgroups import POOLED, subgroups_of
from cohort import cases_of, make_cohort, table, train, with_cells
from conftest import write_rows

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
