"""The tables and the conclusions of a comparison, from its results alone."""

from collections.abc import Mapping
from dataclasses import replace

from cbmzoo._helpers.text import (
    SCORE_TITLES,
    UNRELIABLE_CONCEPT,
    counted,
    decimal,
    difference,
    percent,
    policy_title,
    with_concepts_only,
    with_interval,
)
from cbmzoo.errors import quoted
from cbmzoo.reports import score_tables
from cbmzoo.reports.effect_tables import effects_table
from cbmzoo.reports.results import ComparisonResults, ConceptResults, MethodResults
from cbmzoo.reports.text_table import TextTable
from cbmzoo.schema import FEWEST_SHARED

COMPARED = ("accuracy", "balanced_accuracy", "auroc", "calibration_error")
_MEAN_AUROC = (
    " The AUROC is the mean of the repeats' own, so that no case is ranked against one that "
    "another model scored."
)


def protocol(results: ComparisonResults) -> str:
    if results.official_split:
        how = f"the official split, with {counted(results.repeats, 'seed')}"
    else:
        how = "five folds" if results.repeats == 5 else f"{results.repeats} of five folds"
    return (
        f"{counted(results.n, 'test case')}, from {how}. The units of the split and of the "
        f"bootstrap are {results.bootstrap_over} ({results.groups:,} of them). "
        f"Brackets hold 95% intervals.{_MEAN_AUROC * (results.repeats > 1)}"
    )


def caveats(results: ComparisonResults) -> list[str]:
    """What stands above the tables, in every format."""
    return [*(f"Caution: {text}" for text in results.cautions), *results.handling]


def main_tables(results: ComparisonResults) -> list[TextTable]:
    shown = [
        diagnosis(results),
        maskless(results),
        *references(results),
        differences(results),
        *calls(results),
        *score_tables.reader(results.reader),
        *trust(results),
        corrections(results),
        concepts(results),
    ]
    return [s for s in [*shown, interventions(results), *subgroups(results)] if s.rows]


def calls(results: ComparisonResults) -> list[TextTable]:
    rule = [f"'{results.positive}' is named where it is the likeliest diagnosis."]
    if (aim := results.aim) and (own := results.methods[results.featured].threshold):
        rule = [
            f"Each model names '{results.positive}' from a threshold on, which was chosen on its "
            f"training cases for a {aim['score']} of {100 * aim['value']:g}%. {results.featured}'s "
            f"thresholds lie between {percent(own['min'])} and {percent(own['max'])}. Every "
            "accuracy in this report is at those thresholds too."
        ]
    return score_tables.calls(results.methods, results, results.positive, rule)


def trust(results: ComparisonResults) -> list[TextTable]:
    methods, featured = results.methods, results.featured
    by_class = score_tables.candidates_by_class(methods[featured].classes, featured)
    return [
        *score_tables.calibration(methods, results, results.risk_of),
        *score_tables.candidates(methods, results),
        by_class,
    ]


def learnt(results: ComparisonResults) -> list[TextTable]:
    title = f"What {results.featured} has learnt"
    if not (results.learnt and results.learnt.effects):
        return []
    table = effects_table(results.learnt, title, "results.csv")
    return [
        replace(table, note=f"{table.note} States of under {FEWEST_SHARED} patients are left out.")
    ]


def diagnosis(results: ComparisonResults) -> TextTable:
    rows = [
        [name, *(with_interval(score, scores[score]) for score in COMPARED)]
        for name, scores in results.methods.items()
    ]
    header = ["Method", *(SCORE_TITLES[score] for score in COMPARED)]
    return TextTable(f"Diagnosis on {results.dataset}", header, rows, protocol(results))


def maskless(results: ComparisonResults) -> TextTable:
    shown = ("maskless_accuracy", "maskless_auroc", "maskless_concept_auroc")
    rows = [
        [name, *(with_interval(score, scores[score]) for score in shown)]
        for name, scores in results.methods.items()
        if scores.maskless_accuracy
    ]
    note = "The same models and cases, but each model finds the region itself."
    if results.n_with_masks < results.n:
        note += (
            f" Only {results.n_with_masks:,} of the {results.n:,} cases had a mask to take away."
        )
    return TextTable(
        "Without the masks", ["Method", "Accuracy", "AUROC", "Concept AUROC"], rows, note
    )


def references(results: ComparisonResults) -> list[TextTable]:
    baselines, published = results.baselines, results.published
    commonest, header = "Always the commonest class", ["What", "Accuracy"]
    rows = [[commonest, with_interval("accuracy", baselines["majority"])]]
    from_concepts = [
        ["True concepts alone, without the image", with_interval("accuracy", accuracy)]
        for accuracy in [baselines["true_concepts"]]
        if accuracy["mean"] is not None
    ]
    further = []
    if ending := with_concepts_only(results.n, results.n_with_concepts):
        accuracies = {commonest: baselines["annotated_majority"]} | {
            name: scores.annotated_accuracy for name, scores in results.methods.items()
        }
        others = [[name, with_interval("accuracy", score)] for name, score in accuracies.items()]
        further = [TextTable(f"For reference{ending}", header, [*from_concepts, *others])]
    else:
        rows += from_concepts
    note = ""
    if published:
        rows += [
            [f"{name}, as published (another protocol)", percent(accuracy)]
            for name, accuracy in published["accuracy"].items()
            if name in results.methods
        ]
        note = f"The published figures are not on one scale with ours. {published['source']}."
    return [TextTable("For reference", header, rows, note), *further]


