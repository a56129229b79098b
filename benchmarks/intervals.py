"""How often the 95% intervals hold the true value: `python benchmarks/intervals.py [SAMPLES]`.

Each cohort is made up, and its true scores are those of the same cohort with 200,000 patients. A
patient's images have the same class and share most of their noise. The second method, for the
paired differences, sees the same images with a little more noise.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from cbmzoo.analysis.results.scores import Interval
from cbmzoo.analysis.scoring.diagnoses import call_rates
from cbmzoo.analysis.statistics.bootstrap import Array, Bootstrap, risk_and_outcome
from cbmzoo.analysis.statistics.calibration_line import calibration_line

POPULATION = 200_000
PAIRED = ("accuracy", "balanced_accuracy", "auroc", "sensitivity", "calibration_error")


@dataclass(frozen=True)
class Cohort:
    patients: tuple[int, ...]
    """How many each class has, on average. The last class is the positive one."""
    signal: float
    """How far a class's own score stands out of the noise. At 0, the AUROC is 0.5."""
    images: int = 1
    """How many each patient has, or with `unequal` about how many."""
    unequal: bool = False
    """Whether a few patients have many images. Those patients are also harder."""
    folds: int = 1
    sharpness: float = 1.0
    """Multiplies the true log-odds. Above 1, the model is overconfident."""
    shift: float = 0.0
    """Is added to the positive class's log-odds."""
    missed: float = 0.0
    """The share of patients whose images show nothing of their class."""
    second_misses: float = 0.0
    """The share of patients in whom the second method alone sees nothing."""


COHORTS = {
    "252 patients, 5 folds": Cohort((154, 98), 1.25, folds=5),
    "One fold of 51": Cohort((31, 20), 1.25),
    "51, AUROC 0.98": Cohort((31, 20), 2.05),
    "100, one method misses 5%": Cohort((70, 30), 3, second_misses=0.05),
    "51, AUROC 0.6": Cohort((31, 20), 0.25),
    "20 patients": Cohort((12, 8), 1.25),
    "200, risk too low": Cohort((110, 90), 1.5, sharpness=1.5, shift=-1),
    "4 positive of 100, 3 images, 5 folds, noise": Cohort((55, 41, 4), 0, 3, folds=5),
    "3 positive of 100, some missed": Cohort((97, 3), 3, missed=0.3),
    "10 positive of 200, 5 folds": Cohort((190, 10), 1.25, folds=5),
    "8 positive of 80, 5 images": Cohort((72, 8), 1.8, 5),
    "40 patients, 10 images": Cohort((20, 20), 1.25, 10),
    "60 patients, unequal images": Cohort((40, 20), 1.5, 4, unequal=True),
    "12 positive of 150, unequal images, 5 folds": Cohort((138, 12), 1.5, 4, True, 5, 1.5),
    "13 classes of 2 to 30, 2 images": Cohort((30, 20, 12, 8, 6, 5, 4, 3, 3, 2, 2, 2, 3), 1.8, 2),
}


def sample(cohort: Cohort, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Two methods' probabilities [2, N, C], and each image's class [N] and patient [N]."""
    count, width = sum(cohort.patients), len(cohort.patients)
    sizes, signal = np.full(count, cohort.images), np.full(count, cohort.signal, float)
    if cohort.unequal:
        sizes = np.ceil(cohort.images * rng.lognormal(-0.6, 1, count).clip(max=10)).astype(int)
        signal *= np.where(sizes > 2 * cohort.images, 0.6, 1)
    signal *= rng.random(count) >= cohort.missed
    patient = np.repeat(np.arange(count), sizes)
    # Each class has at least one patient, and its number of them varies as in a real sample.
    shares = (np.array(cohort.patients) - 1) / (count - width)
    truth = np.repeat(np.arange(width), 1 + rng.multinomial(count - width, shares))[patient]
    noise = 0.9**0.5 * rng.normal(size=(count, width))[patient]
    noise += 0.1**0.5 * rng.normal(size=noise.shape)
    seen = signal[patient, None] * np.eye(width)[truth] + noise
    second = np.where(rng.random((count, 1))[patient] < cohort.second_misses, noise, seen)
    both = np.stack([seen, second + 0.3 * rng.normal(size=(count, width))[patient]])
    logits = cohort.sharpness * (max(cohort.signal, 0.2) * both + np.log(cohort.patients))
    logits[..., -1] += cohort.shift
    return special.softmax(logits, axis=2), truth, patient


def intervals(cohort: Cohort, rng: np.random.Generator, draws: int | None) -> dict[str, Interval]:
    methods, truth, patient = sample(cohort, rng)
    bootstrap, positive, scores = Bootstrap(patient, draws), len(cohort.patients) - 1, []
    for probs in methods:
        guess = probs.argmax(1)
        rates = call_rates(guess, truth, positive)
        rates["coverage"] = (probs[np.arange(len(truth)), truth] > 0.1).astype(float)
        scores.append(
            bootstrap.classification(probs, guess, truth, patient % cohort.folds)
            | {name: bootstrap.mean(values) for name, values in rates.items()}
            | {"calibration_error": bootstrap.calibration_error(probs, truth, positive)}
        )
    differences = {f"{name}, paired": scores[0][name] - scores[1][name] for name in PAIRED}
    line = calibration_line(*risk_and_outcome(methods[0], truth, positive), patient)
    return bootstrap.intervals(scores[0]) | line | bootstrap.intervals(differences)


def coverage(
    cohort: Cohort, samples: int, population: int = POPULATION, draws: int | None = None
) -> dict[str, list[bool]]:
    """For each score, whether each interval that was given holds the true value."""
    rng, times = np.random.default_rng(0), population // sum(cohort.patients)
    large = replace(cohort, patients=tuple(times * count for count in cohort.patients))
    truths = {name: score["mean"] for name, score in intervals(large, rng, 0).items()}
    covered = defaultdict(list)
    for _ in range(samples):
        for name, score in intervals(cohort, rng, draws).items():
            low, high, truth = score["low"], score["high"], truths[name]
            covered[name] += [] if None in (low, truth) else [low <= truth <= high]
    return covered


def main(samples: int) -> None:
    """Prints each coverage in per cent. In brackets is the share of samples with an interval."""
    for number, (title, cohort) in enumerate(COHORTS.items()):
        covered = coverage(cohort, samples)
        if not number:
            print("| Cohort |", " | ".join(covered), "|\n|---" + "|---:" * len(covered) + "|")
        cells = []
        for hits in covered.values():
            given = "" if len(hits) > 0.95 * samples else f" ({100 * len(hits) / samples:.0f})"
            cells.append(f"{100 * np.mean(hits):.0f}{given}" if hits else "none")
        print(f"| {title} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
