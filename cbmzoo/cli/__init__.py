"""The command line: it parses, calls the public API and prints.

`cbmzoo.NAME` imports on first use, which keeps torch out of help and `list`.
"""

import atexit
import gc
import logging
import os
import sys
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated

from typer import Exit, Option, Typer

from cbmzoo._helpers.launch import is_first_process
from cbmzoo._helpers.scratch import remove_abandoned_scratch
from cbmzoo._helpers.text import printable
from cbmzoo.cli import data, reviewing, sharing, training, using
from cbmzoo.errors import CbmzooError

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (training, using, reviewing, sharing):
    app.add_typer(group.app)
app.add_typer(data.app, name="data")


def _print_version(requested: bool) -> None:
    if requested:
        print(f"cbmzoo {version('cbmzoo')}")
        raise Exit


_VERSION = Option("--version", callback=_print_version, is_eager=True, help="Print the version.")


@app.callback()
def root(_: Annotated[bool, _VERSION] = False) -> None:
    """Train, compare, correct and share concept-based models.

    Start with: cbmzoo train coop --dataset demo
    """


def _skip_garbage_collection() -> None:
    """Saves seconds at exit. Silences stderr, where Triton would report the objects as leaks."""
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main(arguments: list[str] | None = None) -> None:
    # Collecting garbage among torch's modules is slow, while importing and at the exit.
    gc.set_threshold(20_000)
    atexit.register(_skip_garbage_collection)
    if isinstance(sys.stdout, TextIOWrapper):
        # Escape characters that the terminal cannot encode, rather than fail to print the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("cbmzoo"), logging.StreamHandler(sys.stderr)
    log.setLevel(logging.INFO if is_first_process() else logging.ERROR)
    log.addHandler(handler)
    remove_abandoned_scratch()
    try:
        app(arguments, prog_name="cbmzoo")
    except (CbmzooError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
