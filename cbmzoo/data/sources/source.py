"""How a choice of data becomes checked cases."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Any, cast

from filelock import FileLock

from cbmzoo import plugins
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.folders import cache_folder, lock_file
from cbmzoo._helpers.frames import Frame
from cbmzoo._helpers.spellings import respell
from cbmzoo._helpers.text import counted, printable
from cbmzoo.data.cases import Cases, LeftOut
from cbmzoo.data.choice import Data, DataLike, as_data, declarations_in
from cbmzoo.data.dataset import Dataset, TableDataset
from cbmzoo.data.description import Columns, ConceptColumn, Description
from cbmzoo.data.directions import middle_step_notes, with_declaration, without_declarations
from cbmzoo.data.sources.checks import check_images, unusable_error
from cbmzoo.data.sources.model_facts import ModelFacts
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import header_key
from cbmzoo.data.table.formats.files import SUFFIXES
from cbmzoo.data.table.own import UserTable
from cbmzoo.data.table.patients.grouping import NONE
from cbmzoo.data.table.patients.path_ids import FILENAME, FOLDER
from cbmzoo.data.table.rows import BLANK_GROUP
from cbmzoo.errors import CbmzooError, find_name, fold_text, quoted
from cbmzoo.schema import Schema

log = logging.getLogger(__name__)
_COLUMN_FLAGS = ("image", "label", "concepts", "sheet")
_TABLE_FLAGS = (*_COLUMN_FLAGS, "group", "split", "embeddings", "mask")


@dataclass(frozen=True)
class DataSource:
    """A dataset and the folder that holds it."""

    name: str
    dataset: Dataset
    folder: Path
    data: Data
    file: Path | None = None
    """The table or description, if this is the user's own data."""

    @property
    def is_listed(self) -> bool:
        return not isinstance(self.dataset, UserTable)

    @property
    def description(self) -> Description | None:
        """What its columns mean, if it is a table."""
        return self.dataset.description if isinstance(self.dataset, TableDataset) else None

    @property
    def public_name(self) -> str:
        """Its name in files that may be shared, which never name a user's own file."""
        return self.name if self.is_listed else "own data"

    @property
    def default_recipe(self) -> str:
        """The dataset's recipe, unless that is one for images and the user has embeddings."""
        dataset = self.dataset
        if not isinstance(dataset, TableDataset) or dataset.recipe.lower().endswith(".toml"):
            return dataset.recipe
        embedded = dataset.embeddings is not None or dataset.description.embeddings
        return "embeddings" if embedded else dataset.recipe

    def fetch(self, url: str | None = None) -> Path:
        if not self.dataset.is_present(self.folder):
            with FileLock(lock_file(self.folder)):
                if not self.dataset.is_present(self.folder):
                    self.dataset.fetch(self.folder, url)
        return self.folder

    @property
    def added_group(self) -> str | None:
        """The column of `--group`, which a split holds together on top of the cases' groups."""
        group = self.data.group
        return None if group is None or fold_text(group) in (NONE, FOLDER, FILENAME) else group

    def usable_cases(self) -> Cases:
        cases = self.dataset.load(self.fetch())
        if self.added_group:
            cases = _without_blank_groups(cases, self.added_group)
        if not isinstance(self.dataset, TableDataset):
            cases = replace(cases, groups=cases.ids) if _is_none(self.data.group) else cases
            cases = replace(cases, parts=()) if _is_none(self.data.split) else cases
        return check_images(cases)

    def cases(self) -> Cases:
        """The cases to train on, with what was decided about them in the log."""
        cases = self.with_directions(self.refuse_unresolved(self.usable_cases()))
        for note in cases.remarks.notes:
            log.info(printable(note))
        return cases

    def with_directions(self, cases: Cases, *, of_model: bool = False) -> Cases:
        """Adds the description's declared directions to the cases' schema, and then the user's.

        With `of_model`, that schema is a model's, whose own stand in for the description's.
        """
        asked, schema, skipped = self.data.cells("suggests"), cases.schema, []
        described = declarations_in(self.description.suggests) if self.description else []
        if any(map(_is_none, asked)):
            schema, described = without_declarations(schema), []
        elif of_model and schema.declarations:
            described = []
        rebinned = [name for name, numbers in cases.numbers.items() if numbers.bins]
        # A description's may be about concepts that these cases go without.
        lenient = of_model or self.is_listed or self.data.concepts or self.data.given
        for text in described:
            try:
                schema = with_declaration(schema, text, rebinned=rebinned)
            except CbmzooError as error:
                if not lenient:
                    raise CbmzooError(f"{self.file}, under `suggests`: {error}") from None
                skipped.append(f"{error} That declaration is left out.")
        for text in filterfalse(_is_none, asked):
            schema = with_declaration(schema, text, rebinned=rebinned)
        return replace(cases, schema=schema).with_notes(*skipped, *middle_step_notes(schema))

    def refuse_unresolved(self, cases: Cases) -> Cases:
        """Refuses cases that may be related, and unusable ones unless they are to be skipped."""
        if cases.remarks.unclear_cells:
            raise CbmzooError(cases.remarks.unclear_cells)
        if (unusable := cases.remarks.unusable) and not self.data.skip_unusable:
            raise unusable_error(unusable, len(cases))
        if cases.remarks.question:
            raise CbmzooError(f"{self.file or self.name}: {cases.remarks.question}")
        skipped = f"Left out as unusable: {counted(len(unusable), 'case')}."
        excluded = {"No usable image, label or group": len(unusable)}
        return cases.with_handling(skipped, excluded=excluded) if unusable else cases

    def columns(self, cases: Cases, schema: Schema) -> Columns | None:
        """The part of the description that a model saves, to read other tables the same way."""
        if self.description is None:
            return None
        kept = self.description.model_dump(include=set(Columns.model_fields))
        for column, rules in kept["concepts"].items():
            start = f"{column}: "
            values = [name.removeprefix(start) for name in schema.names if name.startswith(start)]
            if rules["separator"] or (values and column not in schema.names):
                # In another table, a value that never occurs is absent rather than unknown.
                rules |= {"separator": rules["separator"] or ",", "values": values}
        return Columns(**kept | {"features": cases.remarks.feature_names})

    def subgroups(self, columns: str | Sequence[str], cases: Cases) -> list[str]:
        """The columns to score by: the user's `columns`, or else the dataset's own."""
        if columns or self.description is None:
            return [columns] if isinstance(columns, str) else list(columns)
        present = set(map(header_key, cases.columns))
        return [name for name in self.description.subgroups if header_key(name) in present]

    def positive(self, name: str | None, classes: Sequence[str]) -> int | None:
        """The position of the positive class: the one with this `name`, or else the dataset's."""
        default = self.description.positive if self.description else None
        if (name := default if name is None else name) is None:
            return None
        (name,) = respell([name], dict.fromkeys(classes, ()))
        return find_name("class", name, classes, "to count as positive")

    def reader(self, column: str | None) -> str | None:
        """The column of a reader's answers: the user's `column`, or else the dataset's own."""
        column = column or next(iter(self.description.reader if self.description else ()), None)
        return None if _is_none(column) else column

    def reader_rules(self, column: str) -> ConceptColumn:
        """The rules for a reader's answers: those under `reader`, or else under `concepts`."""
        if not isinstance(self.dataset, TableDataset):
            return ConceptColumn()
        description, model = self.dataset.description, self.dataset.model
        readers = {header_key(name): rules for name, rules in description.reader.items()}
        rules = readers.get(header_key(column), ConceptColumn())
        rules = description.rules_of(column) if rules == ConceptColumn() else rules
        rules = model.with_rules(column, rules, description) if model else rules
        return description.with_table_rules(rules)

    def record(self) -> dict[str, Any]:
        """The choice as JSON, with absolute paths. It is private: it stays in the run folder."""
        dataset, embeddings = self.name if self.is_listed else self.file, self.data.embeddings
        embeddings = _absolute(embeddings) if isinstance(embeddings, str | Path) else None
        paths = {"dataset": dataset, "data_dir": self.folder, "embeddings": embeddings}
        return vars(self.data) | {key: path and str(path) for key, path in paths.items()}


