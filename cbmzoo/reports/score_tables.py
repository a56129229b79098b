"""Tables of the diagnosis's scores, which a single run and a comparison share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cbmzoo._helpers.text import (
    SCORE_TITLES,
    by_cases,
    counted,
    difference,
    percent,
    with_interval,
)
from cbmzoo.analysis.results.evaluation import MapsChecked, PeakScores, ReaderScores
from cbmzoo.analysis.results.scores import ClassScores
from cbmzoo.reports.text_table import TextTable

ByMethod = Mapping[str, Mapping[str, Any]]
"""Each method's intervals, by the name of the score."""
Counts = Mapping[str, Any]
"""Scores or results, for their `n` and `n_with_concepts`."""
WAYS = {
    "": "as predicted",
    "annotated_": "as predicted",
    "half_corrected_": "half corrected",
    "corrected_": "all corrected",
    "maskless_": "no masks",
}
_CALLS = ("sensitivity", "specificity", "ppv", "npv")
_SETS = {"coverage": "Coverage", "set_size": "Candidates per case"}


def calls(
    methods: ByMethod, counts: Counts, positive: str | None, rule: Sequence[str] = ()
) -> list[TextTable]:
    note = (
        f"Sensitivity is the share of the '{positive}' cases that are found, and specificity the "
        f"share of the others that are cleared. PPV is how often '{positive}' is right when it is "
        "named, and NPV how often it is rightly not named. Those two hold only where it is as "
        "common as in these cases."
    )
    columns = {score: SCORE_TITLES[score] for score in _CALLS}
    return _by_way(f"Finding '{positive}'", methods, counts, columns, " ".join([*rule, note]))


def calibration(methods: ByMethod, counts: Counts, risk_of: str | None) -> list[TextTable]:
    """`risk_of` is the class whose probability was scored, or None for each case's likeliest."""
    subject = "the likeliest diagnosis" if risk_of is None else f"'{risk_of}'"
    note = (
        f"The calibration error is the average gap between the probability of {subject} and how "
        "often that is the truth: 0.05 is five points. Even true probabilities show some by "
        "chance, and the next column says how much, with these patients."
    )
    columns = {"calibration_error": "Calibration error", "calibration_error_by_chance": "By chance"}
    if risk_of is not None:
        columns |= {"calibration_slope": "Slope", "calibration_intercept": "Intercept"}
        note += (
            " The slope should be 1; under 1, the probabilities are too extreme. The intercept "
            f"should be 0; above 0, the probability of {subject} is too low on the whole."
        )
    tables = _by_way("Are the probabilities true?", methods, counts, columns, note)
    if any("n/a" in row for table in tables for row in table.rows):
        note += " There is no slope (n/a) if one threshold would put every case on its right side."
        tables[0] = replace(tables[0], note=note)
    return tables


def candidates(methods: ByMethod, counts: Counts) -> list[TextTable]:
    note = (
        "A case's candidates are a short list of likely diagnoses. Coverage is how often the "
        "true one is among them. The aim is at least 90%, over all cases like the training data "
        "and without corrections; it is no promise for one patient, class, subgroup or other "
        "hospital. Unfamiliar is the share of images flagged as unlike the training data. About 5% "
        "of ordinary ones are."
    )
    columns = _SETS | {"unfamiliar": "Unfamiliar"}
    return _by_way("Candidates and unfamiliar images", methods, counts, columns, note)


def candidates_by_class(classes: Mapping[str, ClassScores], method: str = "") -> TextTable:
    rows = [
        [name, f"{own.n:,}", percent(own.recall), percent(own.coverage), f"{own.set_size:.2f}"]
        for name, own in classes.items()
        if own.set_size is not None
    ]
    title = f"By true class{f', for {method}' if method else ''}"
    return TextTable(title, ["True class", "Cases", "Diagnosed rightly", *_SETS.values()], rows)


def _by_way(
    title: str, methods: ByMethod, counts: Counts, columns: Mapping[str, str], note: str
) -> list[TextTable]:
    """A row for each way and method, in one table for each set of cases. The first has the note."""
    main, first = next(iter(columns)), int(len(methods) == 1)
    taken = [way for way in WAYS if any(own.get(way + main) for own in methods.values())]
    header, tables = ["Method", "Tested", *columns.values()][first:], list[TextTable]()
    for ending, ways in by_cases(taken, counts["n"], counts["n_with_concepts"]).items():
        rows = [
            [name, WAYS[way], *(_cell(score, own.get(way + score)) for score in columns)][first:]
            for way in ways
            for name, own in methods.items()
            if own.get(way + main)
        ]
        if rows:
            full_title = (
                title.removesuffix("?") + ending + "?" if title.endswith("?") else title + ending
            )
            tables.append(TextTable(full_title, header, rows, "" if ending else note, 2 - first))
    return tables


