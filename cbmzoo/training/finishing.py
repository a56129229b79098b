"""What is fitted once the weights are: calibration, conditions, familiarity and effects."""

from collections.abc import Sequence

from cbmzoo.analysis.explaining.effects import fit_effects, over_folds
from cbmzoo.finishing.calibration import Trial, calibrate
from cbmzoo.finishing.conditions import fit_conditions
from cbmzoo.finishing.familiarity import Measured, cross_measured, fit_spreads, with_limit
from cbmzoo.model.effects import Effects
from cbmzoo.model.familiarity import Familiarity, distances
from cbmzoo.model.model import Model
from cbmzoo.schema import FEWEST_SHARED
from cbmzoo.training.fitting import Fitting

PLENTY = 200
"""With fewer validation patients, a frozen backbone's familiarity is cross-validated instead."""


def finish(model: Model, fitting: Fitting, trials: Sequence[Trial]) -> None:
    """Completes a model from its training cases, and from the held-out ones of `trials`."""
    calibrate(model, trials)
    heads = fitting.taught_heads
    fit_conditions(
        model, trials, Model(model.config, fitting.settings, heads[0]) if heads else None
    )
    key = ("familiarity", *fitting.taught.key)
    model.familiarity = fitting.experiment.once(
        fitting.encoder, key, lambda: _familiarity(model, fitting, trials)
    )


def _familiarity(model: Model, fitting: Fitting, trials: Sequence[Trial]) -> Familiarity | None:
    taught, images_of = fitting.taught, fitting.encoder.whole_images
    images, measured = images_of(fitting.taught_features), []
    if not any(spreads := fit_spreads(taught, images)):
        return None
    # A tuned backbone knows its training cases too well for them to stand for new ones.
    tuned = fitting.settings.backbone.finetune
    for other, cases, features, _ in trials:
        if other is model:
            measured.append(Measured(distances(spreads, images_of(features)), cases.people))
        elif tuned and other.familiarity:
            found = distances(other.familiarity.spreads, images_of(features))
            measured.append(Measured(found, cases.people))
    patients = len({person for part in measured for person in part.people})
    if patients < (FEWEST_SHARED if tuned else PLENTY):
        measured += cross_measured(taught, images, [fitting.split.groups[i] for i in taught.ids])
    return with_limit(spreads, measured)


def effects_of(model: Model, fitting: Fitting, trials: Sequence[Trial]) -> Effects:
    others = [trial.model for trial in trials if trial.model is not model]
    if fitting.taught_heads:
        heads, scores = fitting.taught_heads
        own = Model(model.config, fitting.settings, heads)
        return fit_effects([own, *others], fitting.taught, scores)
    effects = fit_effects([model], fitting.taught, fitting.taught_features)
    sizes = model.schema.sizes
    folds = [(o.schema, o.effects) for o in others if o.effects and o.schema.sizes == sizes]
    if not folds:
        return effects
    spread = over_folds([(model.schema, effects), *folds], model.schema)
    return effects._replace(lowest=spread.lowest, highest=spread.highest)
