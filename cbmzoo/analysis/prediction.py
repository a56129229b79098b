"""`predict`: a table of predictions for new cases."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.table_output import check_table_output
from cbmzoo.data.choice import Data
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.predictions import Predictions


@checks_types
def predict(
    model: ModelLike,
    images: Any,
    correct: Any = None,
    *,
    mask: Any = None,
    given: Any = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Predictions:
    """Predicts the concepts and the diagnosis of many cases. An unusable case gets an error.

    Args:
        model: A `Model`, or whatever `load` takes.
        images: Paths, folders, PIL images or arrays; or a table, a DataFrame or a `Data` whose
            rows name the images. For a model of embeddings: those, as a file or an array.
        correct: Concepts and their true states, for every image. Or a list or a DataFrame with
            the corrections of each image, in their order.
        mask: An image's mask or `Box`, or a list with one or None for each image.
        given: Clinical inputs, such as {"age": 54}, in the forms of `correct`.
        out: A .csv or .xlsx file for the table of results.
        overwrite: Replace that file if it exists.
    """
    if out:
        check_table_output(out, _sources(images), overwrite=overwrite)
    predictions = as_model(model).predictions(images, correct, mask=mask, given=given)
    if out:
        predictions.write(out, overwrite=overwrite)
    return predictions


def _sources(images: Any) -> Iterable[object]:
    """Everything in `images` that may name a file."""
    if isinstance(images, Data):
        return images.chosen.values()
    return images if isinstance(images, list | tuple) else [images]
