"""Arithmetic on categorical concepts whose states lie side by side in one [..., K] axis."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn


class States(nn.Module):
    owner: Tensor
    """[K] the concept that each state belongs to."""
    position: Tensor
    """[K] each state's index within its concept."""
    member: Tensor
    """[K, G] 1 where a state belongs to a concept."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.concepts, self.total = len(sizes), sum(sizes)
        self.slices = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        owner = torch.repeat_interleave(torch.tensor(sizes))
        position = torch.cat([torch.arange(size) for size in sizes])
        member = nn.functional.one_hot(owner).float()
        for name, buffer in [("owner", owner), ("position", position), ("member", member)]:
            self.register_buffer(name, buffer, persistent=False)

    def log_softmax(self, logits: Tensor) -> Tensor:
        """Logits [B, K] -> log-probabilities [B, K], normalised within each concept."""
        peaks = logits.new_zeros(len(logits), self.concepts).scatter_reduce(
            1, self.owner.expand_as(logits), logits.detach(), "amax", include_self=False
        )
        shifted = logits - peaks.index_select(1, self.owner)
        return shifted - (shifted.exp() @ self.member).log() @ self.member.T

    def is_known(self, indices: Tensor) -> Tensor:
        """State indices [B, G] -> [B, K], True for every state of a known concept."""
        return indices.index_select(1, self.owner) >= 0

    def one_hot(self, indices: Tensor) -> Tensor:
        """State indices [B, G] -> [B, K]. An unknown concept is all zeros."""
        return (indices.index_select(1, self.owner) == self.position).float()

    def correct(self, probs: Tensor, known: Tensor) -> Tensor:
        """Probabilities [B, K], with each known concept made certain of its given state."""
        return torch.where(self.is_known(known), self.one_hot(known), probs)

    def nll(self, log_probs: Tensor, concepts: Tensor) -> Tensor:
        """Cross-entropy summed over the known concepts and averaged over rows."""
        return -(log_probs * self.one_hot(concepts)).sum() / len(concepts)
