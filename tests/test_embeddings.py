"""Training and predicting on features that were computed elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cbmzoo
from cbmzoo import CbmzooError, Data
from cbmzoo.data.sources.source import locate
from cbmzoo.data.split import SplitOptions, draw_split
from conftest import read_rows

FLAGS = ["--dataset", "t.csv", "--label", "dx", "--concepts", "grade"]


@pytest.fixture
def lab():
    """The table of 120 slides, and their features, which show the grade and so the label."""
    rng = np.random.default_rng(0)
    grade = rng.integers(2, size=120)
    slides = [f"S{n:03}" for n in range(120)]
    cases = pd.DataFrame({"slide_id": slides, "patient": [f"P{n // 2}" for n in range(120)]})
    cases = cases.assign(grade=np.array(["low", "high"])[grade], dx=np.array(["a", "b"])[grade])
    values = (rng.normal(size=(120, 12)) + 2 * grade[:, None]).astype(np.float32)
    cases.to_csv("t.csv", index=False)
    np.save("e.npy", values)
    return cases, pd.DataFrame(values, slides, [f"f{n}" for n in range(12)])


def read(embeddings, table="t.csv", **more):
    return locate(
        Data(table, label="dx", concepts=["grade"], embeddings=embeddings, **more)
    ).cases()


def test_train_evaluate_compare_and_predict_without_any_image(lab, command):
    flags = [*FLAGS, "--embeddings", Path("e.npy").absolute(), "--epochs", 8]
    trained = command("train", "coop", *flags, "--out", "run", "--json").json
    assert trained["test"]["accuracy"] > 0.9
    assert command("evaluate", "run", "--json").json["test"] == trained["test"]
    saved = {
        row["id"]: float(row["p(a)"])
        for row in read_rows("run/predictions.csv")
        if row["split"] == "test"
    }
    command("predict", "run", "--dataset", "t.csv", "--embeddings", "e.npy", "--out", "p.csv")
    found = {row["image"]: float(row["p(a)"]) for row in read_rows("p.csv")}
    assert {slide: found[slide] for slide in saved} == pytest.approx(saved, abs=1e-5)
    alone = command("predict", "run", "--embeddings", "e.npy", "--json").json
    assert [row["probabilities"]["a"] for row in alone] == pytest.approx(list(found.values()))
    compared = command("compare", "cbm", *flags, "--repeats", 1, "--json").json
    assert "--embeddings e.npy" in compared["command"]
    assert "--embeddings" in command("evaluate", "run", "--dataset", "t.csv").err


def test_a_table_of_features_is_joined_by_id_and_never_by_position(lab):
    cases, features = lab
    shuffled = features.sample(frac=1, random_state=0)
    shuffled.rename(index=lambda slide: f"{slide}.svs").to_csv("unnamed.csv")
    named = shuffled.rename_axis("Slide ID").reset_index()
    named.to_csv("european.csv", sep=";", decimal=",")
    with_label = named.assign(
        dx=cases.set_index("slide_id")["dx"].eq("a")[shuffled.index].values * 1
    )
    for embeddings in [
        "e.npy",
        features.values,
        "unnamed.csv",
        "european.csv",
        with_label,
        shuffled,
    ]:
        found = read(embeddings)
        assert list(found.ids) == cases["slide_id"].tolist()
        np.testing.assert_array_equal(found.vectors, features.values)


def test_rows_keep_their_vectors_when_others_are_left_out(lab):
    cases, features = lab
    cases.loc[3, "dx"], features.iloc[5, 2] = None, np.nan
    with pytest.raises(CbmzooError, match=r"(?s)row 5: its embedding has blanks.*2 of 120"):
        read(features.values, cases)
    found = read(features.drop("S007"), cases, skip_unusable=True)
    np.testing.assert_array_equal(found.vectors, features.drop(["S003", "S005", "S007"]).values)


def test_without_ids_the_split_still_ignores_the_order_of_the_rows(lab):
    cases, values = lab[0][["dx", "grade"]], lab[1].values
    tested = [
        draw_split(read(values[::step], cases[::step]), SplitOptions()).test.vectors
        for step in (1, -1)
    ]
    assert {row.tobytes() for row in tested[0]} == {row.tobytes() for row in tested[1]}


def test_a_model_finds_its_features_by_name_and_refuses_others(lab):
    cases, features = lab
    model = cbmzoo.train(
        "cbm", Data(cases, label="dx", concepts="grade", embeddings=features), epochs=1
    ).model
    expected = cbmzoo.predict(model, features.values).classes
    reordered = cbmzoo.predict(model, features.iloc[:, ::-1])
    assert list(reordered.names) == list(features.index)
    np.testing.assert_array_equal(reordered.classes, expected)
    for other, message in [
        (features.iloc[:, 1:], "lacks features.*'f0'"),
        ("e.npy", "12 numbers, and these have 5"),
    ]:
        np.save("e.npy", features.values[:, :5])
        with pytest.raises(CbmzooError, match=message):
            cbmzoo.predict(model, other)
    features.iloc[1, 0] = np.inf
    assert list(cbmzoo.predict(model, features).errors) == [1]


def test_what_cannot_be_features_says_why(lab):
    _, features = lab
    features.to_csv("bare.csv", header=False)
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    for embeddings, message in [
        (features.values[1:], "119 rows.*120"),
        (features.values[:, 0], r"shape \(120,\)"),
        ("objects.npy", "Cannot read objects.npy"),
        ("features.pt", "numpy.save"),
        (features.rename(index=str.lower).rename(index=lambda s: f"x{s}"), "no ids in common"),
        (features.assign(f3="HE"), "column 'f3': 'HE' is not a number"),
        (features.reset_index(drop=True), "same order, give an array"),
        ("bare.csv", "Put a header row"),
        (pd.concat([features, features[:1] + 1]), "'S000' is in row 0 too"),
    ]:
        with pytest.raises(CbmzooError, match=message):
            read(embeddings)


@pytest.mark.parametrize("counter", ["No", "index", "row", None])
def test_row_numbers_in_both_tables_are_never_taken_for_the_ids(lab, counter):
    cases, features = lab
    shuffled = features.sample(frac=1, random_state=0).rename_axis("slide_id").reset_index()
    cases.rename_axis(counter).to_csv("t.csv")
    shuffled.rename_axis(counter).to_csv("e.csv")
    np.testing.assert_array_equal(read("e.csv").vectors, features.values)
    shuffled.assign(slide_id=shuffled["slide_id"] + "_HE").rename_axis(counter).to_csv("e.csv")
    with pytest.raises(CbmzooError, match=r"no ids in common.*_HE'.*'S000'"):
        read("e.csv")


def test_two_ids_that_match_different_rows_stop_the_run(lab):
    cases, features = lab
    shuffled = features[::-1].rename_axis("slide_id").reset_index()
    with pytest.raises(CbmzooError, match="'case_no' match the rows"):
        read(shuffled.assign(case_no=range(120)), cases.assign(case_no=range(120)))


@pytest.mark.parametrize(
    ("title", "spelt"), [("wsi", "{}"), ("file", "/data/wsi/{}.ome.tiff"), ("Slide ID", "{}.0")]
)
def test_numbers_are_ids_under_names_of_ids(lab, title, spelt):
    cases, features = lab[0].assign(slide_id=range(20001, 20121)), lab[1]
    named = features.reset_index(drop=True).assign(**{title: cases["slide_id"].map(spelt.format)})
    np.testing.assert_array_equal(read(named[::-1], cases).vectors, features.values)


def test_metadata_beside_the_features_is_not_a_feature(lab):
    cases, features = lab
    label = cases["dx"].eq("a").values * 1
    assert read(features.assign(is_a=label, n_tiles=3)).remarks.feature_names == tuple(features)
    radiomics = features.set_axis(list("abcdefghijkl"), axis=1)
    assert read(radiomics.assign(Target=label)).remarks.feature_names == tuple(radiomics)


def test_slides_1_1_and_1_10_are_two(lab):
    slides = [f"1.{n}" for n in range(1, 121)]
    cases, features = lab[0].assign(slide_id=slides), lab[1].set_axis(slides)
    features = features.rename_axis("slide_id")
    found = read(features[::-1], cases)
    np.testing.assert_array_equal(found.vectors, features.loc[list(found.ids)].values)
    assert len(found) == 120
    with pytest.raises(CbmzooError, match="Store the ids as text"):
        read(features, cases.astype({"slide_id": float}))


def test_more_numbered_columns_than_the_models_are_another_encoders(lab):
    cases, features = lab
    features.rename_axis("slide_id").to_csv("e.csv")
    listed = f"features = {list(features)[:8]}"
    Path("t.toml").write_text(f'table = "t.csv"\nembeddings = "e.csv"\nlabel = "dx"\n{listed}')
    run = cbmzoo.train("standard", "t.toml", epochs=1)
    assert cbmzoo.evaluate(run.model).test.auroc == run.metrics.test.auroc
    expected = cbmzoo.predict(run.model, features.iloc[:, :8].assign(tiles=3)).classes
    np.testing.assert_array_equal(cbmzoo.predict(run.model, "t.toml").classes, expected)
    table = Data(cases, embeddings=features)
    for use, data in [(cbmzoo.predict, "e.csv"), (cbmzoo.predict, table), (cbmzoo.evaluate, table)]:
        with pytest.raises(CbmzooError, match=r"model's 8 features: 'f8'.*another encoder"):
            use(run.model, data)
