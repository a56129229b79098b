"""Synthetic pictures that resemble skin lesions. They show how cbmzoo works, and nothing medical.

Each picture is drawn from five concepts. The label is a made-up rule over them, so a model with
every concept corrected can always be right.
"""

import logging
from pathlib import Path

import numpy as np
from PIL import Image

from cbmzoo._helpers.folders import staged_folder
from cbmzoo._helpers.progress import progress
from cbmzoo._helpers.text import write_csv
from cbmzoo.data.dataset import About, TableDataset
from cbmzoo.data.description import ConceptColumn, Description
from cbmzoo.data.sources.download import place

log = logging.getLogger(__name__)

TABLE = "synthetic-cases.csv"
PATIENTS, PICTURES_EACH, SIDE = 750, 2, 64
STATES = {
    "shape": ("round", "elongated"),
    "border": ("smooth", "ragged"),
    "colour": ("brown", "red", "black"),
    "size": ("small", "large"),
    "dots": ("absent", "present"),
}
WARNING_SIGNS = {"elongated", "ragged", "black", "large", "present"}
UNANNOTATED = 0.03
"""The share of concept cells left blank, as in real tables."""
_COLOURS = {"brown": (130, 80, 48), "red": (172, 66, 62), "black": (62, 44, 42)}


class Demo(TableDataset):
    about = About(
        licence="CC0-1.0",
        notes=("The demo data is synthetic: its scores say nothing about real patients.",),
        synthetic=True,
    )
    recipe = "demo"
    description = Description(
        table=TABLE,
        id="id",
        image="image",
        label="diagnosis",
        group="patient",
        concepts=dict.fromkeys(STATES, ConceptColumn()),
    )

    def is_present(self, folder: Path) -> bool:
        return (folder / TABLE).is_file()

    def fetch(self, folder: Path, url: str | None) -> None:
        log.info("Drawing %s synthetic pictures.", f"{PATIENTS * PICTURES_EACH:,}")
        with staged_folder(folder / "drawing") as staged:
            place(generate(staged, PATIENTS), staged, folder)


def generate(folder: Path, patients: int) -> list[str]:
    """Writes the pictures and their table, and returns the files' names, the table last."""
    (folder / "images").mkdir(parents=True)
    rows = []
    for number in progress(range(patients * PICTURES_EACH), "Drawing"):
        patient = number // PICTURES_EACH
        # NumPy promises never to change this older generator, so the pictures stay the same.
        rng = np.random.RandomState(number)
        states = {name: choices[rng.randint(len(choices))] for name, choices in STATES.items()}
        name, tone = f"synthetic-{number:04}", (patient * 0.618) % 1
        draw(states, tone, rng).save(folder / "images" / f"{name}.png")
        cells = ["" if rng.rand() < UNANNOTATED else state for state in states.values()]
        rows.append([name, f"images/{name}.png", f"p{patient:03}", diagnose(states), *cells])
    write_csv(folder / TABLE, ["id", "image", "patient", "diagnosis", *STATES], rows)
    return [*(row[1] for row in rows), TABLE]


def diagnose(states: dict[str, str]) -> str:
    signs = len(WARNING_SIGNS.intersection(states.values()))
    return "benign" if signs <= 1 else "atypical" if signs == 2 else "malignant"


def draw(states: dict[str, str], tone: float, rng: np.random.RandomState) -> Image.Image:
    """Draws a lesion. `tone` runs from light skin at 0 to darker skin at 1."""
    y, x = np.mgrid[:SIDE, :SIDE] - SIDE / 2 + rng.uniform(-4, 4, (2, 1, 1))
    turn = rng.uniform(0, np.pi)
    stretch = rng.uniform(1.2, 1.45) if states["shape"] == "elongated" else rng.uniform(1, 1.08)
    along = (x * np.cos(turn) + y * np.sin(turn)) / stretch
    across = (y * np.cos(turn) - x * np.sin(turn)) * stretch
    radius = rng.uniform(14, 18) if states["size"] == "large" else rng.uniform(9, 13)
    roughness = rng.uniform(0.07, 0.13) if states["border"] == "ragged" else rng.uniform(0, 0.015)
    angle = np.arctan2(across, along)
    waves = sum(np.sin(lobes * angle + rng.uniform(0, 2 * np.pi)) for lobes in (6, 9))
    inside = np.clip(radius * (1 + roughness * waves) - np.hypot(along, across), 0, 1)[..., None]

    skin = np.array([238, 200, 178]) * (1 - tone) + np.array([186, 136, 102]) * tone
    lesion = np.array(_COLOURS[states["colour"]]) * rng.uniform(0.85, 1.15) + rng.normal(0, 3, 3)
    pixels = skin * (1 - inside) + lesion * inside
    for _ in range(rng.randint(3, 7) if states["dots"] == "present" else 0):
        u, v = rng.uniform(-0.5, 0.5, 2) * radius
        dot = np.clip(1.8 - np.hypot(along - u, across - v), 0, 1)[..., None]
        pixels = pixels * (1 - dot) + np.array([225, 220, 205]) * dot
    pixels += rng.normal(0, 6, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
