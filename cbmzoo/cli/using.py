"""The commands that use a saved model."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option, Typer

import cbmzoo
from cbmzoo._helpers.folders import PICTURE_SUFFIXES, check_output
from cbmzoo.cli import flags, show
from cbmzoo.cli.flags import option
from cbmzoo.data.choice import Data
from cbmzoo.errors import NoMapsError
from cbmzoo.reports import score_tables
from cbmzoo.reports.effect_tables import effects_table

app = Typer()
Correct = Annotated[list[str] | None, option("Set a concept to its true state.", "CONCEPT=STATE")]
Given = Annotated[list[str] | None, option("A clinical input, as in age=54.", "NAME=VALUE")]
CaseTable = Annotated[Path | None, Option(help="Write a row for each case to this .csv or .xlsx.")]
Curves = Annotated[Path | None, Option(help="Draw the curves in this .png, .pdf or .svg.")]


class EvaluateFlags(flags.ScoringFlags, total=False):
    positive: flags.Positive
    maps: Annotated[bool, Option("--maps", help="Also check the heat maps, on at most 100 cases.")]


@app.command()
@flags.with_flags(data=flags.data_flags)
def evaluate(
    model: flags.ModelName,
    data: Data,
    other_people: flags.OtherPeople = None,
    out: CaseTable = None,
    curves: Curves = None,
    overwrite: flags.Overwrite = False,
    bits: flags.Bits = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
    **arguments: Unpack[EvaluateFlags],
) -> None:
    """Score a saved model on its test cases or on new data, with ROC and other curves."""
    if curves:
        check_output(curves, PICTURE_SUFFIXES, overwrite=overwrite)
    loaded = cbmzoo.load(model, device=device, bits=bits)
    data = replace(data, other_people=other_people)
    result = cbmzoo.evaluate(loaded, data, out=out, overwrite=overwrite, **arguments)
    method = loaded.config.method.name
    if as_json:
        show.as_json(result)
    else:
        show.scores(f"{method} on {result.title}", result.test)
        show.tables(*score_tables.reader(result.reader), *score_tables.maps(result.maps))
        for column, subgroups in result.subgroups.items():
            show.tables(*score_tables.subgroups(column, {method: subgroups}))
    if curves:
        cbmzoo.draw_curves(result, curves, overwrite=overwrite)
    show.messages(result.notes)
    if out:
        show.messages([f"The table is {out}."])


@app.command()
@flags.with_flags(data=flags.data_flags)
def intervene(
    model: flags.ModelName,
    data: Data,
    other_people: flags.OtherPeople = None,
    withhold: flags.Withhold = None,
    seed: Annotated[int, Option(help="The random seed of the orders and the errors.")] = 0,
    out: Curves = None,
    overwrite: flags.Overwrite = False,
    bits: flags.Bits = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
    **arguments: Unpack[flags.InterventionFlags],
) -> None:
    """Measure how accuracy changes as concepts are corrected, by default in random order."""
    if out:
        check_output(out, PICTURE_SUFFIXES, overwrite=overwrite)
    loaded = cbmzoo.load(model, device=device, bits=bits)
    data = replace(data, other_people=other_people)
    withheld = flags.split_names(withhold, loaded.schema.names)
    result = cbmzoo.intervene(loaded, data, withhold=withheld, seed=seed, **arguments)
    show.json_or(show.curves, result, in_json=as_json)
    if out:
        cbmzoo.draw_curves(result, out, overwrite=overwrite)
    show.messages(result.notes)


def _table_flags(
    dataset: Annotated[str | None, option("A table that lists the images.", "TABLE")] = None,
    **choices: Unpack[flags.TableFlags],
) -> Data:
    return Data(dataset, **choices)


@app.command()
@flags.with_flags(table=_table_flags)
def predict(
    model: flags.ModelName,
    table: Data,
    images: Annotated[
        list[str] | None, Argument(metavar="[IMAGE|FOLDER]...", help="Image files, or folders.")
    ] = None,
    mask: Annotated[
        list[str] | None, option("Each image's mask (- for none), or a table's column.", "FILE")
    ] = None,
    given: Given = None,
    correct: Correct = None,
    out: CaseTable = None,
    overwrite: flags.Overwrite = False,
    bits: flags.Bits = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Predict the concepts and the diagnosis of images. A correction applies to every image."""
    if bool(images) == bool(table.chosen):
        raise cbmzoo.CbmzooError("Give either images and folders, or --dataset or --embeddings.")
    loaded = cbmzoo.load(model, device=device, bits=bits)
    predictions = cbmzoo.predict(
        loaded,
        images or replace(table, mask=flags.split_names(mask) or None),
        flags.parse_corrections(correct, loaded.schema.names),
        mask=mask if images else None,
        given=flags.parse_given(given),
        out=out,
        overwrite=overwrite,
    )
    if as_json:
        show.as_json_list(predictions)
    elif out:
        show.diagnosis_counts(predictions)
    else:
        for prediction in predictions:
            if isinstance(prediction, cbmzoo.Prediction):
                show.prediction(prediction, loaded.unreliable_concepts)
    problems = [
        f"Cannot use {predictions.names[row] or f'case {row + 1}'}: {cause}"
        for row, cause in predictions.errors.items()
    ]
    if len(problems) == len(predictions):
        raise cbmzoo.CbmzooError("\n".join(show.first_few(problems)))
    show.messages([*show.first_few(problems), *loaded.notes])
    if out:
        show.messages([f"The table is {out}."])


