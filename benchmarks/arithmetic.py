"""What a recipe's faster arithmetic costs: `python benchmarks/arithmetic.py DATASET`.

It pairs `coop` with its float32 twin over five folds and three split seeds. It also counts how
often a bfloat16 model gives the same diagnosis on a processor that lacks it.
"""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import cbmzoo

PLAIN = {"arithmetic": "float32", "multiply_in": "float32"}

if __name__ == "__main__":
    data, scores = sys.argv[1], []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(3):
            pair = [
                cbmzoo.compare("coop", data, split_seed=seed, options=options, orders=1, out=out)
                for options, out in [({}, f"{scratch}/{seed}"), (PLAIN, f"{scratch}/plain{seed}")]
            ]
            own = [done.results.methods["coop"] for done in pair]
            scores.append([[one[s]["mean"] for s in ("accuracy", "auroc")] for one in own])
        print(
            "Accuracy and AUROC, by default and in float32:", np.mean(scores, 0).round(4).tolist()
        )
        print("Each seed's differences:", -np.diff(scores, axis=1)[:, 0].round(4))
        runs = sorted(Path(scratch, "0", "runs").iterdir())
        native = [cbmzoo.evaluate(run).predictions.decided for run in runs]
        with patch("cbmzoo_plugins.backbones.arithmetic.has_bfloat16", lambda _: False):
            without = [cbmzoo.evaluate(run).predictions.decided for run in runs]
        same = np.concatenate(native) == np.concatenate(without)
        print(f"The same diagnosis without bfloat16: {same.mean():.1%} of {len(same):,}")
