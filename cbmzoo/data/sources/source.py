"""How a choice of data becomes checked cases."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from cbmzoo.data.choice import Data, DataLike, as_data
from cbmzoo.data.dataset import Dataset, TableDataset
from cbmzoo.data.description import Columns, ConceptColumn, Description
from cbmzoo.data.sources.checks import checked, refusal
from cbmzoo.data.sources.model_facts import ModelFacts
from cbmzoo.data.table.cells.unknowns import is_no_value
from cbmzoo.data.table.columns import header_key
from cbmzoo.data.table.formats.files import SUFFIXES
from cbmzoo.data.table.own import OwnTable
from cbmzoo.data.table.patients.grouping import NONE
from cbmzoo.data.table.patients.path_ids import FILENAME, FOLDER
from cbmzoo.data.table.rows import BLANK_GROUP
from cbmzoo.errors import CbmzooError, find_name, fold, quoted
from cbmzoo.schema import Schema

log = logging.getLogger(__name__)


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
        return not isinstance(self.dataset, OwnTable)

    @property
    def description(self) -> Description | None:
        """What its columns mean, if it is a table."""
        return self.dataset.description if isinstance(self.dataset, TableDataset) else None

    @property
    def public_name(self) -> str:
        """Its name in what may be shared. A user's own file is not named there."""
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
        return None if group is None or fold(group) in (NONE, FOLDER, FILENAME) else group

    def usable_cases(self) -> Cases:
        cases = self.dataset.load(self.fetch())
        if self.added_group:
            cases = _without_blank_groups(cases, self.added_group)
        if not isinstance(self.dataset, TableDataset):
            cases = replace(cases, groups=cases.ids) if _is_none(self.data.group) else cases
            cases = replace(cases, parts=()) if _is_none(self.data.split) else cases
        return checked(cases)

    def cases(self) -> Cases:
        """The cases to train on, with what was decided about them in the log."""
        cases = self.settled(self.usable_cases())
        for note in cases.remarks.notes:
            log.info(printable(note))
        return cases

    def settled(self, cases: Cases) -> Cases:
        """Refuses cases that may be related, and unusable ones unless they are to be skipped."""
        if cases.remarks.unclear_cells:
            raise CbmzooError(cases.remarks.unclear_cells)
        if cases.remarks.unusable and not self.data.skip_unusable:
            raise refusal(cases.remarks.unusable, len(cases))
        if cases.remarks.question:
            raise CbmzooError(f"{self.file or self.name}: {cases.remarks.question}")
        skipped = f"Left out as unusable: {counted(len(cases.remarks.unusable), 'case')}."
        excluded = {"No usable image, label or group": len(cases.remarks.unusable)}
        return cases.noting(skipped, excluded=excluded) if cases.remarks.unusable else cases

    def columns(self, cases: Cases, schema: Schema) -> Columns | None:
        """What a model keeps of the description, so that it can read other tables alike."""
        if not isinstance(self.dataset, TableDataset):
            return None
        kept = self.dataset.description.model_dump(include=set(Columns.model_fields))
        for column, rules in kept["concepts"].items():
            start = f"{column}: "
            values = [name.removeprefix(start) for name in schema.names if name.startswith(start)]
            if rules["separator"] or (values and column not in schema.names):
                # In another table, a value that never occurs is absent rather than unknown.
                rules |= {"separator": rules["separator"] or ",", "values": values}
        return Columns(**kept | {"features": cases.remarks.feature_names})

    def subgroups(self, asked: str | Sequence[str], cases: Cases) -> list[str]:
        """The columns to score by: those asked for, or else the dataset's own."""
        if asked or not isinstance(self.dataset, TableDataset):
            return [asked] if isinstance(asked, str) else list(asked)
        present = set(map(header_key, cases.columns))
        return [name for name in self.dataset.description.subgroups if header_key(name) in present]

    def positive(self, asked: str | None, classes: Sequence[str]) -> int | None:
        """The position of the positive class: the one asked for, or else the dataset's own."""
        own = self.description.positive if self.description else None
        if (name := own if asked is None else asked) is None:
            return None
        return find_name(
            "class", respell([name], dict.fromkeys(classes, ()))[0], classes, "to count as positive"
        )

    def reader(self, asked: str | None) -> str | None:
        """The column of a reader's answers: the one asked for, or else the dataset's own."""
        own = next(iter(self.description.reader), None) if self.description else None
        column = asked or own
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
        return description.with_shared(rules)

    def record(self) -> dict[str, Any]:
        """The choice as JSON, with whole paths. It is private: it stays in the run folder."""
        given, dataset = self.data.embeddings, self.name if self.is_listed else self.file
        embeddings = Path(given).expanduser().absolute() if isinstance(given, str | Path) else None
        paths = {"dataset": dataset, "data_dir": self.folder, "embeddings": embeddings}
        return vars(self.data) | {key: path and str(path) for key, path in paths.items()}


