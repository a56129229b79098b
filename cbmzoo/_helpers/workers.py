"""Trains one run per core, because a head's steps are too small to keep several cores busy."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any

import torch

from cbmzoo._helpers.progress import hide_progress
from cbmzoo.errors import CbmzooError

_MAX_WORKERS = 8
_jobs: Sequence[Callable[[], Any]] = ()


def map_in_processes[T](jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
    """Runs `jobs` in forks of this process, which share its features. Only Linux forks safely."""
    count = min(torch.get_num_threads(), len(jobs), _MAX_WORKERS)
    if count < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield from (job() for job in jobs)
        return
    # Created before forking, so that the modules which an optimiser loads are imported only once.
    optimiser = torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    tasks: list[Callable[[], Any]] = [partial(_can_train, optimiser), *jobs]
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (tasks,))
    earlier_children = set(multiprocessing.active_children())
    try:
        if can_train := pickle.loads(pool.submit(_run_job, 0).result()):
            yield from map(pickle.loads, pool.map(_run_job, range(1, len(tasks))))
    except BrokenProcessPool:
        raise CbmzooError(
            "A worker was killed, most likely because memory ran out. Repeat the command with "
            "OMP_NUM_THREADS=1 to train one run at a time."
        ) from None
    finally:
        for worker in set(multiprocessing.active_children()) - earlier_children:
            worker.kill()
        pool.shutdown(cancel_futures=True)
    if not can_train:
        yield from (job() for job in jobs)


def _can_train(optimiser: torch.optim.Optimizer) -> bool:
    """Tries a step. On a machine with a GPU, torch forbids one if the parent has trained."""
    try:
        with torch.enable_grad():
            optimiser.param_groups[0]["params"][0].sum().backward()
        optimiser.step()
    except RuntimeError:
        return False
    return True


def _start(jobs: Sequence[Callable[[], Any]]) -> None:
    global _jobs
    _jobs = jobs
    # A fork does not inherit the parent's threads, so using its thread pool would hang.
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    hide_progress()
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _run_job(number: int) -> bytes:
    # As plain bytes: torch would pass its tensors through shared memory, which may be scarce.
    return pickle.dumps(_jobs[number]())
