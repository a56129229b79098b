"""Flags that several commands share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cbmzoo._helpers.options import parse_options
from cbmzoo.data.choice import Data, single_label
from cbmzoo.errors import CbmzooError, fold

Command = Callable[..., None]


def with_flags(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Gives a command the flags of each function in `groups`, and passes it what they return."""
    flags = {name: inspect.signature(build).parameters for name, build in groups.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            built = {n: groups[n](**{flag: given.pop(flag) for flag in flags[n]}) for n in groups}
            command(**given, **built)

        own = [p for p in inspect.signature(command).parameters.values() if p.name not in groups]
        every = [*own, *(flag for group in flags.values() for flag in group.values())]
        signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in every])
        run.__dict__["__signature__"] = signature
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in every}
        return run

    return decorate


def _data(text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel="Data")


def _training(text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel="Training")


ModelName = Annotated[
    str,
    Argument(metavar="MODEL", help="A folder, a published model, or a Hub id (owner/name@rev)."),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON value instead of tables.")]
By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Also score each value of this column.")
]
Positive = Annotated[
    str | None,
    Option(metavar="CLASS", help="The class that sensitivity and specificity are about."),
]
Reader = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Compare with a reader's own answers, such as BI-RADS; or none."),
]
Correct = Annotated[
    list[str] | None, Option(metavar="CONCEPT=STATE", help="Set a concept to its true state.")
]
Given = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="Tell the model an input, as in age=54.")
]
Withhold = Annotated[
    list[str] | None, Option(metavar="CONCEPT", help="Never correct this concept.")
]
ErrorRate = Annotated[float, Option(help="The share of corrections that are wrong, from 0 to 1.")]
Orders = Annotated[int, Option(help="Random orders of correction for each case.")]
Bits = Annotated[
    int | None, Option(help="The depth of 16-bit files whose header gives none, from 8 to 16.")
]
OtherPeople = Annotated[
    bool | None,
    _data("Whom ids stand for that the model was trained on.", "--other-people/--same-people"),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the files that it writes.")]
RunFolder = Annotated[Path | None, Option(help="The run folder. Default: a new one in runs/.")]
OverwriteRun = Annotated[bool, Option("--overwrite", help="Replace the run in --out.")]
Resume = Annotated[bool, Option("--resume", help="Go on with an interrupted run.")]
SheetName = Annotated[str | None, _data("The sheet of a workbook.")]
Embeddings = Annotated[
    Path | None, _data("Features in place of images: a .npy, or a table with ids.", metavar="FILE")
]
CaseTable = Annotated[
    Path | None, Option("--out", help="Write a row for each case into this .csv or .xlsx.")
]
DataDir = Annotated[
    Path | None,
    _data("A table's images, or a listed dataset (default: $CBMZOO_DATA/NAME, else the cache)."),
]


def data_flags(
    dataset: Annotated[
        str | None, _data("A listed dataset, a table (.csv, .xlsx, .xls, .ods), or a .toml.")
    ] = None,
    data_dir: DataDir = None,
    image: Annotated[
        str | None, _data("A table's column of image files, or several.", metavar="COLUMN[,...]")
    ] = None,
    mask: Annotated[
        str | None, _data("The column of the lesions' masks, or none.", metavar="COLUMN[,...]")
    ] = None,
    # A list, so that a second --label is refused rather than replacing the first.
    label: Annotated[
        list[str] | None, _data("A table's column of diagnoses.", metavar="COLUMN")
    ] = None,
    concepts: Annotated[
        list[str] | None, _data("A table's columns of concepts.", metavar="A,B,C")
    ] = None,
    given: Annotated[
        list[str] | None, _data("Columns that the model is told, such as the age.", metavar="A,B")
    ] = None,
    group: Annotated[
        str | None,
        _data(
            "Never split this column's values apart. Or: folder, filename, none.", metavar="COLUMN"
        ),
    ] = None,
    split: Annotated[
        str | None, _data("The column of an official split, or none to draw one.", metavar="COLUMN")
    ] = None,
    blank: Annotated[
        str | None, _data("What a blank means in a column of ticks.", metavar="absent|unknown")
    ] = None,
    unknown: Annotated[
        list[str] | None, _data("Cells that mean 'not known', as in 999,-9.", metavar="A,B")
    ] = None,
    keep: Annotated[
        list[str] | None,
        _data("A real value or class that looks like a code or a list.", metavar="CELL"),
    ] = None,
    sheet: SheetName = None,
    embeddings: Embeddings = None,
    skip_unusable: Annotated[
        bool, _data("Go on without cases that lack an image, label or group.", "--skip-unusable")
    ] = False,
) -> Data:
    columns = listed(concepts) if concepts else None
    return Data(
        dataset,
        data_dir,
        group,
        image,
        single_label(label or None),
        columns,
        sheet,
        skip_unusable,
        split,
        blank,
        None,
        embeddings,
        mask,
        listed(given) or None,
        listed(unknown) or None,
        keep or None,
    )


def training_flags(
    recipe: Annotated[
        str | None, _training("A name or a TOML file. Default: the dataset's.")
    ] = None,
    backbone: Annotated[
        str | None,
        _training("A timm or listed name, hf-hub:OWNER/NAME, a timm folder or a .safetensors."),
    ] = None,
    finetune: Annotated[
        bool | None, _training("Train the backbone too, or not.", "--finetune/--frozen")
    ] = None,
    epochs: Annotated[int | None, _training("Passes over the training part.")] = None,
    changes: Annotated[
        list[str] | None, _training("Change one option.", "--set", metavar="KEY=VALUE")
    ] = None,
    positive: Positive = None,
    sensitivity: Annotated[
        float | None, Option(metavar="P", help="Choose a threshold that finds this share, as 0.9.")
    ] = None,
    specificity: Annotated[
        float | None, Option(metavar="P", help="Or one that clears this share of the other cases.")
    ] = None,
    seed: Annotated[int, _training("Seeds the weights and the training.")] = 0,
    split_seed: Annotated[int, _training("Seeds the five folds.")] = 0,
    limit: Annotated[int | None, _training("Use about this many cases, for a trial.")] = None,
    device: Annotated[str, _training("auto, cpu, cuda or mps.")] = "auto",
    devices: Annotated[int | None, _training("Processes to train with, one for each GPU.")] = None,
) -> dict[str, Any]:
    arguments = dict(locals())
    return {"options": parse_options(arguments.pop("changes") or []), **arguments}


def listed(values: Sequence[str] | None, whole: Sequence[str] = ()) -> list[str]:
    """The names in a repeated or comma-separated flag. Names in `whole` keep their commas."""
    cut = ([value] if value in whole else value.split(",") for value in values or ())
    return [name.strip() for names in cut for name in names if name.strip()]


def _parse_pairs(pairs: Sequence[str], concepts: Sequence[str], usage: str) -> dict[str, str]:
    """Cuts each CONCEPT=STATE after a concept's name, since both may hold an equals sign."""
    names = set(map(fold, concepts))
    corrections: dict[str, str] = {}
    for pair in pairs:
        cuts = [i for i, character in enumerate(pair) if character == "="]
        if not cuts:
            raise CbmzooError(f"{usage}, not '{pair}'.")
        cut = next((i for i in reversed(cuts) if fold(pair[:i]) in names), cuts[0])
        name, state = pair[:cut].strip(), pair[cut + 1 :].strip()
        if corrections.setdefault(name, state) != state:
            raise CbmzooError(f"'{name}' is named twice. Give it one value.")
    return corrections


def parse_corrections(pairs: Sequence[str] | None, concepts: Sequence[str]) -> dict[str, str]:
    return _parse_pairs(pairs or [], concepts, "--correct takes CONCEPT=STATE")


def parse_given(pairs: Sequence[str] | None) -> dict[str, str]:
    return _parse_pairs(pairs or [], [], "--given takes NAME=VALUE")
