"""Policies that work with any method. Each ranks the concepts again after every correction.

`Uncertainty` and `ExpectedChange` are UCP and ECTP of Shin, Jo, Ahn and Lee, "A Closer Look at the
Intervention Procedure of Concept Bottleneck Models", ICML 2023, which ranks once.
"""

import torch
from torch import Tensor

from cbmzoo.analysis.policy import Policy, Situation, every_state
from cbmzoo.schema import UNKNOWN

MIN_PROBABILITY = 0.005
"""States less likely than this are not tried: they add little, and would be most of the work."""


class Random(Policy):
    is_random = True

    def priorities(self, situation: Situation) -> Tensor:
        return situation.noise


class Uncertainty(Policy):
    def priorities(self, situation: Situation) -> Tensor:
        owner, terms = every_state(situation.model.schema)[0], torch.special.entr(situation.states)
        return torch.zeros(situation.known.shape).index_add_(1, owner, terms)


class ExpectedChange(Policy):
    def priorities(self, situation: Situation) -> Tensor:
        return situation.expected_change(MIN_PROBABILITY)


class Oracle(Policy):
    """Picks the correction that helps the true class most. Being greedy, it is no strict bound."""

    sees_truth = True

    def priorities(self, situation: Situation) -> Tensor:
        assert situation.truth
        true_states, labels = situation.truth
        rows, concepts = ((true_states != UNKNOWN) & (situation.known == UNKNOWN)).nonzero().T
        after = situation.what_if(rows, concepts, true_states[rows, concepts])
        gained = after[torch.arange(len(rows)), labels[rows]]
        return torch.zeros(true_states.shape).index_put_((rows, concepts), gained)
