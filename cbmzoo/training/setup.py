"""The set-up that `train`, `compare`, `stress` and `tune` share: from their arguments to jobs."""

from collections.abc import Mapping
from typing import Any

from cbmzoo import plugins
from cbmzoo.errors import CbmzooError
from cbmzoo.finishing.thresholds import asked_aim
from cbmzoo.nn import Backbone
from cbmzoo.recipes.settings import Settings, resolve
from cbmzoo.training.experiment import Experiment
from cbmzoo.training.final import FinalJob
from cbmzoo.training.job import Job

_EXPERIMENT_ARGUMENTS = {"recipe", "split_seed", "limit", "device", "devices", "positive"}
_OPTIONS = {"backbone": "backbone.name", "finetune": "backbone.finetune", "epochs": "train.epochs"}
"""The arguments that are short for an option of the recipe."""


class Setup:
    """Holds the experiment of one call and its changes to the recipe, and makes its jobs.

    `arguments` are those of the call, as `locals()` gives them. `extra` goes to `Experiment`.
    """

    def __init__(self, arguments: Mapping[str, Any], **extra: Any) -> None:
        if not 0 <= (seed := arguments["seed"]) < 2**32:
            raise CbmzooError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
        aim = asked_aim(arguments.get("sensitivity"), arguments.get("specificity"))
        shared = {name: arguments[name] for name in arguments.keys() & _EXPERIMENT_ARGUMENTS}
        self.experiment = Experiment(arguments["dataset"], aim=aim, **shared, **extra)
        self.changes = dict(arguments["options"] or {}) | {
            option: arguments[name]
            for name, option in _OPTIONS.items()
            if arguments[name] is not None
        }
        self._backbones: dict[str, Backbone] = {}

    def resolve(self, method: plugins.Entry, options: Mapping[str, Any]) -> Settings:
        """A method's settings: the recipe's, then the call's changes, and then `options`."""
        return resolve(method, self.experiment.recipe, {**self.changes, **options})

    def job(
        self,
        method: plugins.Entry,
        settings: Settings,
        fold: int,
        seed: int,
        experiment: Experiment | None = None,
    ) -> Job:
        """A job whose settings are fitted to the data: the call's, or another `experiment`'s."""
        experiment = experiment or self.experiment
        settings = experiment.fitted(settings)
        backbone = self._backbones.get(backbone_key(settings))
        kind = FinalJob if experiment.final else Job
        return kind(experiment, method, settings, seed, fold, backbone)

    def share_backbone(self, settings: Settings, backbone: Backbone) -> None:
        """Lets later jobs use a frozen `backbone`, in place of building it from these `settings`.

        Only the latest one is kept.
        """
        if not settings.backbone.finetune:
            self._backbones = {backbone_key(settings): backbone}


def backbone_key(settings: Settings) -> str:
    """Is equal for settings that have the same backbone, and prepare its images alike."""
    return repr([settings.backbone, settings.image])
