"""What a cell means: a state, a number, or that nobody knows."""

from pathlib import Path

import pytest

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.data.sources.source import locate
from clinic import named
from cohort import cases_of, make_cohort, table, train, with_cells
from conftest import read_rows, write_rows

NOT_KNOWN = [
    *["[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Unknown]", "[Discrepancy]"],
    *["'--", "--", "not reported", "Not Reported", "not allowed to collect", "UNK", "N/A", "n/a"],
    *["?", "Unknown", "NaN", "NULL", "missing", "not_recorded", "Unknown/Not Reported", "#NV"],
]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    return make_cohort(60, 1, name=lambda p, n: folder / f"{n:02}.png")


def states(rows, cells, **choices):
    return named(cases_of(with_cells(rows, shape=cells), **choices), "shape")[: len(cells)]


def described(rows, rules, **columns):
    write_rows("t.csv", with_cells(rows, **columns))
    Path("t.toml").write_text(f'table = "t.csv"\nimage = "file"\nlabel = "dx"\n{rules}')
    return "t.toml"


@pytest.mark.parametrize("cell", NOT_KNOWN)
def test_a_spelling_of_not_known_is_no_state_class_or_group(rows, cell):
    assert states(rows, ["low", "high", cell]) == ["low", "high", None]
    cases = cases_of(with_cells(rows, dx=["a", "b", cell]), skip_unusable=True)
    assert (cases.schema.classes, len(cases)) == (("a", "b"), 40)
    with pytest.raises(CbmzooError, match="row 4, column 'ward'"):
        cases_of(with_cells(rows, ward=["a", "b", cell]), group="ward")


@pytest.mark.parametrize(
    ("cells", "meaning"),
    [
        (["+", "-"], "-"),
        (["1+", "2+", "-"], "-"),
        (["yes", "no", "-"], None),
        (["0", "1", "2", "\N{EN DASH}"], None),
        (["mild", "severe", "None"], "None"),
        (["micro", "macro", "none"], "none"),
        (["Brisk", "Focal", "None"], "None"),
        (["True", "False", "None"], None),
        (["N0", "N1", "NA"], None),
        (["Y", "N", "NA"], None),
        (["I", "II", "NA"], None),
        (["round", "oval", "NA"], None),
        (["benign", "nil", "indeterminate"], "indeterminate"),
    ],
)
def test_the_column_tells_what_a_doubtful_cell_means(rows, cells, meaning):
    assert states(rows, cells)[-1] == meaning


@pytest.mark.parametrize("cells", [["EU", "AS", "NA"], ["round", "oval", "None"], ["x", "-"]])
def test_where_it_does_not_tell_the_reader_asks_and_a_description_answers(rows, cells):
    with pytest.raises(CbmzooError, match=f"row {len(cells) + 1}, column 'shape'.*keep = "):
        states(rows, cells)
    with pytest.raises(CbmzooError, match="could be a real state"):
        states(rows, cells, keep="99")
    for key, meaning in [("keep", cells[-1]), ("unknown", None)]:
        path = described(rows, f'concepts.shape.{key} = ["{cells[-1]}"]', shape=cells)
        assert named(locate(path).cases(), "shape")[len(cells) - 1] == meaning


def test_a_kept_spelling_stays_a_state_and_a_class_in_later_data(rows):
    rules = 'concepts = ["shape"]\nkeep = ["not reported"]'
    cells = ["a", "b", "not reported"]
    run = train(described(rows, rules, shape=cells, dx=cells))
    assert run.model.schema.classes == run.model.schema.concepts[0].states == tuple(cells)
    assert cbmzoo.evaluate(run.folder, "t.csv")["test"] == run.metrics["test"]


def test_an_unknown_list_is_unknown_for_every_item(rows):
    cells = ["a-b", "b", "NA", "none", "a-UNK"]
    cases = locate(described(rows, 'concepts.edge.separator = "-"', edge=cells)).cases()
    assert cases.schema.names == ["edge: a", "edge: b"]
    assert named(cases, "edge: a")[:5] == ["present", "absent", None, "absent", "present"]


