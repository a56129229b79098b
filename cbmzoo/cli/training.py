"""The commands that train."""

import shlex
from os import PathLike
from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option, Typer

import cbmzoo
from cbmzoo._helpers.launch import is_first_process
from cbmzoo._helpers.options import parse_options
from cbmzoo._helpers.text import counted, decimal
from cbmzoo.cli import flags, show
from cbmzoo.data.choice import Data
from cbmzoo.reports import stress_report
from cbmzoo.reports.comparison_tables import main_tables
from cbmzoo.reports.in_brief import in_brief
from cbmzoo.reports.text_table import TextTable

app = Typer()
with_training_flags = flags.with_flags(data=flags.data_flags, options=flags.set_flag)
Method = Annotated[str, Argument(help="One of `cbmzoo list methods`.")]


class TrainFlags(flags.TrainingFlags, flags.ThresholdFlags, total=False):
    fold: Annotated[int, Option(help="The fold to test on, 0 to 4. Default: 0.")]
    final: Annotated[
        bool, Option("--final", help="Train on every case, and score by cross-validation.")
    ]
    out: flags.RunFolder
    overwrite: flags.OverwriteRun
    resume: flags.Resume
    devices: flags.Devices


@app.command()
@with_training_flags
def train(
    method: Method, data: Data, as_json: flags.AsJson = False, **arguments: Unpack[TrainFlags]
) -> None:
    """Train a model, score it on held-out cases, and save it."""
    try:
        run = cbmzoo.train(method, data, **arguments)
    except KeyboardInterrupt:
        show.messages(["Interrupted. To continue, run the same command with --resume."])
        raise
    if not is_first_process():
        return
    show.run(run, in_json=as_json)
    if (test := run.split.test).images:
        views, conditions = test.inputs.views[0], run.model.config.conditions
        words = [str(view.image or "-") for view in views]
        is_unmasked = conditions is not None and "plain" in (conditions.fitted[0].images or ())
        if not is_unmasked and all(isinstance(view.region, PathLike) for view in views):
            words += [f"--mask={view.region}" for view in views]
        given = test.inputs.given
        words += [f"--given={name}={cells[0]}" for name, cells in given.items() if cells[0]]
        command = shlex.join(["cbmzoo", "predict", str(run.folder), *words])
        show.messages([f"Try it on a test case:\n  {command}"])


class ReportFlags(flags.TrainingFlags, flags.ThresholdFlags, total=False):
    repeats: Annotated[int, Option(help="Folds, or seeds on an official split. Default: 5.")]
    out: Annotated[Path, Option(help="The folder of the report. Default: in runs/.")]
    allow_rare: flags.AllowRare


class CompareFlags(ReportFlags, flags.ScoringFlags, flags.InterventionFlags, total=False):
    overwrite: Annotated[bool, Option("--overwrite", help="Train finished runs again.")]
    devices: flags.Devices


@app.command()
@with_training_flags
def compare(
    data: Data,
    methods: Annotated[
        list[str] | None,
        Argument(help="Methods, or variants as in coop:orthogonality_weight=1. Default: five."),
    ] = None,
    withhold: flags.Withhold = None,
    as_json: flags.AsJson = False,
    **arguments: Unpack[CompareFlags],
) -> None:
    """Compare methods on the same splits, and write a report. Run it again to resume."""
    comparison = cbmzoo.compare(methods, data, withhold=flags.split_names(withhold), **arguments)
    if not is_first_process():
        return
    results, folder = comparison.results, comparison.folder
    if as_json:
        show.as_json(results | {"folder": folder})
    else:
        show.cautions(results.cautions)
        show.tables(*main_tables(results))
        show.lines(in_brief(results))
    show.messages([*results.about["notes"], f"The report is {folder / 'report.html'}."])
    if failures := [f"{method} failed: {cause}" for method, cause in comparison.failures.items()]:
        raise cbmzoo.CbmzooError("\n".join(failures))


@app.command()
@with_training_flags
def stress(
    data: Data,
    methods: Annotated[
        list[str] | None, Argument(help="As in `compare`. Default: standard, cbm and coop.")
    ] = None,
    test: Annotated[list[str] | None, Option(help="See `cbmzoo list tests`. Default: all.")] = None,
    as_json: flags.AsJson = False,
    **arguments: Unpack[ReportFlags],
) -> None:
    """Compare methods with fewer concepts, worse images or a shortcut. Run it again to resume."""
    report = cbmzoo.stress(methods, data, tests=flags.split_names(test), **arguments)
    results = report.results
    if as_json:
        show.as_json(results | {"folder": report.folder})
    else:
        show.cautions(results.cautions)
        show.tables(*stress_report.tables(results))
        show.lines([stress_report.protocol(results), *stress_report.in_brief(results)])
    show.messages([f"The report is {report.folder / 'report.html'}."])


class TuneFlags(flags.TrainingFlags, total=False):
    trials: Annotated[int, Option(help="How many trials, counting earlier ones. Default: 20.")]
    score: Annotated[str, Option(help="What to maximise. Default: auroc if binary, else accuracy.")]
    fold: Annotated[int, Option(help="The fold whose test cases stay unused, 0 to 4. Default: 0.")]
    overwrite: Annotated[bool, Option("--overwrite", help="Discard the earlier trials.")]


@app.command()
@with_training_flags
def tune(
    method: Method,
    data: Data,
    out: Annotated[Path, Option(metavar="RECIPE.toml", help="The recipe to write.")],
    search: Annotated[
        list[str] | None, flags.option("Search these values instead of the usual.", "KEY=[A,B]")
    ] = None,
    as_json: flags.AsJson = False,
    **arguments: Unpack[TuneFlags],
) -> None:
    """Tune a method's options without the test cases, and write a recipe. Run again to resume."""
    tuned = cbmzoo.tune(method, data, out, search=parse_options(search or []), **arguments)
    if as_json:
        show.as_json(tuned)
    else:
        before, after = decimal(tuned.before), decimal(tuned.after)
        note = (
            f"Its validation {tuned.score} is {after}, against {before} before tuning. The best of "
            "many trials is optimistic: only the test cases can tell whether it is better."
        )
        if tuned.after == tuned.before:
            note = f"No trial beat the untuned recipe, whose validation {tuned.score} is {after}."
        rows = [[key, str(value)] for key, value in tuned.options.items()]
        title = f"The best of {counted(tuned.trials, 'trial')}"
        show.tables(TextTable(title, ["Option", "Value"], rows, note))
    show.messages([f"Train with --recipe {shlex.quote(str(tuned.recipe))}, on the same fold."])
