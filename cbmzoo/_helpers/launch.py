"""What a launcher's environment says about this process. Only under srun is torch imported."""

import os
import warnings


def launched_layout() -> tuple[int, int]:
    """How many nodes, and how many processes per node, torchrun or SLURM's srun started."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        per_node = int(os.environ["LOCAL_WORLD_SIZE"])
        return int(os.environ["WORLD_SIZE"]) // per_node, per_node
    if is_srun_group():
        nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", "1"))
        return nodes, int(os.environ["SLURM_STEP_NUM_TASKS"]) // nodes
    return 1, 1


def is_srun_group() -> bool:
    """Whether srun started several processes that Fabric will join into one process group."""
    # Only srun sets this variable. A batch script is one process, whatever it was allotted.
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") == "1" or "TORCHELASTIC_RUN_ID" in os.environ:
        return False
    from lightning_fabric.plugins.environments import SLURMEnvironment

    with warnings.catch_warnings(action="ignore"):
        return SLURMEnvironment.detect()


def is_first_process() -> bool:
    """Whether this is rank 0 of its process group, which prints and writes files."""
    names = ["RANK", "LOCAL_RANK", "SLURM_PROCID"] if is_srun_group() else ["RANK", "LOCAL_RANK"]
    return next(filter(None, map(os.environ.get, names)), "0") == "0"
