"""`export`: traces a model, checks the graph against it, and only then writes the file."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from cbmzoo._helpers import graphs
from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.devices import without_bfloat16
from cbmzoo._helpers.folders import check_output, write_atomically
from cbmzoo._helpers.text import RESEARCH_ONLY
from cbmzoo.analysis.evaluating.scored_cases import source_of
from cbmzoo.data.image.decoding import decode
from cbmzoo.data.inputs import Images, Inputs, Vectors, View
from cbmzoo.errors import CbmzooError
from cbmzoo.exporting.graph import WholeModel, gives_cuts
from cbmzoo.exporting.metadata import metadata
from cbmzoo.hub.consent import MEMBERSHIP_WARNING, privacy_objections
from cbmzoo.hub.loading import ModelLike, as_model
from cbmzoo.model.decision import Cuts
from cbmzoo.model.model import Model

log = logging.getLogger(__name__)
TOLERANCE, CASES = 0.02, 6


class _Example(NamedTuple):
    """Inputs for the graph, with the model's own probabilities of the classes and the states."""

    inputs: dict[str, Tensor]
    expected: tuple[np.ndarray, np.ndarray]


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
    if not allow_rare and (reasons := privacy_objections(model.config)):
        raise CbmzooError("Nothing was written. " + "\n".join(reasons))
    if familiar and not model.familiarity:
        raise CbmzooError("This model cannot tell an unfamiliar image. Leave --familiar out.")
    # The graph has no bfloat16, so it must be the model as that runs on a device without it.
    with without_bfloat16():
        examples = list(_examples(model))
    outputs = ["diagnosis", "concepts"]
    if familiar:
        outputs.append("familiar")
    if gives_cuts(model.config):
        outputs += Cuts._fields
    free_axes = {"pixels": {2: "height", 3: "width"}} if model.config.image.fit == "native" else {}
    refusal = f"This {model.config.method.name} model cannot be exported, so nothing was written"
    try:
        module = WholeModel(model, familiar=familiar)
        graph = onnx.load_from_string(
            graphs.trace_to_onnx(module, examples[1].inputs, outputs, free_axes)
        )
        _complete(graph, model)
        session = graphs.onnx_session(content := graph.SerializeToString())
        answers = [
            session.run(None, {name: tensor.numpy() for name, tensor in example.inputs.items()})
            for example in examples
        ]
    except Exception as error:  # The exporter and the runtime raise too many kinds to list.
        reason = str(error).strip().splitlines()[0].partition(". ")[0]
        raise CbmzooError(f"{refusal}: ONNX cannot express one of its steps. {reason}.") from error
    if not (largest := _largest_gap(answers, examples)) <= TOLERANCE:
        raise CbmzooError(
            f"{refusal}: its graph differs from it by {largest:.3f} in a probability, and "
            f"{TOLERANCE} is allowed. Its code may branch on the image or on the corrections."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    log.warning(MEMBERSHIP_WARNING)
    return Exported(path, _largest_gap(answers, _examples(model)))


def _largest_gap(answers: Iterable[Sequence[np.ndarray]], examples: Iterable[_Example]) -> float:
    gaps = [
        np.abs(output.astype(float) - expected).max(initial=0)
        for outputs, example in zip(answers, examples, strict=True)
        for output, expected in zip(outputs[:2], example.expected, strict=True)
    ]
    return float(np.max(gaps))


def _complete(graph: onnx.ModelProto, model: Model) -> None:
    """Adds the metadata, and `known` if nothing reads it. Removes the tracer's local paths."""
    if all(entry.name != "known" for entry in graph.graph.input):
        shape = [1, len(model.schema.concepts)]
        known = onnx.helper.make_tensor_value_info("known", onnx.TensorProto.INT64, shape)
        graph.graph.input.insert(1, known)
    for node in graph.graph.node:
        node.doc_string = ""
    facts = metadata(model.config, [RESEARCH_ONLY, *model.notes, *model.config.cautions])
    facts["concepts"] = facts["concepts"] if model.has_concepts else []
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in facts.items()})


def _examples(model: Model) -> Iterator[_Example]:
    """A few cases, each with no, some and all concepts corrected."""
    inputs, rng, sizes = _example_inputs(model), np.random.default_rng(0), model.schema.sizes
    features, _ = next(model.encoder.blocks(inputs))
    for row in range(len(inputs)):
        case = features[[row]]
        if model.config.conditions and model.unfitted(case)[0]:
            continue
        for share in (0, 0.5, 1):
            count = share * len(sizes) if model.has_concepts else 0
            chosen = rng.permutation(len(sizes)) < count
            known = np.where(chosen, rng.integers(sizes) if sizes else -1, -1)[None]
            tensors = _graph_input(model, inputs, row) | {"known": torch.tensor(known)}
            if model.schema.given:
                tensors["given"] = case.given
            predictions = model.from_features(case, known)
            yield _Example(tensors, (predictions.classes, predictions.states))


def _example_inputs(model: Model) -> Inputs:
    """Some of the model's own cases if they are here, and otherwise made-up ones of odd sizes."""
    with suppress(CbmzooError):
        inputs = source_of(model).usable_cases().in_terms_of(model.schema).inputs
        inputs = inputs.take(range(0, len(inputs), -(-len(inputs) // CASES))).without_regions()
        model.encoder.check(inputs)
        return inputs
    image, rng = model.config.image, torch.Generator().manual_seed(0)
    if image.vector:
        return Vectors(torch.randn(CASES, image.vector, generator=rng).numpy())
    views = []
    for n in range(CASES):
        noise = torch.rand(image.per_case, 3, 12, 12, generator=rng)
        smooth = functional.interpolate(noise, (64 + 37 * n, 250 - 33 * n), mode="bilinear")
        views.append(tuple(map(View, (255 * smooth).byte().permute(0, 2, 3, 1).numpy())))
    return Images(views)


def _graph_input(model: Model, inputs: Inputs, row: int) -> dict[str, Tensor]:
    if isinstance(inputs, Vectors):
        return {"vector": torch.from_numpy(inputs.values[[row]])}
    rule, views = model.config.image.fitted(inputs.extremes), inputs.views[row]
    pixels = {
        number: rule.fit_only(decode(view.image, rule))
        for number, view in enumerate(views)
        if view.image is not None
    }
    missing = torch.full_like(next(iter(pixels.values())), torch.nan)
    return {"pixels": torch.stack([pixels.get(number, missing) for number in range(len(views))])}
