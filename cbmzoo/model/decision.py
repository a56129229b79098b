"""Decision: the rule that turns a model's probabilities into its answer. The model saves it."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cbmzoo._helpers.options import Options
from cbmzoo.data.cases import Indices


class Decision(Options):
    """Chooses a diagnosis. Every command, score and page gets its diagnoses from `of`."""

    rule: Literal["most probable"] = "most probable"

    def of(self, probabilities: Tensor | NDArray[Any]) -> Indices:
        """The class of each case [N], from the probabilities of the classes [N, C]."""
        return np.asarray(probabilities).argmax(1)  # type: ignore[no-any-return]
