"""Train, compare, correct and share concept-based models.

Names are imported on first use, so `import cbmzoo` does not import torch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# The Hub's client reads this when it is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# And torch this: huge pages make the large tensors of fine-tuning on a CPU cheaper to allocate.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

if TYPE_CHECKING:
    from cbmzoo.analysis.evaluation import evaluate as evaluate
    from cbmzoo.analysis.explanation import Explanation as Explanation
    from cbmzoo.analysis.explanation import explain as explain
    from cbmzoo.analysis.interventions import intervene as intervene
    from cbmzoo.catalog import available as available
    from cbmzoo.comparison.compare import compare as compare
    from cbmzoo.data.audit import check_data as check_data
    from cbmzoo.data.choice import Data as Data
    from cbmzoo.data.source import fetch as fetch
    from cbmzoo.errors import CbmzooError as CbmzooError
    from cbmzoo.figures.curves import draw_curves as draw_curves
    from cbmzoo.figures.explanation import draw_explanation as draw_explanation
    from cbmzoo.hub.pull import pull as pull
    from cbmzoo.hub.push import push as push
    from cbmzoo.loading import load as load
    from cbmzoo.model import Model as Model
    from cbmzoo.model import Prediction as Prediction
    from cbmzoo.nn import Backbone as Backbone
    from cbmzoo.nn import ConceptHead as ConceptHead
    from cbmzoo.nn import LabelHead as LabelHead
    from cbmzoo.nn import Strategy as Strategy
    from cbmzoo.review import Review as Review
    from cbmzoo.runs import Run as Run
    from cbmzoo.scaffold import new_plugin as new_plugin
    from cbmzoo.training.train import train as train
    from cbmzoo.web.server import serve as serve

_NAMES = {
    "analysis.evaluation": ["evaluate"],
    "analysis.explanation": ["Explanation", "explain"],
    "analysis.interventions": ["intervene"],
    "catalog": ["available"],
    "comparison.compare": ["compare"],
    "data.audit": ["check_data"],
    "data.choice": ["Data"],
    "data.source": ["fetch"],
    "errors": ["CbmzooError"],
    "figures.curves": ["draw_curves"],
    "figures.explanation": ["draw_explanation"],
    "hub.pull": ["pull"],
    "hub.push": ["push"],
    "loading": ["load"],
    "model": ["Model", "Prediction"],
    "nn": ["Backbone", "ConceptHead", "LabelHead", "Strategy"],
    "review": ["Review"],
    "runs": ["Run"],
    "scaffold": ["new_plugin"],
    "training.train": ["train"],
    "web.server": ["serve"],
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'cbmzoo' has no attribute {name!r}")
        return getattr(import_module(f"cbmzoo.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
