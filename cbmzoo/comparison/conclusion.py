"""Gathers all that a comparison's `results.json` holds."""

from collections.abc import Mapping
from itertools import compress

from cbmzoo.analysis.policy import Policy
from cbmzoo.analysis.results.cohort import Cohort
from cbmzoo.analysis.scoring.cohort import cohort_of
from cbmzoo.analysis.scoring.reader import Reader
from cbmzoo.analysis.scoring.reader_scores import reader_scores
from cbmzoo.comparison.summary import Summary, effects_over_repeats
from cbmzoo.model.cautions import after_tuning, failed_scores, unfitted_cases
from cbmzoo.reports.results import ComparisonResults


def results_of(
    summary: Summary, reader: Reader | None, policies: Mapping[str, Policy], failed: list[str]
) -> ComparisonResults:
    setup, outcomes, experiment = summary.setup, summary.outcomes, summary.setup.experiment
    source, cases, decision = experiment.source, experiment.cases, experiment.decision
    findings = experiment.findings(all_folds=setup.tests_all_folds)
    cohort = _cohort(summary)
    reference = setup.reference(list(outcomes))
    with_concepts = [name for name, runs in outcomes.items() if runs[0].tested.corrected]
    candidates = [setup.defaults["featured"], *with_concepts, reference]
    featured = next(name for name in candidates if name in outcomes)
    positive = None if decision.positive is None else cases.schema.classes[decision.positive]
    methods = {name: summary.method(name, reference) for name in outcomes}
    tested = [outcome.tested for outcome in outcomes[featured]]
    masked = [case for part in tested for case in compress(part.cases.ids, part.predictions.marked)]
    cautions = [
        *(text for name in methods for text in failed_scores(methods[name], decision.aim, name)),
        *summary.collapses(),
        *unfitted_cases(sum(part.unfitted for part in tested), decision.aim),
        *after_tuning(experiment.tuning_trials(setup.splits)),
        *findings.cautions,
    ]
    versus_reader = None
    if reader:
        versus_reader = reader_scores(reader, setup.test_ids, setup.test_groups, summary.answers)
    return ComparisonResults(
        **setup.result_fields(),
        methods=methods,
        summaries={v.name: v.method.summary for v in setup.variants if v.name in outcomes},
        reference=reference,
        featured=featured,
        learnt=effects_over_repeats(outcomes[featured], positive),
        positive=positive,
        risk_of=methods[featured].clinical["uncorrected"].about,
        aim=decision.aim.model_dump() if decision.aim else None,
        reader=versus_reader,
        failed=failed,
        baselines=summary.baselines(),
        published=setup.defaults["published"].get(source.public_name),
        about=source.dataset.about.model_dump(mode="json"),
        classes=list(cases.schema.classes),
        cohort=cohort,
        cases=cohort.cases[0],
        left_out=len(cases.remarks.unusable),
        n_with_concepts=len(set(compress(setup.test_ids, summary.annotated))),
        n_with_masks=len(set(masked)),
        given=[given.name for given in cases.schema.given],
        groups=setup.bootstrap.groups,
        official_split=bool(cases.parts),
        grouped_by=source.added_group,
        cautions=cautions,
        handling=list(setup.splits[0].joined.remarks.handling),
        recipe=experiment.recipe_name,
        audit=[{"serious": item.serious, "text": item.text} for item in findings.findings],
        clinicians={title: c.model_dump(mode="json") for title, c in summary.clinicians.items()},
        oracles=[name for name, policy in policies.items() if policy.sees_truth],
    )


def _cohort(summary: Summary) -> Cohort:
    experiment, splits = summary.setup.experiment, summary.setup.splits
    used = experiment.cases_in(splits)
    excluded = dict(splits[0].joined.remarks.excluded)
    total = len(experiment.cases) + sum(experiment.cases.remarks.excluded.values())
    if not_drawn := total - sum(excluded.values()) - len(used):
        excluded["Not drawn, under --limit"] = not_drawn
    return cohort_of(used, excluded, summary.subgroups)
