"""Patients whose pictures resemble each other, with labels that have nothing to do with them."""

from pathlib import Path

import numpy as np
from PIL import Image

import cbmzoo
from cbmzoo.data.sources.source import locate
from conftest import write_rows

FLAGS = {"image": "file", "label": "dx", "concepts": ["shape"]}
COMMAND_FLAGS = ["--image", "file", "--label", "dx", "--concepts", "shape"]
QUICK = {
    "recipe": "demo",
    "finetune": False,
    "options": {"size": 16, "probes": False},
    "device": "cpu",
}


def make_cohort(patients=30, each=4, seed=0, name=lambda p, n: f"im/{n:04}.png", **columns):
    """Writes the pictures and returns the rows. `columns` are functions of the patient's number."""
    rng, rows = np.random.RandomState(seed), []
    labels = rng.permutation(patients) % 2
    for patient in range(patients):
        look = rng.randint(20, 236, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
        for _ in range(each):
            path = Path(name(patient, len(rows)))
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((look + rng.randint(-12, 13, look.shape)).astype(np.uint8)).save(path)
            row = {"file": path.as_posix(), "dx": ["benign", "malignant"][labels[patient]]}
            row["shape"] = ["oval", "round"][rng.randint(2)]
            rows.append(row | {title: cell(patient) for title, cell in columns.items()})
    return rows


def table(rows, path="t.csv", **choices):
    write_rows(path, rows)
    return cbmzoo.Data(path, **FLAGS | choices)


def cases_of(rows, **choices):
    return locate(table(rows, **choices)).cases()


def with_cells(rows, **columns):
    """Each column's cells are repeated as far as needed."""
    return [
        row | {title: cells[n % len(cells)] for title, cells in columns.items()}
        for n, row in enumerate(rows)
    ]


def train(data, method="cbm", **more):
    return cbmzoo.train(method, data, **{"epochs": 1} | QUICK | more)
