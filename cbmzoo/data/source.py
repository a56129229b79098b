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
from cbmzoo.data.checks import checked, refusal
from cbmzoo.data.choice import Data, DataLike, as_data
from cbmzoo.data.dataset import Dataset, TableDataset
from cbmzoo.data.description import Columns, Description
from cbmzoo.data.table.columns import header_key
from cbmzoo.data.table.concepts import MOST_NUMBERS_AS_STATES
from cbmzoo.data.table.files import SUFFIXES
from cbmzoo.data.table.grouping import NONE
from cbmzoo.data.table.own import OwnTable
from cbmzoo.data.table.path_ids import FILENAME, FOLDER
from cbmzoo.data.table.rows import BLANK_GROUP
from cbmzoo.data.table.unknowns import is_no_value
from cbmzoo.errors import CbmzooError, find_name, fold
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
        for note in cases.notes:
            log.info(printable(note))
        return cases

    def settled(self, cases: Cases) -> Cases:
        """Refuses cases that may be related, and unusable ones unless they are to be skipped."""
        if cases.unusable and not self.data.skip_unusable:
            raise refusal(cases.unusable, len(cases))
        if cases.question:
            raise CbmzooError(f"{self.file or self.name}: {cases.question}")
        skipped = f"Left out as unusable: {counted(len(cases.unusable), 'case')}."
        excluded = {"No usable image, label or group": len(cases.unusable)}
        return cases.noting(skipped, excluded=excluded) if cases.unusable else cases

    def columns(self, cases: Cases, schema: Schema) -> Columns | None:
        """What a model keeps of the description, so that it can read other tables alike."""
        if not isinstance(self.dataset, TableDataset):
            return None
        kept = self.dataset.description.model_dump(include=set(Columns.model_fields))
        for column, rules in kept["concepts"].items():
            if rules["separator"]:
                # In another table, a value that never occurs is absent rather than unknown.
                start = f"{column}: "
                rules["values"] = [n[len(start) :] for n in schema.names if n.startswith(start)]
        return Columns(**kept | {"features": cases.feature_names})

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
        own = self.description.reader if self.description else None
        return None if _is_none(asked) else asked or own

    def record(self) -> dict[str, Any]:
        """The choice as JSON, with whole paths. It is private: it stays in the run folder."""
        given, dataset = self.data.embeddings, self.name if self.is_listed else self.file
        embeddings = Path(given).expanduser().absolute() if isinstance(given, str | Path) else None
        paths = {"dataset": dataset, "data_dir": self.folder, "embeddings": embeddings}
        return vars(self.data) | {key: path and str(path) for key, path in paths.items()}


def locate(
    choice: DataLike, inherited: Columns | None = None, schema: Schema | None = None
) -> DataSource:
    """Finds the data. To test a model, `inherited` is how it read its own table with `schema`."""
    source = _located(as_data(choice), inherited, scoring=schema is not None)
    data, dataset = source.data, source.dataset
    if not isinstance(dataset, TableDataset):
        if data.split and not _is_none(data.split):
            raise CbmzooError(f"'{source.name}' is not a table, so --split can only be none.")
        if data.group and not (source.added_group or _is_none(data.group)):
            raise CbmzooError(f"'{source.name}' is not a table, so it has no --group {data.group}.")
        for flag in ("embeddings", "mask", "given"):
            if flag in data.chosen:
                raise CbmzooError(f"'{source.name}' is not a table, so it cannot take --{flag}.")
        return source
    own, dataset.embeddings = dataset.description, data.embeddings
    # A column adds to the description's own groups. Anything else takes their place.
    replaces = not own.group or _is_none(own.group) or not source.added_group
    changes = {
        "split": data.split,
        "blank": data.blank,
        "group": data.group if replaces else None,
        "features": inherited and inherited.features,
    }
    values = own.model_dump() | {key: value for key, value in changes.items() if value}
    if data.masks is not None:
        values |= {"mask": data.masks, "box": ()}
    told = data.columns("given") or (
        list(inherited.given) if inherited and source.is_listed else ()
    )
    own = Description.parse(values | _told(values, told), "of the data")
    dataset.description = _knowing(own, schema) if schema else own
    return source


def _told(values: dict[str, Any], more: Sequence[str]) -> dict[str, Any]:
    """A description's `given` with `more` columns, and its `concepts` without any of them."""
    rules = {header_key(name): own for name, own in values["concepts"].items()}
    given = {name: rules.get(header_key(name), {}) | {"bins": None} for name in more} | values[
        "given"
    ]
    keys = set(map(header_key, given))
    concepts = {
        name: own for name, own in values["concepts"].items() if header_key(name) not in keys
    }
    return {"given": given, "concepts": concepts}


def _is_none(choice: str | None) -> bool:
    return choice is not None and fold(choice) == NONE


def _knowing(description: Description, schema: Schema) -> Description:
    """Keeps a model's states and classes from being read as "not known" in its test data."""
    known, concepts = {header_key(one.name): one for one in schema.concepts}, {}
    for name, rules in description.concepts.items():
        if (concept := known.get(header_key(name))) and concept.edges is None:
            bins = 0 if len(concept.states) > MOST_NUMBERS_AS_STATES else None
            changes = {"keep": concept.states, "bins": bins if rules.bins is None else rules.bins}
            # An order that the model was given would refuse a state that only this table has.
            rules = rules.model_copy(update=changes | {"order": False})
        concepts[name] = rules
    keep = (*description.keep, *schema.classes)
    return description.model_copy(update={"concepts": concepts, "keep": keep})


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
    return replace(kept, unusable=[*cases.unusable, *lost])


def _located(data: Data, inherited: Columns | None, *, scoring: bool) -> DataSource:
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
        own = OwnTable(path or cast("Frame", data.dataset), flags, inherited, scoring=scoring)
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
