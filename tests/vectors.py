"""A cohort of embeddings whose concepts and diagnosis follow known rules."""

import numpy as np
import pandas as pd

import cbmzoo

GRADES = ["none", "mild", "moderate", "severe"]


def cohort(count=200, width=300, noise=1.0, seed=0):
    """A table and its vectors. `dots` and `grade` show in the vectors; `luck` and `age` do not."""
    rng = np.random.default_rng(seed)
    dots, luck, grade = (
        rng.integers(2, size=count),
        rng.integers(2, size=count),
        rng.integers(4, size=count),
    )
    signal = np.column_stack([2 * dots - 1, grade - 1.5]) @ rng.normal(size=(2, width))
    frame = pd.DataFrame(
        {
            "patient": [f"P{n:04}" for n in range(count)],
            "diagnosis": np.where(2 * dots + grade > 2, "ill", "well"),
            "dots": np.where(dots, "yes", "no"),
            "luck": np.where(luck, "yes", "no"),
            "grade": np.array(GRADES)[grade],
            "age": rng.integers(20, 90, size=count),
        }
    )
    return frame, (signal / width**0.5 * 4 + noise * rng.normal(size=signal.shape)).astype("f4")


def data(frame, vectors, **changes):
    flags = {"label": "diagnosis", "concepts": ["dots", "luck", "grade"], "group": "patient"}
    return cbmzoo.Data(frame, embeddings=vectors, **flags | changes)
