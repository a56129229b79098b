"""Scores candidate options on validation cases. No test score is looked at.

    python benchmarks/tuning.py --dataset til --recipe best cbm coop --try "" --try epochs=30

Every method gets every candidate. A candidate's options are separated by spaces.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

import cbmzoo
from cbmzoo.options import parse_options

SCORES = ("accuracy", "corrected_accuracy", "concept_f1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="+")
    parser.add_argument("--dataset", default="til")
    parser.add_argument("--recipe")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--try", dest="candidates", action="append", required=True)
    given = parser.parse_args()
    print("method", "candidate", *SCORES, sep="\t")
    with tempfile.TemporaryDirectory() as scratch:
        shared = {"recipe": given.recipe, "out": Path(scratch, "run"), "overwrite": True}
        for candidate in given.candidates:
            for method in given.methods:
                options = parse_options(candidate.split())
                scores = [
                    cbmzoo.train(
                        method, given.dataset, options=options, fold=fold, **shared
                    ).metrics["val"]
                    for fold in range(given.folds)
                ]
                means = [
                    f"{fmean(s[name] for s in scores):.3f}" for name in SCORES if scores[0][name]
                ]
                print(method, candidate or "-", *means, sep="\t", flush=True)


if __name__ == "__main__":
    main()