def locate(
    choice: DataLike, model: ModelFacts | None = None, *, labelled: bool = True
) -> DataSource:
    """Finds data to train on, or for a saved `model`. To predict, it need not be `labelled`."""
    source = _find_source(as_data(choice), model, labelled=labelled)
    data, dataset = source.data, source.dataset
    if not isinstance(dataset, TableDataset):
        if data.split and not _is_none(data.split):
            raise CbmzooError(f"'{source.name}' is not a table, so --split can only be none.")
        if data.group and not (source.added_group or _is_none(data.group)):
            raise CbmzooError(f"'{source.name}' is not a table, so it has no --group {data.group}.")
        for flag in ("embeddings", "mask", "given", "unknown", "keep"):
            if flag in data.chosen:
                raise CbmzooError(f"'{source.name}' is not a table, so it cannot take --{flag}.")
        return source
    given = data.columns("given") or []
    accepted = [item.name for item in model.schema.given] if model else given
    if foreign := [name for name in given if header_key(name) not in map(header_key, accepted)]:
        raise CbmzooError(
            f"The model takes no given input '{foreign[0]}'. It takes {quoted(accepted) or 'none'}."
            " Rename the column as the model calls it, or leave --given out."
        )
    values = dataset.description.model_dump()
    values |= {key: getattr(data, key) or values[key] for key in ("split", "blank")}
    values |= {key: (*values[key], *data.cells(key)) for key in ("unknown", "keep")}
    # A column adds to the description's own groups. Any other --group takes their place.
    if not values["group"] or _is_none(values["group"]) or not source.added_group:
        values["group"] = data.group or values["group"]
    if data.masks is not None:
        values |= {"mask": data.masks, "box": ()}
    # A user's own table is fitted to the model later, once its columns are known.
    if model and source.is_listed and model.columns:
        given = given or list(model.columns.given)
    description = Description.parse(values, "of the data").with_given(given)
    dataset.description = model.complete(description) if model and source.is_listed else description
    dataset.embeddings, dataset.model = data.embeddings, model
    return source


