"""A user's own table, described by flags, by a TOML file, or by the model that it is to test."""

from pathlib import Path
from typing import Any

from cbmzoo._helpers.frames import Frame
from cbmzoo._helpers.options import read_toml
from cbmzoo.data.cases import Cases
from cbmzoo.data.dataset import TableDataset
from cbmzoo.data.description import Columns, Description
from cbmzoo.data.table.columns import Table, header_key
from cbmzoo.data.table.files import read_table, table_from_frame
from cbmzoo.data.table.grouping import NONE
from cbmzoo.data.table.parts import PART_COLUMN, names_every_part
from cbmzoo.data.table.reader import read_cases
from cbmzoo.errors import CbmzooError, quoted


class OwnTable(TableDataset):
    """A table, a description or a DataFrame that a user gave. Its folder is that of the images."""

    def __init__(
        self,
        given: Path | Frame,
        flags: dict[str, Any],
        inherited: Columns | None,
        *,
        scoring: bool,
    ) -> None:
        """Reads the description. With `scoring`, the table tests a model and needs no split."""
        path = given if isinstance(given, Path) else Path.cwd() / "the DataFrame"
        self._frame = None if isinstance(given, Path) else table_from_frame(given)
        self.home, self.optional, self.scoring = path.parent, set[str](), scoring
        has_embeddings = flags.pop("embeddings", None) is not None
        if path.suffix.lower() == ".toml":
            facts = read_toml(path)
            if str(facts.get("recipe", "")).lower().endswith(".toml"):
                facts["recipe"] = str(self.home / facts["recipe"])
            # As for a listed dataset, --group adds to the description's own groups.
            flags = {key: value for key, value in flags.items() if key != "group"}
        elif inherited:
            facts = inherited.model_dump() | {"table": path.name}
            asked = {*flags.get("concepts", ()), flags.get("group"), flags.get("split"), NONE}
            asked |= {*flags.get("mask", ())}
            self.optional = set(inherited.named) - asked
        else:
            facts, needed = {"table": path.name}, ["image", "label"][has_embeddings:]
            if lacking := [key for key in needed if key not in flags]:
                lacking += ["concepts"] * ("concepts" not in flags)
                needed.append("concepts")
                table = self._frame or read_table(path, [], flags.get("sheet"))
                in_python = f"cbmzoo.Data(frame, {', '.join(f'{key}=...' for key in needed)})"
                how = in_python if self._frame else " and ".join(f"--{key}" for key in lacking)
                raise CbmzooError(
                    f"Say which columns of {path.name} to use, with {how}. "
                    f"It has {quoted([column.name for column in table.columns], 60)}."
                )
        if "concepts" in flags and isinstance(facts.get("concepts"), dict):
            rules = {header_key(name): rule for name, rule in facts["concepts"].items()}
            flags["concepts"] = {
                name: rules.get(header_key(name), {}) for name in flags["concepts"]
            }
        if "mask" in flags:
            flags["box"] = ()
        self.describe(facts | flags, f"in {path}")

    def is_present(self, folder: Path) -> bool:
        return True

    def load(self, folder: Path) -> Cases:
        if not folder.is_dir():
            raise CbmzooError(f"{folder} is not a folder. Give the one that holds the images.")
        table = self._frame or self.table(self.home)
        description = self._fitting(table)
        inputs = self._inputs(description, table, self.home, folder, or_above=folder == self.home)
        return read_cases(description, table, inputs)

    def _fitting(self, table: Table) -> Description:
        """Drops from a model's description the columns that another clinic's table lacks."""

        def kept(name: str | None) -> bool:
            return name is not None and (name not in self.optional or table.has(name))

        own = self.description
        changes: dict[str, Any] = {
            "concepts": {name: rules for name, rules in own.concepts.items() if kept(name)},
            "given": {name: rules for name, rules in own.given.items() if kept(name)},
            "mask": own.mask if all(map(kept, own.mask)) else (),
            "box": own.box if all(kept(name) for box in own.box for name in box.named) else (),
            "subgroups": tuple(filter(kept, own.subgroups)),
            **{key: None for key in ("id", "group", "split") if not kept(getattr(own, key))},
        }
        if self.embeddings is not None and not kept(own.image):
            changes["image"] = None
        if self.scoring and (own.split is None or own.split in self.optional):
            whole = [column.name for column in table.columns if names_every_part(column)]
            usual = [header_key(own.split or "split"), header_key(PART_COLUMN)]
            changes["split"] = min(whole, key=lambda n: header_key(n) not in usual, default=NONE)
        return own.model_copy(update=changes)
