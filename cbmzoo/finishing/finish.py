"""`finish`: from a trained network and its held-out cases to a calibrated model."""

from collections.abc import Sequence
from dataclasses import replace

from cbmzoo.finishing.calibration import fit_calibration
from cbmzoo.finishing.conditions import fit_conditions
from cbmzoo.finishing.held_out import HeldOut
from cbmzoo.model.conditions import Conditions
from cbmzoo.model.decision import CUTS
from cbmzoo.model.model import Model
from cbmzoo.nn import Network


def finish(model: Model, held_out: Sequence[HeldOut]) -> tuple[Model, list[HeldOut]]:
    """Fits the calibration, the given inputs' weights and each condition's threshold.

    It needs no training data, and changes neither argument. It returns the finished model, and
    `held_out` with its models finished alike, so that those cases can be scored.
    """
    temperature, calibration, given = fit_calibration(model, held_out)

    def calibrated(trained: Model) -> Model:
        old = trained.network
        network = Network(
            old.backbone, old.neck, old.concept_head, old.label_head, old.regions, given
        )
        changes = {"temperature": temperature, "calibration": calibration, "conditions": None}
        return replace(trained.with_config(**changes), network=network.eval())

    def decided(trained: Model, conditions: Conditions) -> Model:
        cuts = conditions.fitted[0].model_dump(include=CUTS)
        decision = model.config.decision.model_copy(update=cuts)
        return calibrated(trained).with_config(conditions=conditions, decision=decision)

    def with_calibrated_heads(part: HeldOut) -> HeldOut:
        heads = calibrated(part.final_heads) if part.final_heads else None
        return replace(part, model=calibrated(part.model), final_heads=heads)

    of_model, of_folds = fit_conditions(calibrated(model), [*map(with_calibrated_heads, held_out)])
    finished = []
    for part in held_out:
        heads = decided(part.final_heads, of_model) if part.final_heads else None
        predicting = decided(part.model, of_folds if heads else of_model)
        finished.append(replace(part, model=predicting, final_heads=heads))
    return decided(model, of_model), finished
