"""The keys of a TOML description, which says what the columns of a table mean."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from cbmzoo._helpers.options import Options
from cbmzoo.data.choice import single_label
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import fold_text

MAX_STATES, MAX_IMAGES = 100, 8
Spellings = tuple[str, ...]
Blank = Literal["absent", "unknown"]
BOX_EXAMPLE = 'box = { left = "x", top = "y", width = "w", height = "h" }'


class Rules(Options):
    model_config = Options.model_config | {"coerce_numbers_to_str": True}


class ConceptColumn(Rules):
    unknown: Spellings = ()
    """Cells that mean "not known", besides a blank one and the usual spellings."""
    keep: Spellings = ()
    """Cells that are real states, though they read like "not known" or like an identifier."""
    blank: Blank | None = None
    """What a blank cell means. The default is unknown, but a column of ticks must set this."""
    merge: dict[str, Spellings] = Field(default_factory=dict)
    """A state, and the cells that become it."""
    bins: tuple[float, ...] | int | None = None
    """Rising edges, or how many equally full bins to fit. 0 keeps each number as its own state."""
    order: Spellings | bool | None = None
    """The states from lowest to highest, or false for none. Common scales are recognised."""
    separator: str | None = Field(None, min_length=1)
    """Splits a cell into values. Each value becomes a concept that is present or absent."""
    values: Spellings | None = None
    """With `separator`: the values to make concepts of. The default is all that occur."""
    none: Spellings = ("none",)
    """With `separator`: cells that say that no value is present."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.bins, tuple):
            if not 0 < len(self.bins) < MAX_STATES or any(a >= b for a, b in pairwise(self.bins)):
                raise ValueError(f"bins needs 1 to {MAX_STATES - 1} edges, in rising order")
        elif self.bins and not 2 <= self.bins <= MAX_STATES:
            raise ValueError(f"bins must be 0, from 2 to {MAX_STATES}, or a list of edges")
        if self.bins and (self.separator or self.merge or self.blank == "absent"):
            raise ValueError('bins cannot be combined with separator, merge or blank = "absent"')
        if self.order and (self.bins or self.separator):
            raise ValueError("order cannot be combined with bins or separator")
        if self.order is True:
            raise ValueError('order must list the states, as in order = ["low", "high"]')
        return self

    @property
    def spellings(self) -> list[str]:
        """Every cell that these rules give a meaning."""
        merged = [cell for state, cells in self.merge.items() for cell in (state, *cells)]
        listed = [*(self.values or ()), *self.none] if self.separator else []
        steps = self.order if isinstance(self.order, tuple) else ()
        return [*self.unknown, *self.keep, *merged, *listed, *steps]


