"""How a finding goes with the diagnosis in some cases, counted in patients."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbmzoo.data.cases import Cases, Indices
from cbmzoo.schema import UNKNOWN


def effective_patients(patients: NDArray[Any], weights: NDArray[Any] | None = None) -> float:
    """Kish's count: how many equally weighted patients the rows of `patients` [N] are worth.

    It is their number if all have as many rows, and less if a few have most. Patients are
    integers, and rows may have `weights` [N].
    """
    sizes = np.bincount(patients, weights).astype(float)
    return round(float(sizes.sum() ** 2 / (sizes**2).sum()), 6) if len(patients) else 0.0


class Associations:
    """Compares each class's share between two sets of some `cases`.

    A comparison is NaN unless both sets have `fewest_patients`.
    """

    def __init__(self, cases: Cases, fewest_patients: int = 1) -> None:
        self.cases, self.fewest_patients = cases, fewest_patients
        self.people: Indices = np.unique(cases.people, return_inverse=True)[1]

    def between(self, first: NDArray[np.bool_], second: NDArray[np.bool_]) -> NDArray[np.float64]:
        """[3, C] the first's share less the second's, and Agresti and Caffo's 95% interval."""
        sides, width = (first, second), len(self.cases.schema.classes)
        if min(len(np.unique(self.people[rows])) for rows in sides) < self.fewest_patients:
            return np.full((3, width), np.nan)
        labels = self.cases.labels
        shares = np.array([np.bincount(labels[r], minlength=width) / r.sum() for r in sides])
        counts = np.array([[effective_patients(self.people[rows])] for rows in sides])
        padded = (shares * counts + 1) / (counts + 2)
        reach = 1.96 * np.sqrt((padded * (1 - padded) / (counts + 2)).sum(0))
        middle = padded[0] - padded[1]
        return np.array([shares[0] - shares[1], middle - reach, middle + reach])

    def of_every_state(self) -> NDArray[np.float64]:
        """[3, K, C] the same, for the cases with each state against those with another."""
        columns = zip(self.cases.concepts.T, self.cases.schema.sizes, strict=True)
        comparisons = [
            self.between(truth == state, (truth != state) & (truth != UNKNOWN))
            for truth, size in columns
            for state in range(size)
        ]
        return np.stack(comparisons, axis=1)
