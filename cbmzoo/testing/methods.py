"""What cbmzoo relies on in every method."""

import json
from collections.abc import Callable

import safetensors.torch
import torch
from torch import Tensor

from cbmzoo.model.storage import detached
from cbmzoo.nn import Stage
from cbmzoo.testing.harness import CLASSES, SIZES, Harness, MethodLike, require, seeded
from cbmzoo.training.step import Step

Check = Callable[[MethodLike], None]
METHOD_CHECKS: list[Check] = []


def _check(function: Check) -> Check:
    """Makes a check start from a fixed random seed, and adds it to `METHOD_CHECKS`."""
    METHOD_CHECKS.append(seeded()(function))
    return METHOD_CHECKS[-1]


@_check
def check_shapes(method: MethodLike) -> None:
    harness = Harness(method)
    network, rows = harness.network.eval(), len(harness.labels)
    output, slices = harness.bottleneck(harness.unknown), network.concept_head.slices
    code, probs = output.code, output.probs
    require(code.ndim == 3 and len(code) == rows, f"code is {code.shape}, not [B, S, W].")
    require(output.log_weight.shape == code.shape[:2], "log_weight is not [B, S].")
    logits = network.label_head(code)
    require(logits.shape == (*code.shape[:2], CLASSES), "The label head does not give [B, S, C].")
    if probs is None:
        require(not slices, "A head without concepts must have no slices.")
    else:
        require(probs.shape == (rows, sum(SIZES)), f"probs is {probs.shape}, not [B, K].")
        widths = [code[..., columns].shape[-1] for columns in slices]
        require(len(widths) == len(SIZES) and all(widths), "Each concept needs a slice of `code`.")


@_check
def check_probabilities(method: MethodLike) -> None:
    harness = Harness(method).fit()
    for known in (harness.unknown, harness.concepts):
        out = harness.bottleneck(known)
        require(_close(out.log_weight.exp().sum(1), 1), "The samples' weights do not sum to 1.")
        for block in () if out.probs is None else out.probs.split(list(SIZES), dim=1):
            require(block.min() >= 0, "A state's probability is negative.")
            require(_close(block.sum(1), 1), "A concept's probabilities do not sum to 1.")


@_check
def check_corrections_are_honoured(method: MethodLike) -> None:
    harness = Harness(method).fit()
    for g, columns in enumerate(harness.network.concept_head.slices):
        codes = []
        for state in (0, 1):
            known = harness.unknown.clone()
            known[:, g] = state
            out = harness.bottleneck(known)
            certain = out.probs is not None and _close(out.probs[:, sum(SIZES[:g]) + state], 1)
            require(certain, "A corrected state does not get probability 1.")
            codes.append(out.code[..., columns])
        require(not _close(*codes), "A correction does not reach its concept's slice of the code.")


@_check
def check_all_concepts_unknown(method: MethodLike) -> None:
    harness = Harness(method).fit()
    batch = harness.batch(harness.unknown)
    loss = harness.network.concept_head.loss(batch.features, batch.concepts)
    require(_close(loss, 0), f"Unknown concepts must add no loss, but it is {loss.item():g}.")
    for stage in harness.strategy.stages(harness.network):
        gradients = _gradients(harness, stage, harness.unknown).values()
        finite = all(gradient is None or gradient.isfinite().all() for gradient in gradients)
        require(finite, f"Stage '{stage.name}' has a non-finite gradient when no concept is known.")


@_check
def check_gradients_reach_every_trained_parameter(method: MethodLike) -> None:
    harness, trained = Harness(method).fit(), set[str]()
    for stage in harness.strategy.stages(harness.network):
        gradients = _gradients(harness, stage, harness.concepts)
        missed = [name for name, gradient in gradients.items() if gradient is None]
        require(not missed, f"Stage '{stage.name}' trains {missed}, which no gradient reaches.")
        trained |= set(gradients)
    parameters = harness.network.named_parameters("network")
    heads = {name for name, _ in parameters if "_head." in name}
    require(heads <= trained, f"No stage trains {sorted(heads - trained)}.")


