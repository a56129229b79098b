"""The checkpoint of an unfinished run: one file, written atomically, that resumes it exactly."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from cbmzoo._helpers.folders import write_atomically
from cbmzoo.errors import CbmzooError
from cbmzoo.model.storage import detached

EpochRow = dict[str, str | int | float]
"""One epoch of one stage in the history."""
WORK_PER_SAVE = 100
"""The time between two saves, as a multiple of the time that the last save took."""


@dataclass
class Position:
    stage: int = 0
    step: int = 0
    """The number of steps completed in this stage."""
    history: list[EpochRow] = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=dict)
    """Each loss, summed over the cases that this epoch has seen so far."""


@dataclass
class State:
    position: Position = field(default_factory=Position)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def under(self, prefix: str) -> dict[str, Tensor]:
        start = f"{prefix}/"
        return {k.removeprefix(start): v for k, v in self.tensors.items() if k.startswith(start)}


class Checkpoint:
    """Saves and resumes a run. `identity` is all that decides it: data, options and seeds."""

    def __init__(self, path: Path, identity: Mapping[str, Any]) -> None:
        self.path, self.identity = path, identity
        self._due = 0.0

    @staticmethod
    def peek(path: Path) -> tuple[dict[str, Any], Position]:
        """Reads the identity and the position, without loading the tensors."""
        try:
            with safe_open(path, "pt") as file:
                header = json.loads(file.metadata()["cbmzoo"])
            return header["identity"], Position(**header["position"])
        except (SafetensorError, KeyError, TypeError, ValueError):
            raise CbmzooError(f"{path} is damaged. Delete it, and train from the start.") from None

    def load(self) -> State:
        if not self.path.is_file():
            return State()
        return State(self.peek(self.path)[1], safetensors.torch.load(self.path.read_bytes()))

    def save(self, state: State) -> None:
        header = {"identity": self.identity, "position": asdict(state.position)}
        content = safetensors.torch.save(detached(state.tensors), {"cbmzoo": json.dumps(header)})
        write_atomically(self.path, content)

    def save_if_due(self, state: Callable[[], State]) -> None:
        if (started := time.monotonic()) >= self._due:
            self.save(state())
            self._due = started + (1 + WORK_PER_SAVE) * (time.monotonic() - started)
