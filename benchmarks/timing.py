"""What the benchmarks share. Each result is a ratio of two times from one run."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from statistics import median

CBMZOO = [sys.executable, "-m", "cbmzoo"]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def side_by_side(*works: Callable[[], object], rounds: int = 3) -> list[float]:
    """Median times. The works take turns, so that a change in the machine's pace hits all alike."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [median(own) for own in zip(*times, strict=True)]


def run(*command: object, **environment: str) -> float:
    """Runs a command to its end, and returns its peak memory in GiB (on Linux)."""
    words = [str(word) for word in command]
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(words)}")
    return usage.ru_maxrss / 2**20


def report(what: str, ours: float, theirs: float, ratio: float, target: str, met: bool) -> None:
    verdict = "met" if met else "MISSED"
    print(f"{what}: {ours:.3g} s against {theirs:.3g} s, ratio {ratio:.2f} ({target}: {verdict})")
