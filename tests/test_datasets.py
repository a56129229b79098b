"""The dataset plugins: on real files where they are public, and else on generated ones."""

import hashlib
import shutil
import threading
import zipfile
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

import cbmzoo
import cbmzoo.testing
from cbmzoo import CbmzooError, Data
from cbmzoo.data.sources.source import locate
from cbmzoo_plugins.datasets import cub, skincon, wbcatt
from clinic import named, picture
from conftest import read_rows, real_data, write_rows


def cases_of(name, folder=None, **more):
    return locate(Data(name, folder, **more)).cases()


def classes_of(cases):
    return Counter(cases.schema.classes[label] for label in cases.labels)


@pytest.fixture
def web(tmp_path, monkeypatch):
    """Serves the folder `web`."""
    (tmp_path / "web").mkdir()
    server = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "web")
    )
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda _: None)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}/"
    server.shutdown()
    server.server_close()


def with_source(monkeypatch, kind, **source):
    facts = kind().facts()
    facts["source"] |= source
    monkeypatch.setattr(kind, "facts", lambda _: dict(facts))


@pytest.mark.parametrize("name", [entry.name for entry in cbmzoo.available("datasets")])
def test_each_carries_its_credit_and_a_recipe(name):
    cbmzoo.testing.datasets.check_credit_and_recipe(name)


@pytest.mark.parametrize("name", ["ddi", "fitzpatrick17k", "derm7pt", "cub"])
def test_a_gated_dataset_says_where_to_get_it_and_where_to_put_it(name, tmp_path, no_network):
    with pytest.raises(CbmzooError, match=f"https://.* {tmp_path / 'here'}"):
        cases_of(name, "here")


@pytest.mark.parametrize(("name", "positives"), [("xor", 292), ("trig", 229), ("dot", 312)])
def test_the_synthetic_tasks_are_the_papers_draws(name, positives):
    cases = cases_of(name)
    assert cases.labels[np.array(cases.parts) == "test"].sum() == positives


def test_cem_reaches_the_published_accuracy_on_xor_and_predicts_from_vectors(command):
    run = cbmzoo.train("cem", "xor")
    assert run.metrics["test"]["accuracy"] == pytest.approx(0.9917, abs=0.02)
    predicted = command("predict", run.folder, "0.1,0.9", "0.9,0.9", "--json").json
    assert [prediction["label"] for prediction in predicted] == ["1", "0"]
    with pytest.raises(CbmzooError, match="reads images, and this data has vectors"):
        cbmzoo.train("cem", "xor", recipe="demo")


def test_the_real_wbcatt_keeps_its_official_split():
    folder = real_data("wbcatt")
    cases = wbcatt.Wbcatt().load(folder)
    assert (len(cases.schema.classes), sum(cases.schema.sizes)) == (5, 31)
    tested = {
        path.name for path, part in zip(cases.images, cases.parts, strict=True) if part == "test"
    }
    assert tested == {row["img_name"] for row in read_rows(folder / "pbc_attr_v1_test.csv")}


def test_wbcatt_downloads_only_what_its_tables_list(web, monkeypatch):
    dataset = wbcatt.Wbcatt()
    with zipfile.ZipFile(f"web/{wbcatt.IMAGES}.zip", "w") as archive:
        for number, table in enumerate(dataset.tables):
            picture(path := f"{wbcatt.IMAGES}/basophil/{number}.jpg", number)
            archive.write(path)
            row = dict.fromkeys(dataset.description.concepts, "x") | {"label": "B", "path": path}
            write_rows(f"web/{table}", [row])
        archive.writestr(f"{wbcatt.IMAGES}/platelet/1.jpg", "unlisted")
    hashes = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in Path("web").iterdir()
    }
    with_source(monkeypatch, wbcatt.Wbcatt, sha256=hashes | {f"{wbcatt.IMAGES}.zip": "0" * 64})
    with pytest.raises(CbmzooError, match=r"(?s)SHA256.*by hand"):
        cbmzoo.fetch("wbcatt", "here", url=web)
    assert not list(Path("here").iterdir())
    with_source(monkeypatch, wbcatt.Wbcatt, sha256=hashes)
    cbmzoo.fetch("wbcatt", "here", url=web)
    assert list(cases_of("wbcatt", "here").parts) == ["train", "val", "test"]
    assert len(list(Path("here").rglob("*.jpg"))) == 3


@pytest.fixture(scope="module")
def ddi(tmp_path_factory):
    """Generated images and metadata, for the real SkinCon table."""
    real_data("skincon")
    folder, rows = tmp_path_factory.mktemp("ddi"), []
    for number in range(1, 657):
        picture(folder / "images" / (name := f"{number:06}.png"), number)
        facts = {
            "skin_tone": [12, 34, 56][number % 3],
            "malignant": ["TRUE", "False"][number % 4 > 0],
        }
        rows.append({"": number - 1, "DDI_ID": number, "DDI_file": name, **facts, "disease": "x"})
    write_rows(folder / "ddi_metadata.csv", rows)
    return Data("ddi", folder)


def test_ddi_has_636_usable_rows_joined_by_name(ddi):
    cases, table = locate(ddi).cases(), read_rows(real_data("skincon") / "annotations_ddi.csv")
    assert (len(cases), cases.schema.sizes) == (636, [2] * 48)
    assert (cases.concepts.sum(0) == 0).sum() == 18
    papules = {row["ImageID"]: ["absent", "present"][int(row["Papule"])] for row in table}
    assert named(cases, "Papule") == [papules[case] for case in cases.ids]
    expected = ["benign" if int(case[:6]) % 4 else "malignant" for case in cases.ids]
    assert [cases.schema.classes[label] for label in cases.labels] == expected


