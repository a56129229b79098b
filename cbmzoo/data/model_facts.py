"""What a saved model brings to the reading of new data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cbmzoo.data.description import Columns
from cbmzoo.schema import Schema

if TYPE_CHECKING:  # Reading a table needs no torch.
    from cbmzoo.data.image.preprocessing import Preprocessing


@dataclass(frozen=True)
class ModelFacts:
    columns: Columns | None
    """How the model read its own table, if it was trained on one."""
    schema: Schema
    image: "Preprocessing"
    """What it reads of a case: images, regions or a vector."""
