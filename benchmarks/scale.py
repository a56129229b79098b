"""45,000 cases against 4,500: reading and auditing a table, and a whole training run.

    python benchmarks/scale.py

The images are small and made up, and the table has TIL's shape. Training uses the `til` recipe,
whose features are wide. Every measurement starts with an empty cache.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import CBMZOO, report, run, seconds

from cbmzoo import Data, check_data
from cbmzoo.text import write_csv

SIZES = [2, 6, 3, 64, 18, 2, 53, 7, 8, 7, 7, 6]
CONCEPTS = [*(f"c{g}" for g in range(len(SIZES))), "age"]


def made_up(folder: Path, count: int) -> Path:
    rng, rows = np.random.default_rng(0), []
    (folder / "images").mkdir(parents=True)
    for n in range(count):
        pixels = rng.integers(0, 256, (32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"images/{n}.png")
        states = rng.integers(SIZES)
        cells = [*(f"s{state}" for state in states), rng.integers(20, 90)]
        rows.append([f"images/{n}.png", f"d{states[6] % 13}", f"p{n // 2}", *cells])
    write_csv(folder / "cases.csv", ["file", "label", "patient", *CONCEPTS], rows)
    return folder / "cases.csv"


def measure(folder: Path, count: int) -> tuple[float, float, float]:
    """Seconds to audit, seconds to train, and the training's peak memory in GiB."""
    table, memory = made_up(folder, count), []
    os.environ["CBMZOO_CACHE"] = str(folder / "first")
    audit = seconds(lambda: check_data(Data(table, image="file", label="label", concepts=CONCEPTS)))
    data = [
        "--dataset",
        table,
        "--image",
        "file",
        "--label",
        "label",
        "--concepts",
        ",".join(CONCEPTS),
    ]
    command = [*CBMZOO, "train", "coop", *data, "--recipe", "til", "--out", folder / "run"]
    training = seconds(lambda: memory.append(run(*command, CBMZOO_CACHE=str(folder / "second"))))
    return audit, training, memory[0]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        usual, tenfold = (measure(Path(scratch, str(count)), count) for count in (4_500, 45_000))
    for position, (what, limit) in enumerate([("Reading and auditing", 12), ("Training", 11)]):
        ratio = tenfold[position] / usual[position]
        report(what, tenfold[position], usual[position], ratio, f"at most {limit}", ratio <= limit)
    print(f"Peak memory: {tenfold[2]:.2f} GiB against {usual[2]:.2f} GiB (under 4)")
