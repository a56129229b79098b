"""Ten times the cases: reading and auditing a table, a whole training run, and predicting.

    python benchmarks/scale.py audit|training|comparison|prediction

The images are small and made up, and the table has TIL's shape. Training uses the `til` recipe,
whose features are wide. Every measurement starts with an empty cache.
"""

import argparse
import os
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from timing import CBMZOO, report, run, seconds

from cbmzoo import Data, check_data, train
from cbmzoo._helpers.text import write_csv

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


def audit(table: Path) -> None:
    os.environ["CBMZOO_CACHE"] = str(table.with_name("cache"))
    check_data(Data(table, image="file", label="label", concepts=CONCEPTS))


def training(table: Path, words: Sequence[str] = ("train", "coop")) -> None:
    columns = ["--image", "file", "--label", "label", "--concepts", ",".join(CONCEPTS)]
    command = [*CBMZOO, *words, "--dataset", table, *columns, "--recipe", "til"]
    memory = run(
        *command, "--out", table.with_name("run"), CBMZOO_CACHE=str(table.with_name("cache"))
    )
    print(f"Peak memory: {memory:.2f} GiB (target: under 4)")


def prediction(table: Path) -> None:
    """Of the whole folder into a workbook, by a model that was trained on a few of its cases."""
    folder = table.parent
    command = [*CBMZOO, "predict", folder.parent / "model", folder / "images"]
    memory = run(*command, "--out", folder / "results.xlsx", CBMZOO_CACHE=str(folder / "cache"))
    print(f"Peak memory: {memory:.2f} GiB (target: under 2)")


if __name__ == "__main__":
    works = {
        "audit": (audit, 4_500, 12),
        "training": (training, 4_500, 11),
        "comparison": (
            partial(training, words=["compare", "cbm", "coop", "--repeats=2"]),
            4_500,
            11,
        ),
        "prediction": (prediction, 5_000, 11),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=works)
    work, cases, limit = works[name := parser.parse_args().work]
    with tempfile.TemporaryDirectory() as scratch:
        tables = [made_up(Path(scratch, str(count)), count) for count in (cases, 10 * cases)]
        if work is prediction:
            data = Data(tables[0], image="file", label="label", concepts=CONCEPTS)
            train("coop", data, recipe="til", limit=1000, epochs=1, out=Path(scratch, "model"))
        usual, tenfold = (seconds(partial(work, table)) for table in tables)
    report(name, tenfold, usual, tenfold / usual, f"at most {limit}", tenfold <= limit * usual)
