"""Made-up lesions with masks, a second image and an age.

The fixtures of 0.2.0 were trained on these very bytes, so the files are uncompressed, and the
random numbers come from NumPy's frozen generator.
"""

from pathlib import Path

import numpy as np
from PIL import Image

import cbmzoo
from conftest import write_rows

SIDE = 32


def make_lesions(count=60, seed=0, folder="lesions"):
    """Writes the files and FOLDER.csv, and returns its rows.

    Beside the lesion lies a spot of random brightness, so a mask helps. The second image, and the
    age, each tell something more.
    """
    rng, rows = np.random.RandomState(seed), []
    down, across = np.mgrid[:SIDE, :SIDE]
    Path(folder).mkdir()
    for number in range(count):
        malignant = int(number % 3 == 0)
        lesion, spot = (
            (across - x) ** 2 + (down - rng.randint(8, 24)) ** 2 <= 36
            for x in rng.permutation([8, 24])
        )
        glow = rng.normal(50 * malignant - 25, 22)
        pictures = {
            "file": 120 + glow * lesion + rng.normal(0, 50) * spot,
            "second": 120 + rng.normal(50 * malignant - 25, 18) * lesion,
        }
        pictures = {
            name: values + rng.normal(0, 5, lesion.shape) for name, values in pictures.items()
        }
        row = {"patient": f"{folder}-{number:04}"}
        for name, values in (pictures | {"outline": 255 * lesion}).items():
            row[name] = f"{folder}/{number:04}-{name}.bmp"
            Image.fromarray(values.clip(0, 255).astype(np.uint8)).save(row[name])
        row["dx"] = ["benign", "malignant"][malignant]
        row["echo"] = "bright" if glow > 0 else "dark"
        row["age"] = round(rng.normal(48 + 16 * malignant, 8))
        rows.append(row)
    write_rows(f"{folder}.csv", rows)
    return rows


def lesion_data(table="lesions.csv", **changes):
    flags = {"image": "file", "label": "dx", "concepts": ["echo"], "group": "patient"}
    return cbmzoo.Data(table, **flags | changes)
