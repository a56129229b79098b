"""A user's own table, described by flags, by a TOML file, or by the model that is to read it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cbmzoo._helpers.frames import Frame
from cbmzoo._helpers.options import read_toml
from cbmzoo.data.cases import Cases
from cbmzoo.data.dataset import TableDataset
from cbmzoo.data.description import Columns, Description, region_columns
from cbmzoo.data.sources.model_facts import ModelFacts
from cbmzoo.data.table.columns import Table, header_key
from cbmzoo.data.table.formats.files import read_table, table_from_frame
from cbmzoo.data.table.inputs.file_columns import image_column, refuse_unused_regions
from cbmzoo.data.table.inputs.input_columns import InputColumn
from cbmzoo.data.table.parts import PART_COLUMN, holds_only_parts
from cbmzoo.data.table.patients.grouping import NONE
from cbmzoo.errors import CbmzooError, quoted

NO_LABEL = "(no label)"
"""Stands for the label's column in the description of a table to predict on."""
_KEYS_TO_PREDICT = {"image", "further_images", "id", "group", "unknown", "keep", "blank", "decimal"}


class UserTable(TableDataset):
    """A table, a description or a DataFrame that a user gave. Its folder is that of the images."""

    def __init__(
        self, data: Path | Frame, flags: dict[str, Any], model: ModelFacts | None, *, labelled: bool
    ) -> None:
        """Reads the description. For a `model`, it needs no split, and may lack the label."""
        path = data if isinstance(data, Path) else Path.cwd() / "the DataFrame"
        self._frame = None if isinstance(data, Path) else table_from_frame(data)
        self.home, self.model, self.labelled = path.parent, model, labelled
        self._optional = set[str]()  # Columns that the model's table had, and this one may lack.
        trained = model.columns if model else None
        has_embeddings = flags.pop("embeddings", None) is not None
        facts: dict[str, Any] = {"table": path.name}
        if path.suffix.lower() == ".toml":
            facts = read_toml(path)
            if str(facts.get("recipe", "")).lower().endswith(".toml"):
                facts["recipe"] = str(self.home / facts["recipe"])
            # As for a listed dataset, --group adds to the description's own groups.
            flags = {key: value for key, value in flags.items() if key != "group"}
            if trained:
                facts.setdefault("blank", trained.blank)
        elif trained:
            # `_with_regions` adds the masks or boxes later, if the table has them.
            keys = None if labelled else _KEYS_TO_PREDICT
            facts = trained.model_dump(include=keys, exclude={"mask", "box", "features"}) | facts
            chosen = {*flags.get("concepts", ()), flags.get("group"), flags.get("split"), NONE}
            chosen |= {*flags.get("mask", ()), *flags.get("image", ())}
            self._optional = set(trained.all_columns) - chosen
        elif labelled:
            self._require_flags(path, flags, ["label"] if has_embeddings else ["image", "label"])
        if "concepts" in flags and isinstance(facts.get("concepts"), dict):
            rules = {header_key(name): rule for name, rule in facts["concepts"].items()}
            flags["concepts"] = {n: rules.get(header_key(n), {}) for n in flags["concepts"]}
        if "mask" in flags:
            flags["box"] = ()
        facts = ({} if labelled else {"label": NO_LABEL}) | facts | flags
        self._names_regions = "mask" in facts or "box" in facts
        self._declines_given = facts.get("given") == []
        self.describe(facts, f"in {path}")

    def _require_flags(self, path: Path, flags: dict[str, Any], required: list[str]) -> None:
        if any(key not in flags for key in required):
            keys = [*required, "concepts"]
            table = self._frame or read_table(path, [], flags.get("sheet"))
            in_python = f"cbmzoo.Data(frame, {', '.join(f'{key}=...' for key in keys)})"
            in_shell = " and ".join(f"--{key}" for key in keys if key not in flags)
            raise CbmzooError(
                f"Say which columns of {path.name} to use, with "
                f"{in_python if self._frame else in_shell}. It has {quoted(table.names, 60)}."
            )

    def is_present(self, folder: Path) -> bool:
        return True

    def load(self, folder: Path) -> Cases:
        return self._cases(*self.read(folder))

    def read(self, folder: Path) -> tuple[Description, Table, InputColumn[Any]]:
        """Returns the description (adapted to the table), the table and its column of inputs."""
        if not folder.is_dir():
            raise CbmzooError(f"{folder} is not a folder. Give the one that holds the images.")
        table = self._frame or self.table(self.home)
        description = self.description
        if self.model:
            description = self._with_regions(self._adapted(table, self.model), table, folder)
        inputs = self._inputs(description, table, self.home, folder, or_above=folder == self.home)
        return description, table, inputs

    def _adapted(self, table: Table, model: ModelFacts) -> Description:
        """Keeps the model's columns that another clinic's table has, and drops the others."""

        def kept(name: str | None) -> bool:
            return name is not None and (name not in self._optional or table.has(name))

        description, trained = self.description, model.columns
        changes: dict[str, Any] = {
            "concepts": {name: rules for name, rules in description.concepts.items() if kept(name)},
            "given": {name: rules for name, rules in description.given.items() if kept(name)},
            "subgroups": tuple(filter(kept, description.subgroups)),
            **{key: None for key in ("id", "group") if not kept(getattr(description, key))},
        }
        if not kept(description.image):
            if self.embeddings is not None or description.embeddings:
                changes["image"] = None
            elif trained and trained.image and table.has(trained.image):
                changes |= {"image": trained.image, "further_images": trained.further_images}
            elif not self.labelled and not model.image.vector and model.image.per_case == 1:
                changes["image"] = image_column(table, trained.mask if trained else ())
        if description.split is None or description.split in self._optional:
            splits = [column.name for column in table.columns if holds_only_parts(column)]
            usual = [header_key(description.split or "split"), header_key(PART_COLUMN)]
            changes["split"] = min(splits, key=lambda n: header_key(n) not in usual, default=NONE)
        description = description.model_copy(update=changes)
        if description.image and description.further_images:
            _require_columns(table, description.image_columns, "images")
        if not self._declines_given:
            names = [given.name for given in model.schema.given if table.has(given.name)]
            description = description.with_given(names)
        return model.complete(description)

    def _with_regions(self, description: Description, table: Table, folder: Path) -> Description:
        """Takes the model's columns of masks or boxes, unless the user has named others or none."""
        model = self.model
        assert model
        if not (model.image.regions or self.labelled):
            return description.model_copy(update={"mask": (), "box": ()})
        if self._names_regions or not model.image.regions or description.image is None:
            return description
        if model.columns and len(model.columns.image_columns) == len(description.image_columns):
            regions = _trained_regions(model.columns, description, table)
            description = description.model_copy(update=regions)
        names = region_columns(description.mask, description.box)
        if not any(any(table.column(name).cells) for name in names):
            refuse_unused_regions(description, table, folder)
        return description


def _trained_regions(trained: Columns, description: Description, table: Table) -> dict[str, Any]:
    """The model's columns of masks or boxes, if the table has them, in the order of its images."""
    names = region_columns(trained.mask, trained.box)
    if len(trained.mask) > 1 and any(map(table.has, names)):
        _require_columns(table, names, "masks")
    if not (names and all(map(table.has, names))):
        return {}
    before = list(map(header_key, trained.image_columns))
    now = list(map(header_key, description.image_columns))
    order = list(map(before.index, now)) if sorted(now) == sorted(before) else range(len(now))
    key, regions = ("mask", trained.mask) if trained.mask else ("box", trained.box)
    return {key: tuple(regions[place] for place in order)}


def _require_columns(table: Table, columns: Sequence[str], kind: str) -> None:
    if lacking := [name for name in columns if not table.has(name)]:
        flag = "--image" if kind == "images" else "--mask"
        raise CbmzooError(
            f"The model reads {len(columns)} columns of {kind}, and {table.name} lacks "
            f"{quoted(lacking)}. If no case has such {kind}, add that column with blank cells. If "
            f"it has another name, name all {len(columns)} with {flag}."
        )