@pytest.mark.parametrize("filler", ["--", "-", "NA", "None", "patient declined"])
def test_a_few_numbers_among_many_unknowns_are_numeric(rows, filler):
    cells = [f"{100 + 7 * n}" if n < 20 else filler for n in range(60)]
    cases = cases_of(with_cells(rows, shape=cells))
    assert (len(cases.schema.concepts[0].edges), (cases.concepts < 0).sum()) == (3, 40)


def test_amounts_with_a_leading_zero_or_a_unit_never_become_states(rows):
    ages = [str(30 + n % 25) for n in range(59)]
    assert cases_of(with_cells(rows, shape=["08", *ages])).numbers["shape"].values[0] == 8
    for form in ["{} mm", "{}y", "{}%", "0{}Y", "{} cm2"]:
        with pytest.raises(CbmzooError, match=r"row 2, column 'shape'.*not a plain number"):
            states(rows, [form.format(age) for age in ages])
    for form in ["({})", "{}-"]:
        with pytest.raises(CbmzooError, match="not a plain number"):
            states(rows, [form.format(age) if int(age) % 2 else age for age in ages])
    with pytest.raises(CbmzooError, match=r"'1\.250' could mean 1\.25 or 1250"):
        states(rows, ["950", "1.250"])
    with pytest.raises(CbmzooError, match="'030' could be an amount or a code"):
        states(rows, [f"0{age}" for age in ages])
    stages = [f"{n}{letter}" for n in "1234" for letter in "abc"]
    assert states(rows, stages) == stages


@pytest.mark.parametrize(
    ("tick", "present", "absent"),
    [
        ("1", "1", "0"),
        ("Yes", "Yes", "no"),
        ("X", "present", "absent"),
        ("crust", "crust", "absent"),
    ],
)
def test_a_column_of_ticks_has_to_say_what_a_blank_means(rows, tick, present, absent):
    with pytest.raises(CbmzooError, match=r"column 'shape'.*--blank absent.*--blank unknown"):
        states(rows, [tick, ""])
    assert states(rows, [tick, "", "?"], blank="absent") == [present, absent, None]
    assert states(rows, [tick, ""], blank="unknown") == [tick, None]
    assert states(rows, ["oval", "round", ""], blank="absent")[-1] is None


def test_synonyms_of_yes_and_no_are_one_state(rows):
    assert states(rows, ["TRUE", "Y", "1", "no", "0", "UNK"]) == [*["yes"] * 3, "no", "no", None]
    assert states(rows, ["x", "yes", ""], blank="absent") == ["present", "present", "absent"]
    assert states(rows, ["0", "1", "2", "yes"]) == ["0", "1", "2", "yes"]


def test_utf_8_with_a_few_symbols_is_not_taken_for_windows_1252(rows):
    assert states(rows, ["\u22655", "<5"]) == ["\u22655", "<5"]


def test_a_model_remembers_what_a_blank_meant(rows):
    run = train(table(with_cells(rows, shape=["x", "", ""]), blank="absent"))
    assert cbmzoo.evaluate(run.folder, "t.csv")["test"] == run.metrics["test"]


def test_lists_without_a_separator_are_told_of_it(rows):
    lists = [f"{a}|{b}" for a in "abcdefgh" for b in "stuvwxyz"]
    with pytest.raises(CbmzooError, match=r'separator = "\|"'):
        states(rows, lists)


def test_what_was_dropped_and_merged_is_recorded_and_a_merged_spelling_corrects(rows):
    rules = 'concepts.margin.merge.irregular = ["spiky"]\ndrop.quality = ["poor"]'
    run = train(described(rows, rules, margin=["smooth", "spiky"], quality=["poor", *"aaaa"]))
    card = (run.folder / "README.md").read_text()
    assert "Left out by their 'quality': 12 rows." in card
    assert "Merged or renamed: 24 cells of 'margin'." in card
    assert "poor" not in card + (run.folder / "config.json").read_text()
    assert len(read_rows(run.folder / "left_out.csv")) == 12
    (prediction,) = cbmzoo.load(run.folder).predict(rows[0]["file"], {"Margin": "Spiky"})
    assert prediction.corrections == {"margin": "irregular"}