def test_compare_runs_on_ddi_by_skin_tone(ddi, command):
    flags = ["--dataset", "ddi", "--data-dir", ddi.data_dir, "--by", "skin_tone", "--repeats", 1]
    quick = ["--recipe", "demo", "--frozen", "--epochs", 1, "--set", "size=16"]
    results = command("compare", "standard", "coop", *flags, *quick, "--json").json
    coop = results["methods"]["coop"]
    tones = coop["subgroups"]["skin_tone"]
    assert list(tones) == ["12", "34", "56"]
    assert sum(tone["n"] for tone in tones.values()) == results["n"]
    assert sum(concept["auroc"]["mean"] is None for concept in coop["concepts"].values()) >= 18
    assert results["published"]["accuracy"]["coop"] == 0.84


def test_skincon_is_downloaded_when_it_is_not_found(ddi, web, monkeypatch):
    shutil.copy(real_data("skincon") / "annotations_ddi.csv", "web")
    monkeypatch.delenv("CBMZOO_DATA")
    monkeypatch.setenv("CBMZOO_CACHE", "cache")
    source = skincon.Ddi().source["annotations_ddi.csv"] | {"folder": web}
    with_source(monkeypatch, skincon.Ddi, **{"annotations_ddi.csv": source})
    assert len(skincon.Ddi().load(ddi.data_dir)) == 636
    assert Path("cache/data/skincon/annotations_ddi.csv").is_file()


def test_each_table_is_downloaded_from_its_own_publisher():
    folders = {name: own["folder"] for name, own in skincon.Fitzpatrick17k().source.items()}
    assert "/mattgroh/fitzpatrick17k/" in folders["fitzpatrick17k.csv"]
    assert "/skincon-dataset/" in folders["annotations_fitzpatrick17k.csv"]


def test_fitzpatrick17k_has_3230_usable_rows():
    Path("images").mkdir()
    for row in read_rows(real_data("skincon") / "annotations_fitzpatrick17k.csv"):
        Path("images", row["ImageID"]).touch()
    cases = skincon.Fitzpatrick17k().load(Path.cwd())
    assert classes_of(cases) == {"non-neoplastic": 2320, "malignant": 479, "benign": 431}
    assert (cases.concepts.sum(0) >= 50).sum() == 22
    assert cases.remarks.question is None


def test_derm7pt_groups_as_its_authors_do_and_splits_by_position():
    rows, top = [], Path("here/release_v0")
    for n in range(12):
        picture(top / f"images/FCL/Fcl{n:03}.JPG", n)
        rows.append(
            dict.fromkeys(
                ["pigment_network", "streaks", "dots_and_globules", "blue_whitish_veil"], "absent"
            )
            | {
                "case_num": n + 1,
                "diagnosis": ["clark nevus", "melanoma (in situ)", "lentigo"][n % 3],
                "pigmentation": ["diffuse irregular", "localized regular"][n % 2],
                "regression_structures": "blue areas",
                "vascular_structures": ["dotted", "within regression"][n % 2],
                "sex": "female",
                "derm": f"FCl/Fcl{n:03}.jpg",
            }
        )
    write_rows(top / "meta/meta.csv", rows)
    for part, positions in [("train", range(2, 12)), ("valid", [1]), ("test", [0])]:
        write_rows(top / f"meta/{part}_indexes.csv", [{"indexes": i} for i in positions])
    cases = cases_of("derm7pt", "here")
    assert classes_of(cases) == {"NEV": 4, "MEL": 4, "MISC": 4}
    assert [cases.parts[cases.ids.index(case)] for case in "123"] == ["test", "val", "train"]
    first = [named(cases, name)[0] for name in cases.schema.names[4:]]
    assert first == ["irregular", "present", "irregular"]


def test_cub_takes_each_classes_majority_from_its_training_images():
    top, images = Path("here", cub.TOP), range(1, 9)
    # (present, certainty) of attributes 2, 5 and 7 in images 1 to 4. Image 4 is a test image.
    votes = {
        2: ["1 4", "0 1", "0 1", "0 4"],
        5: ["1 3", "0 3", "0 1", "0 4"],
        7: ["0 4", "0 4", "1 4", "1 4"],
    }
    lines = {
        "images.txt": [f"{i} bird/{i}.jpg" for i in images],
        "classes.txt": ["1 001.Albatross", "2 002.Auklet"],
        "image_class_labels.txt": [f"{i} {1 + (i > 4)}" for i in reversed(images)],
        "train_test_split.txt": [f"{i} {int(i % 4 > 0)}" for i in images],
        "../attributes.txt": [f"{a} has::{a}" for a in range(1, 313)],
        "attributes/image_attribute_labels.txt": [
            f"{i} {a} {votes[a][i - 1] if a in votes and i < 5 else '0 4'} {'0  ' * (i == 2)}1.5"
            for i in images
            for a in range(1, 313)
        ],
    }
    (top / "attributes").mkdir(parents=True)
    for name, content in lines.items():
        (top / name).write_text("\n".join(content) + "\n")
    for i in images:
        picture(top / f"images/bird/{i}.jpg", i)
    cases = cases_of("cub", "here")
    assert (cases.schema.names[:3], len(cases.schema.names)) == (
        ["has::2", "has::5", "has::7"],
        112,
    )
    assert cases.concepts[:, :3].tolist() == [[1, 1, 0]] * 4 + [[0, 0, 0]] * 4
    assert list(cases.parts) == ["train", "train", "train", "test"] * 2
