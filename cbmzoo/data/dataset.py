"""What a dataset plugin implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cbmzoo._helpers.options import Options
from cbmzoo.data.cases import Cases
from cbmzoo.data.description import Description
from cbmzoo.data.sources.model_facts import ModelFacts
from cbmzoo.data.table.columns import Table
from cbmzoo.data.table.inputs.embeddings import read_embeddings
from cbmzoo.data.table.inputs.input_columns import EmbeddingColumn, ImageColumns, InputColumn
from cbmzoo.data.table.reader import read_cases, read_described_table
from cbmzoo.errors import CbmzooError

NEEDS_EMBEDDINGS = "This model reads embeddings, not images. Give them with --embeddings."
NEEDS_IMAGES = "This model reads images, not embeddings. Leave --embeddings out."


class About(Options):
    """Holds the credit and the notes that travel with a model trained on the data."""

    licence: str | None = None
    citation: str | None = None
    notes: tuple[str, ...] = ()
    """What a reader of the scores must be told."""
    legend: dict[Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")], str] = Field({}, max_length=30)
    """What each colour of the images stands for, as in {"#ff0000": "lymphocytes"}."""
    synthetic: bool = False
    """Whether the data is generated. It then lives in the cache, not under `$CBMZOO_DATA`."""


class Dataset(ABC):
    """Finds, fetches and reads one dataset."""

    about: About = About()
    recipe: str = "general"
    """The default recipe: a name in the registry, or the path of a TOML file."""
    access: str = "Put its files in {folder}."
    """How to get data that does not download itself."""

    def is_present(self, folder: Path) -> bool:
        """Tells whether the data is in `folder`, so that it need not be fetched."""
        return folder.is_dir() and any(folder.iterdir())

    def fetch(self, folder: Path, url: str | None) -> None:
        """Downloads or generates the files in `folder`. `url` is a mirror that the user chose."""
        raise CbmzooError(
            f"This dataset is not in {folder}, and does not download itself. "
            f"{self.access.replace('{folder}', str(folder))} "
            "If it is somewhere else already, give that folder with --data-dir."
        )

    @abstractmethod
    def load(self, folder: Path) -> Cases:
        """Reads the cases in `folder`."""


class TableDataset(Dataset):
    """Reads images and a table. A subclass sets `description`, or calls `describe`."""

    description: Description
    """What the table's columns mean."""
    embeddings: Any = None
    """The embeddings that the user chose in place of the images, if any."""
    model: ModelFacts | None = None
    """The saved model that the table is read for, if there is one."""

    def describe(self, facts: Mapping[str, Any], where: str) -> None:
        """Sets the description, credit and recipe from the TOML `facts`, found `where`."""
        keys = dict(facts)
        self.about = About.parse(keys.pop("about", {}), f"under [about] {where}")
        self.recipe = str(keys.pop("recipe", self.recipe))
        self.description = Description.parse(keys, where)

    def table(self, folder: Path) -> Table:
        """Reads the table in `folder`. Override it for a layout that no description fits."""
        return read_described_table(self.description, folder)

    def load(self, folder: Path) -> Cases:
        table, description = self.table(folder), self.description
        inputs = self._inputs(description, table, folder, folder / description.images)
        return self._cases(description, table, inputs)

    def _cases(self, description: Description, table: Table, inputs: InputColumn[Any]) -> Cases:
        return read_cases(description, table, inputs, self.model.schema.given if self.model else ())

    def _inputs(
        self,
        description: Description,
        table: Table,
        home: Path,
        images: Path,
        *,
        or_above: bool = False,
    ) -> InputColumn[Any]:
        described = description.embeddings and home / description.embeddings
        embeddings = described if self.embeddings is None else self.embeddings
        if self.model and bool(self.model.image.vector) == (embeddings is None):
            raise CbmzooError(NEEDS_EMBEDDINGS if embeddings is None else NEEDS_IMAGES)
        if embeddings is None:
            if description.image is None:
                raise CbmzooError(
                    "Give the cases' features with --embeddings. Or, for a model of images, name "
                    "their column with --image."
                )
            regions = description.mask, description.box
            return ImageColumns(description.image_columns, images, *regions, or_above=or_above)
        ids = [name for name in (description.id, description.image) if name and table.has(name)]
        trained = self.model.columns.features if self.model and self.model.columns else ()
        vectors = read_embeddings(embeddings, table, ids, description.features, trained)
        return EmbeddingColumn(vectors, table, description.image)
