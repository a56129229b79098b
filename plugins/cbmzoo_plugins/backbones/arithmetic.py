"""The number formats that a frozen trunk can run in. Its saved weights always stay float32."""

import copy
import threading
from typing import Any, Literal

import torch
from torch import Tensor, nn

from cbmzoo._helpers.devices import has_bfloat16
from cbmzoo._helpers.graphs import is_tracing

Arithmetic = Literal["float32", "bfloat16", "int8"]
_PREPARING = threading.Lock()


class Engine(nn.Module):
    """Runs a trunk in float32. A subclass runs a faster form, which `prepare` builds once."""

    def __init__(self) -> None:
        super().__init__()
        self._prepared: dict[torch.device, Any] = {}

    def forward(self, trunk: nn.Module, inputs: Tensor) -> list[Tensor]:
        """The feature map of each of the trunk's stages."""
        return list(trunk(inputs))

    def before_tracing(self, trunk: nn.Module) -> None:
        """Builds any module that tracing for an export needs."""

    def prepare(self, trunk: nn.Module, device: torch.device) -> Any:
        raise NotImplementedError

    def prepared(self, trunk: nn.Module) -> Any:
        with _PREPARING:
            if (device := next(trunk.parameters()).device) not in self._prepared:
                self._prepared[device] = self.prepare(trunk, device)
            return self._prepared[device]

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._prepared = {}
        super()._load_from_state_dict(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": {}}


class Bfloat16(Engine):
    """Multiplies in bfloat16. Where that would be slow, and in an export, it uses float32."""

    def forward(self, trunk: nn.Module, inputs: Tensor) -> list[Tensor]:
        if is_tracing() or not has_bfloat16(inputs.device):
            return super().forward(trunk, inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return list(self.prepared(trunk)(inputs))

    def prepare(self, trunk: nn.Module, device: torch.device) -> nn.Module:
        """A copy whose weights are rounded once, rather than again for each image."""
        rounded = copy.deepcopy(trunk).eval()
        for module in rounded.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):
                module.to(torch.bfloat16)
        return rounded

    def extra_repr(self) -> str:
        # Part of the cache's key, so that bfloat16 and float32 features are never mixed.
        return f"native={has_bfloat16(torch.device('cpu'))}"
