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
from cbmzoo.errors import NoMapsError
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
    maps: Annotated[
        bool, Option("--maps", help="Also check the heat maps, on at most 100 cases.")
    ] = False,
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
        maps=maps,
        out=out,
        overwrite=overwrite,
    )
    method = loaded.config.method.name
    if as_json:
        show.as_json(result)
    else:
        show.scores(f"{method} on {result.title}", result.test)
        show.tables(*(table for table in score_tables.reader(result.reader) if table.rows))
        show.tables(*[score_tables.maps(result.maps)] if result.maps else [])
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
    blank: Annotated[
        str | None,
        Option(metavar="absent|unknown", help="What a blank means in a given column of ticks."),
    ] = None,
    unknown: Annotated[
        list[str] | None, Option(metavar="A,B", help="More cells of a table that mean unknown.")
    ] = None,
    embeddings: flags.Embeddings = None,
    correct: flags.Correct = None,
    out: flags.CaseTable = None,
    overwrite: flags.Overwrite = False,
    bits: flags.Bits = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Predict the concepts and the diagnosis of images. A correction applies to each."""
    table = Data(dataset, data_dir, image=image, sheet=sheet, blank=blank, embeddings=embeddings)
    table = replace(table, unknown=flags.listed(unknown) or None)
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
    maps: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Also write every heat map as an array.")
    ] = None,
    similar: Annotated[
        int, Option(metavar="N", min=0, help="List the N most similar training cases.")
    ] = 0,
    overwrite: flags.Overwrite = False,
    bits: flags.Bits = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Show what each concept does to one case's diagnosis; or, with none, what the model learnt."""
    loaded = cbmzoo.load(model, device=device, bits=bits)
    corrections, told = (
        flags.parse_corrections(correct, loaded.schema.names),
        flags.parse_given(given),
    )
    case, masks = images[0] if images and not images[1:] else images or None, mask or None
    result = cbmzoo.explain(loaded, case, corrections, mask=masks, given=told)
    if isinstance(result, cbmzoo.Learnt):
        if maps or similar:
            raise cbmzoo.CbmzooError("--maps and --similar are about a case. Give its image.")
        picture = cbmzoo.draw_effects(result, out, overwrite=overwrite)
        if as_json:
            show.as_json(result | {"picture": str(picture)})
        else:
            show.tables(effects_table(result, "What the model has learnt", "--json"))
        show.messages([*loaded.about_concepts, f"The picture is {picture}."])
        return
    if maps:
        check_output(maps, [".npz"], overwrite=overwrite)
    alike = cbmzoo.similar_cases(loaded, case, similar, mask=masks) if similar else []
    heat, notes = None, loaded.notes
    try:
        heat = cbmzoo.heat_maps(loaded, case, mask=masks, given=told)
    except NoMapsError as error:
        if maps:
            raise
        notes += [str(error)] * loaded.reads_images
    shown = case if loaded.reads_images else None
    picture = cbmzoo.draw_explanation(
        result, shown, out, model=loaded, mask=masks, maps=heat, overwrite=overwrite
    )
    if heat and maps:
        notes.append(f"The maps are in {heat.save(maps, overwrite=overwrite)}.")
    checks = {n: heat.check(n) for n in (heat.answers if maps else heat.checked)} if heat else {}
    if as_json:
        more = {"maps": {n: asdict(c) for n, c in checks.items()}, "similar": [*map(asdict, alike)]}
        show.as_json(asdict(result) | more | {"picture": str(picture)})
    else:
        show.explanation(result, checks, alike)
    show.messages([*notes, f"The picture is {picture}."])