def _check_given_columns(data: Data, model: ModelFacts) -> None:
    inputs = [given.name for given in model.schema.given]
    for name in data.columns("given") or ():
        if header_key(name) not in map(header_key, inputs):
            raise CbmzooError(
                f"The model takes no given input '{name}'. It takes {quoted(inputs) or 'none'}. "
                "Rename the column as the model calls it, or leave --given out."
            )


def locate(
    choice: DataLike, model: ModelFacts | None = None, *, labelled: bool = True
) -> DataSource:
    """Finds data to train on, or for a saved `model`. To predict, it need not be `labelled`."""
    source = _located(as_data(choice), model, labelled=labelled)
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
    if model:
        _check_given_columns(data, model)
    own, dataset.embeddings = dataset.description, data.embeddings
    # A column adds to the description's own groups. Anything else takes their place.
    replaces = not own.group or _is_none(own.group) or not source.added_group
    changes = {
        "split": data.split,
        "blank": data.blank,
        "group": data.group if replaces else None,
    }
    values = own.model_dump() | {key: value for key, value in changes.items() if value}
    values |= {key: (*values[key], *data.cells(key)) for key in ("unknown", "keep")}
    if data.masks is not None:
        values |= {"mask": data.masks, "box": ()}
    description = Description.parse(values, "of the data")
    # A user's own table is fitted to the model once its columns are known.
    listed_for = model if source.is_listed else None
    trained = listed_for.columns if listed_for else None
    description = description.with_given(
        data.columns("given") or [*(trained.given if trained else ())]
    )
    dataset.description = listed_for.complete(description) if listed_for else description
    dataset.model = model
    return source


def _is_none(choice: str | None) -> bool:
    return choice is not None and fold(choice) == NONE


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


def _located(data: Data, model: ModelFacts | None, *, labelled: bool) -> DataSource:
    if data.dataset is None:
        raise CbmzooError("Say which data to use, with --dataset.")
    flags = {
        key: data.columns(key) if key in ("image", "concepts") else value
        for key, value in data.chosen.items()
        if key in ("image", "label", "concepts", "sheet")
    }
    folder = Path(data.data_dir).expanduser().absolute() if data.data_dir is not None else None
    path = None if isinstance(data.dataset, Frame) else Path(data.dataset).expanduser().absolute()
    if path is None or path.suffix.lower() in {*SUFFIXES, ".toml"}:
        flags |= {k: v for k, v in data.chosen.items() if k in ("group", "split", "embeddings")}
        flags |= {} if data.mask is None else {"mask": data.masks}
        own = OwnTable(path or cast("Frame", data.dataset), flags, model, labelled=labelled)
        images = folder or own.home / own.description.images
        return DataSource(path.stem if path else "data", own, images, data, path)

    try:
        entry = plugins.find("dataset", str(data.dataset))
    except CbmzooError as error:
        raise CbmzooError(
            f"{error} For your own data, give a .csv, .tsv, .xlsx, .xls, .ods or .toml."
        ) from None
    if flags:
        raise CbmzooError(
            f"--{next(iter(flags))} is for your own table. '{entry.name}' knows its columns."
        )
    dataset: Dataset = entry.load()()
    shared = os.environ.get("CBMZOO_DATA")
    if shared and not dataset.about.synthetic:
        default = Path(shared, entry.name).expanduser().absolute()
    else:
        default = cache_folder().absolute() / "data" / entry.name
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
