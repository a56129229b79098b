"""The label head that most methods use, and the backbone for features that are ready made."""

from torch import Tensor, nn

from cbmzoo.nn.interfaces import Backbone, LabelHead


class Unchanged(Backbone):
    """Stands in for the backbone where the inputs are features already."""

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs


class PerceptronLabelHead(LabelHead):
    """Predicts the diagnosis with a linear map, or with one hidden layer.

    Args:
        code: W, the width of the code.
        classes: C, the number of classes.
        hidden: The units of the hidden layer. 0 leaves it out.
    """

    def __init__(self, code: int, classes: int, hidden: int = 0) -> None:
        super().__init__()
        first = [nn.Linear(code, hidden), nn.ReLU(inplace=True)] if hidden else []
        self.layers = nn.Sequential(*first, nn.Linear(hidden or code, classes))

    def forward(self, code: Tensor) -> Tensor:
        logits: Tensor = self.layers(code)
        return logits
