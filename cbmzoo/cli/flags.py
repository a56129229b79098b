"""Flags that several commands share."""

import functools
from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypedDict, Unpack, get_args, get_type_hints

from typer import Argument, Option

from cbmzoo._helpers.options import parse_options
from cbmzoo.data.choice import Data, single_label
from cbmzoo.errors import CbmzooError, fold_text

Command = Callable[..., None]


def with_flags(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Lets a command take flags that are declared elsewhere, in two ways.

    A parameter that is named in `groups` is replaced by that function's flags, and receives what
    the function returns. `**arguments: Unpack[Flags]` is replaced by one flag for each key of that
    TypedDict. Flags that the user leaves out are not passed on, so the library's defaults apply.
    """
    members = {name: list(_parameters(build)) for name, build in groups.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**parsed: Any) -> None:
            values = {name: value for name, value in parsed.items() if value is not None}
            for name, build in groups.items():
                used = [flag.name for flag in members[name] if flag.name in values]
                values[name] = build(**{flag: values.pop(flag) for flag in used})
            command(**values)

        flags = [flag for p in _parameters(command) for flag in members.get(p.name, [p])]
        run.__dict__["__signature__"] = Signature(flags)
        run.__annotations__ = {flag.name: flag.annotation for flag in flags}
        return run

    return decorate


def _parameters(function: Callable[..., Any]) -> Iterator[Parameter]:
    for parameter in signature(function).parameters.values():
        if parameter.kind is Parameter.VAR_KEYWORD:
            (keys,) = get_args(parameter.annotation)
            for name, hint in get_type_hints(keys, include_extras=True).items():
                yield Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        else:
            yield parameter.replace(kind=Parameter.KEYWORD_ONLY)


def split_names(values: Sequence[str] | None, unsplit: Sequence[str] = ()) -> list[str]:
    """The names in a repeated or comma-separated flag. Names in `unsplit` keep their commas."""
    parts = ([value] if value in unsplit else value.split(",") for value in values or ())
    return [name.strip() for names in parts for name in names if name.strip()]


def option(text: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    """A flag with the help `text`."""
    return Option(*names, help=text, metavar=metavar, **settings)


_names = functools.partial(option, callback=lambda values: split_names(values) or None)
"""A flag that takes several names, as `split_names` reads them."""
_data = functools.partial(option, rich_help_panel="Data")
_data_names = functools.partial(_names, rich_help_panel="Data")
_training = functools.partial(option, rich_help_panel="Training")

ModelName = Annotated[
    str,
    Argument(metavar="MODEL", help="A folder, a published model, or a Hub id (owner/name@rev)."),
]
Device = Annotated[str, Option(help="Where to compute: auto, cpu, cuda or mps.")]
Devices = Annotated[int, _training("How many processes to train with, one for each GPU.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
AllowRare = Annotated[
    bool, Option("--allow-rare", help="Allow sharing values that very few patients have.")
]
Positive = Annotated[str, option("The positive class, for sensitivity and specificity.", "CLASS")]
Withhold = Annotated[list[str] | None, option("Never correct this concept.", "CONCEPT")]
Bits = Annotated[
    int | None, Option(help="The bit depth (8 to 16) of 16-bit images whose header has none.")
]
OtherPeople = Annotated[
    bool | None,
    Option(
        "--other-people/--same-people",
        help="Whether an id that matches a training id is another patient, or the same one.",
        rich_help_panel="Data",
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output files that exist.")]
RunFolder = Annotated[Path | None, Option(help="The run folder. Default: a new one in runs/.")]
OverwriteRun = Annotated[bool, Option("--overwrite", help="Replace the run in --out.")]
Resume = Annotated[bool, Option("--resume", help="Continue an interrupted run.")]
DataDir = Annotated[
    Path | None,
    _data("The folder of a table's images or of a listed dataset. See also $CBMZOO_DATA."),
]


class TableFlags(TypedDict, total=False):
    image: Annotated[str, _data("The column of image files, or several.", "COLUMN[,...]")]
    data_dir: DataDir
    sheet: Annotated[str, _data("Which sheet of a workbook to read.")]
    blank: Annotated[str, _data("What a blank means in a column of ticks.", "absent|unknown")]
    unknown: Annotated[list[str], _data_names("Values that mean 'not known', as in 999,-9.", "A,B")]
    embeddings: Annotated[Path, _data("Features in place of images: a .npy or a table.", "FILE")]


class DataFlags(TableFlags, total=False):
    mask: Annotated[str, _data("The column of lesion masks, or none.", "COLUMN[,...]")]
    given: Annotated[list[str], _data_names("Columns of clinical inputs, such as age.", "A,B")]
    group: Annotated[
        str,
        _data("Patient ids, so that no patient is split. Or: folder, filename, none.", "COLUMN"),
    ]
    split: Annotated[str, _data("The column of an official split, or none to draw one.", "COLUMN")]
    keep: Annotated[list[str], _data("A real value that looks like a code or a list.", "CELL")]
    suggests: Annotated[
        list[str],
        _data("A finding that speaks for a diagnosis; or none.", "CLASS:CONCEPT[=STATE]"),
    ]
    skip_unusable: Annotated[
        bool, _data("Leave out cases that lack an image, label or group.", None, "--skip-unusable")
    ]


def data_flags(
    dataset: Annotated[
        str | None, _data("A listed dataset, a table (.csv, .xlsx, .xls, .ods), or a .toml.")
    ] = None,
    # A list, so that a second --label is refused rather than replacing the first.
    label: Annotated[list[str] | None, _data("The column of diagnoses.", "COLUMN")] = None,
    concepts: Annotated[list[str] | None, _data("The columns of concepts.", "A,B,C")] = None,
    **choices: Unpack[DataFlags],
) -> Data:
    columns = split_names(concepts) if concepts else None
    return Data(dataset, label=single_label(label), concepts=columns, **choices)


def set_flag(
    changes: Annotated[
        list[str] | None, _training("Change one option.", "KEY=VALUE", "--set")
    ] = None,
) -> dict[str, Any]:
    return parse_options(changes or [])


class TrainingFlags(TypedDict, total=False):
    """The flags of every command that trains. `options` comes from `set_flag`."""

    recipe: Annotated[str, _training("A recipe's name or TOML file. Default: the dataset's.")]
    backbone: Annotated[
        str, _training("A timm or listed name, hf-hub:OWNER/NAME, a timm folder or a .safetensors.")
    ]
    finetune: Annotated[
        bool, _training("Whether to train the backbone too.", None, "--finetune/--frozen")
    ]
    epochs: Annotated[int, _training("How many passes to make over the training cases.")]
    options: dict[str, Any]
    seed: Annotated[int, _training("The random seed of the weights and the training. Default: 0.")]
    split_seed: Annotated[int, _training("The random seed of the five folds. Default: 0.")]
    limit: Annotated[int, _training("Use only about this many cases, for a quick try.")]
    device: Annotated[str, _training("Where to train: auto, cpu, cuda or mps. Default: auto.")]


class ThresholdFlags(TypedDict, total=False):
    positive: Positive
    sensitivity: Annotated[float, option("Set the threshold for this sensitivity, as in 0.9.", "P")]
    specificity: Annotated[float, option("Set the threshold for this specificity instead.", "P")]


class ScoringFlags(TypedDict, total=False):
    by: Annotated[list[str], _names("Also score each subgroup of this column.", "COLUMN")]
    reader: Annotated[
        str, option("Compare with a human reader's answers, such as BI-RADS; or none.", "COLUMN")
    ]


class InterventionFlags(TypedDict, total=False):
    policies: Annotated[
        list[str],
        _names("An order of correction from `cbmzoo list policies`.", None, "--policy"),
    ]
    error_rate: Annotated[float, option("The share of wrong corrections, 0 to 1. Default: 0.")]
    orders: Annotated[
        int, option("Random orders per case. Default: 2 in `compare`, and 10 in `intervene`.")
    ]


def parse_corrections(pairs: Sequence[str] | None, concepts: Sequence[str]) -> dict[str, str]:
    return _parse_pairs(pairs, concepts, "--correct takes CONCEPT=STATE")


def parse_given(pairs: Sequence[str] | None) -> dict[str, str]:
    return _parse_pairs(pairs, [], "--given takes NAME=VALUE")


def _parse_pairs(pairs: Sequence[str] | None, names: Sequence[str], usage: str) -> dict[str, str]:
    """Splits each NAME=VALUE after one of `names`, since both sides may contain an equals sign."""
    known = set(map(fold_text, names))
    values: dict[str, str] = {}
    for pair in pairs or ():
        signs = [i for i, character in enumerate(pair) if character == "="]
        if not signs:
            raise CbmzooError(f"{usage}, not '{pair}'.")
        cut = next((i for i in reversed(signs) if fold_text(pair[:i]) in known), signs[0])
        name, value = pair[:cut].strip(), pair[cut + 1 :].strip()
        if values.setdefault(name, value) != value:
            raise CbmzooError(f"'{name}' is named twice. Give it one value.")
    return values
