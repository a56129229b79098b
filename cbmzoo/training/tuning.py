"""`tune`: searches a method's options on held-out training cases, and writes them as a recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tomli_w
from torch import nn

from cbmzoo import plugins
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.folders import check_output, registry_folder
from cbmzoo._helpers.options import read_toml
from cbmzoo.data.cases import digest
from cbmzoo.data.choice import DataLike
from cbmzoo.errors import CbmzooError, find_name, missing_extra
from cbmzoo.recipes.recipe import Tuning
from cbmzoo.recipes.settings import Settings, as_recipe
from cbmzoo.training.job import Job
from cbmzoo.training.search import Search
from cbmzoo.training.setup import Setup

SCORES = (
    "accuracy",
    "balanced_accuracy",
    "auroc",
    "corrected_accuracy",
    "concept_auroc",
    "concept_f1",
)


@dataclass(frozen=True)
class Tuned:
    """Holds the outcome of `tune`.

    Attributes:
        recipe: The file that it wrote.
        score: The name of the score that was maximised.
        before: That score with the options as they were.
        after: The best trial's score. It is optimistic, because it is the best of many.
        options: The best trial's options.
        trials: How many trials there have been.
    """

    recipe: Path
    score: str
    before: float | None
    after: float
    options: dict[str, Any]
    trials: int


@checks_types
def tune(
    method: str,
    dataset: DataLike,
    out: str | Path,
    *,
    trials: int = 20,
    score: str | None = None,
    search: Mapping[str, Any] | None = None,
    recipe: str | Path | None = None,
    backbone: str | Path | nn.Module | None = None,
    finetune: bool | None = None,
    epochs: int | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    split_seed: int = 0,
    fold: int = 0,
    limit: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> Tuned:
    """Searches a method's options without its test part, and writes the best as a recipe.

    `method`, `dataset`, `recipe`, `backbone`, `finetune`, `epochs`, `options`, `seed`,
    `split_seed`, `fold`, `limit` and `device` are those of `train`. A second call resumes.

    Args:
        out: The recipe's .toml file. The trials are kept beside it.
        trials: The number of trials in all, including those of earlier calls.
        score: What to maximise. The default is "auroc" for two classes, and else "accuracy".
        search: Options with the values to try, in place of the default search space.
        overwrite: Start afresh, and replace that file even if you have edited it.
    """
    if find_spec("optuna") is None:
        raise missing_extra("cbmzoo tune", "tune")
    entry = plugins.find("method", method)
    path = check_output(out, [".toml"], overwrite=overwrite or Search.has_begun(out))
    if path.exists() and not overwrite:
        with Search.opened(path) as earlier:
            earlier.check_recipe()
    if trials < 1:
        raise CbmzooError(f"--trials must be at least 1, not {trials}.")
    setup = Setup(locals(), keep_features=True)
    experiment = setup.experiment
    default = "auroc" if len(experiment.cases.schema.classes) == 2 else "accuracy"
    score = SCORES[find_name("score", score or default, SCORES)]

    def job_with(options: Mapping[str, Any]) -> Job:
        return setup.job(entry, setup.resolve(entry, options), fold, seed)

    def objective(options: Mapping[str, Any]) -> float:
        job = job_with(options)
        fitted = job.fit()
        setup.share_backbone(job.settings, fitted.model.network.backbone)
        if (value := job.held_out(fitted).scores()[score]) is None:
            raise CbmzooError(
                f"The held-out cases give {entry.name} no {score}. Choose another --score."
            )
        return float(value)

    baseline = job_with({})
    space = _search_space(baseline.settings, search, setup.changes)
    if search:
        for key, values in space.items():
            for value in values:
                job_with({key: value})  # Refuses an invalid value before any training.
    identity = digest([baseline.identity, space, score])
    with Search.opened(path, afresh=overwrite) as study:
        results = study.run(identity, space, objective, trials, seed)
        finished = [(options, value) for options, value in results if value is not None]
        if not finished:
            raise CbmzooError(
                "Every trial failed. Lower the learning rate, or give another --search."
            )
        best, after = max(finished, key=lambda trial: trial[1])
        inherited = experiment.recipe.tuned
        tuning = Tuning(
            method=entry.name,
            trials=len(results) + (inherited.trials if inherited else 0),
            fold=fold,
            split_seed=split_seed,
            fingerprint=experiment.cases.fingerprint,
            test_digest=experiment.split(fold).test_digest,
        )
        tables = as_recipe(entry, experiment.recipe, setup.changes | best)
        tables["summary"] = (
            f"Tuned for {entry.name} in {tuning.trials} trials, without the test part of fold "
            f"{fold} under split seed {split_seed}. Scores on other folds are cross-validated "
            "after selection."
        )
        tables["tuned"] = tuning.model_dump(exclude_none=True)
        study.write_recipe(tomli_w.dumps(tables))
    return Tuned(path, score, results[0][1], after, best, len(results))


def _search_space(
    settings: Settings, search: Mapping[str, Any] | None, changes: Mapping[str, Any]
) -> dict[str, list[Any]]:
    """The values to try for each option, starting with the one in `settings`.

    Without a `search`, these are the default ones, except for options that `changes` has set.
    """
    current = {}
    for section, options in vars(settings).items():
        for key, value in options.model_dump(mode="json").items():
            current[key] = current[f"{section}.{key}"] = value
    if not search:
        free = current.keys() - {key.rpartition(".")[2].replace("-", "_") for key in changes}
        defaults = read_toml(registry_folder("search.toml"))
        search = {key: values for key, values in defaults.items() if key in free}
    space = {}
    for key, values in search.items():
        if not (isinstance(values, list | tuple) and values):
            raise CbmzooError(f"Give a list of values to try, as in --search '{key}=[0.1,1]'.")
        first = current.get(key.replace("-", "_"), values[0])
        space[key] = [first, *(value for value in values if value != first)]
    return space
