"""The commands that use a saved model."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import cbmzoo
from cbmzoo._helpers.folders import PICTURE_SUFFIXES, check_output
from cbmzoo.cli import flags, show
from cbmzoo.data.choice import Data
from cbmzoo.reports import score_tables
from cbmzoo.reports.effect_tables import effects_table

app = typer.Typer()


@app.command()
@flags.with_flags(data=flags.data_flags)
def evaluate(
    model: flags.ModelName,
    data: Data,
    other_people: flags.OtherPeople = None,
    by: flags.By = None,
    positive: flags.Positive = None,
    reader: flags.Reader = None,
    out: flags.CaseTable = None,
    curves: Annotated[
        Path | None, Option(help="Draw the ROC curve and the others in this .png, .pdf or .svg.")
    ] = None,
    overwrite: flags.Overwrite = False,
    bits: flags.Bits = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Score a saved model: on its own test part, or on other data that is new to it."""
    if curves:
        check_output(curves, PICTURE_SUFFIXES, overwrite=overwrite)
    loaded = cbmzoo.load(model, device=device, bits=bits)
    data = replace(data, other_people=other_people)
    result = cbmzoo.evaluate(
        loaded,
        data,
        by=flags.listed(by),
        positive=positive,
        reader=reader,
        out=out,
        overwrite=overwrite,
    )
    method = loaded.config.method.name
    if as_json:
        show.as_json(result)
    else:
        show.scores(f"{method} on {result.title}", result.test)
        show.tables(*(table for table in score_tables.reader(result.reader) if table.rows))
        for column, own in result.subgroups.items():
            show.tables(*score_tables.subgroups(column, {method: own}))
    if curves:
        cbmzoo.draw_curves(result, curves, overwrite=overwrite)
    show.messages([*result.notes, *([f"The table is {out}."] if out else [])])


@app.command()
@flags.with_flags(data=flags.data_flags)
def intervene(
    model: flags.ModelName,
    data: Data,
    other_people: flags.OtherPeople = None,
    policy: Annotated[
        list[str] | None, Option(help="See `cbmzoo list policies`. Default: random.")
    ] = None,
    withhold: flags.Withhold = None,
    error_rate: flags.ErrorRate = 0.0,
    orders: flags.Orders = 10,
    seed: Annotated[int, Option(help="Seeds the orders and the errors.")] = 0,
    out: Annotated[Path | None, Option(help="Draw the curves in this .png, .pdf or .svg.")] = None,
    overwrite: flags.Overwrite = False,
    bits: flags.Bits = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Measure accuracy against the number of corrected concepts."""
    if out:
        check_output(out, PICTURE_SUFFIXES, overwrite=overwrite)
    loaded = cbmzoo.load(model, device=device, bits=bits)
    result = cbmzoo.intervene(
        loaded,
        replace(data, other_people=other_people),
        policies=flags.listed(policy),
        withhold=flags.listed(withhold, loaded.schema.names),
        error_rate=error_rate,
        orders=orders,
        seed=seed,
    )
    if as_json:
        show.as_json(result)
    else:
        show.curves(result)
    if out:
        cbmzoo.draw_curves(result, out, overwrite=overwrite)
    show.messages(result.notes)


@app.command()
def predict(
    model: flags.ModelName,
    images: Annotated[
        list[str] | None, Argument(metavar="[IMAGE|FOLDER]...", help="Image files, or folders.")
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="TABLE", help="A table that names the images, in their place.")
    ] = None,
    image: Annotated[
        str | None, Option(metavar="COLUMN", help="Its column of images. Default: the model's.")
    ] = None,
    mask: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Each image's mask, or - for none. With a table: its column."),
    ] = None,
    given: flags.Given = None,
    data_dir: flags.DataDir = None,
    sheet: flags.SheetName = None,
    embeddings: flags.Embeddings = None,
    correct: flags.Correct = None,
    out: flags.CaseTable = None,
    overwrite: flags.Overwrite = False,
    bits: flags.Bits = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Predict the concepts and the diagnosis of images. A correction applies to each."""
    table = Data(dataset, data_dir, image=image, sheet=sheet, embeddings=embeddings)
    if bool(images) == bool(table.chosen):
        raise cbmzoo.CbmzooError("Give either images and folders, or --dataset or --embeddings.")
    loaded = cbmzoo.load(model, device=device, bits=bits)
    corrections = flags.parse_corrections(correct, loaded.schema.names)
    done = cbmzoo.predict(
        loaded,
        images or replace(table, mask=flags.listed(mask) or None),
        corrections,
        mask=mask if images and mask else None,
        given=flags.parse_given(given),
        out=out,
        overwrite=overwrite,
    )
    if as_json:
        show.as_json_list(map(asdict, done))
    elif out:
        show.diagnoses(done)
    else:
        show.predictions(done, loaded.unreliable_concepts)
    problems = [
        f"Cannot use {done.names[row] or f'case {row + 1}'}: {why}"
        for row, why in done.errors.items()
    ]
    if len(problems) == len(done):
        raise cbmzoo.CbmzooError(show.shortened_list(problems))
    show.messages([show.shortened_list(problems)] if problems else [])
    show.messages(loaded.notes)
    show.messages([f"The table is {out}."] if out else [])


@app.command()
def explain(
    model: flags.ModelName,
    images: Annotated[
        list[str] | None,
        Argument(
            metavar="[IMAGE]...", help="One case's image or images, or a file with its embedding."
        ),
    ] = None,
    mask: Annotated[
        list[str] | None, Option(metavar="FILE", help="Each image's mask, or - for none.")
    ] = None,
    given: flags.Given = None,
    correct: flags.Correct = None,
    out: Annotated[
        Path | None, Option(help="A .png, .pdf or .svg. Default: a new explanation.png here.")
    ] = None,
    overwrite: flags.Overwrite = False,
    bits: flags.Bits = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Show what each concept does to one case's diagnosis; or, with none, what the model learnt."""
    loaded = cbmzoo.load(model, device=device, bits=bits)
    corrections, masks = flags.parse_corrections(correct, loaded.schema.names), mask or None
    case = images[0] if images and not images[1:] else images or None
    result = cbmzoo.explain(loaded, case, corrections, mask=masks, given=flags.parse_given(given))
    if isinstance(result, cbmzoo.Learnt):
        picture = cbmzoo.draw_effects(result, out, overwrite=overwrite)
    else:
        shown = case if loaded.reads_images else None
        picture = cbmzoo.draw_explanation(
            result, shown, out, model=loaded, mask=masks, overwrite=overwrite
        )
    if as_json:
        facts = result if isinstance(result, cbmzoo.Learnt) else asdict(result)
        show.as_json(facts | {"picture": str(picture)})
    elif isinstance(result, cbmzoo.Learnt):
        show.tables(effects_table(result, "What the model has learnt", "--json"))
    else:
        show.explanation(result)
    show.messages([*(loaded.notes if case else ()), f"The picture is {picture}."])


@app.command()
@flags.with_flags(data=flags.data_flags)
def serve(
    model: flags.ModelName,
    data: Data,
    other_people: flags.OtherPeople = None,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="Default: 7860, or the next.")
    ] = None,
    review: Annotated[
        Path | None, Option(help="Where corrections are kept. Default: a folder in reviews/.")
    ] = None,
    bits: flags.Bits = None,
    device: flags.Device = "auto",
) -> None:
    """Open a page on this machine, where a clinician checks and corrects the concepts."""
    data = replace(data, other_people=other_people)
    cbmzoo.serve(model, data, port=port, review=review, device=device, bits=bits)
