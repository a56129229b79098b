"""What the probes of `coop` tell about patients: `python benchmarks/privacy.py [breast] [lidc]`.

Each of five folds is trained. Its test patients show what the figures are without any leak.
"""

import sys
import tempfile

import numpy as np
import torch
from cohorts import lidc
from sklearn.metrics import roc_auc_score

import cbmzoo
from cbmzoo.nn import States


@torch.no_grad()
def measure(run: cbmzoo.Run) -> dict[str, float]:
    model, cases = run.model, run.split.joined
    neck, trained = model.network.neck, np.isin(cases.ids, run.split.development_cases.ids)
    features = model.encoder.encode(cases.inputs)
    scaled = neck.scaled(features)
    _, lengths, axes = torch.linalg.svd(neck.probes.weight.double(), full_matrices=False)
    row_space = axes[lengths > 1e-5 * lengths[0]].float()
    cosines = (scaled @ row_space.T).norm(dim=1) / scaled.norm(dim=1)

    # The probes agree with a training case's findings better than with another case's.
    states = States([*cases.schema.sizes, len(cases.schema.classes)])
    truth = torch.tensor(np.column_stack([cases.concepts, cases.labels]))
    findings = states.one_hot(truth).masked_fill(~states.is_known(truth), torch.nan)
    findings = (findings - findings.nanmean(0)).nan_to_num(0)
    scores = neck.probes(scaled)
    agreement = torch.cosine_similarity(scores / scores.std(0).clamp(min=1e-6), findings)
    return {
        "AUROC": run.metrics.test.auroc,
        "concept AUROC": run.metrics.test.concept_auroc,
        "corrected AUROC": run.metrics.test.corrected_auroc,
        "rank of the probes": len(row_space),
        "largest cosine, training cases": float(cosines[trained].max()),
        "largest cosine, test cases": float(cosines[~trained].max()),
        "AUROC of telling a training case": roc_auc_score(trained, agreement),
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or ["breast", "lidc"]:
        data = lidc() if name == "lidc" else name
        with tempfile.TemporaryDirectory() as out:
            folds = [
                measure(cbmzoo.train("coop", data, fold=k, out=f"{out}/{k}")) for k in range(5)
            ]
        for title in folds[0]:
            values = [fold[title] for fold in folds]
            print(f"{name}, {title}: mean {np.mean(values):.4f}, at most {max(values):.3f}")
