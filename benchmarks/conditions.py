"""Whether `breast`'s promises hold without the mask or the age: `python benchmarks/conditions.py`.

`coop` is trained in five folds, with the age as a given input and a sensitivity of 90% as its aim.
"""

import tempfile
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression

import cbmzoo

if __name__ == "__main__":
    data, labels, folds = cbmzoo.Data("breast", given="Age"), [], defaultdict(list)
    with tempfile.TemporaryDirectory() as out:
        for fold in range(5):
            run = cbmzoo.train("coop", data, fold=fold, sensitivity=0.9, out=f"{out}/{fold}")
            whole, model = run.split.test.inputs, run.model
            labels += run.split.test.labels.tolist()
            for title, inputs in {
                "The mask and the age": whole,
                "The mask": replace(whole, given={}),
                "The age": whole.without_regions(),
                "Neither": replace(whole.without_regions(), given={}),
            }.items():
                folds[title].append(model.from_features(model.encoder.encode(inputs)))

    malignant = np.array(labels) == 1
    print("| Tested with | Sensitivity | Specificity | Coverage | Slope | Intercept |")
    print("|---" * 6 + "|")
    for title, parts in folds.items():
        predictions = cbmzoo.Predictions.joined(parts, parts[0].schema)
        called, log_odds = predictions.decided == 1, special.logit(predictions.classes[:, 1])
        covered = predictions.candidates[np.arange(len(labels)), labels]
        slope = LogisticRegression(alpha=0).fit(log_odds[:, None], malignant).coef_.item()
        intercept = optimize.brentq(
            lambda shift, z: (special.expit(z + shift) - malignant).sum(), -9, 9, (log_odds,)
        )
        shares = called[malignant].mean(), (~called[~malignant]).mean(), covered.mean()
        cells = [title, *(f"{share:.1%}" for share in shares), f"{slope:.2f}", f"{intercept:+.2f}"]
        print(f"| {' | '.join(cells)} |")
