"""`label_concepts`: from descriptions of the states to a table that every method trains on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
import torch

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.folders import check_output, write_atomically
from cbmzoo._helpers.table_output import check_table_output, write_table
from cbmzoo._helpers.text import model_labelled_caution
from cbmzoo.analysis.results.scores import Interval
from cbmzoo.analysis.scoring.assessment import majority_share
from cbmzoo.analysis.statistics.bootstrap import Bootstrap
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.choice import DataLike, as_data
from cbmzoo.data.description import Description
from cbmzoo.data.sources.source import DataSource, locate
from cbmzoo.data.split import split_groups
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError, quoted
from cbmzoo.labelling.prompts import read_prompts, schema_of
from cbmzoo.labelling.scorer import Scorer
from cbmzoo.schema import LABELLED_BY, TRUE_STATES, UNKNOWN, Schema

DEFAULT_MODEL = "google/siglip-base-patch16-224"
_REUSED = {"image", "further_images", "mask", "box", "label", "given", "id", "group", "split"}
_REUSED |= {"subgroups", "decimal", "positive", "reader", "unknown"}
"""The keys of a description that still hold for the new table."""


@dataclass(frozen=True)
class TextConcept:
    """Holds one model-labelled concept's `counts` by state, and its scores on `n` true labels."""

    counts: dict[str, int]
    n: int
    auroc: Interval
    accuracy: Interval
    majority_accuracy: float | None


@dataclass(frozen=True)
class Labelled:
    """Holds the `table` of `label_concepts`, its `description`, its `concepts` and some `notes`."""

    table: Path
    description: Path
    concepts: dict[str, TextConcept]
    notes: list[str]