def _cell(score: str, interval: Mapping[str, Any] | None) -> str:
    return with_interval(score, interval) if interval else ""


def subgroups(column: str, methods: Mapping[str, ByMethod]) -> list[TextTable]:
    """The tables of one column. `methods` holds the scores of each of its values."""
    mixed = (
        "Subgroups differ in their mix of classes, so a gap in accuracy alone proves no bias. "
        "These AUROCs rank all of a subgroup's cases together."
    )
    scores = {score: SCORE_TITLES[score] for score in ("accuracy", "balanced_accuracy", "auroc")}
    calls = {score: SCORE_TITLES[score] for score in _CALLS}
    every = [subgroup for values in methods.values() for subgroup in values.values()]
    kinds = [("", "", scores), (": finding the positive class", "", calls)]
    if any(own["corrected_sensitivity"] for own in every):
        if any(own["n_with_concepts"] < own["n"] for own in every):
            kinds.append((": the same, in the cases with concepts", "annotated_", calls))
        kinds.append((": the same, all corrected", "corrected_", calls))
    kinds.append((": candidates and unfamiliar images", "", _SETS | {"unfamiliar": "Unfamiliar"}))
    tables = []
    for words, way, titles in kinds:
        count = "n_with_concepts" if way else "n"
        rows = [
            [
                value,
                name,
                f"{own[value][count]:,}",
                *(_cell(s, own[value][way + s]) for s in titles),
            ]
            for value in next(iter(methods.values()))
            for name, own in methods.items()
            if own[value][way + next(iter(titles))]
        ]
        header, note = [column, "Method", "Cases", *titles.values()], "" if words else mixed
        if rows:
            tables.append(TextTable(f"By {column}{words}", header, rows, note, words=2))
    return tables


def reader(found: ReaderScores | None) -> list[TextTable]:
    if found is None:
        return []
    rows = [
        [
            name,
            SCORE_TITLES[score],
            one["verdict"],
            with_interval(score, found.methods[name][score]),
            with_interval(score, found.scores[score]),
            difference(score, one),
        ]
        for name, own in found.versus.items()
        for score, one in own.items()
        if one["mean"] is not None
    ]
    note = (
        f"Both are scored on the {counted(found.n, 'case')} with an answer in '{found.column}'. "
        + f"Left out without one: {counted(found.unanswered, 'case')}. " * bool(found.unanswered)
        + "The reader may have seen more than the model does, and those answers may have decided "
        "who got a biopsy or another reference test."
    )
    header = ["Method", "Score", "Verdict on the method", "Method's", "Reader's", "Difference"]
    deciders = {f"The reader, {cut.at_least} or higher": cut for cut in found.cuts}
    cuts = [
        [name, *(with_interval(score, scores[score]) for score in _CALLS[:2])]
        for name, scores in [*deciders.items(), *found.methods.items()]
        if found.cuts
    ]
    cuts_title = f"The reader at each cut, in the same {counted(found.n, 'case')}"
    return [
        TextTable(f"Against the reader ({found.column})", header, rows, note, words=3),
        TextTable(cuts_title, ["Who calls a case positive", "Sensitivity", "Specificity"], cuts),
    ]


def maps(found: MapsChecked) -> TextTable:
    def peak(own: PeakScores | None) -> list[str]:
        return [with_interval("coverage", share) for share in own.values()] if own else []

    def points(change: float | None) -> str:
        return "" if change is None else f"{100 * change:.1f}"

    verdicts = {True: "passes", False: "FAILS", None: "not checked"}
    rows = [
        [name, verdicts[own.passes], points(own.moved), points(own.at_random), *peak(own.peak)]
        for name, own in found.maps.items()
    ]
    header = ["Map", "Check", "Top tenth hidden", "A random tenth"]
    note = (
        "The figures for hiding are how far the answer's probability moves, in points. A map "
        "passes if hiding what it shows moves the answer clearly further."
    )
    if found.usual_place:
        header += ["Peak in the lesion", "Or on its rim"]
        rows.append(["(always the usual place)", "", "", "", *peak(found.usual_place)])
        note += " The model was not given the masks. The region must beat the usual place."
    return TextTable(f"Heat maps of {counted(found.n, 'case')}", header, rows, note, words=2)
