"""A clinic's folder of images and its spreadsheet, for tests of the table reader."""

from pathlib import Path

import numpy as np
from PIL import Image

import cbmzoo
from cbmzoo.data.sources.source import locate
from conftest import write_rows

FLAGS = {"image": "file", "label": "diagnosis", "concepts": ["shape", "grade", "size"]}
COMMAND_FLAGS = ["--image", "file", "--label", "diagnosis", "--concepts", "shape,grade,size"]


def picture(path, seed):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path)


def make_clinic(count=40, first=0, folder="."):
    rows = []
    for n in range(first, first + count):
        picture(f"{folder}/photos/img{n:03}.png", n)
        rows.append(
            {
                "file": f"photos/img{n:03}.png",
                "diagnosis": ["bénin", "malin"][n // 2 % 2],
                "shape": ["round", "None", "NA", "", "œil, étoilé"][n % 5],
                "grade": ["007", "7", "07"][n % 3],
                "size": f"{1.5 + n * 7 % 40 / 4:g}",
                "study": f"v{n // 2:02}",
            }
        )
    write_rows(f"{folder}/cases.csv", rows)
    return rows


def read(path="cases.csv", **changes):
    flags = {} if str(path).endswith(".toml") else FLAGS
    return locate(cbmzoo.Data(path, **flags | changes)).cases()


def describe(text="", concepts='concepts = ["shape"]'):
    head = 'table = "cases.csv"\nimage = "file"\nlabel = "diagnosis"'
    Path("cases.toml").write_text(f"{head}\n{concepts}\n{text}", encoding="utf-8")
    return "cases.toml"


def named(cases, concept):
    """Each case's state, in the order of the ids."""
    position = cases.schema.names.index(concept)
    states = cases.schema.concepts[position].states
    return [states[i] if i >= 0 else None for i in cases.concepts[:, position]]


def content(cases):
    return cases.schema, cases.fingerprint, cases.images, cases.concepts.tolist()
