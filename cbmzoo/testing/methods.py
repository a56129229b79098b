"""What cbmzoo relies on in every method."""

import json
from collections.abc import Callable

import safetensors.torch
import torch
from torch import Tensor

from cbmzoo.model.storage import detached
from cbmzoo.nn import Stage
from cbmzoo.testing.bench import CLASSES, SIZES, Bench, MethodLike, require, seeded
from cbmzoo.training.step import Step


@seeded()
def check_shapes(method: MethodLike) -> None:
    bench = Bench(method)
    network, rows = bench.network.eval(), len(bench.labels)
    out, slices = bench.bottleneck(bench.unknown), network.concept_head.slices
    require(
        out.code.ndim == 3 and len(out.code) == rows, f"code is {out.code.shape}, not [B, S, W]."
    )
    require(out.log_weight.shape == out.code.shape[:2], "log_weight is not [B, S].")
    logits = network.label_head(out.code)
    require(
        logits.shape == (*out.code.shape[:2], CLASSES), "The label head does not give [B, S, C]."
    )
    if out.probs is None:
        require(not slices, "A head without concepts must have no slices.")
    else:
        require(out.probs.shape == (rows, sum(SIZES)), f"probs is {out.probs.shape}, not [B, K].")
        widths = [out.code[..., own].shape[-1] for own in slices]
        require(
            len(widths) == len(SIZES) and all(widths), "Each concept needs its slice of the code."
        )


@seeded()
def check_probabilities(method: MethodLike) -> None:
    bench = Bench(method).fit()
    for known in (bench.unknown, bench.concepts):
        out = bench.bottleneck(known)
        require(_close(out.log_weight.exp().sum(1), 1), "The samples' weights do not sum to 1.")
        for block in () if out.probs is None else out.probs.split(list(SIZES), dim=1):
            require(block.min() >= 0, "A state's probability is negative.")
            require(_close(block.sum(1), 1), "A concept's probabilities do not sum to 1.")


@seeded()
def check_corrections_are_honoured(method: MethodLike) -> None:
    bench = Bench(method).fit()
    for g, own in enumerate(bench.network.concept_head.slices):
        codes = []
        for state in (0, 1):
            known = bench.unknown.clone()
            known[:, g] = state
            out = bench.bottleneck(known)
            certain = out.probs is not None and _close(out.probs[:, sum(SIZES[:g]) + state], 1)
            require(certain, "A corrected state does not get probability 1.")
            codes.append(out.code[..., own])
        require(not _close(*codes), "A correction does not reach its concept's slice of the code.")


@seeded()
def check_all_concepts_unknown(method: MethodLike) -> None:
    bench = Bench(method).fit()
    loss = bench.network.concept_head.loss(bench.batch(bench.unknown).features, bench.unknown)
    require(_close(loss, 0), f"Unknown concepts must add no loss, but it is {loss.item():g}.")
    for stage in bench.strategy.stages(bench.network):
        gradients = _gradients(bench, stage, bench.unknown).values()
        finite = all(gradient is None or gradient.isfinite().all() for gradient in gradients)
        require(finite, f"Stage '{stage.name}' has a non-finite gradient when no concept is known.")


@seeded()
def check_gradients_reach_every_trained_parameter(method: MethodLike) -> None:
    bench, trained = Bench(method).fit(), set[str]()
    for stage in bench.strategy.stages(bench.network):
        gradients = _gradients(bench, stage, bench.concepts)
        missed = [name for name, gradient in gradients.items() if gradient is None]
        require(not missed, f"Stage '{stage.name}' trains {missed}, which no gradient reaches.")
        trained |= set(gradients)
    heads = {f"network.{name}" for name, _ in bench.network.named_parameters() if "_head." in name}
    require(heads <= trained, f"No stage trains {sorted(heads - trained)}.")


