"""Cases whose findings partly go against their declared directions."""

import numpy as np
import pandas as pd

import cbmzoo

STATES = {
    "halo": ["no", "yes"],
    "shape": ["irregular", "oval", "round"],
    "grade": ["none", "mild", "moderate", "severe"],
    "spot": ["no", "yes"],
}
DECLARED = ["ill:halo", "ill:shape=irregular", "ill:grade"]


def as_data(frame, noise=0.5, **flags):
    """Embeddings that show each column of concepts through noise."""
    concepts = [name for name in frame if name not in ("dx", "age")]
    shown = pd.get_dummies(frame[concepts]).to_numpy(float)
    vectors = shown + noise * np.random.default_rng(1).normal(size=shown.shape)
    flags = {"label": "dx", "concepts": concepts, "group": "none"} | flags
    return cbmzoo.Data(frame, embeddings=vectors.astype("f4"), **flags)


def contrary(classes=2, count=240):
    """Cases in which a halo makes 'ill' rarer, against its declaration, and a grade's ends do."""
    rng = np.random.default_rng(0)
    at = {name: rng.integers(len(states), size=count) for name, states in STATES.items()}
    odds = 2 * (at["shape"] == 0) - 2 * at["halo"] + 1.5 * (at["grade"] % 3 > 0) + at["spot"] - 1
    logits = np.column_stack([0 * odds, odds, at["spot"]])[:, :classes]
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    frame = pd.DataFrame({name: np.array(STATES[name])[at[name]] for name in STATES})
    return frame.assign(
        dx=np.array(["well", "ill", "odd"])[labels], age=rng.integers(20, 90, count)
    )
