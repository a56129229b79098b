"""What an intervention policy implements: which concept to ask the clinician about next."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from cbmzoo.model.model import Model
from cbmzoo.nn.features import Features
from cbmzoo.schema import UNKNOWN, Schema

_ROWS_AT_ONCE = 8192


class Truth(NamedTuple):
    """Holds what only an oracle may know about N cases."""

    answers: Tensor
    """[N, G] the state that the clinician would give for each concept."""
    labels: Tensor


@dataclass(frozen=True)
class Situation:
    """Holds N cases, part of the way through their corrections."""

    model: Model
    hidden: Features
    """The neck's output, with `values` [N, D]."""
    known: Tensor
    """[N, G] the corrections so far."""
    classes: Tensor
    """[N, C] the diagnosis given those corrections."""
    states: Tensor
    """[N, K] each state's probability given those corrections."""
    noise: Tensor
    """[N, G] uniform random numbers. Every model gets the same ones."""
    truth: Truth | None = None
    """The true concepts and labels. Only a policy that declares `sees_truth` gets them."""

    def what_if(self, rows: Tensor, concepts: Tensor, states: Tensor) -> Tensor:
        """Returns the diagnoses [M, C] of `rows` [M] with `concepts` [M] set to `states` [M]."""
        results = [self.classes[:0]]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            batch = slice(start, start + _ROWS_AT_ONCE)
            known = self.known[rows[batch]].scatter(1, concepts[batch, None], states[batch, None])
            results.append(
                self.model.predictor.from_hidden(self.hidden[rows[batch]], known).classes
            )
        return torch.cat(results)

    def expected_change(self, least: float = 0.0) -> Tensor:
        """Returns how far the answer about each concept [N, G] is expected to move the diagnosis.

        It is the mean of KL(after || before) over the concept's states, weighted by their
        probabilities. States less likely than `least` are not tried.
        """
        concept_of, position = every_state(self.model.schema)
        tried = (self.states >= least) & (self.known[:, concept_of] == UNKNOWN)
        rows, columns = tried.nonzero().T
        after = self.what_if(rows, concept_of[columns], position[columns])
        change = torch.zeros(self.known.shape)
        weighted = self.states[rows, columns] * divergence(after, self.classes[rows])
        return change.index_put_((rows, concept_of[columns]), weighted, accumulate=True)


def every_state(schema: Schema) -> tuple[Tensor, Tensor]:
    """Each state's concept [K], and its position among that concept's states [K]."""
    concept_of = torch.repeat_interleave(torch.tensor(schema.sizes))
    return concept_of, torch.cat([torch.arange(size) for size in schema.sizes])


def divergence(after: Tensor, before: Tensor) -> Tensor:
    """KL(after || before) along the last axis, of probabilities."""
    return (after.xlogy(after) - after * before.clamp(min=1e-30).log()).sum(-1).clamp(min=0)


class Policy(ABC):
    """Chooses the concept that a clinician is asked about next."""

    sees_truth: ClassVar[bool] = False
    """Whether it is an oracle, which no clinic could follow. Reports label it so."""
    is_random: ClassVar[bool] = False
    """Whether it uses `noise`, so that its curve is a mean over several draws of it."""

    def applies_to(self, model: Model) -> bool:
        """Tells whether this policy can choose for `model`."""
        return model.has_concepts

    @abstractmethod
    def priorities(self, situation: Situation) -> Tensor:
        """Gives each concept a priority [N, G]. The highest uncorrected one is chosen."""
