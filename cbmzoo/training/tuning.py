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
from cbmzoo.nn import Backbone
from cbmzoo.recipes.recipe import Tuning
from cbmzoo.recipes.settings import Settings, as_recipe, resolve
from cbmzoo.training.experiment import Experiment, check_seed, recipe_changes
from cbmzoo.training.job import Job
from cbmzoo.training.search import Search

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
        after: The best trial's. It flatters, because it is the best of many.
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
        trials: How many to have made in all.
        score: What to maximise. The default is "auroc" for two classes, and else "accuracy".
        search: Options with the values to try, in place of the usual ones.
        overwrite: Start afresh, and replace that file even if you have edited it.
    """
    if find_spec("optuna") is None:
        raise missing_extra("cbmzoo tune", "tune")
    entry, changes = (
        plugins.find("method", method),
        recipe_changes(options, backbone, finetune, epochs),
    )
    path = check_output(out, [".toml"], overwrite=overwrite or Search.has_begun(out))
    if path.exists() and not overwrite:
        with Search.opened(path) as earlier:
            earlier.check_recipe()
    check_seed(seed)
    if trials < 1:
        raise CbmzooError(f"--trials must be at least 1, not {trials}.")
    experiment = Experiment(
        dataset,
        recipe=recipe,
        split_seed=split_seed,
        limit=limit,
        device=device,
        keep_features=True,
    )
    usual = "auroc" if len(experiment.cases.schema.classes) == 2 else "accuracy"
    name, trunks = SCORES[find_name("score", score or usual, SCORES)], dict[str, Backbone]()

    def job(tried: Mapping[str, Any]) -> Job:
        settings = experiment.fitted(resolve(entry, experiment.recipe, changes | dict(tried)))
        trunk = trunks.get(repr([settings.backbone, settings.image]))
        return Job(experiment, entry, settings, seed, fold, trunk)

    def objective(tried: Mapping[str, Any]) -> float:
        own = job(tried)
        fitted = own.fit()
        if not own.settings.backbone.finetune:
            trunks.clear()
            trunks[repr([own.settings.backbone, own.settings.image])] = (
                fitted.model.network.backbone
            )
        if (value := own.held_out(fitted).scores()[name]) is None:
            raise CbmzooError(
                f"The held-out cases give {entry.name} no {name}. Choose another --score."
            )
        return float(value)

    space = _space(job({}).settings, search, changes)
    for key, values in space.items():
        for value in values if search else ():
            job({key: value})
    with Search.opened(path, afresh=overwrite) as study:
        done = study.run(digest([job({}).identity, space, name]), space, objective, trials, seed)
        best, after = max(
            ((tried, value) for tried, value in done if value is not None),
            key=lambda pair: pair[1],
            default=(None, 0.0),
        )
        if best is None:
            raise CbmzooError(
                "Every trial failed. Lower the learning rate, or give another --search."
            )
        start = experiment.recipe.tuned
        tuning = Tuning(
            method=entry.name,
            trials=len(done) + (start.trials if start else 0),
            fold=fold,
            split_seed=split_seed,
            fingerprint=experiment.cases.fingerprint,
            test_digest=experiment.split(fold).test_digest,
        )
        study.write_recipe(
            _recipe_text(as_recipe(entry, experiment.recipe, changes | best), tuning)
        )
    return Tuned(path, name, done[0][1], after, best, len(done))


def _recipe_text(tables: Mapping[str, Any], tuning: Tuning) -> str:
    summary = (
        f"Tuned for {tuning.method} in {tuning.trials} trials, without the test part of fold "
        f"{tuning.fold} under split seed {tuning.split_seed}. Scores on other folds are "
        "cross-validated after selection."
    )
    return tomli_w.dumps(
        {**tables, "summary": summary, "tuned": tuning.model_dump(exclude_none=True)}
    )


def _space(
    settings: Settings, asked: Mapping[str, Any] | None, fixed: Mapping[str, Any]
) -> dict[str, list[Any]]:
    """Each option's values, the recipe's first. Options that were set stay fixed."""
    sections = {name: own.model_dump(mode="json") for name, own in vars(settings).items()}
    own = {key: value for values in sections.values() for key, value in values.items()}
    own |= {f"{name}.{key}": v for name, values in sections.items() for key, v in values.items()}
    held = {key.rpartition(".")[2].replace("-", "_") for key in fixed}
    usual = read_toml(registry_folder("search.toml"))
    chosen = asked or {key: values for key, values in usual.items() if key in own.keys() - held}
    space = {}
    for key, values in chosen.items():
        if not (isinstance(values, list | tuple) and values):
            raise CbmzooError(f"Give a list of values to try, as in --search '{key}=[0.1,1]'.")
        start = own.get(key.replace("-", "_"), values[0])
        space[key] = [start, *(value for value in values if value != start)]
    return space
