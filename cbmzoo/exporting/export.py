"""`export`: traces a model, checks the graph against it, and only then writes the file."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from cbmzoo._helpers import graphs
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.devices import without_bfloat16
from cbmzoo._helpers.folders import check_output, write_whole
from cbmzoo._helpers.text import RESEARCH_ONLY
from cbmzoo.analysis.evaluating.scored_cases import source_of
from cbmzoo.data.image.decoding import decode
from cbmzoo.data.inputs import Images, Inputs, Vectors, View
from cbmzoo.errors import CbmzooError
from cbmzoo.exporting.graph import WholeModel, gives_cuts
from cbmzoo.exporting.metadata import metadata
from cbmzoo.hub.consent import MEMBERSHIP_WARNING, reasons_to_stop
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.decision import Cuts
from cbmzoo.model.model import Model

log = logging.getLogger(__name__)
TOLERANCE, CASES = 0.02, 6
Trial = tuple[dict[str, Tensor], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Exported:
    """Names the `file`, and the `largest_difference` of its probabilities from the model's."""

    file: Path
    largest_difference: float
    warning: str = MEMBERSHIP_WARNING
    """What the weights can still tell about a patient."""


@checks_types
def export(
    model: ModelLike,
    out: str | Path,
    *,
    familiar: bool = False,
    allow_rare: bool = False,
    overwrite: bool = False,
) -> Exported:
    """Writes a model as one ONNX file, with its names, preprocessing and decision rule.

    Someone who holds a patient's image can often tell from the file that it was trained on.

    Args:
        model: A `Model`, or whatever `load` takes.
        out: The .onnx file.
        familiar: Add a third output, which tells whether the image is like the training data.
        allow_rare: As in `push`.
        overwrite: Replace that file if it exists.
    """
    path, model = check_output(out, [".onnx"], overwrite=overwrite), as_model(model)
    if not allow_rare and (reasons := reasons_to_stop(model.config)):
        raise CbmzooError("Nothing was written. " + "\n".join(reasons))
    if familiar and not model.familiarity:
        raise CbmzooError("This model cannot tell an unfamiliar image. Leave --familiar out.")
    # The graph has no bfloat16, so it must be the model as that runs on a device without it.
    with without_bfloat16():
        trials = list(_trials(model))
    outputs = ["diagnosis", "concepts", *["familiar"] * familiar]
    outputs += Cuts._fields if gives_cuts(model.config) else ()
    free = {"pixels": {2: "height", 3: "width"}} if model.config.image.fit == "native" else {}
    refusal = f"This {model.config.method.name} model cannot be exported, so nothing was written"
    try:
        whole = WholeModel(model, familiar=familiar)
        graph = onnx.load_from_string(graphs.traced(whole, trials[1][0], outputs, free))
        _complete(graph, model)
        session = graphs.session(content := graph.SerializeToString())
        found = [session.run(None, {k: v.numpy() for k, v in fed.items()}) for fed, _ in trials]
    except Exception as error:  # The exporter and the runtime raise too many kinds to list.
        reason = str(error).strip().splitlines()[0].partition(". ")[0]
        raise CbmzooError(f"{refusal}: ONNX cannot express one of its steps. {reason}.") from error
    if not (largest := _largest_gap(found, trials)) <= TOLERANCE:
        raise CbmzooError(
            f"{refusal}: its graph differs from it by {largest:.3f} in a probability, and "
            f"{TOLERANCE} is allowed. Its code may branch on the image or on the corrections."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)
    log.warning(MEMBERSHIP_WARNING)
    return Exported(path, _largest_gap(found, _trials(model)))


def _largest_gap(found: Iterable[Sequence[np.ndarray]], trials: Iterable[Trial]) -> float:
    gaps = [
        np.abs(ours.astype(float) - theirs).max(initial=0)
        for own, (_, expected) in zip(found, trials, strict=True)
        for ours, theirs in zip(own[:2], expected, strict=True)
    ]
    return float(np.max(gaps))


def _complete(graph: onnx.ModelProto, model: Model) -> None:
    """Adds the metadata, and `known` if nothing reads it. Removes the tracer's local paths."""
    if all(one.name != "known" for one in graph.graph.input):
        shape = [1, len(model.schema.concepts)]
        known = onnx.helper.make_tensor_value_info("known", onnx.TensorProto.INT64, shape)
        graph.graph.input.insert(1, known)
    for node in graph.graph.node:
        node.doc_string = ""
    facts = metadata(model.config, [RESEARCH_ONLY, *model.notes, *model.config.cautions])
    facts["concepts"] = facts["concepts"] if model.has_concepts else []
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in facts.items()})


def _trials(model: Model) -> Iterator[Trial]:
    """Inputs of the graph with the model's answers: with no, some and all concepts corrected."""
    inputs, rng, sizes = _examples(model), np.random.default_rng(0), model.schema.sizes
    features = torch.cat([block.values for block in model.encoder.blocks(inputs)])
    given, refused = model.predictor.context(features)[1], model.refusals(features)
    for row in (row for row in range(len(inputs)) if row not in refused):
        for share in (0, 0.5, 1):
            chosen = rng.permutation(len(sizes)) < share * len(sizes) * model.has_concepts
            known = np.where(chosen, rng.integers(sizes) if sizes else -1, -1)[None]
            fed = _fitted(model, inputs, row) | {"known": torch.tensor(known)}
            fed |= {"given": given[[row]]} if model.schema.given else {}
            said = model.from_features(features[[row]], known)
            yield fed, (said.classes, said.states)


def _examples(model: Model) -> Inputs:
    """Some of the model's own cases if they are here, and otherwise made-up ones of odd sizes."""
    with suppress(CbmzooError):
        own = source_of(model).usable_cases().in_terms_of(model.schema).inputs
        own = own.take(range(0, len(own), -(-len(own) // CASES))).without_regions()
        model.encoder.check(own)
        return own
    rule, rng = model.config.image, torch.Generator().manual_seed(0)
    if rule.vector:
        return Vectors(torch.randn(CASES, rule.vector, generator=rng).numpy())
    shapes = [(64 + 37 * n, 250 - 33 * n) for n in range(CASES)]
    noise = (torch.rand(rule.per_case, 3, 12, 12, generator=rng) for _ in shapes)
    smooth = (
        functional.interpolate(n, s, mode="bilinear") for n, s in zip(noise, shapes, strict=True)
    )
    views = [tuple(map(View, (255 * own).byte().permute(0, 2, 3, 1).numpy())) for own in smooth]
    return Images(views)


def _fitted(model: Model, inputs: Inputs, row: int) -> dict[str, Tensor]:
    if isinstance(inputs, Vectors):
        return {"vector": torch.from_numpy(inputs.values[[row]])}
    assert isinstance(inputs, Images)
    rule = model.config.image.fitted(inputs.extremes)
    each = [v.image is not None and rule.fit_only(decode(v.image, rule)) for v in inputs.views[row]]
    missing = torch.full_like(next(one for one in each if one is not False), torch.nan)
    return {"pixels": torch.stack([missing if one is False else one for one in each])}
