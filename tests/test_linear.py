"""The fast linear layer, against PyTorch's own in double precision."""

import pytest
import torch
from torch import nn

from cbmzoo.nn import Linear, linear

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")

INPUTS = {
    "rows": lambda: torch.randn(7, 40),
    "one vector": lambda: torch.randn(40),
    "samples": lambda: torch.randn(3, 5, 40),
    "transposed": lambda: torch.randn(40, 7).T,
    "with gaps": lambda: torch.randn(7, 90)[:, 5:45],
    "repeated": lambda: torch.randn(1, 40).expand(7, -1),
}


@pytest.fixture(autouse=True)
def always_fast(monkeypatch):
    monkeypatch.setattr(linear, "WIDE", True)
    monkeypatch.setattr(linear, "LARGE", 1)
    torch.manual_seed(0)


def derivatives(layer, inputs):
    """The output, the gradients, and those of a penalty on the inputs' gradient."""
    leaves = [inputs.requires_grad_(), *layer.parameters()]
    output = layer(inputs).relu_()
    first = torch.autograd.grad(output.sin().sum(), leaves, create_graph=True)
    return [output, *first, *torch.autograd.grad(first[0].square().sum(), leaves)]


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", INPUTS)
def test_values_and_gradients_are_those_of_a_plain_layer(kind, bias):
    fast, plain, inputs = Linear(40, 9, bias), nn.Linear(40, 9, bias).double(), INPUTS[kind]()
    plain.load_state_dict(fast.state_dict())
    expected = derivatives(plain, inputs.double())
    for found, exact in zip(derivatives(fast, inputs), expected, strict=True):
        torch.testing.assert_close(found, exact.float(), atol=1e-4, rtol=1e-4)


def test_other_precisions_are_left_to_pytorch():
    layer, inputs = Linear(40, 9), torch.randn(7, 40)
    with torch.autocast("cpu"):
        assert layer(inputs).dtype == torch.bfloat16
    assert layer.double()(inputs.double()).dtype == torch.float64
