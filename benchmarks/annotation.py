"""Annotating WBCAtt in rounds: `python benchmarks/annotation.py [--draws N]`.

A first model has concepts for 10 training cases: one of each class, and five at random. A
simulated reviewer gives the true concepts of 50 in all, and the model is retrained.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cbmzoo
from cbmzoo.data.sources.source import locate
from cbmzoo.review import worklist
from cbmzoo.review.study import Study

FIRST, IN_ALL = 10, 50


def sparse_copy(scratch: Path, draw: int) -> tuple[cbmzoo.Data, dict[Path, dict[str, str]]]:
    """The dataset with few concepts outside its test part, and the truth about every image."""
    source = locate("wbcatt")
    description, folder = source.dataset.description, source.fetch()
    concepts, truth = list(description.concepts), {}
    for part, name in description.table.items():
        table = pd.read_csv(folder / name, dtype=str, keep_default_na=False)
        paths = [(folder / path).resolve() for path in table["path"]]
        truth |= dict(zip(paths, table[concepts].to_dict("records"), strict=True))
        mixed = table.sample(frac=1, random_state=draw)
        first = [*mixed.groupby("label").head(1).index, *mixed.index[:FIRST]]
        kept = {"train": list(dict.fromkeys(first))[:FIRST], "val": [], "test": table.index}[part]
        table.loc[~table.index.isin(kept), concepts] = ""
        table.to_csv(scratch / name, index=False)
    images = table["path"][0].partition("/")[0]
    (scratch / images).symlink_to(folder / images)
    return cbmzoo.Data("wbcatt", scratch), truth


def simulate(scratch: Path, draw: int) -> dict[str, float]:
    data, truth = sparse_copy(scratch, draw)
    run = cbmzoo.train("coop", data, out=scratch / "first")
    offered = [one.info for one in worklist.unannotated(Study(run.model), cbmzoo.Data()).cases]
    orders = {"in the page's order": offered, "at random": offered.copy()}
    np.random.default_rng(draw).shuffle(orders["at random"])
    scores = {}
    for name, order in orders.items():
        review = cbmzoo.Review(scratch / name, run.model.schema, "simulated")
        for subject in order[: IN_ALL - FIRST]:
            case = review.answered(subject, review.reviewer)
            review.save(case, truth[case.image.resolve()])
        again = cbmzoo.retrain(run.model, review.folder, out=scratch / f"{name}.run")
        scores[name] = again.metrics.test.concept_f1
    return {f"with {FIRST}": run.metrics.test.concept_f1, **scores}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=3)
    found = []
    for number in range(parser.parse_args().draws):
        with tempfile.TemporaryDirectory() as folder:
            found.append(simulate(Path(folder), number))
        print(found[-1], flush=True)
    print("Mean concept macro-F1 on the test part:", pd.DataFrame(found).mean().round(3).to_dict())
