"""`serve`, and the commands that use a review."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypedDict, Unpack

import typer
from typer import Option

import cbmzoo
from cbmzoo.cli import flags, show
from cbmzoo.data.choice import Data
from cbmzoo.reports.review_tables import review_tables

app = typer.Typer()
ReviewFolder = Annotated[
    Path | None, Option(help="The answers' folder. Default: in reviews/, beside the model's runs/.")
]


class ServeFlags(TypedDict, total=False):
    port: Annotated[int, Option(min=1, max=65535, help="Default: 7860, or the next.")]
    review: ReviewFolder
    reviewer: Annotated[str, Option(help="Who answers. Default: this account.")]
    annotate: Annotated[bool, Option("--annotate", help="Offer training cases that lack concepts.")]
    folder: Annotated[Path, Option(help="Offer the images in this folder.")]
    blind: Annotated[bool, Option("--blind", help="Hide the model's predictions.")]
    bits: flags.Bits
    device: flags.Device


@app.command()
@flags.with_flags(data=flags.data_flags)
def serve(
    model: flags.ModelName,
    data: Data,
    other_people: flags.OtherPeople = None,
    **arguments: Unpack[ServeFlags],
) -> None:
    """Open a page on this machine, where a clinician checks and corrects the concepts."""
    cbmzoo.serve(model, replace(data, other_people=other_people), **arguments)


@app.command()
@flags.with_flags(data=flags.data_flags)
def retrain(
    model: flags.ModelName,
    data: Data,
    review: ReviewFolder = None,
    out: flags.RunFolder = None,
    overwrite: flags.OverwriteRun = False,
    resume: flags.Resume = False,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Train a model again, on its own table plus a review. Its test part stays as it is."""
    run = cbmzoo.retrain(
        model, review, dataset=data, device=device, out=out, overwrite=overwrite, resume=resume
    )
    show.run(run, in_json=as_json)


@app.command("review")
def review_(
    model: flags.ModelName,
    review: ReviewFolder = None,
    export: Annotated[
        bool, Option("--export", help="Also write everyone's answers, and a table to train on.")
    ] = False,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Score each reviewer's corrections and own diagnoses, and how far the reviewers agree."""
    loaded = cbmzoo.load(model, device=device)
    result = cbmzoo.score_review(loaded, review)
    if as_json:
        show.as_json(result)
    else:
        show.tables(*review_tables(result))
    if export:
        files = cbmzoo.open_review(loaded, review).export()
        answers = f"Every reviewer's answers are in {files.answers}."
        table = f"The table to train on is {files.table}, and its description {files.description}."
        show.messages([answers, table])
