"""Policies that work with any method. Each ranks the concepts anew after every correction.

`Uncertainty` and `ExpectedChange` are UCP and ECTP of Shin, Jo, Ahn and Lee, "A Closer Look at the
Intervention Procedure of Concept Bottleneck Models", ICML 2023, which ranks once.
"""

import torch
from torch import Tensor

from cbmzoo.analysis.policy import Policy, Situation, every_state
from cbmzoo.schema import UNKNOWN

LEAST_LIKELY_STATE = 0.005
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
        return situation.expected_change(LEAST_LIKELY_STATE)


class Oracle(Policy):
    """The correction that gives the true class most. It is greedy, so not a strict upper bound."""

    sees_truth = True

    def priorities(self, situation: Situation) -> Tensor:
        assert situation.truth
        answers, labels = situation.truth
        rows, concepts = ((answers != UNKNOWN) & (situation.known == UNKNOWN)).nonzero().T
        after = situation.what_if(rows, concepts, answers[rows, concepts])
        gained = after[torch.arange(len(rows)), labels[rows]]
        return torch.zeros(answers.shape).index_put_((rows, concepts), gained)
