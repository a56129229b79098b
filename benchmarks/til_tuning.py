"""The search behind the `til` recipe. Every method gets the same candidates.

    python benchmarks/til_tuning.py [METHOD]...

Prints validation accuracy, plain and with every concept corrected. No test score is looked at.
"""

import sys
import tempfile
from pathlib import Path
from statistics import fmean

import cbmzoo

FOLDS = (0, 1, 2)
START = {"lr": 0.001, "label_lr_scale": 10, "weight_decay": 0.01, "input_dropout": 0.0}
CANDIDATES: list[dict[str, float]] = [
    {},
    {"label_lr_scale": 1},
    {"lr": 0.003},
    {"lr": 0.003, "input_dropout": 0.2, "weight_decay": 0.1},
    {"lr": 0.003, "input_dropout": 0.2, "weight_decay": 0.1, "label_lr_scale": 1},
]


def main(methods: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        for method in methods:
            for candidate in CANDIDATES:
                options = START | candidate
                runs = [
                    cbmzoo.train(method, "til", options=options, fold=f, out=out, overwrite=True)
                    for f in FOLDS
                ]
                means = [
                    f"{fmean(run.metrics['val'][name] for run in runs):.1%}"
                    for name in ("accuracy", "corrected_accuracy")
                    if runs[0].metrics["val"][name] is not None
                ]
                print(method, candidate, *means, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [entry.name for entry in cbmzoo.available("methods")])