class BoxColumns(Rules):
    """The columns of a box in pixels: its top left corner, and the far corner or its size."""

    left: str
    top: str
    right: str | None = None
    bottom: str | None = None
    width: str | None = None
    height: str | None = None
    in_pixels: bool = False
    """Confirms that the numbers are pixels of the upright image, if that is in doubt."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.right) == bool(self.width) or bool(self.bottom) == bool(self.height):
            raise ValueError("a box needs either right or width, and either bottom or height")
        return self

    @property
    def names(self) -> list[str]:
        return [self.left, self.top, str(self.right or self.width), str(self.bottom or self.height)]


def region_columns(masks: Sequence[str], boxes: Sequence[BoxColumns]) -> list[str]:
    return [*masks, *(name for box in boxes for name in box.names)]


class Columns(Rules):
    """The part of a description that is saved with a model. It names no file and no case."""

    image: str | None = None
    """The column of image files. It is not needed with embeddings."""
    further_images: Spellings = Field((), max_length=MAX_IMAGES - 1)
    """A case's other images. A list under `image` fills this."""
    mask: Spellings = ()
    """The mask files, with a column for each column of images."""
    box: tuple[BoxColumns, ...] = ()
    """Boxes in place of masks, with one for each column of images."""
    label: Annotated[str, BeforeValidator(single_label)]
    concepts: dict[str, ConceptColumn] = Field(default_factory=dict)
    given: dict[str, ConceptColumn] = Field(default_factory=dict)
    """Clinical inputs such as age, which the model receives rather than predicts."""
    id: str | None = None
    """A unique name for each case. The default is the image's name."""
    group: str | None = None
    """Cases with the same value here, usually a patient's id, are never split apart.
    Besides a column, it may be "folder", "filename" or "none"."""
    split: str | None = None
    """An official split, in which each cell is train, val or test; or "none", to draw one."""
    subgroups: Spellings = ()
    """Columns that get scores for each of their values."""
    unknown: Spellings = ()
    """Cells that mean "not known" in every concept and in the label."""
    keep: Spellings = ()
    """Cells that are real in every concept and in the label, though they read like "not known"."""
    blank: Blank | None = None
    """What a blank means in a column of ticks, and what an ambiguous dash means."""
    classes: dict[str, Spellings] = Field(default_factory=dict)
    """A class, and the labels that become it."""
    exclude: Spellings = ()
    """Classes to leave out."""
    features: Spellings = ()
    """The columns of a table of embeddings. The default is all that the cases' table lacks."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for numbers such as 1,234 that do not show it."""

    @model_validator(mode="before")
    @classmethod
    def _several_images(cls, values: Any) -> Any:
        listed = values.get("image") if isinstance(values, dict) else None
        if isinstance(listed, list | tuple) and listed:
            return values | {"image": listed[0], "further_images": listed[1:]}
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(rules.separator or rules.bins for rules in self.given.values()):
            raise ValueError("a given input is one number or one state, without separator or bins")
        if self.mask and self.box:
            raise ValueError("give either mask or box")
        if len(self.mask or self.box) not in (0, 1 + len(self.further_images)):
            raise ValueError("there must be one mask, or one box, for each column of images")
        return self

    @field_validator("mask", "box", mode="before")
    @classmethod
    def _regions_as_list(cls, value: Any, field: ValidationInfo) -> Any:
        items = value if isinstance(value, list | tuple) else [value]
        are_boxes = all(isinstance(item, dict | BoxColumns) for item in items)
        if field.field_name == "box" and value != "none" and not are_boxes:
            raise ValueError(
                f"a box takes four columns, as in {BOX_EXAMPLE}, or with right and bottom in place "
                "of the sizes. If one cell holds all four numbers, split its column into four"
            )
        if isinstance(value, str) and fold_text(value) == "none":
            return []
        return items if isinstance(value, str | dict) else value

    @field_validator("concepts", "given", "reader", mode="before", check_fields=False)
    @classmethod
    def _names_as_rules(cls, value: Any, field: ValidationInfo) -> Any:
        names = [value] if isinstance(value, str) else value
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            return {name: {} for name in names}
        entries = value.values() if isinstance(value, dict) else [None]
        if not all(isinstance(rules, dict | ConceptColumn) for rules in entries):
            raise ValueError(
                "it takes columns' names, or each column with its rules, as in "
                f'{field.field_name}."COLUMN".unknown = ["99"]'
            )
        return value

    @property
    def model_columns(self) -> list[str]:
        """The columns that a model reads or predicts. They are never taken for ids or a split."""
        return [*self.inputs, self.label, *self.concepts, *self.given]

    @property
    def all_columns(self) -> list[str]:
        """Every column that is read. `group` and `split` may be words such as "none" instead."""
        single = [self.label, self.id, self.group, self.split]
        return [*self.inputs, *filter(None, single), *self.concepts, *self.given, *self.subgroups]

    def with_table_rules(self, rules: ConceptColumn) -> ConceptColumn:
        """One column's rules, with the `unknown` and `keep` that hold for the whole table."""
        shared = {"unknown": rules.unknown + self.unknown, "keep": rules.keep + self.keep}
        return rules.model_copy(update=shared)

    def rules_of(self, name: str) -> ConceptColumn:
        """The rules of the concept or given input `name`. Other columns get the defaults."""
        rules = {header_key(n): rules for n, rules in (self.concepts | self.given).items()}
        return rules.get(header_key(name), ConceptColumn())

    def with_given(self, names: Sequence[str]) -> Self:
        """Adds these columns to the given inputs, and removes given inputs from the concepts."""
        keys = set(map(header_key, self.given))
        added = {
            name: self.rules_of(name).model_copy(update={"bins": None})
            for name in names
            if header_key(name) not in keys
        }
        keys.update(map(header_key, added))
        concepts = {n: rules for n, rules in self.concepts.items() if header_key(n) not in keys}
        changes = {"given": added | self.given, "concepts": concepts}
        return self.parse(dict(self) | changes, "of the data")

    @property
    def image_columns(self) -> list[str]:
        return [*filter(None, [self.image]), *self.further_images]

    @property
    def inputs(self) -> list[str]:
        """The columns of images, masks and boxes."""
        return [*self.image_columns, *region_columns(self.mask, self.box)]

    @property
    def label_spellings(self) -> list[str]:
        """Every cell of the label that these rules give a meaning."""
        merged = [cell for name, cells in self.classes.items() for cell in (name, *cells)]
        return [*self.unknown, *self.keep, *merged, *self.exclude]


class Join(Rules):
    table: str
    key: str
    """The column of this second table that holds the keys."""
    to: str | None = None
    """The first table's column with the same keys, if it has another name."""
    sheet: str | None = None


class Description(Columns):
    table: str | dict[Literal["train", "val", "test"], str]
    """A file, or one file for each part of an official split."""
    sheet: str | None = None
    images: str = "."
    """The folder to look for images in."""
    embeddings: str | None = None
    """Features to use in place of the images: a .npy file, or a table with the cases' ids."""
    join: Join | None = None
    drop: dict[str, Spellings] = Field(default_factory=dict)
    """A column, and the cells in it that mark a row to leave out."""
    positive: str | None = None
    """The class that sensitivity and specificity are about, unless `--positive` names another."""
    suggests: dict[str, Spellings] = Field(default_factory=dict)
    """A class, and the findings that speak for it, each as CONCEPT or CONCEPT=STATE."""
    reader: dict[str, ConceptColumn] = Field(default_factory=dict)
    """The column of a reader's own answers, which the models are compared with, and its rules.
    Of several, the first is used unless `--reader` names another."""

    @field_validator("suggests", mode="before")
    @classmethod
    def _findings_as_lists(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError('it takes a list for each class, as in suggests.ill = ["Halo=yes"]')
        return {name: [item] if isinstance(item, str) else item for name, item in value.items()}

    @model_validator(mode="after")
    def _check_readers(self) -> Self:
        if any(rules.separator or rules.bins for rules in self.reader.values()):
            raise ValueError(
                "a reader's answer is one number or one step, without separator or bins"
            )
        return self
