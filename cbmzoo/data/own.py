"""A user's own table, described by flags, by a TOML file, or by the model that it is to test."""

from pathlib import Path
from typing import Any

from cbmzoo.data.cases import Cases
from cbmzoo.data.dataset import TableDataset
from cbmzoo.data.description import Columns, Description
from cbmzoo.data.grouping import NONE
from cbmzoo.data.parts import PART_COLUMN, names_every_part
from cbmzoo.data.reader import read_cases
from cbmzoo.data.table_files import read_table
from cbmzoo.data.tables import Table, header_key
from cbmzoo.errors import CbmzooError, quoted
from cbmzoo.options import read_toml


class OwnTable(TableDataset):
    """Its folder is where the images are. The tables lie beside `path`."""

    def __init__(
        self, path: Path, flags: dict[str, Any], inherited: Columns | None, *, scoring: bool
    ) -> None:
        """`scoring` says that the table is to test a model, which needs no split of its own."""
        self.home, self.optional, self.scoring = path.parent, set[str](), scoring
        if path.suffix.lower() == ".toml":
            facts = read_toml(path)
            if str(facts.get("recipe", "")).lower().endswith(".toml"):
                facts["recipe"] = str(self.home / facts["recipe"])
            # As for a listed dataset, --group adds to the description's own groups.
            flags = {key: value for key, value in flags.items() if key != "group"}
        elif inherited:
            facts = inherited.model_dump() | {"table": path.name}
            asked = {*flags.get("concepts", ()), flags.get("group"), flags.get("split"), NONE}
            self.optional = set(inherited.named) - asked
        else:
            facts = {"table": path.name}
            if lacking := [
                f"--{key}" for key in ("image", "label", "concepts") if key not in flags
            ]:
                titles = [
                    column.name for column in read_table(path, [], flags.get("sheet")).columns
                ]
                raise CbmzooError(
                    f"Say which columns of {path.name} to use, with {' and '.join(lacking)}. "
                    f"It has {quoted(titles, 60)}."
                )
        if "concepts" in flags and isinstance(facts.get("concepts"), dict):
            rules = {header_key(name): rule for name, rule in facts["concepts"].items()}
            flags["concepts"] = {
                name: rules.get(header_key(name), {}) for name in flags["concepts"]
            }
        self.describe(facts | flags, f"in {path}")

    def is_present(self, folder: Path) -> bool:
        return True

    def load(self, folder: Path) -> Cases:
        if not folder.is_dir():
            raise CbmzooError(f"{folder} is not a folder. Give the one that holds the images.")
        table = self.table(self.home)
        # A table is often kept in a folder beside its images, or written from where the user is.
        elsewhere = [self.home.parent, Path.cwd()] if folder == self.home else []
        return read_cases(self._fitting(table), table, folder, elsewhere)

    def _fitting(self, table: Table) -> Description:
        """Another clinic's table need not have every column that the model was trained with."""

        def kept(name: str | None) -> bool:
            return name is not None and (name not in self.optional or table.has(name))

        own = self.description
        changes: dict[str, Any] = {
            "concepts": {name: rules for name, rules in own.concepts.items() if kept(name)},
            "subgroups": tuple(filter(kept, own.subgroups)),
            **{key: None for key in ("id", "group", "split") if not kept(getattr(own, key))},
        }
        if self.scoring and (own.split is None or own.split in self.optional):
            whole = [column.name for column in table.columns if names_every_part(column)]
            usual = [header_key(own.split or "split"), header_key(PART_COLUMN)]
            changes["split"] = min(whole, key=lambda n: header_key(n) not in usual, default=NONE)
        return own.model_copy(update=changes)
