"""Concept-task leakage: the label information that a bottleneck carries beyond its concepts.

Parisini et al., "Leakage and Interpretability in Concept-Based Models", 2025.

    CTL = mean over concepts of max(0, I(code of the concept; y) - I(true concept; y)) / H(y)

It misses what shows only in several concepts together, and any side channel.
"""

import numpy as np
import torch
from scipy import spatial, special, stats

from cbmzoo.analysis.statistics.bootstrap import Array
from cbmzoo.data.cases import Cases
from cbmzoo.model.model import Model
from cbmzoo.nn.features import Features
from cbmzoo.schema import UNKNOWN

NEIGHBOURS = 3
MOST_CASES = 2000
FEWEST_PATIENTS = 20


def leakage(model: Model, cases: Cases, hidden: Features) -> float | None:
    """Measures leakage from the neck's output. None without concepts, or with too few patients."""
    # One case of each patient, with concepts if any has them. The nearest neighbours of a case
    # would otherwise be its own patient's, which share its label and so pass for leakage.
    rows = np.random.default_rng(0).permutation(len(cases))
    rows = rows[np.argsort(~cases.annotated[rows], kind="stable")]
    firsts = np.unique(np.array(cases.people)[rows], return_index=True)[1]
    rows = rows[np.sort(firsts)][:MOST_CASES]
    unknown = torch.full((len(rows), len(cases.schema.concepts)), UNKNOWN)
    generator, codes = torch.Generator().manual_seed(0), []
    for bottleneck in model.predictor.bottlenecks(hidden[rows.tolist()], unknown):
        # The label head reads one sample at a time, so that is what may leak.
        sample = torch.multinomial(bottleneck.log_weight.exp().cpu(), 1, generator=generator)[:, 0]
        codes.append(bottleneck.code.cpu()[torch.arange(len(sample)), sample])
    code, leaks = torch.cat(codes).double().numpy(), []
    for g, columns in enumerate(model.network.concept_head.slices):
        known = cases.concepts[rows, g] != UNKNOWN
        truth, labels = cases.concepts[rows, g][known], cases.labels[rows][known]
        if len(labels) >= FEWEST_PATIENTS and len(set(labels)) > 1:
            values, positions = np.unique(code[known, columns], axis=0, return_inverse=True)
            if len(values) <= cases.schema.sizes[g]:
                information = discrete_information(positions.ravel(), labels)
            else:
                information = continuous_information(code[known, columns], labels)
            excess = information - discrete_information(truth, labels)
            leaks.append(max(0.0, excess) / stats.entropy(np.bincount(labels)))
    return float(np.mean(leaks)) if leaks else None


def discrete_information(values: Array, labels: Array) -> float:
    """Mutual information in nats, with Miller and Madow's correction for a sparse table."""

    def entropy(keys: Array) -> float:
        counts = np.unique(keys, return_counts=True)[1]
        return float(stats.entropy(counts) + (len(counts) - 1) / (2 * len(keys)))

    joint = values * (labels.max() + 1) + labels
    return max(0.0, entropy(values) + entropy(labels) - entropy(joint))


def continuous_information(points: Array, labels: Array) -> float:
    """Mutual information of vectors [N, W] and labels [N] in nats, by Ross's estimator."""
    kept = np.bincount(labels)[labels] > 1
    points, labels = points[kept], labels[kept]
    # Ties, as between saturated probabilities, are broken at random.
    noise = np.random.default_rng(0).normal(size=points.shape)
    points = points + 1e-10 * np.abs(points).mean() * noise
    distances = spatial.distance.squareform(spatial.distance.pdist(points))
    sizes = np.bincount(labels)[labels]
    ranks = np.minimum(NEIGHBOURS, sizes - 1)
    same_label = np.where(labels[:, None] == labels, distances, np.inf)
    nearest = np.sort(np.partition(same_label, NEIGHBOURS, axis=1)[:, : NEIGHBOURS + 1], axis=1)
    within = (distances < nearest[np.arange(len(labels)), ranks][:, None]).sum(1)
    terms = special.digamma(ranks) - special.digamma(sizes) - special.digamma(within.clip(min=1))
    return max(0.0, float(special.digamma(len(labels)) + terms.mean()))
