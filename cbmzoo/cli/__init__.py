"""The command line: it parses, calls the public API and prints."""

import logging
import sys

from cbmzoo.cli.commands import app
from cbmzoo.errors import CbmzooError


def main(arguments: list[str] | None = None) -> None:
    log, handler = logging.getLogger("cbmzoo"), logging.StreamHandler(sys.stderr)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        app(arguments, prog_name="cbmzoo")
    except (CbmzooError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
