"""The results for small cohorts: `python benchmarks/small_data.py [ROW]... [--split-seed N]`.

It needs `breast`, `wbcatt` and `lidc` under $CBMZOO_DATA. `lidc` holds a `nodules.csv` with a row
for each nodule, whose columns are named below.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import cbmzoo
from cbmzoo._helpers.text import with_interval
from cbmzoo.data.source import locate

RATINGS = "subtlety,calcification,sphericity,margin,lobulation,spiculation,texture"
SCORES = ["auroc", "maskless_auroc", "corrected_auroc", "concept_auroc", "concept_f1"]


def lidc() -> cbmzoo.Data:
    folder = cbmzoo.fetch("breast").parent / "lidc"
    table = pd.read_csv(folder / "nodules.csv").query("label != 'indeterminate'")
    return cbmzoo.Data(table, folder, "patient", "file", "label", RATINGS)


def few_concepts(scratch: Path, draw: int) -> cbmzoo.Data:
    """WBCAtt, with concepts for 100 training cases and no validation case."""
    source = locate("wbcatt")
    description, folder = source.dataset.description, source.fetch()
    for part, name in description.table.items():
        table = pd.read_csv(folder / name)
        kept = table.sample({"train": 100, "val": 0}.get(part, len(table)), random_state=draw)
        table.loc[~table.index.isin(kept.index), list(description.concepts)] = None
        table.to_csv(scratch / name, index=False)
    images = table["path"][0].partition("/")[0]
    (scratch / images).symlink_to(folder / images)
    return cbmzoo.Data("wbcatt", scratch)


def measure(row: str, split_seed: int, scratch: Path) -> None:
    data, more = {
        "breast": lambda: ("breast", {}),
        "breast-no-masks": lambda: (cbmzoo.Data("breast", mask="none"), {}),
        "lidc": lambda: (lidc(), {}),
        "few-concepts": lambda: (few_concepts(scratch, split_seed), {"repeats": 2}),
    }[row]()
    methods = ["standard", "cbm", "coop"]
    done = cbmzoo.compare(methods, data, split_seed=split_seed, out=scratch / "out", **more)
    for method, own in done.results.methods.items():
        shown = (
            f"{s} {with_interval(s, own[s])}"
            for s in [*SCORES, "accuracy", "corrected_accuracy"]
            if own[s]
        )
        print(row, method, *shown, sep=" | ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    every = ["breast", "breast-no-masks", "lidc", "few-concepts"]
    parser.add_argument("rows", nargs="*", default=every)
    parser.add_argument("--split-seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, arguments.split_seed, Path(folder))