@_check
def check_frozen_parts_are_unchanged(method: MethodLike) -> None:
    harness = Harness(method).fit()
    for stage in harness.strategy.stages(harness.network):
        trained = [module.state_dict(keep_vars=True).values() for module in stage.train]
        trained_ids = {id(tensor) for tensors in trained for tensor in tensors}
        state = harness.network.state_dict(keep_vars=True)
        frozen = {name: tensor for name, tensor in state.items() if id(tensor) not in trained_ids}
        before = detached(frozen)
        _gradients(harness, stage, harness.concepts)
        after = harness.network.state_dict()
        changed = [name for name in frozen if not torch.equal(before[name], after[name])]
        require(not changed, f"Stage '{stage.name}' changes {changed}, which it does not train.")


@_check
def check_a_batch_of_one(method: MethodLike) -> None:
    harness = Harness(method, epochs=1, batch_size=1).fit(cases=12)
    prediction = harness.predict(harness.unknown, slice(1))
    require(prediction.isfinite().all(), "The prediction for a single case is not finite.")


@_check
def check_a_prediction_ignores_its_batch(method: MethodLike) -> None:
    harness = Harness(method).fit()
    for known in (harness.unknown, harness.concepts):
        same = _close(harness.predict(known)[5:7], harness.predict(known, slice(5, 7)))
        require(same, "A case's prediction depends on the other cases in its batch.")


@_check
def check_the_label_head_reads_only_the_code(method: MethodLike) -> None:
    harness = Harness(method).fit()
    first = harness.bottleneck(harness.unknown, slice(5))
    diagnosis = harness.network.diagnose(first)
    harness.bottleneck(harness.unknown, slice(5, 10))
    same = _close(diagnosis, harness.network.diagnose(first))
    require(same, "The diagnosis depends on something that does not pass through the code.")


@_check
def check_repeatability(method: MethodLike) -> None:
    predictions = []
    for _ in range(2):
        with seeded():
            harness = Harness(method).fit()
            predictions += [harness.predict(harness.unknown), harness.predict(harness.unknown)]
    require(torch.equal(*predictions[:2]), "Two predictions for a case differ. Use fixed noise.")
    require(torch.equal(*predictions[1:3]), "One seed gives two models. Draw only from torch.")


@_check
def check_save_and_load(method: MethodLike) -> None:
    harness = Harness(method).fit()
    options = harness.method.parse(json.loads(harness.method.model_dump_json()), "once saved")
    weights = safetensors.torch.save(detached(harness.network.state_dict()))
    with seeded(1):
        loaded = Harness(options)
    loaded.network.eval().load_state_dict(safetensors.torch.load(weights))
    for known in (harness.unknown, harness.concepts):
        same = _close(harness.predict(known), loaded.predict(known))
        require(same, "Reloading changes the predictions. Keep all state in parameters or buffers.")


@_check
def check_learning(method: MethodLike) -> None:
    harness = Harness(method, epochs=15).fit()
    predicted = harness.predict(harness.unknown)[:, :CLASSES].argmax(1)
    accuracy = (predicted == harness.labels).float().mean()
    require(accuracy >= 0.8, f"Its accuracy on an easy task is only {accuracy:.0%}.")


def _gradients(harness: Harness, stage: Stage, concepts: Tensor) -> dict[str, Tensor | None]:
    """The gradients of one training step, for each parameter that the stage trains."""
    step = Step(harness.network, harness.strategy, stage, finetune=False, native=False)
    step.unfreeze()
    step.zero_grad()
    if not any(True for _ in step.trainable()):
        return {}
    loss = torch.stack(list(stage.loss(harness.batch(concepts)).values())).sum()
    require(loss.isfinite(), f"The loss of stage '{stage.name}' is not finite.")
    loss.backward()
    return {name: weight.grad for name, weight in step.named_parameters() if weight.requires_grad}


def _close(first: Tensor, second: Tensor | float) -> bool:
    return bool(((first - second).abs() <= 1e-4).all())
