"""`data fetch`, `data check` and `data label`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import cbmzoo
from cbmzoo.cli import flags, show
from cbmzoo.data.choice import Data

app = Typer(no_args_is_help=True, help="Get a dataset, audit one, or label its concepts from text.")


@app.command()
def fetch(
    name: Annotated[str, Argument(help="One of `cbmzoo list datasets`.")],
    data_dir: flags.DataDir = None,
    url: Annotated[str | None, Option(help="Download from this mirror instead.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Download or generate a dataset, and print its folder. Files already there are kept."""
    show.folder(name, cbmzoo.fetch(name, data_dir, url=url), in_json=as_json)


@app.command()
@flags.with_flags(data=flags.data_flags)
def check(data: Data, as_json: flags.AsJson = False) -> None:
    """Count the cases, and look for problems that would make scores misleading."""
    report = cbmzoo.check_data(data)
    show.json_or(show.audit, report, in_json=as_json)


@app.command()
@flags.with_flags(data=flags.data_flags)
def label(
    data: Data,
    prompts: Annotated[Path, flags.option("A TOML file or table describing each state.", "FILE")],
    out: Annotated[Path, Option(metavar="TABLE", help="The .csv or .xlsx to write.")],
    model: Annotated[
        str | None, Option(help="An image-text model's Hub id or folder. Default: SigLIP.")
    ] = None,
    overwrite: flags.Overwrite = False,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Label concepts from your descriptions of their states, with an image-text model."""
    result = cbmzoo.label_concepts(
        data, prompts, out, model=model, device=device, overwrite=overwrite
    )
    show.json_or(show.labelled, result, in_json=as_json)
    command = shlex.join(["cbmzoo", "train", "coop", "--dataset", str(result.description)])
    show.messages([f"The table is {result.table}. Train on it with:\n  {command}"])
