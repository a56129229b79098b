"""Tables of scores, which a single run and a comparison share."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from cbmzoo._helpers.text import (
    MAIN_SCORES,
    SCORE_TITLES,
    counted,
    decimal,
    format_difference,
    group_scores_by_cases,
    out_of,
    percent,
    with_interval,
)
from cbmzoo.analysis.results.evaluation import MapsChecked, PeakScores, ReaderScores
from cbmzoo.analysis.results.scores import (
    ClassScores,
    ConceptScores,
    ReportedScores,
    Scenario,
    SingleCorrections,
)
from cbmzoo.reports.results import ComparisonResults
from cbmzoo.reports.text_table import TextTable

ByMethod = Mapping[str, Mapping[str, Any]]
"""Each method's intervals, by the name of the score."""
Tested = ReportedScores | ComparisonResults
_SCENARIOS = {
    Scenario.UNCORRECTED: "as predicted",
    Scenario.ANNOTATED: "as predicted",
    Scenario.HALF_CORRECTED: "half corrected",
    Scenario.CORRECTED: "all corrected",
    Scenario.MASKLESS: "no masks",
}
_RATES = {name: SCORE_TITLES[name] for name in ("sensitivity", "specificity", "ppv", "npv")}
_CANDIDATES = {"coverage": "Coverage", "set_size": "Candidates per case"}
_DOUBTS = _CANDIDATES | {"unfamiliar": "Unfamiliar"}


def cells(intervals: Mapping[str, Any], scores: Iterable[str]) -> list[str]:
    return [with_interval(score, intervals[score]) for score in scores]


def non_empty(*tables: TextTable) -> list[TextTable]:
    return [table for table in tables if table.rows]


def model_tables(title: str, test: ReportedScores) -> list[TextTable]:
    """All the tables of one model's scores."""

    def row(name: str) -> list[str]:
        ends = test.intervals.get(name)
        return [MAIN_SCORES[name], with_interval(name, ends) if ends else decimal(test[name])]

    names = [name for name in MAIN_SCORES if test[name] is not None or name == "auroc"]
    groups = group_scores_by_cases(names, test.n, test.n_with_concepts)
    rows = [row(name) for name in groups.pop("")]
    majority = f"Majority baseline (always {test.majority_class})"
    rows.insert(1, [majority, percent(test.majority_accuracy)])
    note = f"The intervals are from a bootstrap over {test.bootstrap_over}."
    if (test.folds or 1) > 1:
        note += " The AUROC of the diagnosis is the mean over the folds."
    header, methods = ["Score", "Value (95% interval)"], {"": test.intervals}
    return non_empty(
        TextTable(title, header, rows, note),
        *(TextTable(f"Scores{subset}", header, [*map(row, groups[subset])]) for subset in groups),
        *detection(methods, test),
        single_corrections({"": test.single_corrections}),
        *trust(methods, test, test.classes),
        _concepts(test.concepts),
    )


def _concepts(concepts: Mapping[str, ConceptScores]) -> TextTable:
    header = ["Concept", "Cases", "States", "Accuracy", "Majority", "AUROC", "Macro-F1"]
    if any(scores.mean_error is not None for scores in concepts.values()):
        header += ["Steps off", "Within one"]
    rows = []
    for name, scores in concepts.items():
        row = [name, f"{scores.n:,}", str(len(scores.counts)), percent(scores.accuracy)]
        row += [percent(scores.majority_accuracy), decimal(scores.auroc), decimal(scores.f1)]
        if scores.mean_error is not None:
            row += [f"{scores.mean_error:.2f}", percent(scores.within_one)]
        rows.append(row)
    return TextTable("Concepts", header, rows)


def detection(methods: ByMethod, tested: Tested, rule: str = "") -> list[TextTable]:
    """Sensitivity, specificity, PPV and NPV. `rule` says when a case is called positive."""
    note = (
        f"{rule} Sensitivity is the share of '{tested.positive}' cases that are called positive, "
        "and specificity the share of other cases that are called negative. PPV is how often a "
        "positive call is right, and NPV how often a negative one is. PPV and NPV hold only where "
        "the prevalence is the same as in these cases."
    )
    return _by_scenario(f"Detecting '{tested.positive}'", methods, tested, _RATES, note.strip())


