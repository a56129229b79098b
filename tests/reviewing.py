"""A review without a browser."""

import cbmzoo
from cbmzoo.review import worklist
from cbmzoo.review.session import Action, ReviewSession
from cbmzoo.review.store import Caller

ME = Caller("A", "first tab")


def session_of(model, offer=worklist.held_out, folder="review", **more):
    review = cbmzoo.Review(folder, model.schema, ME.reviewer)
    return ReviewSession(model, offer(model, cbmzoo.Data()), review, **more)


def act(session, key, caller=ME, **action):
    return session.act(key, caller, Action(**action))
