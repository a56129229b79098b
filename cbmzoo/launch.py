"""What a launcher's environment says about this process. Nothing here imports torch."""

import os


def launched_layout() -> tuple[int, int]:
    """The nodes, and the processes on each, that torchrun or SLURM's srun started."""
    environment = os.environ
    if "TORCHELASTIC_RUN_ID" in environment:
        per_node = int(environment["LOCAL_WORLD_SIZE"])
        return int(environment["WORLD_SIZE"]) // per_node, per_node
    # Only srun sets this one. A batch script's own shell is one process, whatever it was allotted.
    if "SLURM_STEP_NUM_TASKS" in environment:
        nodes = int(environment.get("SLURM_STEP_NUM_NODES", "1"))
        return nodes, int(environment["SLURM_STEP_NUM_TASKS"]) // nodes
    return 1, 1


def is_first_process() -> bool:
    """The one that prints and writes."""
    ranks = (os.environ.get(name) for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID"))
    return next(filter(None, ranks), "0") == "0"