def single_corrections(methods: Mapping[str, SingleCorrections | None]) -> TextTable:
    """What one true correction does, with a row for each method that has concepts."""
    rows, start = [], 1 if list(methods) == [""] else 0
    for name, counts in methods.items():
        if counts:
            row = [name, "yes" if counts.guaranteed else "no guarantee"]
            row.append(out_of(counts.wrong_way, counts.declared))
            row += [out_of(counts.spoiled, counts.right), out_of(counts.mended, counts.wrong)]
            rows.append(row[start:])
    header = ["Method", "Guaranteed", "Wrong way", "Right diagnoses spoiled", "Wrong ones mended"]
    note = (
        "Each concept of each case is set to its true state alone. A diagnosis is spoiled or "
        "mended if any of those corrections turns it. "
    )
    if any(counts and counts.declared for counts in methods.values()):
        note += (
            "A correction goes the wrong way if it moves the diagnosis against a declared "
            "direction. With a guarantee, none can, for any image."
        )
    else:
        note += "No direction is declared, so none is checked or guaranteed. See --suggests."
    return TextTable("Single corrections", header[start:], rows, note, words=2 - start)


def trust(
    methods: ByMethod, tested: Tested, classes: Mapping[str, ClassScores], method: str = ""
) -> list[TextTable]:
    """Calibration, candidates and unfamiliar images, with the `classes` of one `method`."""
    note = (
        "A case's candidates are a short list of likely diagnoses. Coverage is how often the "
        "true one is among them. The aim is at least 90% overall, without corrections, in cases "
        "like the training data. It is no promise for one patient, class or subgroup, or for "
        "another hospital. Unfamiliar is the share of images flagged as unlike the training data; "
        "about 5% of ordinary images are flagged too."
    )
    rows = [
        [name, f"{c.n:,}", percent(c.recall), percent(c.coverage), f"{c.set_size:.2f}"]
        for name, c in classes.items()
        if c.set_size is not None
    ]
    header = ["True class", "Cases", "Diagnosed correctly", *_CANDIDATES.values()]
    return [
        *_calibration(methods, tested),
        *_by_scenario("Candidates and unfamiliar images", methods, tested, _DOUBTS, note),
        TextTable(f"By true class, for {method}" if method else "By true class", header, rows),
    ]


def _calibration(methods: ByMethod, tested: Tested) -> list[TextTable]:
    subject = "the likeliest diagnosis" if tested.risk_of is None else f"'{tested.risk_of}'"
    note = (
        f"The calibration error is the average gap between the probability of {subject} and how "
        "often that is the truth: 0.05 is five percentage points. 'By chance' is the error that a "
        "perfectly calibrated model would show with these patients."
    )
    columns = {"calibration_error": "Calibration error", "calibration_error_by_chance": "By chance"}
    if tested.risk_of is not None:
        columns |= {"calibration_slope": "Slope", "calibration_intercept": "Intercept"}
        note += (
            " The slope should be 1; under 1, the probabilities are too extreme. The intercept "
            f"should be 0; above 0, the probability of {subject} is too low overall."
        )
    tables = _by_scenario("Calibration of the probabilities", methods, tested, columns, note)
    if any("n/a" in row for table in tables for row in table.rows):
        note += " There is no slope (n/a) if one threshold separates the cases perfectly."
        tables[0] = replace(tables[0], note=note)
    return tables


def _by_scenario(
    title: str, methods: ByMethod, tested: Tested, columns: Mapping[str, str], note: str
) -> list[TextTable]:
    """A row for each scenario and method, in one table for each set of cases."""
    rows = defaultdict[str, list[list[str]]](list)
    start = 1 if len(methods) == 1 else 0  # A single method needs no column of names.
    for scenario, (name, scores) in product(_SCENARIOS, methods.items()):
        if (texts := _cells_in(scenario, scores, columns))[0]:
            rows[scenario.key("score")].append([name, _SCENARIOS[scenario], *texts][start:])
    header, tables = ["Method", "Tested", *columns.values()][start:], []
    for subset, keys in group_scores_by_cases(rows, tested.n, tested.n_with_concepts).items():
        group = [row for key in keys for row in rows[key]]
        tables.append(TextTable(title + subset, header, group, "" if subset else note, 2 - start))
    return non_empty(*tables)


