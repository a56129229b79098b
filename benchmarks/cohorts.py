"""Two small cohorts for `results.py`, made from the data under $CBMZOO_DATA.

`lidc` there holds a `nodules.csv` with a row for each nodule, whose columns are named below.
"""

from pathlib import Path

import pandas as pd

import cbmzoo
from cbmzoo.data.sources.source import locate

RATINGS = "subtlety,calcification,sphericity,margin,lobulation,spiculation,texture"


def lidc() -> cbmzoo.Data:
    folder = cbmzoo.fetch("breast").parent / "lidc"
    table = pd.read_csv(folder / "nodules.csv").query("label != 'indeterminate'")
    suggests = {"malignant": ["spiculation", "lobulation"]}
    return cbmzoo.Data(table, folder, "patient", "file", "label", RATINGS, suggests=suggests)


def few_concepts(scratch: Path, draw: int) -> cbmzoo.Data:
    """WBCAtt, with concepts for 100 training cases and no validation case."""
    source = locate("wbcatt")
    scratch.mkdir(parents=True, exist_ok=True)
    description, folder = source.dataset.description, source.fetch()
    for part, name in description.table.items():
        table = pd.read_csv(folder / name)
        kept = table.sample({"train": 100, "val": 0}.get(part, len(table)), random_state=draw)
        table.loc[~table.index.isin(kept.index), list(description.concepts)] = None
        table.to_csv(scratch / name, index=False)
    images = table["path"][0].partition("/")[0]
    (scratch / images).unlink(missing_ok=True)
    (scratch / images).symlink_to(folder / images)
    return cbmzoo.Data("wbcatt", scratch)
