"""`evaluate`: scores a saved model on cases that it was not trained on."""

from collections.abc import Sequence
from pathlib import Path

from cbmzoo._helpers.arguments import checks_types
from cbmzoo._helpers.table_output import check_table_output
from cbmzoo.analysis.results import Evaluation
from cbmzoo.analysis.scored_cases import cases_to_score
from cbmzoo.analysis.scores import Assessment
from cbmzoo.analysis.subgroups import subgroup_scores, subgroups_of
from cbmzoo.data.choice import DataLike, as_data
from cbmzoo.hub.loading import ModelLike, as_model


@checks_types
def evaluate(
    model: ModelLike,
    dataset: DataLike | None = None,
    *,
    by: str | Sequence[str] = (),
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Scores a model on its own test part, or on the cases of other data that are new to it.

    Args:
        model: A `Model`, or whatever `load` takes.
        dataset: The data. The default is what the model was trained on.
        by: Columns whose values get scores of their own. The default is the data's `subgroups`.
        out: A .csv or .xlsx file for each case's prediction and truth.
        overwrite: Replace that file if it exists.
    """
    if out:
        check_table_output(out, as_data(dataset).chosen.values(), overwrite=overwrite)
    model = as_model(model)
    scored = cases_to_score(model, dataset)
    columns = scored.source.subgroups(by, scored.everything)
    members = {column: subgroups_of(scored.everything, column) for column in columns}
    done = Assessment.both_ways(model, scored.cases, lambda some: model.encoder.encode(some.inputs))
    if out:
        done.predictions.write(out, overwrite=overwrite)
    return Evaluation(
        test=done.reported(scored.groups, scored.caveats),
        subgroups={c: subgroup_scores(own, [done], scored.groups) for c, own in members.items()},
        dataset=scored.source.name,
        held_out=scored.held_out,
        left_out=scored.left_out,
        notes=scored.notes,
    ).with_predictions(done.predictions)