@app.command()
def explain(
    model: flags.ModelName,
    images: Annotated[
        list[str] | None,
        Argument(metavar="[IMAGE]...", help="One case's images, or a file with its embedding."),
    ] = None,
    mask: Annotated[list[str] | None, option("Each image's mask, or - for none.", "FILE")] = None,
    given: Given = None,
    correct: Correct = None,
    out: Annotated[
        Path | None, Option(help="The .png, .pdf or .svg to draw. Default: a new explanation.png.")
    ] = None,
    maps: Annotated[Path | None, option("Also save every heat map's array.", "FILE.npz")] = None,
    similar: Annotated[int, option("List the N most similar training cases.", "N", min=0)] = 0,
    overwrite: flags.Overwrite = False,
    bits: flags.Bits = None,
    device: flags.Device = "auto",
    as_json: flags.AsJson = False,
) -> None:
    """Show each concept's effect on a case's diagnosis. With no image, show its overall effect."""
    loaded = cbmzoo.load(model, device=device, bits=bits)
    corrections = flags.parse_corrections(correct, loaded.schema.names)
    given_values = flags.parse_given(given)
    case = images[0] if images and len(images) == 1 else images
    result = cbmzoo.explain(loaded, case, corrections, mask=mask, given=given_values)
    if isinstance(result, cbmzoo.Learnt):
        if maps or similar:
            raise cbmzoo.CbmzooError("--maps and --similar are about a case. Give its image.")
        picture = cbmzoo.draw_effects(result, out, overwrite=overwrite)
        if as_json:
            show.as_json(result | {"picture": picture})
        else:
            show.tables(effects_table(result, "What the model has learnt", "--json"))
        show.messages([*loaded.about_concepts, f"The picture is {picture}."])
        return
    if maps:
        check_output(maps, [".npz"], overwrite=overwrite)
    neighbours = cbmzoo.similar_cases(loaded, case, similar, mask=mask) if similar else []
    heat, notes = None, loaded.notes
    try:
        heat = cbmzoo.heat_maps(loaded, case, mask=mask, given=given_values)
    except NoMapsError as error:
        if maps:
            raise
        if loaded.reads_images:
            notes.append(str(error))
    image = case if loaded.reads_images else None
    picture = cbmzoo.draw_explanation(
        result, image, out, model=loaded, mask=mask, maps=heat, overwrite=overwrite
    )
    if heat and maps:
        notes.append(f"The maps are in {heat.save(maps, overwrite=overwrite)}.")
    checks = {n: heat.check(n) for n in (heat.answers if maps else heat.checked)} if heat else {}
    if as_json:
        show.as_json(asdict(result) | {"maps": checks, "similar": neighbours, "picture": picture})
    else:
        show.explanation(result, checks, neighbours)
    show.messages([*notes, f"The picture is {picture}."])
