"""The commands. `cbmzoo.NAME` imports on first use, which keeps torch out of help and `list`."""

import shlex
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import cbmzoo
from cbmzoo.catalog import KINDS
from cbmzoo.cli import show
from cbmzoo.cli.arguments import (
    AsJson,
    DataDir,
    DatasetName,
    Device,
    Group,
    ModelName,
    OptionalDataset,
    parse_corrections,
    parse_options,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
data_app = typer.Typer(no_args_is_help=True, help="Get datasets.")
app.add_typer(data_app, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cbmzoo {version('cbmzoo')}")
        raise typer.Exit


@app.callback()
def root(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train and correct concept-based models. Start with: cbmzoo train coop --dataset demo"""


@app.command("list")
def list_(
    kind: Annotated[str | None, Argument(help=f"One of: {', '.join(KINDS)}. Default: all.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what is installed."""
    listed = {
        name: [{"name": entry.name, "summary": entry.summary} for entry in cbmzoo.available(name)]
        for name in ([kind] if kind else KINDS)
    }
    if as_json:
        show.as_json(listed[kind] if kind else listed)
    else:
        show.listing(listed)


@app.command()
def train(
    method: Annotated[str, Argument(help="See `cbmzoo list methods`.")],
    dataset: DatasetName,
    data_dir: DataDir = None,
    group: Group = None,
    recipe: Annotated[
        str | None, Option(help="A name or a TOML file. Default: the dataset's own.")
    ] = None,
    backbone: Annotated[str | None, Option(help="Any timm model, or a listed backbone.")] = None,
    finetune: Annotated[
        bool | None, Option("--finetune/--frozen", help="Train the backbone too, or not.")
    ] = None,
    epochs: Annotated[int | None, Option(help="Passes over the training part.")] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one option.")
    ] = None,
    seed: Annotated[int, Option(help="Seeds the weights and the training.")] = 0,
    split_seed: Annotated[int, Option(help="Seeds the five folds.")] = 0,
    fold: Annotated[int, Option(help="The fold to test on, 0 to 4.")] = 0,
    limit: Annotated[int | None, Option(help="Use about this many cases, for a trial.")] = None,
    device: Device = "auto",
    out: Annotated[Path | None, Option(help="The run folder. Default: a new one in runs/.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train a method, score it on held-out cases, and save it."""
    options = parse_options(changes or [])
    run = cbmzoo.train(
        method,
        cbmzoo.Data(dataset, data_dir, group),
        recipe=recipe,
        backbone=backbone,
        finetune=finetune,
        epochs=epochs,
        options=options,
        seed=seed,
        split_seed=split_seed,
        fold=fold,
        limit=limit,
        device=device,
        out=out,
        overwrite=overwrite,
    )
    trained = run.model.config.data
    if as_json:
        about = {"dataset": trained.name, "notes": trained.about.notes, "run": str(run.folder)}
        show.as_json(run.metrics | about)
    else:
        show.scores(f"{run.model.config.method.name} on {trained.name}", run.metrics["test"])
    command = shlex.join(["cbmzoo", "predict", str(run.folder), str(run.split.test.images[0])])
    show.messages(
        [*trained.about.notes, f"Saved to {run.folder}. Try it on a test case:\n  {command}"]
    )


@app.command()
def evaluate(
    model: ModelName,
    dataset: OptionalDataset = None,
    data_dir: DataDir = None,
    group: Group = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score a saved model: on its own test part, or on all of some other data."""
    loaded = cbmzoo.load(model, device=device)
    data = None
    if dataset or data_dir or group:
        data = cbmzoo.Data(dataset or loaded.config.data.name, data_dir, group)
    result = cbmzoo.evaluate(loaded, data)
    if as_json:
        show.as_json(result)
    else:
        show.scores(f"{loaded.config.method.name} on {result['dataset']}", result["test"])
    show.messages(result["notes"])


@app.command()
def predict(
    model: ModelName,
    images: Annotated[list[str], Argument(metavar="IMAGE...", help="Image files.")],
    correct: Annotated[
        list[str] | None,
        Option(metavar="CONCEPT=STATE", help="Set a concept to its true state, in every image."),
    ] = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Predict the concepts and the diagnosis of images."""
    loaded = cbmzoo.load(model, device=device)
    predictions = loaded.predict(images, parse_corrections(correct or [], loaded.schema.names))
    if as_json:
        show.as_json([asdict(prediction) for prediction in predictions])
    else:
        for prediction in predictions:
            show.prediction(prediction)


@data_app.command()
def fetch(
    name: Annotated[str, Argument(help="See `cbmzoo list datasets`.")],
    data_dir: DataDir = None,
    url: Annotated[str | None, Option(help="Download from this mirror instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """Download or generate a dataset, and print its folder. Files already there are kept."""
    folder = cbmzoo.fetch(name, data_dir, url=url)
    if as_json:
        show.as_json({"name": name, "folder": str(folder)})
    else:
        print(folder)
