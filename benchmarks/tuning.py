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
from cbmzoo._helpers.options import parse_options
from cbmzoo.data.split import FOLDS
from cbmzoo.recipes.settings import resolve
from cbmzoo.runs.destination import Destination
from cbmzoo.training.experiment import Experiment
from cbmzoo.training.job import Job

SCORES = ("accuracy", "corrected_accuracy", "concept_auroc")


def main() -> None:
    search = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(search["methods"]))
    parser.add_argument("--dataset", default="til")
    parser.add_argument("--recipe")
    parser.add_argument("--try", dest="candidates", action="append")
    given = parser.parse_args()
    experiment = Experiment(given.dataset, recipe=given.recipe, keep_features=True)
    folds = range(1 if experiment.cases.parts else FOLDS)
    print("method", "candidate", *SCORES, sep="\t")
    with tempfile.TemporaryDirectory() as scratch:
        out = Destination.choose(Path(scratch, "run"), "run", overwrite=True, resume=False)
        for method in (plugins.find("method", name) for name in given.methods):
            own = search["methods"][method.name]
            start = "" if given.candidates else f"{search['start']} {own['start']}"
            for candidate in given.candidates or [*search["candidates"], *own["candidates"]]:
                options = parse_options(f"{start} {candidate}".split())
                settings = experiment.fitted(resolve(method, experiment.recipe, options))
                jobs = (Job(experiment, method, settings, 0, fold) for fold in folds)
                scores = [job.run(out).metrics["val"] for job in jobs]
                means = [f"{fmean(s[key] for s in scores):.3f}" for key in SCORES if scores[0][key]]
                print(method.name, candidate or "-", *means, sep="\t", flush=True)


if __name__ == "__main__":
    main()