def _cells_in(scenario: Scenario, scores: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    """A score that was not measured in that `scenario` is left blank."""
    return [with_interval(k, scores[k]) if scores.get(k) else "" for k in map(scenario.key, names)]


def subgroups(column: str, methods: Mapping[str, ByMethod]) -> list[TextTable]:
    """The tables of one column. `methods` holds each method's scores for each of its values."""
    main = {score: SCORE_TITLES[score] for score in ("accuracy", "balanced_accuracy", "auroc")}
    kinds = [("", main, Scenario.UNCORRECTED)]
    kinds.append((": detecting the positive class", _RATES, Scenario.UNCORRECTED))
    groups = [scores for by_value in methods.values() for scores in by_value.values()]
    if any(scores["corrected_sensitivity"] for scores in groups):
        if any(scores["n_with_concepts"] < scores["n"] for scores in groups):
            kinds.append((": the same, in the cases with concepts", _RATES, Scenario.ANNOTATED))
        kinds.append((": the same, all corrected", _RATES, Scenario.CORRECTED))
    kinds.append((": candidates and unfamiliar images", _DOUBTS, Scenario.UNCORRECTED))
    note = (
        "Subgroups differ in their mix of classes, so a gap in accuracy alone does not prove bias. "
        "These AUROCs pool all of a subgroup's cases."
    )
    tables = []
    for topic, columns, scenario in kinds:
        header, rows = [column, "Method", "Cases", *columns.values()], []
        for value, name in product(next(iter(methods.values())), methods):
            scores = methods[name][value]
            count = scores["n_with_concepts" if scenario.needs_concepts else "n"]
            if (texts := _cells_in(scenario, scores, columns))[0]:
                rows.append([value, name, f"{count:,}", *texts])
        tables.append(TextTable(f"By {column}{topic}", header, rows, "" if topic else note, 2))
    return non_empty(*tables)


def reader(human: ReaderScores | None) -> list[TextTable]:
    if human is None:
        return []
    rows = []
    for name, gaps in human.versus.items():
        for score, gap in gaps.items():
            if gap.mean is not None:
                both = [with_interval(score, s[score]) for s in (human.methods[name], human.scores)]
                rows.append(
                    [name, SCORE_TITLES[score], gap.verdict, *both, format_difference(score, gap)]
                )
    cases = counted(human.n, "case")
    note = f"Both are scored on the {cases} with an answer in '{human.column}'."
    if human.unanswered:
        note += f" That leaves out {counted(human.unanswered, 'case')}."
    note += (
        " The reader may have seen more than the model does, and the reader's answers may have "
        "decided who got a biopsy or another reference test."
    )
    header = ["Method", "Score", "Verdict on the method", "Method's", "Reader's", "Difference"]
    tables = [TextTable(f"Against the reader ({human.column})", header, rows, note, words=3)]
    if cuts := {f"The reader, {cut.at_least} or higher": cut for cut in human.cuts}:
        deciders: ByMethod = {**cuts, **human.methods}
        rows = [[name, *cells(s, ["sensitivity", "specificity"])] for name, s in deciders.items()]
        header = ["Who calls a case positive", "Sensitivity", "Specificity"]
        tables.append(TextTable(f"The reader at each cut-off, in the same {cases}", header, rows))
    return non_empty(*tables)


def maps(checks: MapsChecked | None) -> list[TextTable]:
    def peak(shares: PeakScores | None) -> list[str]:
        return [with_interval("coverage", share) for share in shares.values()] if shares else []

    if checks is None:
        return []
    verdicts = {True: "passes", False: "FAILS", None: "not checked"}
    rows = []
    for name, check in checks.maps.items():
        changes = ["" if c is None else f"{100 * c:.1f}" for c in (check.moved, check.at_random)]
        rows.append([name, verdicts[check.passes], *changes, *peak(check.peak)])
    header = ["Map", "Check", "Top tenth hidden", "A random tenth"]
    note = (
        "The numbers are how many percentage points the predicted probability moves when a tenth "
        "of the image is hidden. A map passes if its top tenth matters clearly more than a random "
        "one."
    )
    if checks.usual_place:
        header += ["Peak in the lesion", "Or on its rim"]
        rows.append(["(always the usual place)", "", "", "", *peak(checks.usual_place)])
        note += " Without the masks, the model must locate lesions better than their usual place."
    return [TextTable(f"Heat maps of {counted(checks.n, 'case')}", header, rows, note, words=2)]