def differences(results: ComparisonResults) -> TextTable:
    rows = [
        [name, SCORE_TITLES[score], one["verdict"], difference(score, one)]
        for name, scores in results.methods.items()
        for score, one in scores.versus.items()
        if one["mean"] is not None
    ]
    note = (
        "Each difference is paired: both methods saw the same cases. One in twenty will look real "
        "by chance, and the intervals do not cover the luck of training."
    )
    header = ["Method", "Score", "Verdict", "Difference"]
    return TextTable(f"Against {results.reference}", header, rows, note, words=3)


def corrections(results: ComparisonResults) -> TextTable:
    ending = with_concepts_only(results.n, results.n_with_concepts)
    before = "annotated_" if ending else ""
    rows = [
        [
            name,
            SCORE_TITLES[score],
            *(with_interval(score, scores[way + score]) for way in (before, "corrected_")),
            difference(score, gain),
        ]
        for name, scores in results.methods.items()
        for score, gain in scores.gains.items()
        if gain["mean"] is not None
    ]
    header = ["Method", "Score", "As predicted", "All corrected", "Change"]
    note = "Corrected scores have every known concept set to its truth. Each change is paired."
    return TextTable(f"Before and after corrections{ending}", header, rows, note, words=2)


def concepts(results: ComparisonResults) -> TextTable:
    rows = [
        [
            name,
            *(with_interval(s, scores[s]) for s in ("concept_auroc", "concept_f1")),
            _leakage(scores),
        ]
        for name, scores in results.methods.items()
        if scores.concepts
    ]
    header = ["Method", "Concept AUROC", "Concept macro-F1", "Leakage"]
    note = (
        "Leakage is how much the model's numbers for a concept tell of the diagnosis beyond what "
        "the true concept does, from 0 to 1, with its range over the repeats."
    )
    return TextTable("Concepts", header, rows, note)


def interventions(results: ComparisonResults) -> TextTable:
    rows = [
        [
            name,
            policy_title(policy, results),
            "all" if title == "all" else "no giveaways",
            *(percent(curve["accuracy"][min(k, curve["correctable"])]) for k in (0, 1, 3)),
            percent(curve["accuracy"][-1]),
            with_interval("accuracy", curve["area"]),
        ]
        for title in results.clinicians
        for name, scores in results.methods.items()
        for policy, curve in scores.curves.get(title, {}).items()
    ]
    header = ["Method", "Order", "Concepts", "Before", "After 1", "After 3", "At the end", "Area"]
    notes = [clinician_note(title, results) for title in results.clinicians]
    note = " ".join(
        ["The area is the mean accuracy over every number of corrections.", *filter(None, notes)]
    )
    ending = with_concepts_only(results.n, results.n_with_concepts)
    return TextTable(f"Accuracy after corrections{ending}", header, rows, note, words=3)


def clinician_note(title: str, results: ComparisonResults) -> str:
    clinician = results.clinicians[title]
    withheld, errs = quoted(clinician["withhold"]), clinician["error_rate"]
    if title != "all":
        return f"'No giveaways' never corrects {withheld}."
    notes = [f"Never corrected: {withheld}."] if withheld else []
    return " ".join([*notes, *([f"{errs:.0%} of the corrections are wrong."] if errs else [])])


def subgroups(results: ComparisonResults) -> list[TextTable]:
    methods = results.methods
    return [
        table
        for column in methods[results.featured].subgroups
        for table in score_tables.subgroups(
            column, {n: own.subgroups[column] for n, own in methods.items()}
        )
    ]


def each_concept(results: ComparisonResults) -> list[TextTable]:
    methods = {name: own.concepts for name, own in results.methods.items() if own.concepts}

    def cells(concept: str, score: str) -> list[str]:
        marks = ("" if own[concept]["reliable"] else "\N{DAGGER}" for own in methods.values())
        values = (with_interval(score, own[concept][score]) for own in methods.values())
        return [mark + value for mark, value in zip(marks, values, strict=True)]

    concepts: Mapping[str, ConceptResults] = next(iter(methods.values()), {})
    accuracy = [
        [name, f"{own['n']:,}", percent(own["majority_accuracy"]), *cells(name, "accuracy")]
        for name, own in concepts.items()
    ]
    note = (
        "The base rate is the accuracy of always naming the commonest state. "
        f"{UNRELIABLE_CONCEPT} That was so in at least half of the repeats: do not rely on it."
    )
    auroc = [[name, *cells(name, "auroc")] for name in concepts]
    errors = [[name, *cells(name, "calibration_error")] for name in concepts]
    steps, near = (
        [[name, *cells(name, score)] for name, own in concepts.items() if own[score]]
        for score in ("mean_error", "within_one")
    )
    return [
        TextTable(
            "Accuracy of each concept", ["Concept", "Cases", "Base rate", *methods], accuracy, note
        ),
        TextTable("AUROC of each concept", ["Concept", *methods], auroc),
        TextTable("Calibration error of each concept", ["Concept", *methods], errors),
        TextTable("Ordinal concepts: mean error in steps", ["Concept", *methods], steps),
        TextTable("Ordinal concepts: share within one step", ["Concept", *methods], near),
    ]


def settings(results: ComparisonResults) -> TextTable:
    each = {name: own.settings for name, own in results.methods.items()}
    rows = []
    for key in sorted({key for own in each.values() for key in own}):
        users: dict[str, list[str]] = {}
        for name, own in each.items():
            if key in own:
                users.setdefault(str(own[key]), []).append(name)
        for value, names in users.items():
            rows.append([key, value, "all" if len(names) == len(each) else ", ".join(names)])
    return TextTable(f"Recipe '{results.recipe}'", ["Option", "Value", "Methods"], rows, words=3)


def _leakage(scores: MethodResults) -> str:
    leak = scores.leakage
    shown = (
        f"{decimal(leak['mean'])} ({decimal(leak['min'])} to {decimal(leak['max'])})"
        if leak
        else "n/a"
    )
    return f"{shown}, plus a side channel" if scores.side_channel else shown
