"""Runs in a process of its own, forked from one that has imported torch already."""

import os
import pkgutil
import sys
import time

from cbmzoo import cli


def child(arguments, files, environment, paths, trap):
    """`arguments` is a command line, or Python source. `trap` is (function, call, signal)."""
    for number, name in enumerate(files, 1):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    os.environ.update(environment)
    sys.path[:0] = paths
    if trap:
        set_trap(*trap)
    if isinstance(arguments, str):
        exec(arguments, {})
    else:
        cli.main(arguments)


def set_trap(target, call, signal):
    """Sends this process `signal` when the function `target` is called for the `call`th time."""
    home, _, name = target.rpartition(".")
    owner, calls = pkgutil.resolve_name(home), []
    original = getattr(owner, name)

    def trapped(*arguments, **keywords):
        calls.append(1)
        if len(calls) == call:
            os.kill(os.getpid(), signal)
            time.sleep(5)
        return original(*arguments, **keywords)

    setattr(owner, name, trapped)