@seeded()
def check_frozen_parts_are_unchanged(method: MethodLike) -> None:
    bench = Bench(method).fit()
    for stage in bench.strategy.stages(bench.network):
        learning = [module.state_dict(keep_vars=True).values() for module in stage.train]
        own = {id(tensor) for tensors in learning for tensor in tensors}
        frozen = {
            k: v for k, v in bench.network.state_dict(keep_vars=True).items() if id(v) not in own
        }
        before = detached(frozen)
        _gradients(bench, stage, bench.concepts)
        after = bench.network.state_dict()
        changed = [name for name in frozen if not torch.equal(before[name], after[name])]
        require(not changed, f"Stage '{stage.name}' changes {changed}, which it does not train.")


@seeded()
def check_a_batch_of_one(method: MethodLike) -> None:
    bench = Bench(method, epochs=1, batch_size=1).fit(cases=12)
    require(
        bench.predict(bench.unknown, slice(1)).isfinite().all(), "One case gives no prediction."
    )


@seeded()
def check_a_prediction_ignores_its_batch(method: MethodLike) -> None:
    bench = Bench(method).fit()
    for known in (bench.unknown, bench.concepts):
        same = _close(bench.predict(known)[5:7], bench.predict(known, slice(5, 7)))
        require(same, "A case's prediction depends on the other cases in its batch.")


@seeded()
def check_the_label_head_reads_only_the_code(method: MethodLike) -> None:
    bench = Bench(method).fit()
    first = bench.bottleneck(bench.unknown, slice(5))
    diagnosis = bench.network.diagnose(first)
    bench.bottleneck(bench.unknown, slice(5, 10))
    same = _close(diagnosis, bench.network.diagnose(first))
    require(same, "The diagnosis depends on something that does not pass through the code.")


def check_repeatability(method: MethodLike) -> None:
    predictions = []
    for _ in range(2):
        with seeded():
            bench = Bench(method).fit()
            predictions += [bench.predict(bench.unknown), bench.predict(bench.unknown)]
    require(torch.equal(*predictions[:2]), "Predicting twice gives two results. Fix the noise.")
    require(torch.equal(*predictions[1:3]), "One seed gives two models. Draw only from torch.")


@seeded()
def check_save_and_load(method: MethodLike) -> None:
    bench = Bench(method).fit()
    options = type(bench.method).parse(json.loads(bench.method.model_dump_json()), "once saved")
    weights = safetensors.torch.save(detached(bench.network.state_dict()))
    with seeded(1):
        loaded = Bench(options)
    loaded.network.eval().load_state_dict(safetensors.torch.load(weights))
    for known in (bench.unknown, bench.concepts):
        same = _close(bench.predict(known), loaded.predict(known))
        require(
            same, "A reloaded model predicts otherwise. Keep its state in parameters or buffers."
        )


@seeded()
def check_learning(method: MethodLike) -> None:
    bench = Bench(method, epochs=15).fit()
    right = (bench.predict(bench.unknown)[:, :CLASSES].argmax(1) == bench.labels).float().mean()
    require(right >= 0.8, f"It gets only {right:.0%} of an easy task right.")


def _gradients(bench: Bench, stage: Stage, concepts: Tensor) -> dict[str, Tensor | None]:
    """The gradients of one training step, for each parameter that the stage trains."""
    step = Step(bench.network, bench.strategy, stage, finetune=False, native=False)
    step.learn()
    step.zero_grad()
    if not any(True for _ in step.learning()):
        return {}
    loss = torch.stack(list(stage.loss(bench.batch(concepts)).values())).sum()
    require(loss.isfinite(), f"The loss of stage '{stage.name}' is not finite.")
    loss.backward()
    return {name: own.grad for name, own in step.named_parameters() if own.requires_grad}


def _close(first: Tensor, second: Tensor | float) -> bool:
    return bool(((first - second).abs() <= 1e-4).all())


METHOD_CHECKS: list[Callable[[MethodLike], None]] = [
    check_shapes,
    check_probabilities,
    check_corrections_are_honoured,
    check_all_concepts_unknown,
    check_gradients_reach_every_trained_parameter,
    check_frozen_parts_are_unchanged,
    check_a_batch_of_one,
    check_a_prediction_ignores_its_batch,
    check_the_label_head_reads_only_the_code,
    check_repeatability,
    check_save_and_load,
    check_learning,
]
