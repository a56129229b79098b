"""Scores the candidates of `tuning.toml` on the validation parts of the five folds.

    python benchmarks/tuning.py [METHOD ...] [--dataset NAME] [--recipe NAME] [--try "KEY=VALUE"]

`--try` scores other candidates instead. No test score is looked at.
"""

import argparse
import tempfile
import tomllib
from pathlib import Path
from statistics import fmean

from cbmzoo import plugins
from cbmzoo.data.source import locate
from cbmzoo.data.split import FOLDS, SplitOptions, draw_split
from cbmzoo.devices import team
from cbmzoo.options import parse_options
from cbmzoo.settings import resolve
from cbmzoo.training.destination import Destination
from cbmzoo.training.job import Job
from cbmzoo.training.train import recipe_for

SCORES = ("accuracy", "corrected_accuracy", "concept_auroc")


def main() -> None:
    search = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(search["methods"]))
    parser.add_argument("--dataset", default="til")
    parser.add_argument("--recipe")
    parser.add_argument("--try", dest="candidates", action="append")
    given = parser.parse_args()
    source, fabric = locate(given.dataset), team("auto", None)
    (name, recipe), cases = recipe_for(source, given.recipe), source.cases()
    folds = [SplitOptions(fold=fold) for fold in range(1 if cases.parts else FOLDS)]
    splits = [(fold, draw_split(cases, fold)) for fold in folds]
    print("method", "candidate", *SCORES, sep="\t")
    with tempfile.TemporaryDirectory() as scratch:
        out = Destination.choose(Path(scratch, "run"), "run", overwrite=True, resume=False)
        for method in (plugins.find("method", name) for name in given.methods):
            own = search["methods"][method.name]
            start = "" if given.candidates else f"{search['start']} {own['start']}"
            for candidate in given.candidates or [*search["candidates"], *own["candidates"]]:
                options = parse_options(f"{start} {candidate}".split())
                settings = resolve(method, recipe, options)
                jobs = (Job(method, settings, name, 0, source, cases, *s, fabric) for s in splits)
                scores = [job.run(out).metrics["val"] for job in jobs]
                means = [f"{fmean(s[key] for s in scores):.3f}" for key in SCORES if scores[0][key]]
                print(method.name, candidate or "-", *means, sep="\t", flush=True)


if __name__ == "__main__":
    main()
