"""`evaluate`: scores a saved model on cases that it was not trained on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.table_output import check_table_output
from cbmzoo.analysis.evaluating.scored_cases import cases_to_score
from cbmzoo.analysis.explaining.map_scores import check_maps
from cbmzoo.analysis.results.evaluation import Evaluation
from cbmzoo.analysis.scoring.assessment import Assessment, diagnoses_of
from cbmzoo.analysis.scoring.clinical import clinical_curves
from cbmzoo.analysis.scoring.reader import Reader
from cbmzoo.analysis.scoring.reader_scores import reader_scores
from cbmzoo.analysis.scoring.subgroups import subgroup_scores, subgroups_of
from cbmzoo.data.choice import DataLike, as_data
from cbmzoo.hub.loading import ModelLike, as_model


@checks_types
def evaluate(
    model: ModelLike,
    dataset: DataLike | None = None,
    *,
    by: str | Sequence[str] = (),
    positive: str | None = None,
    reader: str | None = None,
    maps: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Scores a model on its own test part, or on the cases of other data that are new to it.

    Args:
        model: A `Model`, or whatever `load` takes.
        dataset: The data. The default is what the model was trained on.
        by: Columns whose values get scores of their own. The default is the data's `subgroups`.
        positive: The class that sensitivity and specificity are about. The default is the model's.
        reader: A column of a reader's own answers to compare with, or "none".
        maps: Also check the heat maps, on at most 100 of the cases.
        out: A .csv or .xlsx file for each case's prediction and truth.
        overwrite: Replace that file if it exists.
    """
    if out:
        check_table_output(out, as_data(dataset).chosen.values(), overwrite=overwrite)
    model = as_model(model)
    scored = cases_to_score(model, dataset)
    columns = scored.source.subgroups(by, scored.everything)
    members = {column: subgroups_of(scored.everything, column) for column in columns}
    classes, default = model.schema.classes, model.config.decision.positive
    chosen = scored.source.positive(positive, classes) if positive or default is None else default
    baseline = Reader.of(scored.source, reader, scored.everything, classes, chosen)
    cases, groups = scored.cases, scored.groups
    checked = check_maps(model, cases, groups) if maps else None
    tested = Assessment.in_full(model, cases, lambda batch: model.encoder.encode(batch.inputs))
    tested = replace(tested, positive=chosen, aim=tested.aim if chosen == default else None)
    diagnoses = diagnoses_of([tested])
    methods = {model.config.method.name: diagnoses}
    if out:
        tested.predictions.write(out, overwrite=overwrite)
    return Evaluation(
        test=tested.reported(groups, scored.caveats),
        subgroups={c: subgroup_scores(members[c], [tested], groups) for c in members},
        clinical=clinical_curves(diagnoses),
        reader=reader_scores(baseline, cases.ids, groups, methods) if baseline else None,
        maps=checked,
        dataset=scored.source.name,
        held_out=scored.held_out,
        left_out=scored.left_out,
        notes=[*scored.notes, *model.notes],
    ).with_predictions(tested.predictions)
