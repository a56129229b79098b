"""A review without a browser, and what the tests in a browser share."""

import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import cbmzoo
from cbmzoo.review import worklist
from cbmzoo.review.journal_format import BOX, CONCEPT
from cbmzoo.review.session import Action, ReviewSession
from cbmzoo.review.store import Caller
from cbmzoo_plugins.datasets import demo

ME = Caller("A", "first tab")
OTHER_TAB, COLLEAGUE = Caller("A", "second tab"), Caller("B", "third tab")
CHROMIUM = ("chromium", "chromium-browser", "google-chrome")


def session_of(model, offer=worklist.held_out, folder="review", **options):
    review = cbmzoo.open_review(model, folder, ME.reviewer)
    return ReviewSession(review, offer(review.study, cbmzoo.Data()), **options)


def by_question(concepts=None, boxes=None, **diagnosis):
    """Answers keyed as the page sends them."""
    answers = {CONCEPT + name: state for name, state in (concepts or {}).items()}
    return answers | {f"{BOX}{number}": box for number, box in (boxes or {}).items()} | diagnosis


def act(session, key, caller=ME, undo=False, seen=None, **answers):
    seen = None if seen is None else by_question(**seen)
    return session.act(key, caller, Action(changes=by_question(**answers), undo=undo, seen=seen))


def drawn(name, seed=0):
    """Saves a demo picture that is in no table."""
    states = {concept: choices[0] for concept, choices in demo.STATES.items()}
    demo.draw(states, 0.5, np.random.RandomState(10_000 + seed)).save(name)
    return Path(name).absolute()


def program(*names):
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"{names[0]} is not on PATH")
    return path


def address_of(process):
    pattern = r"(?<=Open )http://(127\.0\.0\.1):(\d+)(/\w+/)"
    while not (match := re.search(pattern, process.errors.read_text())):
        assert process.is_alive(), process.errors.read_text()
        time.sleep(0.05)
    return match
