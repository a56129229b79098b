"""Gives each core a whole run. A head's steps are too small to keep several cores busy."""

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

MOST_WORKERS = 8
_works: Sequence[Callable[[], Any]] = ()


def in_workers[T](works: Sequence[Callable[[], T]]) -> Iterator[T]:
    """Does `works` in forks of this process, which share its features. Only Linux forks safely."""
    count = min(torch.get_num_threads(), len(works), MOST_WORKERS)
    if count < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield from (work() for work in works)
        return
    # Made before forking, so that the workers share what an optimiser imports.
    optimiser = torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    tasks: list[Callable[[], Any]] = [partial(_can_train, optimiser), *works]
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (tasks,))
    others = set(multiprocessing.active_children())
    try:
        if can_train := pickle.loads(pool.submit(_do, 0).result()):
            yield from map(pickle.loads, pool.map(_do, range(1, len(tasks))))
    except BrokenProcessPool:
        raise CbmzooError(
            "A worker was killed, most likely for want of memory. Give the command again, with "
            "OMP_NUM_THREADS=1 for one run at a time."
        ) from None
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown(cancel_futures=True)
    if not can_train:
        yield from (work() for work in works)


def _can_train(optimiser: torch.optim.Optimizer) -> bool:
    """Tries a step. Beside a GPU, torch forbids it in a fork of a process that has trained."""
    try:
        with torch.enable_grad():
            optimiser.param_groups[0]["params"][0].sum().backward()
        optimiser.step()
    except RuntimeError:
        return False
    return True


def _start(works: Sequence[Callable[[], Any]]) -> None:
    global _works
    _works = works
    # The parent's pool of threads has not come along, and would hang.
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    hide_progress()
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _do(number: int) -> bytes:
    # As plain bytes: torch would pass its tensors through shared memory, which may be scarce.
    return pickle.dumps(_works[number]())
