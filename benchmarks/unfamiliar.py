"""How many images are flagged as unfamiliar: `python benchmarks/unfamiliar.py [ROW]...`.

It needs `breast`, `til`, `wbcatt` and `lidc` under $CBMZOO_DATA. The row `left-out` trains on
WBCAtt without each of its classes in turn.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from cohorts import lidc
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

import cbmzoo
from cbmzoo.data.sources.source import locate

EACH = 40


def made_up(rng: np.random.Generator) -> dict[str, list[Any]]:
    def page(number: int) -> Image.Image:
        image = Image.new("L", (400, 300), 255 * (number % 2))
        lines = "\n".join(["No finding on either side. " * 3] * (4 + 2 * number))
        ImageDraw.Draw(image).text((10, 10), lines, fill=255 * (1 - number % 2))
        return image

    colours = ["black", "white", "grey", "red", "blue", "pink"]
    corners = rng.integers([170, 390], size=(10, 2))
    return {
        "blank": [Image.new("RGB", size, c) for c in colours for size in [(224, 224), (640, 480)]],
        "noise": [rng.integers(256, size=(300, 300, 3), dtype=np.uint8) for _ in range(4)],
        "text": [page(number) for number in range(8)],
        "photographs": [
            photo[top : top + 250, left : left + 250]
            for photo in load_sample_images().images
            for top, left in corners
        ],
    }


def flagged(model: cbmzoo.Model, images: Sequence[Any]) -> list[bool]:
    return [not one.familiar for one in model.predict(list(images))]


def other_kinds(name: str, scratch: Path) -> None:
    datasets, rng = (
        {"breast": "breast", "til": "til", "wbcatt": "wbcatt", "lidc": lidc()},
        np.random.default_rng(1),
    )
    run = cbmzoo.train("coop", datasets.pop(name), out=scratch / name)
    kinds = made_up(rng) | {
        other: rng.choice(np.array(locate(data).cases().images), EACH, replace=False).tolist()
        for other, data in (datasets | {"demo": "demo"}).items()
    }
    found = {kind: flagged(run.model, images) for kind, images in kinds.items()}
    shares = (f"{kind} {sum(own)}/{len(own)}" for kind, own in found.items())
    print(name, f"own test part {run.metrics.test.unfamiliar:.1%}", *shares, sep=" | ", flush=True)


def left_out(scratch: Path) -> None:
    source = locate("wbcatt")
    description, folder = source.description, source.fetch()
    parts = (
        pd.read_csv(folder / file).assign(split=part) for part, file in description.table.items()
    )
    table, shares = pd.concat(parts, ignore_index=True), []
    for name in sorted(set(table["label"])):
        columns = {"image": "path", "label": "label", "concepts": list(description.concepts)}
        data = cbmzoo.Data(table[table["label"] != name], folder, "none", **columns)
        run = cbmzoo.train("coop", data, recipe="wbcatt", out=scratch / name)
        unseen = table.query("label == @name and split == 'test'")["path"]
        shares.append(fmean(flagged(run.model, [folder / path for path in unseen])))
        print(f"without {name}: {shares[-1]:.1%}, the others {run.metrics.test.unfamiliar:.1%}")
    print(f"left-out | mean {fmean(shares):.1%} (target: 60%)")


if __name__ == "__main__":
    for row in sys.argv[1:] or ["wbcatt", "breast", "lidc", "til", "left-out"]:
        with tempfile.TemporaryDirectory() as temporary:
            left_out(Path(temporary)) if row == "left-out" else other_kinds(row, Path(temporary))
