"""On the real maps, when CBMZOO_DATA holds them. Training uses a small, fixed part."""

import random
from collections import Counter

import pytest

import cbmzoo
from cbmzoo.data.split import SplitOptions, draw_split
from cbmzoo_plugins.datasets.til import Til
from conftest import METHODS, TIL_TABLE, read_rows, write_rows


@pytest.fixture(scope="module")
def cases(til):
    return Til().load(til)


@pytest.fixture(scope="module")
def part(til, tmp_path_factory):
    """The first 50 slides of each of three cancer types."""
    folder, rows = tmp_path_factory.mktemp("til"), read_rows(til / TIL_TABLE)
    rows.sort(key=lambda row: row["SlideID"])
    kinds = ["TCGA-BRCA", "TCGA-LUAD", "TCGA-PRAD"]
    chosen = [row for kind in kinds for row in [r for r in rows if r["CancerType"] == kind][:50]]
    write_rows(folder / TIL_TABLE, chosen)
    (folder / "images").symlink_to(til / "images")
    return cbmzoo.Data("til", folder)


def test_the_published_counts(cases):
    assert (len(cases), len(set(cases.groups)), len(set(cases.columns["site"]))) == (
        4520,
        4505,
        307,
    )
    assert cases.schema.sizes == [2, 6, 3, 64, 18, 2, 2, 53, 7, 8, 7, 7, 6]
    assert Counter(cases.labels.tolist()).most_common(1)[0][1] == 920
    assert (cases.concepts < 0).sum(0).tolist() == [0] * 5 + [82] + [0] * 7
    assert "NA" in cases.schema.concepts[4].states
    assert "None" in cases.schema.concepts[12].states


def test_the_registry_checksums_match_these_files(til):
    assert len(Til()._verified_maps(til)) == 4520


def test_each_slide_keeps_its_own_row_and_part_when_the_table_is_shuffled(til, cases, tmp_path):
    rows = read_rows(til / TIL_TABLE)
    random.Random(0).shuffle(rows)
    write_rows(tmp_path / TIL_TABLE, rows)
    (tmp_path / "images").symlink_to(til / "images")
    shuffled, by_id = Til().load(tmp_path), {row["SlideID"]: row for row in rows}
    for position, slide in enumerate(shuffled.ids):
        row = by_id[slide]
        age = int(row["Diagnosis_Age_Yrs"])
        row["Diagnosis_Age_Yrs"] = None if not age else "under 60" if age < 60 else "60 or over"
        assert shuffled.images[position].stem == slide
        assert shuffled.schema.classes[shuffled.labels[position]] == row["CancerType"]
        for concept, state in zip(
            shuffled.schema.concepts, shuffled.concepts[position], strict=True
        ):
            assert (concept.states[state] if state >= 0 else None) == row[concept.name]
    ours, theirs = (draw_split(these, SplitOptions()) for these in (shuffled, cases))
    assert [p.ids for p in ours.parts.values()] == [p.ids for p in theirs.parts.values()]


@pytest.mark.parametrize(("group", "barcode"), [(None, slice(12)), ("site", slice(5, 7))])
def test_no_patient_or_held_out_hospital_is_in_two_parts(cases, group, barcode):
    parts = draw_split(cases, SplitOptions(group=group)).parts.values()
    members = [{slide[barcode] for slide in part.ids} for part in parts]
    assert sum(map(len, members)) == len(set.union(*members))
    assert sum(map(len, parts)) == 4520


@pytest.mark.parametrize("method", METHODS)
def test_the_default_recipe_learns_from_real_maps(part, method):
    test = cbmzoo.train(method, part, options={"batch_size": 16}).metrics["test"]
    assert test["accuracy"] > test["majority_accuracy"] + 0.15
    if method != "standard":
        assert test["corrected_accuracy"] > test["accuracy"]


def test_a_model_with_a_pretrained_backbone_reloads_without_a_network(part, request):
    run = cbmzoo.train("coop", part, epochs=1, device="cpu")
    request.getfixturevalue("no_network")
    images = run.split.test.images[:2]
    assert cbmzoo.load(run.folder, device="cpu").predict(images) == run.model.predict(images)


def test_the_paper_recipe_completes_a_short_run(part):
    run = cbmzoo.train("coop", part, recipe="paper", epochs=1, limit=10, device="cpu")
    config = run.model.config
    assert config.backbone.name.startswith("inception_v3")
    assert (config.backbone.options["finetune"], config.image.size) == (True, 375)
    low, high = run.model.network.concept_head.percentiles
    assert (low < high).all()
    assert cbmzoo.evaluate(cbmzoo.load(run.folder, device="cpu"))["test"] == run.metrics["test"]
