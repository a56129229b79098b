import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbmzoo
from cbmzoo.data.auditing.giveaways import cross_validated_accuracy, find_giveaways, group_folds
from cbmzoo.data.cases import Cases
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo.schema import Concept, Schema
from clinic import COMMAND_FLAGS, FLAGS, describe, make_clinic, read
from conftest import TIL_TABLE, write_rows


def findings(data):
    return {finding["kind"]: finding for finding in cbmzoo.check_data(data)["findings"]}


def abstract(labels, columns, groups=None):
    ids, concepts = [str(row) for row in range(len(labels))], np.array(columns).T
    states = [tuple(map(str, range(max(column) + 1))) for column in columns]
    schema = Schema(
        concepts=tuple(Concept(name=f"c{g}", states=names) for g, names in enumerate(states)),
        classes=tuple(map(str, range(max(labels) + 1))),
    )
    cases = Cases(schema, ids, [Path()] * len(ids), np.array(labels), concepts, groups or ids)
    return cases, group_folds(cases.groups)


def test_the_counts(command):
    make_clinic(80)
    report = command("data", "check", "--dataset", "cases.csv", *COMMAND_FLAGS, "--json").json
    assert (report["n"], report["classes"]) == (80, {"bénin": 40, "malin": 40})
    assert report["concepts"]["shape"] == {"None": 16, "round": 16, "œil, étoilé": 16}
    assert report["unknown"] == {"shape": 32, "grade": 0, "size": 0}
    (finding,) = report["findings"]
    assert report["warnings"] == [finding["text"]]
    assert "Too small to score: 'bénin' (40 cases of 20 patients)" in finding["text"]


def test_giveaways_are_found_alone_and_in_pairs():
    rng = np.random.default_rng(0)
    labels, noise = rng.integers(4, size=(2, 2000))
    giveaways = find_giveaways(*abstract(labels, [noise, labels // 2, 3 - labels, labels % 2]))
    assert [(sorted(g.concepts), g.accuracy) for g in giveaways] == [(["c2"], 1), (["c1", "c3"], 1)]


def test_a_concept_that_only_identifies_patients_gives_nothing_away():
    patients = np.arange(600) // 10
    labels = np.random.default_rng(0).integers(2, size=60)[patients]
    assert not find_giveaways(*abstract(labels, [patients], [f"p{p}" for p in patients]))


def test_the_accuracy_from_concepts_is_the_known_ceiling():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 3000))
    labels = (a ^ b) ^ (rng.random(3000) < 0.2)
    assert cross_validated_accuracy(*abstract(labels, [a, b])) == pytest.approx(0.8, abs=0.02)


def test_identical_pixels_are_found_in_any_format_and_stay_together():
    rows = make_clinic()
    with Image.open(rows[0]["file"]) as image:
        image.save("photos/again.bmp")
    Path(rows[2]["file"]).unlink()
    rows[2]["file"] = "photos/again.bmp"
    shutil.copyfile(rows[4]["file"], rows[9]["file"])
    write_rows("cases.csv", rows)
    found = findings(cbmzoo.Data("cases.csv", **FLAGS))
    assert found["conflicting copies"]["examples"] == ["again.bmp = img000.png"]
    assert len(found["copies"]["examples"]) == 2
    for fold in range(5):
        for part in draw_split(read(), SplitOptions(fold=fold)).parts.values():
            assert ("again.bmp" in part.ids) == ("img000.png" in part.ids)
            assert ("img004.png" in part.ids) == ("img009.png" in part.ids)


def test_what_crosses_an_official_split_is_found_and_train_prints_it(command):
    rows = make_clinic()
    shutil.copyfile(rows[0]["file"], rows[36]["file"])
    rows[1]["diagnosis"] = "rare"
    write_rows(
        "cases.csv", [r | {"set": "train" if n < 25 else "test"} for n, r in enumerate(rows)]
    )
    path = describe('split = "set"\ngroup = "study"')
    found = findings(path)
    assert found["leaks across parts"]["examples"] == ["img000.png", "img001.png", "img024.png"]
    assert "'rare' (1 case). A class needs" in found["small classes"]["text"]
    printed = command("train", "cbm", "--dataset", path, "--recipe", "demo", "--epochs", 1).err
    # That case is left out of the run, whose audit counts only those that it uses.
    assert "'rare' (0 cases). A class needs" in printed
    assert found["leaks across parts"]["text"] not in printed
    assert "img0" not in str([finding["text"] for finding in found.values()])


def test_the_til_table_as_ones_own_shows_that_diagnosis_and_tissue_are_the_label(til):
    concepts = ["gender", "primary_diagnosis", "tissue_or_organ_of_origin", "Diagnosis_Age_Yrs"]
    data = cbmzoo.Data(til / TIL_TABLE, image="image", label="CancerType", concepts=concepts)
    report = cbmzoo.check_data(data)
    assert (report["n"], report["groups"]) == (4520, 4505)
    (giveaway,) = report["giveaways"]
    assert sorted(giveaway["concepts"]) == concepts[1:3]
    assert 0.99 < giveaway["accuracy"] < 0.998
    assert len(report["concepts"]["Diagnosis_Age_Yrs"]) == 4
