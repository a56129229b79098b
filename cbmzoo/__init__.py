"""Train, compare, correct and share concept-based models.

Names are imported on first use, so `import cbmzoo` does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cbmzoo.catalog import available as available
    from cbmzoo.data.source import Data as Data
    from cbmzoo.data.source import fetch as fetch
    from cbmzoo.errors import CbmzooError as CbmzooError
    from cbmzoo.evaluation import evaluate as evaluate
    from cbmzoo.model import Model as Model
    from cbmzoo.model import Prediction as Prediction
    from cbmzoo.model import load as load
    from cbmzoo.nn import Backbone as Backbone
    from cbmzoo.nn import ConceptHead as ConceptHead
    from cbmzoo.nn import LabelHead as LabelHead
    from cbmzoo.nn import Strategy as Strategy
    from cbmzoo.runs import Run as Run
    from cbmzoo.training.train import train as train

_HOMES = {
    "available": "catalog",
    "Data": "data.source",
    "fetch": "data.source",
    "CbmzooError": "errors",
    "evaluate": "evaluation",
    "Model": "model",
    "Prediction": "model",
    "load": "model",
    "Backbone": "nn",
    "ConceptHead": "nn",
    "LabelHead": "nn",
    "Strategy": "nn",
    "Run": "runs",
    "train": "training.train",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'cbmzoo' has no attribute {name!r}")
        return getattr(import_module(f"cbmzoo.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
