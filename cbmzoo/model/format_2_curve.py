"""The calibration of a model of format 2: a rising curve that depends on the corrections."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from cbmzoo._helpers.options import Options
from cbmzoo.model.calibration import top_log_odds

BENDS = (0.0, 1.0, 2.0, 3.0, 4.5)
"""Where the segments of the curve start, in log-odds of the likeliest class over a guess's."""
Term = Annotated[float, Field(ge=-10, le=10)]
Slopes = Annotated[tuple[Term, ...], Field(min_length=len(BENDS), max_length=len(BENDS))]


class Format2Curve(Options):
    """Holds the arguments of `through_curve`."""

    uncorrected: Slopes
    """The log of the curve's slope in each segment, when no concept is corrected."""
    corrected: Slopes
    """The same when all are. In between, it is interpolated by the corrected share."""
    halfway: Term
    """What is added to those logs when half of the concepts are corrected."""
    by_concept: tuple[Term, ...]
    """What is added for each concept that is corrected, since some settle more than others."""
    concept_temperatures: tuple[Annotated[float, Field(ge=0.1, le=100)], ...] | None = None

    @property
    def terms(self) -> Tensor:
        return torch.tensor([*self.uncorrected, *self.corrected, self.halfway, *self.by_concept])


def through_curve(log_probs: Tensor, known: Tensor, terms: Tensor) -> Tensor:
    """Scales the classes' `log_probs` [N, C] by their confidence and by the corrections [N, G].

    The confidence is passed through a rising, piecewise linear curve, and they grow as it does.
    """
    count, corrected = len(BENDS), (known >= 0).to(terms)
    first, last, halfway, by_concept = terms.split([count, count, 1, known.shape[1]])
    share = corrected.sum(1, keepdim=True) / max(known.shape[1], 1)
    log_slopes = (1 - share) * first + share * last + 4 * share * (1 - share) * halfway
    log_slopes = log_slopes + (corrected - share) @ by_concept[:, None]
    over_a_guess = top_log_odds(log_probs) + math.log(log_probs.shape[1] - 1)
    confidence, starts = over_a_guess.clamp(min=1e-6)[:, None], terms.new_tensor(BENDS)
    ends = terms.new_tensor([*BENDS[1:], math.inf])
    segments = (torch.minimum(confidence, ends) - starts).clamp(min=0)
    curved: Tensor = (segments * log_slopes.exp()).sum(1, keepdim=True)
    return log_probs * curved / confidence
