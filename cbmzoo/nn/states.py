"""Arithmetic on categorical concepts whose states lie side by side in one [..., K] axis."""

from collections.abc import Sequence
from itertools import accumulate, compress, pairwise

import torch
from torch import Tensor, nn


class States(nn.Module):
    """Computes with all concepts at once, although each has its own number of states.

    Args:
        sizes: The number of states of each concept.
        ordinal: Whether each concept's states are steps on a scale. The default is that none is.
    """

    owner: Tensor
    """[K] the concept that each state belongs to."""
    first: Tensor
    """[G] where each concept's states start."""
    member: Tensor
    """[K, G] 1 where a state belongs to a concept."""
    below: Tensor
    """[K, T] 1 where a state is below a threshold between neighbouring ordinal states."""

    def __init__(self, sizes: Sequence[int], ordinal: Sequence[bool] = ()) -> None:
        super().__init__()
        self.concepts, self.total = len(sizes), sum(sizes)
        self.slices = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        owner = torch.repeat_interleave(torch.tensor(sizes))
        first = torch.tensor([span.start for span in self.slices])
        member = nn.functional.one_hot(owner).float()
        scales = list(compress(self.slices, ordinal))
        steps = [(span.start, step) for span in scales for step in range(span.start + 1, span.stop)]
        below = torch.zeros(self.total, len(steps))
        for column, (lowest, step) in enumerate(steps):
            below[lowest:step, column] = 1
        buffers = {"owner": owner, "first": first, "member": member, "below": below}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def log_softmax(self, logits: Tensor) -> Tensor:
        """Turns `logits` [B, K] into log-probabilities [B, K], normalised within each concept."""
        # With the states in rows, gathering and summing them moves whole rows, which is far faster.
        rows = logits.T.contiguous()
        peaks = rows.new_full((self.concepts, len(logits)), -torch.inf)
        peaks.scatter_reduce_(0, self.owner[:, None].expand_as(rows), rows.detach(), "amax")
        shifted = rows - peaks.index_select(0, self.owner)
        totals = torch.zeros_like(peaks).index_add(0, self.owner, shifted.exp())
        return (shifted - totals.log().index_select(0, self.owner)).T

    def hardened(self, scores: Tensor) -> Tensor:
        """Marks the highest of each concept's `scores` [B, K] with 1, and the others with 0."""
        best = [scores[:, span].max(1).indices for span in self.slices]
        return self.one_hot(torch.stack(best, dim=1))

    def total_per_concept(self, values: Tensor) -> Tensor:
        """Sums `values` [B, K, m] over the states of each concept, into [B, G, m]."""
        totals = values.new_zeros(len(values), self.concepts, values.shape[2])
        return totals.index_add(1, self.owner, values)

    def is_known(self, indices: Tensor) -> Tensor:
        """Returns [B, K], True for every state of a concept that `indices` [B, G] gives."""
        return (indices >= 0).T.contiguous().index_select(0, self.owner).T

    def one_hot(self, indices: Tensor) -> Tensor:
        """Turns state `indices` [B, G] into one-hot [B, K]. An unknown concept is all zeros."""
        zeros = self.member.new_zeros(len(indices), self.total)
        return zeros.scatter_(1, self.first + indices.clamp(min=0), (indices >= 0).to(zeros))

    def correct(self, probs: Tensor, known: Tensor) -> Tensor:
        """Returns `probs` [B, K], with each concept that `known` [B, G] gives made one-hot."""
        kept = (known < 0).to(probs).T.contiguous().index_select(0, self.owner).T
        return torch.addcmul(self.one_hot(known), probs, kept)

    def nll(self, log_probs: Tensor, concepts: Tensor) -> Tensor:
        """Returns the cross-entropy of `log_probs` [B, K] against the true `concepts` [B, G].

        It is summed over the known concepts, and averaged over the rows. An ordinal concept adds
        its `distance`.
        """
        loss = -(log_probs * self.one_hot(concepts)).sum() / len(concepts)
        return loss + self.distance(log_probs.exp(), concepts) if self.below.numel() else loss

    def distance(self, probs: Tensor, concepts: Tensor) -> Tensor:
        """Returns how far `probs` [B, K] lie from the true `concepts` [B, G] along their scales.

        It is the ranked probability score: a certain answer costs 1 for each step that it is off.
        It is summed over the known ordinal concepts, and averaged over the rows.
        """
        gaps = ((probs - self.one_hot(concepts)) * self.is_known(concepts)) @ self.below
        return gaps.square().sum() / len(concepts)
