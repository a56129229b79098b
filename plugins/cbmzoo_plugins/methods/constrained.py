"""A linear label head whose weights keep to medicine's directions, and to what the data shows."""

import torch

from cbmzoo.data.cases import Cases
from cbmzoo.nn import PerceptronLabelHead


class ConstrainedLabelHead(PerceptronLabelHead):
    """After each training step, its weights move to the nearest that are within `WeightLimits`."""

    monotone = True

    def prepare(self, cases: Cases) -> None:
        # Imported here, because SciPy and scikit-learn would add a second to every prediction.
        from cbmzoo_plugins.methods.weight_limits import WeightLimits

        self.limits = WeightLimits(cases)
        self.constrain()

    @torch.no_grad()
    def constrain(self) -> None:
        weight = self.layers.get_parameter("0.weight")
        nearest = self.limits.nearest(weight.cpu().double().numpy())
        weight.copy_(torch.from_numpy(nearest).float())
