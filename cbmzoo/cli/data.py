"""`data fetch` and `data check`."""

from typing import Annotated

import typer
from typer import Argument, Option

import cbmzoo
from cbmzoo.cli import flags, show
from cbmzoo.data.choice import Data

app = typer.Typer(no_args_is_help=True, help="Get a dataset, or audit one.")


@app.command()
def fetch(
    name: Annotated[str, Argument(help="See `cbmzoo list datasets`.")],
    data_dir: flags.DataDir = None,
    url: Annotated[str | None, Option(help="Download from this mirror instead.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Download or generate a dataset, and print its folder. Files already there are kept."""
    folder = cbmzoo.fetch(name, data_dir, url=url)
    show.folder(name, folder, in_json=as_json)


@app.command()
@flags.with_flags(data=flags.data_flags)
def check(data: Data, as_json: flags.AsJson = False) -> None:
    """Count the cases, and find what would make scores on them misleading."""
    report = cbmzoo.check_data(data)
    if as_json:
        show.as_json(report)
    else:
        show.audit(report)
