"""`Data`: a user's choice of data. It imports nothing heavy, for the command line's sake."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from cbmzoo._helpers.arguments import as_type
from cbmzoo._helpers.frames import Frame
from cbmzoo.errors import CbmzooError, fold_text, quoted


@dataclass(frozen=True, repr=False)
class Data:
    """Says which data to use. Any function that takes a `Data` also takes its `dataset` alone.

    Args:
        dataset: A listed dataset's name, a table, a TOML description, or a pandas DataFrame.
            None stands for the data that a model was trained on.
        data_dir: A listed dataset's folder, or the folder of a table's images.
        group: A column whose values are never split apart, besides the dataset's own groups. It
            may also be "folder" or "filename", or "none" for cases that are independent.
        image: The table's column of image files, or several if a case has several images.
        label: The table's column of diagnoses.
        concepts: The table's columns of concepts.
        sheet: The sheet of a workbook, if several have those columns.
        skip_unusable: Go on without cases that lack a readable image, a label or a group.
        split: The column of an official split, or "none" to have one drawn.
        blank: What a blank means in a column of ticks: "absent" or "unknown".
        other_people: Whether an id here that matches a training id is a different patient.
        embeddings: Features to use in place of the images: a .npy file or an array with a row for
            each row of the table, or a table or DataFrame that shares a column of ids with it.
        mask: The table's column of mask files, one for each of `image`; or "none" to use none.
        given: Columns of clinical inputs, such as the age, which the model reads as they are.
        unknown: Cells that mean "not known" in every column, such as 999.
        keep: Cells that are real values or classes, though they look like a code or a list.
        suggests: Findings that speak for a diagnosis, besides those that the data declares, as in
            ["malignant:Halo=yes"] or {"malignant": ["Halo=yes"]}. "none" drops the data's own.
    """

    dataset: str | Path | Frame | None = None
    data_dir: str | Path | None = None
    group: str | None = None
    image: str | Sequence[str] | None = None
    label: str | None = None
    concepts: str | Sequence[str] | None = None
    sheet: str | None = None
    skip_unusable: bool = False
    split: str | None = None
    blank: str | None = None
    other_people: bool | None = None
    embeddings: Any = None
    mask: str | Sequence[str] | None = None
    given: str | Sequence[str] | None = None
    unknown: str | int | float | Sequence[str | int | float] | None = None
    keep: str | int | float | Sequence[str | int | float] | None = None
    suggests: str | Sequence[str] | Mapping[Any, str | Sequence[str]] | None = None

    # Where arguments are checked, a dictionary must not pass as a `Data`.
    __pydantic_config__ = ConfigDict(strict=True, arbitrary_types_allowed=True)

    def __post_init__(self) -> None:
        # A pandas index, such as `frame.columns[2:]`, is not a sequence to Python.
        for name in ("label", "concepts", "unknown", "keep"):
            if hasattr(value := getattr(self, name), "tolist"):
                object.__setattr__(self, name, value.tolist())
        object.__setattr__(self, "label", single_label(self.label))
        for field in fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                checked = as_type(value, field.type, f"`{field.name}` of `Data`")
                object.__setattr__(self, field.name, checked)
        if isinstance(self.suggests, Mapping):
            object.__setattr__(self, "suggests", declarations_in(self.suggests))

    def __repr__(self) -> str:
        shown = (
            f"{name}=<{len(value):,} rows>" if hasattr(value, "shape") else f"{name}={value!r}"
            for name, value in self.chosen.items()
        )
        return f"Data({', '.join(shown)})"

    @property
    def chosen(self) -> dict[str, Any]:
        """Returns the arguments that differ from their defaults."""
        values = {field.name: (getattr(self, field.name), field.default) for field in fields(self)}
        return {name: value for name, (value, default) in values.items() if value is not default}

    def columns(self, argument: str) -> list[str] | None:
        """Lists the columns that an `argument` such as "concepts" names, if it was given."""
        value = getattr(self, argument)
        if isinstance(value, str):
            return [name.strip() for name in value.split(",")]
        return None if value is None else list(value)

    def cells(self, argument: str) -> list[str]:
        """Lists the cells that the `argument` "unknown", "keep" or "suggests" names."""
        value = getattr(self, argument)
        cells = [value] if isinstance(value, str | int | float) else value or ()
        return [str(cell).strip() for cell in cells]

    @property
    def masks(self) -> list[str] | None:
        """Lists the columns of masks, if `mask` was given. For "none" the list is empty."""
        names = self.columns("mask")
        return [] if names and fold_text(names[0]) == "none" else names


def declarations_in(findings: Mapping[str, str | Sequence[str]]) -> list[str]:
    """Writes each class's `findings` as CLASS:FINDING."""
    return [
        f"{name}:{finding}"
        for name, listed in findings.items()
        for finding in ([listed] if isinstance(listed, str) else listed)
    ]


def single_label(label: Any) -> Any:
    """Unwraps a list of one label column, and refuses a list of several."""
    if not isinstance(label, list | tuple) or not label:
        return label
    if len(label) > 1:
        raise CbmzooError(
            f"Several label columns are not supported: {quoted(label, 8)}. A model predicts one "
            "class for each case, so it cannot give several diagnoses at once, or a survival time "
            "with its event. Train one model for each column, or make one column that holds each "
            "case's class, such as its main diagnosis or 'died within five years'."
        )
    return label[0]


DataLike = str | Path | Data | Frame


def as_data(data: DataLike | None) -> Data:
    return data if isinstance(data, Data) else Data(data)
