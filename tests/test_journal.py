"""A journal that crashes, editors and synchronised folders have been at."""

from pathlib import Path

import pytest

import cbmzoo
from cbmzoo import CbmzooError
from reviewing import ME, act, drawn, session_of


@pytest.fixture
def review(runs):
    """A review with an answer about each of three images."""
    review = cbmzoo.Review("review", runs["coop"].model.schema, "A")
    for number in range(3):
        answer(review, number)
    return review


def answer(review, number):
    review.save(review.open(drawn(f"{number}.png", number)), {"size": "large"})


def answered(review):
    return [int(case.image.stem) for case in cbmzoo.Review("review", review.schema).checked()]


def test_a_line_that_a_crash_cut_off_costs_nothing_else(review):
    with review.journal.path.open("a") as file:
        file.write('{"entry": {"case": "cut')
    answer(review, 3)
    (kept,) = review.folder.glob("cut-off-*")
    assert (answered(review), kept.read_text()) == ([0, 1, 2, 3], '{"entry": {"case": "cut')
    with review.journal.path.open("a") as file:
        file.write("damage\n")
    with pytest.raises(CbmzooError, match=r"Line 10 of .*answers.jsonl is damaged"):
        answered(review)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.rstrip(),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n").rstrip(),
        lambda text: text.replace(b"\n", b"\n\n") + b" ",
        lambda text: text.replace(b'{"entry"', b'\0\0{"entry"'),
    ],
    ids=["no last newline", "Windows", "empty lines", "NULs"],
)
def test_a_journal_that_was_saved_another_way_keeps_every_answer(review, saved, is_open):
    review.journal.path.write_bytes(saved(review.journal.path.read_bytes()))
    review = review if is_open else cbmzoo.Review("review", review.schema)
    assert review.export().cases == 3
    answer(review, 3)
    assert (answered(review), review.journal.warnings) == ([0, 1, 2, 3], [])


def test_a_server_notices_an_older_copy_and_keeps_what_that_lacks(runs, review):
    older = review.journal.path.read_bytes()
    session = session_of(runs["coop"].model)
    lost, later = list(session.offered)[:2]
    act(session, lost, diagnosis="benign")
    whole = review.journal.path.read_bytes()
    review.journal.path.write_bytes(older)
    (warning,) = act(session, later, diagnosis="benign")["warnings"]
    (copy,) = review.folder.glob("before-change-*")
    assert (copy.name in warning, copy.read_bytes()) == (True, whole)
    assert [session.view(key, ME)["diagnosis"] for key in (lost, later)] == [None, "benign"]
    assert b"\0" not in review.journal.path.read_bytes()
    assert len(cbmzoo.Review("review", review.schema).checked()) == 4


def test_a_review_that_has_gone_is_not_begun_again(review):
    review.folder.rename("elsewhere")
    with pytest.raises(CbmzooError, match="has gone"):
        answer(review, 3)
    assert not Path("review").exists()
