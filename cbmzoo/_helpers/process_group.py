"""The process group of distributed training. Only training imports this module, and Fabric."""

import os
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from lightning_fabric.strategies import DDPStrategy

from cbmzoo._helpers.devices import choose_device, gather
from cbmzoo._helpers.launch import is_srun_group, launched_layout
from cbmzoo.errors import CbmzooError

# Importing Fabric turns this on, for a launcher that forks. Ours does not, and it would make
# every optimiser step ask the driver anew whether there is a GPU.
os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)


def start_process_group(device: str, devices: int | None) -> Fabric:
    """Starts `devices` processes, or joins those that torchrun or SLURM started."""
    accelerator = choose_device(device).type
    nodes, per_node = launched_layout()
    if devices is not None and devices < 1:
        raise CbmzooError(f"--devices must be at least 1, not {devices}.")
    if nodes * per_node > 1 and devices not in (None, per_node):
        raise CbmzooError(
            f"The launcher started {per_node} processes on each node, but --devices is {devices}. "
            "Leave --devices out."
        )
    count = devices or per_node
    if accelerator == "mps" and count > 1:
        raise CbmzooError("An Apple GPU supports only one process. Leave --devices out.")
    by_srun = is_srun_group()
    if by_srun and "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise CbmzooError(f"Give srun --ntasks-per-node={per_node}, rather than --ntasks alone.")
    if accelerator == "cuda" and count > torch.cuda.device_count():
        problem = f"{count} GPUs were requested, but PyTorch finds {torch.cuda.device_count()}."
        if by_srun:
            raise CbmzooError(
                f"{problem} Each task must see all of its node's GPUs: give srun "
                f"--gpus-per-node={count}, rather than --gpus-per-task."
            )
        raise CbmzooError(f"{problem} Lower --devices.")
    return _fabric(accelerator, nodes, count, launched=nodes * per_node > 1)


@cache
def _fabric(accelerator: str, nodes: int, count: int, *, launched: bool) -> Fabric:
    # Left to itself inside a SLURM allocation, Fabric would wait for processes that nobody starts.
    cluster = None if launched else LightningEnvironment()
    if nodes * count == 1:
        return Fabric(accelerator=accelerator, devices=1, plugins=cluster)
    # A stage may leave some of the parameters that it trains unused in a step.
    strategy = DDPStrategy(find_unused_parameters=True)
    warnings.filterwarnings("ignore", message=".*find_unused_parameters.*")
    fabric = Fabric(
        accelerator=accelerator, devices=count, num_nodes=nodes, strategy=strategy, plugins=cluster
    )
    fabric.launch()
    return fabric


def on_rank_zero[T](fabric: Fabric, action: Callable[[], T]) -> T:
    """Runs `action` on rank 0 only. Every process returns its result, or raises its error."""
    outcome: tuple[Any, Exception | None] = None, None
    if fabric.is_global_zero:
        try:
            outcome = action(), None
        except Exception as error:
            outcome = None, error
    result, failure = gather(fabric, outcome)[0]
    if failure:
        raise failure
    return cast("T", result)
