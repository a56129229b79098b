"""DataFrames, callbacks, notebooks and wrong types, through the public API."""

import copy
import inspect
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cbmzoo
import cbmzoo.nn
from cbmzoo import CbmzooError, Data
from cbmzoo._helpers.cache import Cache
from cbmzoo.data.sources.source import locate
from cbmzoo.reports import comparison_files
from clinic import content
from cohort import FLAGS, QUICK, make_cohort, table, train, with_cells
from conftest import read_rows


@pytest.fixture
def rows():
    return with_cells(
        make_cohort(patient=lambda p: p + 1), shape=["<b>$x$", "round", ""], n=[1, 2, ""]
    )


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(comparison_files, "render", lambda *_: {})


def test_a_dataframe_gives_the_cases_that_its_file_gives(rows):
    columns = FLAGS | {"concepts": ["shape", "n"]}
    expected = content(locate(table(rows, **columns)).cases())
    frame = pd.read_csv("t.csv")
    for other in [
        frame,
        frame.convert_dtypes().sample(frac=1, random_state=0),
        frame.astype({"dx": "category"}).set_index("file"),
        frame.assign(file=frame["file"].map(Path)),
    ]:
        chosen = Data(other, **columns | {"concepts": pd.Index(["shape", "n"])})
        assert content(locate(chosen).cases()) == expected
    with pytest.raises(CbmzooError, match=r"cbmzoo.Data\(frame, image=.*It has 'file'"):
        cbmzoo.train("cbm", frame)


def test_every_result_is_json_a_dataframe_and_a_short_safe_display(rows, no_figures):
    data = Data(pd.DataFrame(rows), **FLAGS)
    run = train(data)
    records = [cbmzoo.check_data(data), cbmzoo.evaluate(run.model, pd.DataFrame(rows))]
    records.append(cbmzoo.intervene(run.model, data))
    assert records[1].test == records[1]["test"] == run.metrics.test
    comparison = cbmzoo.compare("cbm", data, repeats=1, epochs=1, **QUICK)
    for record in [*records, run.metrics, comparison.results]:
        assert json.loads(json.dumps(record)) == record == copy.deepcopy(record)
    image = rows[0]["file"]
    objects = [run, comparison, cbmzoo.explain(run.model, image), cbmzoo.predict(run.model, "im")]
    for result in [*records, *objects, run.model.predict(image)]:
        assert len(result.to_frame())
        assert "<table" in result._repr_html_()
        assert "<b>" not in result._repr_html_()
    assert max(len(repr(item)) for item in [*objects, run.model, run.split, run.split.test]) < 150
    accuracy = run.metrics.test.intervals["accuracy"]
    assert run.to_frame().iloc[0].tolist() == ["accuracy", *accuracy.values()]
    with pytest.raises(CbmzooError, match="is not here"):
        cbmzoo.evaluate(run.folder)


def test_a_callback_gets_every_epoch_of_every_stage_and_changes_nothing(quick):
    epochs, options = [], {"training": "sequential"}
    run = quick("cbm", options=options, on_epoch=epochs.append)
    saved = read_rows(run.folder / "history.csv")
    assert [(e.stage, str(e.epoch), str(e.losses["val_loss"])) for e in epochs] == [
        (row["stage"], row["epoch"], row["val_loss"]) for row in saved
    ]
    assert [e.step for e in epochs] == [1, 2, 3, 4, 5, 6]
    assert run.metrics == quick("cbm", options=options).metrics


def test_a_comparison_reads_each_cached_feature_once(rows, no_figures, monkeypatch):
    # A random backbone differs with the seed alone, so all these runs share one.
    data, reads, epochs, get = table(rows), [], [], Cache.get
    train(data)
    monkeypatch.setattr(Cache, "get", lambda cache, k: reads.append(cache.folder) or get(cache, k))
    cbmzoo.compare(["cbm", "cem"], data, repeats=3, epochs=1, on_epoch=epochs.append, **QUICK)
    assert sum(folder.parent.name == "features" for folder in reads) == len(rows)
    assert [e.run for e in epochs] == [f"{m}-{n}" for n in range(3) for m in ("cbm", "cem")]


WRONG = [
    lambda run, image: cbmzoo.train(3, "demo"),
    lambda run, image: cbmzoo.train("coop", ["demo"]),
    lambda run, image: cbmzoo.train("coop", {"dataset": "demo"}),
    lambda run, image: cbmzoo.train("coop", "demo", seed=None),
    lambda run, image: cbmzoo.train("coop", "demo", options=["lr=1"]),
    lambda run, image: cbmzoo.train("coop", "demo", backbone=len),
    lambda run, image: cbmzoo.train("coop", "demo", on_epoch="print"),
    lambda run, image: cbmzoo.compare([1], "demo"),
    lambda run, image: Data("t.csv", concepts=3),
    lambda run, image: Data("t.csv", image=3),
    lambda run, image: cbmzoo.load(None),
    lambda run, image: cbmzoo.evaluate(run),
    lambda run, image: cbmzoo.intervene(run.model, orders="many"),
    lambda run, image: cbmzoo.check_data(np.zeros(3)),
    lambda run, image: run.model.predict(None),
    lambda run, image: run.model.predict([image, 3]),
    lambda run, image: run.model.predict(image, "colour=red"),
    lambda run, image: run.model.predict(image, {1: "red"}),
    lambda run, image: cbmzoo.explain(run.model, 3),
    lambda run, image: cbmzoo.draw_explanation({}, image),
    lambda run, image: cbmzoo.push(run.model, 3),
    lambda run, image: cbmzoo.Review("review", run.model),
]


@pytest.mark.parametrize("call", WRONG, ids=range(len(WRONG)))
def test_a_wrong_type_is_named(runs, pictures, call):
    with pytest.raises(CbmzooError, match=r"`\w+`.* must be .*, not \w+"):
        call(runs["coop"], pictures[0])


def test_numpy_numbers_are_the_right_type(quick):
    assert quick(seed=np.int64(1), epochs=np.int32(1)).model.config.seed == 1


def public_functions():
    classes = [name for name in vars(cbmzoo.nn) if name[0].isupper()]
    for module, names in [(cbmzoo, cbmzoo.__all__), (cbmzoo.nn, classes)]:
        for name in names:
            thing = getattr(module, name)
            if thing.__module__.startswith("cbmzoo"):
                yield name, thing
                members = vars(thing).items() if inspect.isclass(thing) else ()
                for member, value in members:
                    if member[0] != "_" and (
                        inspect.isfunction(value) or isinstance(value, property)
                    ):
                        yield f"{name}.{member}", value


def test_every_public_name_says_what_it_does_and_names_its_parameters():
    lacking = []
    for name, thing in public_functions():
        text = vars(thing).get("__doc__") if inspect.isclass(thing) else inspect.getdoc(thing)
        if not re.match(r"[A-Z][a-z]+s\b", text or "") or text.startswith(name):
            lacking.append(name)
        elif inspect.isfunction(thing):
            names = set(inspect.signature(thing).parameters) - {"self"}
            lacking += [f"{name}({n})" for n in names if not re.search(rf"`{n}`|\b{n}:", text)]
    assert lacking == []