def _is_none(choice: str | None) -> bool:
    return choice is not None and fold_text(choice) == NONE


def _absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()


def _without_blank_groups(cases: Cases, column: str) -> Cases:
    cells = cases.column(column, "to group by")
    blank = set(filter(is_no_value, set(cells)))
    if not blank:
        return cases
    lost = [
        LeftOut(f"{case}, column '{column}'", BLANK_GROUP)
        for case, cell in zip(cases.ids, cells, strict=True)
        if cell in blank
    ]
    kept = cases.take(row for row, cell in enumerate(cells) if cell not in blank)
    return kept.with_remarks(unusable=[*cases.remarks.unusable, *lost])


def _find_source(data: Data, model: ModelFacts | None, *, labelled: bool) -> DataSource:
    if data.dataset is None:
        raise CbmzooError("Say which data to use, with --dataset.")
    folder = None if data.data_dir is None else _absolute(data.data_dir)
    path = None if isinstance(data.dataset, Frame) else _absolute(data.dataset)
    if path is None or path.suffix.lower() in {*SUFFIXES, ".toml"}:
        lists = {key: data.columns(key) for key in ("image", "concepts")} | {"mask": data.masks}
        flags = {k: lists.get(k, value) for k, value in data.chosen.items() if k in _TABLE_FLAGS}
        table = UserTable(path or cast("Frame", data.dataset), flags, model, labelled=labelled)
        images = folder or table.home / table.description.images
        return DataSource(path.stem if path else "data", table, images, data, path)
    try:
        entry = plugins.find("dataset", str(data.dataset))
    except CbmzooError as error:
        raise CbmzooError(
            f"{error} For your own data, give a .csv, .tsv, .xlsx, .xls, .ods or .toml."
        ) from None
    for flag in _COLUMN_FLAGS:
        if flag in data.chosen:
            raise CbmzooError(f"--{flag} is for your own table. '{entry.name}' knows its columns.")
    dataset: Dataset = entry.load()()
    shared = None if dataset.about.synthetic else os.environ.get("CBMZOO_DATA")
    default = _absolute(shared or cache_folder() / "data") / entry.name
    return DataSource(entry.name, dataset, folder or default, data)


@checks_types
def fetch(dataset: str, data_dir: str | Path | None = None, *, url: str | None = None) -> Path:
    """Downloads or generates a listed dataset unless it is there already, and returns its folder.

    Args:
        dataset: Its name.
        data_dir: Where to put it. The default is `$CBMZOO_DATA/NAME`, or else the cache.
        url: A mirror to download from.
    """
    return locate(Data(plugins.find("dataset", dataset).name, data_dir)).fetch(url)
