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
from cbmzoo._helpers.folders import check_output, write_whole
from cbmzoo._helpers.table_output import check_table_output, write_table
from cbmzoo._helpers.text import model_labelled_caution
from cbmzoo.analysis.results.scores import Interval
from cbmzoo.analysis.scoring.assessment import commonest_share
from cbmzoo.analysis.statistics.bootstrap import Bootstrap
from cbmzoo.data.cases import Cases, Indices
from cbmzoo.data.choice import DataLike, as_data
from cbmzoo.data.sources.source import DataSource, locate
from cbmzoo.data.split import units
from cbmzoo.data.table.columns import header_key
from cbmzoo.errors import CbmzooError, quoted
from cbmzoo.labelling.prompts import read_prompts, schema_of
from cbmzoo.labelling.scorer import Scorer
from cbmzoo.schema import LABELLED_BY, TRUE_STATES, UNKNOWN, Schema

DEFAULT_MODEL = "google/siglip-base-patch16-224"
_KEPT = {"image", "further_images", "mask", "box", "label", "given", "id", "group", "split"}
_KEPT |= {"subgroups", "decimal", "positive", "reader", "unknown"}
"""The keys of a description that still hold for the new table."""


@dataclass(frozen=True)
class TextConcept:
    """Holds one model-labelled concept's `counts` by state, and its scores in `n` true labels."""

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
    asked, sources = read_prompts(prompts), [*as_data(dataset).chosen.values(), prompts]
    check_table_output(table := Path(out).expanduser(), sources, overwrite=overwrite)
    description = check_output(table.with_suffix(".toml"), [".toml"], overwrite=overwrite)
    if description.exists() and any(
        isinstance(s, str | Path) and description.resolve() == Path(s).resolve() for s in sources
    ):
        raise CbmzooError(
            f"The table's description would replace {description}. Choose another --out."
        )
    source = locate(dataset)
    cases = source.cases()
    if not cases.images:
        raise CbmzooError("Concepts from text need images. Leave --embeddings out.")
    schema, own = schema_of(asked, cases.schema), source.description
    roles = [*own.inputs, own.label, own.id or "", own.group or "", *own.given] if own else []
    _check_names(schema.names, cases, roles)

    scorer = Scorer(model := model or DEFAULT_MODEL, device)
    texts = [scorer.of_texts(each) for states in asked.values() for each in states.values()]
    scores = scorer.of_images(cases) @ torch.stack(texts).T
    # Some wordings are close to every image, and would otherwise win every case.
    scores = (scores - scores.mean(0)) / scores.std(0, correction=0).clamp(min=1e-9)
    blocks = [block.softmax(1).numpy() for block in scores.split(schema.sizes, dim=1)]
    guessed = np.column_stack([block.argmax(1) for block in blocks])
    known = cases.with_true_concepts(or_none=True).in_terms_of(schema)
    bootstrap, concepts, patients = Bootstrap(cases.groups), {}, {}
    for concept, block, guess, truth in zip(
        schema.concepts, blocks, guessed.T, known.concepts.T, strict=True
    ):
        draws = bootstrap.classification(block, guess, truth)
        patients[concept.name] = len(set(compress(cases.people, truth != UNKNOWN)))
        concepts[concept.name] = TextConcept(
            {state: int((guess == number).sum()) for number, state in enumerate(concept.states)},
            int((truth != UNKNOWN).sum()),
            bootstrap.interval(draws["auroc"]),
            bootstrap.interval(draws["accuracy"]),
            commonest_share(truth),
        )
    maker = Path(model).name if Path(model).is_dir() else model
    columns, keys = _table(source, cases, schema, guessed, known.concepts, maker)
    write_table(table, list(columns), zip(*columns.values(), strict=True), overwrite=overwrite)
    write_whole(description, tomli_w.dumps({"table": table.name} | keys).encode())
    notes = [
        note.replace("The model has", "The prompts have")
        for note in known.remarks.notes[len(cases.remarks.notes) :]
        if "no state" in note
    ]
    prompted = set(map(header_key, schema.names))
    if others := [name for name in cases.schema.names if header_key(name) not in prompted]:
        notes.append(
            f"{description.name} leaves out {quoted(others, 12)}, for want of prompts. To train "
            "on your own labels of those too, add them to its `concepts`."
        )
    notes += model_labelled_caution(patients)
    return Labelled(table, description, concepts, notes)


def _check_names(names: Sequence[str], cases: Cases, roles: Sequence[str]) -> None:
    """Refuses a concept whose labels would replace a column of the user's."""
    filled = [title for title, cells in cases.columns.items() if any(cells)]
    for name in names:
        key = header_key(name)
        if key in map(header_key, roles):
            raise CbmzooError(
                f"'{name}' is a column with another role. Give the concept another name."
            )
        if key in map(header_key, filled) and key not in map(header_key, cases.schema.names):
            raise CbmzooError(
                f"The data has a column '{name}' already. Name it in --concepts, to keep it as the "
                "truth, or give the described concept another name."
            )


def _table(
    source: DataSource, cases: Cases, schema: Schema, guessed: Indices, truth: Indices, maker: str
) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """The data's own columns with the new concepts, and the keys that describe them."""
    own = source.description
    keys = own.model_dump(mode="json", exclude_defaults=True, include=_KEPT) if own else {}
    keys = {"image": "image", "label": "label"} | keys
    added: dict[str, list[Any]] = {keys["label"]: [cases.schema.classes[c] for c in cases.labels]}
    views = cases.inputs.views
    for titles, part in [
        ([keys["image"], *keys.get("further_images", ())], 0),
        (keys.get("mask", ()), 1),
    ]:
        for number, title in enumerate(titles):
            added[title] = [case[number][part] and str(case[number][part]) for case in views]
    if cases.parts:
        added[keys.setdefault("split", "split")] = list(cases.parts)
    if not own or source.added_group:
        added[keys.setdefault("group", "group")] = units(cases, source.added_group)
    for concept, guess, true in zip(schema.concepts, guessed.T, truth.T, strict=True):
        added[concept.name] = [concept.states[state] for state in guess]
        added[LABELLED_BY.format(concept.name)] = [maker] * len(cases)
        added[TRUE_STATES.format(concept.name)] = [
            concept.states[s] if s >= 0 else None for s in true
        ]
    taken = set(map(header_key, added))
    rest = {
        name: list(cells) for name, cells in cases.columns.items() if header_key(name) not in taken
    }
    states = {
        concept.name: {"keep": list(concept.states), "bins": 0} for concept in schema.concepts
    }
    about = source.dataset.about.model_dump(
        mode="json", exclude_defaults=True, exclude={"synthetic"}
    )
    more = {
        "keep": list(cases.schema.classes),
        "blank": "unknown",
        "concepts": states,
        "about": about,
    }
    return added | rest, keys | more | {"recipe": source.default_recipe}