@checks_types
def label_concepts(
    dataset: DataLike,
    prompts: str | Path | dict[str, Any],
    out: str | Path,
    *,
    model: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> Labelled:
    """Labels each case's concepts with an image-text model, and checks them against true ones.

    Args:
        dataset: The data, as in `train`. Any concepts that it has are kept as the truth.
        prompts: Each concept's states with their descriptions: TOML, a table or a dictionary.
        out: A .csv or .xlsx file. Its description is written beside it.
        model: A Hub id or a folder of a model like CLIP. The default is SigLIP.
        device: As in `train`.
        overwrite: Replace those two files.
    """
    concept_prompts, table = read_prompts(prompts), Path(out).expanduser()
    sources = [*as_data(dataset).chosen.values(), prompts]
    check_table_output(table, sources, overwrite=overwrite)
    description = check_output(table.with_suffix(".toml"), [".toml"], overwrite=overwrite)
    source_files = (Path(path).resolve() for path in sources if isinstance(path, str | Path))
    if description.exists() and description.resolve() in source_files:
        raise CbmzooError(f"The new description would replace {description}. Choose another --out.")
    source = locate(dataset)
    cases = source.cases()
    if not cases.images:
        raise CbmzooError("Concepts from text need images. Leave --embeddings out.")
    schema = schema_of(concept_prompts, cases.schema)
    _check_names(schema.names, cases, source.description)

    scorer = Scorer(model := model or DEFAULT_MODEL, device)
    state_prompts = [texts for states in concept_prompts.values() for texts in states.values()]
    text_embeddings = torch.stack([scorer.embed_texts(texts) for texts in state_prompts])
    scores = scorer.embed_images(cases) @ text_embeddings.T
    # Some wordings are close to every image, and would otherwise win every case.
    scores = (scores - scores.mean(0)) / scores.std(0, correction=0).clamp(min=1e-9)
    blocks = [block.softmax(1).numpy() for block in scores.split(schema.sizes, dim=1)]
    predicted = np.column_stack([block.argmax(1) for block in blocks])
    annotated = cases.with_true_concepts(or_none=True).in_terms_of(schema)
    bootstrap, concepts, patients = Bootstrap(cases.groups), {}, {}
    for concept, block, states, truth in zip(
        schema.concepts, blocks, predicted.T, annotated.concepts.T, strict=True
    ):
        draws = bootstrap.classification(block, states, truth)
        patients[concept.name] = len(set(compress(cases.people, truth != UNKNOWN)))
        concepts[concept.name] = TextConcept(
            {state: int((states == number).sum()) for number, state in enumerate(concept.states)},
            int((truth != UNKNOWN).sum()),
            bootstrap.interval(draws["auroc"]),
            bootstrap.interval(draws["accuracy"]),
            majority_share(truth),
        )
    labeller = Path(model).name if Path(model).is_dir() else model
    columns, keys = _table(source, cases, schema, predicted, annotated.concepts, labeller)
    write_table(table, list(columns), zip(*columns.values(), strict=True), overwrite=overwrite)
    write_atomically(description, tomli_w.dumps({"table": table.name} | keys).encode())
    notes = [
        note.replace("The model has", "The prompts have")
        for note in annotated.remarks.notes[len(cases.remarks.notes) :]
        if "no state" in note
    ]
    prompted = set(map(header_key, schema.names))
    if others := [name for name in cases.schema.names if header_key(name) not in prompted]:
        notes.append(
            f"{description.name} leaves out {quoted(others, 12)}, for which there are no prompts. "
            "To train on your own labels of those too, add them to its `concepts`."
        )
    notes += model_labelled_caution(patients)
    return Labelled(table, description, concepts, notes)


def _check_names(names: Sequence[str], cases: Cases, layout: Description | None) -> None:
    """Refuses a concept whose labels would replace one of the user's columns."""
    roles = []
    if layout:
        roles = [*layout.inputs, layout.label, layout.id or "", layout.group or "", *layout.given]
    filled = [title for title, cells in cases.columns.items() if any(cells)]
    for name in names:
        key = header_key(name)
        if key in map(header_key, roles):
            raise CbmzooError(f"The column '{name}' has another role. Rename the concept.")
        if key in map(header_key, filled) and key not in map(header_key, cases.schema.names):
            raise CbmzooError(
                f"The data has a column '{name}' already. Name it in --concepts, to keep it as the "
                "truth, or give the described concept another name."
            )


def _table(
    source: DataSource, cases: Cases, schema: Schema, labels: Indices, truth: Indices, model: str
) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """The data's columns with the `model`'s concept `labels`, and the keys that describe them."""
    keys: dict[str, Any] = {"image": "image", "label": "label"}
    if source.description:
        keys |= source.description.model_dump(mode="json", exclude_defaults=True, include=_REUSED)
    columns: dict[str, list[Any]] = {keys["label"]: [cases.schema.classes[c] for c in cases.labels]}
    image_titles = [keys["image"], *keys.get("further_images", ())]
    for field, titles in enumerate([image_titles, keys.get("mask", ())]):
        for number, title in enumerate(titles):
            paths = [views[number][field] for views in cases.inputs.views]
            columns[title] = [str(path) if path else None for path in paths]
    if cases.parts:
        columns[keys.setdefault("split", "split")] = list(cases.parts)
    if not source.description or source.added_group:
        columns[keys.setdefault("group", "group")] = split_groups(cases, source.added_group)
    for concept, predicted, true in zip(schema.concepts, labels.T, truth.T, strict=True):
        name, states = concept.name, concept.states
        columns[name] = [states[state] for state in predicted]
        columns[LABELLED_BY.format(name)] = [model] * len(cases)
        columns[TRUE_STATES.format(name)] = [states[s] if s >= 0 else None for s in true]
    replaced = set(map(header_key, columns))
    for title, cells in cases.columns.items():
        if header_key(title) not in replaced:
            columns[title] = list(cells)
    about = source.dataset.about
    return columns, keys | {
        "keep": list(cases.schema.classes),
        "blank": "unknown",
        "concepts": {c.name: {"keep": list(c.states), "bins": 0} for c in schema.concepts},
        "about": about.model_dump(mode="json", exclude_defaults=True, exclude={"synthetic"}),
        "recipe": source.default_recipe,
    }
