"""A review without a browser, and what the tests in a browser share."""

import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import cbmzoo
from cbmzoo.review import worklist
from cbmzoo.review.session import Action, ReviewSession
from cbmzoo.review.store import Caller
from cbmzoo_plugins.datasets import demo

ME = Caller("A", "first tab")
OTHER_TAB, COLLEAGUE = Caller("A", "second tab"), Caller("B", "third tab")
CHROMIUM = ("chromium", "chromium-browser", "google-chrome")


def session_of(model, offer=worklist.held_out, folder="review", **more):
    review = cbmzoo.Review(folder, model.schema, ME.reviewer)
    return ReviewSession(model, offer(model, cbmzoo.Data()), review, **more)


def act(session, key, caller=ME, **action):
    return session.act(key, caller, Action(**action))


def drawn(name, seed=0):
    """Saves a demo picture that is in no table."""
    states = {concept: choices[0] for concept, choices in demo.STATES.items()}
    demo.draw(states, 0.5, np.random.RandomState(10_000 + seed)).save(name)
    return Path(name).absolute()


def program(*names):
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"{names[0]} is not on PATH")
    return found


def address_of(process):
    pattern = r"(?<=Open )http://(127\.0\.0\.1):(\d+)(/\w+/)"
    while not (found := re.search(pattern, process.errors.read_text())):
        assert process.is_alive(), process.errors.read_text()
        time.sleep(0.05)
    return found
