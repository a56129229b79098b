"""Gathers all that a comparison's `results.json` holds."""

from collections.abc import Sequence
from importlib.metadata import version
from itertools import compress
from typing import Any

from cbmzoo._helpers.folders import registry_folder
from cbmzoo._helpers.options import read_toml
from cbmzoo.analysis.results.cohort import Cohort
from cbmzoo.analysis.scoring.cohort import cohort_of
from cbmzoo.analysis.scoring.reader import Reader
from cbmzoo.comparison.contenders import Contender
from cbmzoo.comparison.rounds import Rounds
from cbmzoo.comparison.summary import Outcomes, Summary, learnt_over
from cbmzoo.model.cautions import after_tuning, failed_scores, unfitted_cases
from cbmzoo.reports.results import ComparisonResults

_OLDER_RUNS = (
    "Some runs are from an older cbmzoo, and have no candidates, unfamiliar images, effects or "
    "calibration after corrections. Add --overwrite to train them again."
)


def defaults() -> dict[str, Any]:
    return read_toml(registry_folder("comparison.toml"))


def results_of(
    rounds: Rounds,
    summary: Summary,
    entrants: Sequence[Contender],
    outcomes: Outcomes,
    reader: Reader | None,
    failed: list[str],
    command: str,
) -> ComparisonResults:
    experiment, split, usual = rounds.experiment, rounds.splits[0], defaults()
    source, cases, decision = experiment.source, experiment.cases, experiment.decision
    findings, cohort = experiment.findings(all_folds=rounds.all_folds), _cohort(rounds, summary)
    reference = next(name for name in [usual["reference"], *outcomes] if name in outcomes)
    with_concepts = [name for name, own in outcomes.items() if own[0].tested.corrected]
    featured = next(n for n in [usual["featured"], *with_concepts, reference] if n in outcomes)
    positive = None if decision.positive is None else cases.schema.classes[decision.positive]
    older = any(one.config.calibration is None for own in outcomes.values() for one in own)
    methods = summary.methods(outcomes, reference)
    tested = [outcome.tested for outcome in outcomes[featured]]
    masked = {i for one in tested for i in compress(one.cases.ids, one.predictions.marked)}
    cautions = [
        *(
            text
            for name, scores in methods.items()
            for text in failed_scores(scores, decision.aim, name)
        ),
        *summary.collapses(outcomes),
        *unfitted_cases(sum(repeat.unfitted for repeat in tested), decision.aim),
        *after_tuning(experiment.tuning_trials(rounds.splits)),
        *findings.cautions,
    ]
    return ComparisonResults(
        methods=methods,
        summaries={one.name: one.method.summary for one in entrants if one.name in outcomes},
        reference=reference,
        featured=featured,
        learnt=learnt_over(outcomes[featured], positive),
        positive=positive,
        risk_of=methods[featured].clinical["uncorrected"].about,
        aim=decision.aim.model_dump() if decision.aim else None,
        reader=summary.against(reader, outcomes) if reader else None,
        failed=failed,
        baselines=summary.baselines(),
        published=usual["published"].get(source.public_name),
        dataset=source.public_name,
        about=source.dataset.about.model_dump(mode="json"),
        classes=list(cases.schema.classes),
        cohort=cohort,
        cases=cohort.cases[0],
        left_out=len(cases.remarks.unusable),
        n=len(set(summary.ids)),
        n_with_concepts=len(
            {i for s in rounds.splits for i in compress(s.test.ids, s.test.annotated)}
        ),
        n_with_masks=len(masked),
        given=[one.name for one in cases.schema.given],
        groups=summary.bootstrap.groups,
        repeats=rounds.repeats,
        official_split=bool(cases.parts),
        grouped_by=source.added_group,
        bootstrap_over=split.unit,
        cautions=[*cautions, *[_OLDER_RUNS] * older],
        handling=list(split.joined.remarks.handling),
        recipe=experiment.recipe_name,
        audit=[{"serious": one.serious, "text": one.text} for one in findings.findings],
        clinicians={title: one.model_dump(mode="json") for title, one in rounds.clinicians.items()},
        oracles=[name for name, policy in rounds.policies.items() if policy.sees_truth],
        command=command,
        cbmzoo_version=version("cbmzoo"),
    )


def _cohort(rounds: Rounds, summary: Summary) -> Cohort:
    cases, ids = rounds.experiment.cases, {i for one in rounds.splits for i in one.joined.ids}
    used = cases.take(row for row, case in enumerate(cases.ids) if case in ids)
    excluded = dict(rounds.splits[0].joined.remarks.excluded)
    if (
        rest := len(cases)
        + sum(cases.remarks.excluded.values())
        - sum(excluded.values())
        - len(used)
    ):
        excluded["Not drawn, under --limit"] = rest
    return cohort_of(used, excluded, summary.subgroups)
