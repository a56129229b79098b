"""The commands that train."""

import shlex
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import cbmzoo
from cbmzoo._helpers.launch import is_first_process
from cbmzoo._helpers.options import parse_options
from cbmzoo._helpers.text import counted, decimal
from cbmzoo.cli import flags, show
from cbmzoo.cli.sharing import AllowRare
from cbmzoo.data.choice import Data
from cbmzoo.reports import comparison_tables as tables
from cbmzoo.reports import stress_report
from cbmzoo.reports.in_brief import in_brief
from cbmzoo.reports.text_table import TextTable

app = typer.Typer()


@app.command()
@flags.with_flags(data=flags.data_flags, shared=flags.training_flags)
def train(
    method: Annotated[str, Argument(help="See `cbmzoo list methods`.")],
    data: Data,
    shared: dict[str, Any],
    fold: Annotated[int, Option(help="The fold to test on, 0 to 4.")] = 0,
    final: Annotated[
        bool, Option("--final", help="Learn from every case, with scores from five folds.")
    ] = False,
    out: flags.RunFolder = None,
    overwrite: flags.OverwriteRun = False,
    resume: flags.Resume = False,
    as_json: flags.AsJson = False,
) -> None:
    """Train a method, score it on held-out cases, and save it."""
    try:
        run = cbmzoo.train(
            method,
            data,
            **shared,
            fold=fold,
            final=final,
            out=out,
            overwrite=overwrite,
            resume=resume,
        )
    except KeyboardInterrupt:
        show.messages(["Interrupted. To go on, give the same command with --resume."])
        raise
    if not is_first_process():
        return
    show.run(run, in_json=as_json)
    if (test := run.split.test).images:
        views = test.inputs.views[0]
        words = [str(image or "-") for image, _ in views]
        fullest = run.model.config.conditions and run.model.config.conditions.fitted[0].images
        if "plain" not in (fullest or ()) and all(isinstance(r, PathLike) for _, r in views):
            words += [f"--mask={region}" for _, region in views]
        words += [
            f"--given={name}={cells[0]}" for name, cells in test.inputs.given.items() if cells[0]
        ]
        command = shlex.join(["cbmzoo", "predict", str(run.folder), *words])
        show.messages([f"Try it on a test case:\n  {command}"])


@app.command()
@flags.with_flags(data=flags.data_flags, shared=flags.training_flags)
def compare(
    data: Data,
    shared: dict[str, Any],
    methods: Annotated[
        list[str] | None,
        Argument(help="Methods, or variants as in coop:orthogonality_weight=1. Default: five."),
    ] = None,
    repeats: Annotated[int, Option(help="Folds, or seeds on an official split.")] = 5,
    by: flags.By = None,
    reader: flags.Reader = None,
    policy: Annotated[list[str] | None, Option(help="Add this policy's curves.")] = None,
    withhold: flags.Withhold = None,
    error_rate: flags.ErrorRate = 0.0,
    orders: flags.Orders = 2,
    out: Annotated[Path | None, Option(help="The folder of the report. Default: in runs/.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Train finished runs again.")] = False,
    allow_rare: AllowRare = False,
    _resume: Annotated[
        bool, Option("--resume", help="Does nothing: compare always resumes.")
    ] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Compare methods on shared splits, and write a report. A rerun skips finished runs."""
    done = cbmzoo.compare(
        methods,
        data,
        **shared,
        repeats=repeats,
        by=flags.listed(by),
        reader=reader,
        policies=flags.listed(policy),
        withhold=flags.listed(withhold),
        error_rate=error_rate,
        orders=orders,
        out=out,
        overwrite=overwrite,
        allow_rare=allow_rare,
    )
    if not is_first_process():
        return
    if as_json:
        show.as_json(done.results | {"folder": str(done.folder)})
    else:
        show.cautions(done.results.cautions)
        show.tables(*tables.main_tables(done.results))
        show.lines(in_brief(done.results))
    show.messages([*done.results.about["notes"], f"The report is {done.folder / 'report.html'}."])
    if done.failures:
        raise cbmzoo.CbmzooError(
            "\n".join(f"{m} failed: {why}" for m, why in done.failures.items())
        )


@app.command()
@flags.with_flags(data=flags.data_flags, shared=flags.training_flags)
def stress(
    data: Data,
    shared: dict[str, Any],
    methods: Annotated[
        list[str] | None, Argument(help="As in `compare`. Default: standard, cbm and coop.")
    ] = None,
    test: Annotated[list[str] | None, Option(help="See `cbmzoo list tests`. Default: all.")] = None,
    repeats: Annotated[int, Option(help="Folds, or seeds on an official split.")] = 5,
    out: Annotated[Path | None, Option(help="The folder of the report. Default: in runs/.")] = None,
    allow_rare: AllowRare = False,
    as_json: flags.AsJson = False,
) -> None:
    """Compare methods with fewer concepts, worse images and a shortcut. A rerun resumes."""
    shared = _without(shared, "stress", "devices")
    done = cbmzoo.stress(
        methods,
        data,
        **shared,
        tests=flags.listed(test),
        repeats=repeats,
        out=out,
        allow_rare=allow_rare,
    )
    if as_json:
        show.as_json(done.results | {"folder": str(done.folder)})
    else:
        show.cautions(done.results.cautions)
        show.tables(*stress_report.tables(done.results))
        show.lines([stress_report.protocol(done.results), *stress_report.in_brief(done.results)])
    show.messages([f"The report is {done.folder / 'report.html'}."])


@app.command()
@flags.with_flags(data=flags.data_flags, shared=flags.training_flags)
def tune(
    method: Annotated[str, Argument(help="See `cbmzoo list methods`.")],
    data: Data,
    shared: dict[str, Any],
    out: Annotated[Path, Option(metavar="RECIPE.toml", help="The recipe to write.")],
    trials: Annotated[int, Option(help="How many to have made in all.")] = 20,
    score: Annotated[
        str | None, Option(help="What to maximise. Default: auroc of two classes, else accuracy.")
    ] = None,
    search: Annotated[
        list[str] | None, Option(metavar="KEY=[A,B]", help="Try these, and not the usual options.")
    ] = None,
    fold: Annotated[int, Option(help="The fold whose test part is left alone, 0 to 4.")] = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Start afresh.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Search a method's options without the test part, and write a recipe. A rerun resumes."""
    done = cbmzoo.tune(
        method,
        data,
        out,
        **_without(shared, "tune", "devices", "positive", "sensitivity", "specificity"),
        trials=trials,
        score=score,
        search=parse_options(search or []),
        fold=fold,
        overwrite=overwrite,
    )
    if as_json:
        show.as_json(asdict(done) | {"recipe": str(done.recipe)})
    else:
        title = f"The best of {counted(done.trials, 'trial')}"
        note = (
            f"Its held-out {done.score} is {decimal(done.after)}, against {decimal(done.before)} "
            "before. The best of many flatters: only the test part can tell whether it is better."
        )
        if done.after == done.before:
            note = f"No trial beat the recipe's own held-out {done.score}, {decimal(done.after)}."
        rows = [[key, str(value)] for key, value in done.options.items()]
        show.tables(TextTable(title, ["Option", "Value"], rows, note))
    show.messages([f"Train with --recipe {shlex.quote(str(done.recipe))}, on the same fold."])


def _without(shared: dict[str, Any], command: str, *names: str) -> dict[str, Any]:
    for name in names:
        if shared.pop(name) is not None:
            raise cbmzoo.CbmzooError(f"`cbmzoo {command}` takes no --{name}. Leave it out.")
    return shared
