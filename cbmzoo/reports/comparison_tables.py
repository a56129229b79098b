"""The tables of a comparison, from its results alone."""

from collections import defaultdict
from dataclasses import replace

from cbmzoo._helpers.text import (
    SCORE_TITLES,
    UNRELIABLE_CONCEPT,
    concept_cases_suffix,
    counted,
    format_difference,
    percent,
    policy_title,
    with_interval,
)
from cbmzoo.errors import quoted
from cbmzoo.reports import score_tables
from cbmzoo.reports.effect_tables import DAGGER, effects_table
from cbmzoo.reports.results import ComparisonResults, MethodResults
from cbmzoo.reports.score_tables import cells
from cbmzoo.reports.text_table import TextTable
from cbmzoo.schema import MIN_PATIENTS_TO_SHARE

COMPARED = ("accuracy", "balanced_accuracy", "auroc", "calibration_error")


def annotated_subset(results: ComparisonResults) -> str:
    """The end of a title over the cases with concepts. Empty if all or none have concepts."""
    return concept_cases_suffix(results.n, results.n_with_concepts)


def protocol(results: ComparisonResults) -> str:
    if results.official_split:
        split = f"the official split, with {counted(results.repeats, 'seed')}"
    else:
        split = "five folds" if results.repeats == 5 else f"{results.repeats} of five folds"
    text = (
        f"{counted(results.n, 'test case')}, from {split}. The data is split and resampled as "
        f"{results.bootstrap_over} ({results.groups:,} of them). Brackets hold 95% intervals."
    )
    if results.repeats > 1:
        text += " The AUROC is computed for each repeat's model, and then averaged."
    return text


def caveats(results: ComparisonResults) -> list[str]:
    """The sentences above the tables, in every format."""
    return [*(f"Caution: {text}" for text in results.cautions), *results.handling]


def main_tables(results: ComparisonResults) -> list[TextTable]:
    return score_tables.non_empty(
        diagnosis(results),
        maskless(results),
        *references(results),
        differences(results),
        *calls(results),
        *score_tables.reader(results.reader),
        *trust(results),
        corrections(results),
        single_corrections(results),
        concepts(results),
        interventions(results),
        *subgroups(results),
    )


def calls(results: ComparisonResults) -> list[TextTable]:
    rule = f"A case is called '{results.positive}' when that is its likeliest diagnosis."
    if (aim := results.aim) and (cut := results.methods[results.featured].threshold):
        rule = (
            f"A case is called '{results.positive}' when its probability reaches a threshold. The "
            f"thresholds were chosen on the training cases, for a {aim['score']} of "
            f"{100 * aim['value']:g}%. {results.featured}'s range from {percent(cut.min)} to "
            f"{percent(cut.max)}. Every accuracy in this report uses these thresholds too."
        )
    return score_tables.detection(results.methods, results, rule)


def trust(results: ComparisonResults) -> list[TextTable]:
    methods, featured = results.methods, results.featured
    return score_tables.trust(methods, results, methods[featured].classes, featured)


def learnt(results: ComparisonResults) -> list[TextTable]:
    if not (results.learnt and results.learnt.effects):
        return []
    table = effects_table(results.learnt, f"What {results.featured} has learnt", "results.csv")
    note = f"{table.note} States with fewer than {MIN_PATIENTS_TO_SHARE} patients are left out."
    return [replace(table, note=note)]


def diagnosis(results: ComparisonResults) -> TextTable:
    rows = [[name, *cells(scores, COMPARED)] for name, scores in results.methods.items()]
    header = ["Method", *(SCORE_TITLES[score] for score in COMPARED)]
    return TextTable(f"Diagnosis on {results.dataset}", header, rows, protocol(results))


def maskless(results: ComparisonResults) -> TextTable:
    names = ("maskless_accuracy", "maskless_auroc", "maskless_concept_auroc")
    rows = [[name, *cells(m, names)] for name, m in results.methods.items() if m.maskless_accuracy]
    note = "The same models and cases, but each model finds the region itself."
    if results.n_with_masks < results.n:
        note += f" Only {results.n_with_masks:,} of the {results.n:,} cases had a mask to remove."
    header = ["Method", "Accuracy", "AUROC", "Concept AUROC"]
    return TextTable("Without the masks", header, rows, note)


def references(results: ComparisonResults) -> list[TextTable]:
    baselines, subset = results.baselines, annotated_subset(results)
    majority, header = "Always the most common class", ["Diagnosis by", "Accuracy"]
    rows = [[majority, with_interval("accuracy", baselines["majority"])]]
    subset_rows: list[list[str]] = []
    if (accuracy := baselines["true_concepts"]).mean is not None:
        row = ["True concepts alone, without the image", with_interval("accuracy", accuracy)]
        (subset_rows if subset else rows).append(row)
    if subset:
        subset_rows.append([majority, with_interval("accuracy", baselines["annotated_majority"])])
        subset_rows += [[n, *cells(m, ["annotated_accuracy"])] for n, m in results.methods.items()]
    note = ""
    if published := results.published:
        for name, value in published["accuracy"].items():
            if name in results.methods:
                rows.append([f"{name}, as published (another protocol)", percent(value)])
        note = f"The published figures are not directly comparable. {published['source']}."
    return score_tables.non_empty(
        TextTable("For reference", header, rows, note),
        TextTable(f"For reference{subset}", header, subset_rows),
    )


def differences(results: ComparisonResults) -> TextTable:
    rows = [
        [name, SCORE_TITLES[score], gap.verdict, format_difference(score, gap)]
        for name, scores in results.methods.items()
        for score, gap in scores.versus.items()
        if gap.mean is not None
    ]
    note = (
        "Each difference is paired: both methods were tested on the same cases. One in twenty will "
        "look real by chance, and the intervals do not include the randomness of training."
    )
    header = ["Method", "Score", "Verdict", "Difference"]
    return TextTable(f"Against {results.reference}", header, rows, note, words=3)


def before_and_after(results: ComparisonResults, scores: MethodResults, score: str) -> list[str]:
    """A score without corrections and with all of them, on the same cases."""
    before = f"annotated_{score}" if annotated_subset(results) else score
    return cells(scores, [before, f"corrected_{score}"])


def corrections(results: ComparisonResults) -> TextTable:
    rows = [
        [
            name,
            SCORE_TITLES[score],
            *before_and_after(results, m, score),
            format_difference(score, gain),
        ]
        for name, m in results.methods.items()
        for score, gain in m.gains.items()
        if gain.mean is not None
    ]
    header = ["Method", "Score", "As predicted", "All corrected", "Change"]
    note = "'All corrected' sets every annotated concept to its true state. Each change is paired."
    title = f"Before and after corrections{annotated_subset(results)}"
    return TextTable(title, header, rows, note, words=2)


def single_corrections(results: ComparisonResults) -> TextTable:
    by_method = {name: scores.single_corrections for name, scores in results.methods.items()}
    table = score_tables.single_corrections(by_method)
    if results.official_split and results.repeats > 1:
        return replace(table, note=f"{table.note} A case counts once for each seed.")
    return table


def concepts(results: ComparisonResults) -> TextTable:
    rows = []
    for name, scores in results.methods.items():
        leak = scores.leakage
        leakage = f"{leak.mean:.3f} ({leak.min:.3f} to {leak.max:.3f})" if leak else "n/a"
        if scores.side_channel:
            leakage += ", plus a side channel"
        if scores.concepts:
            rows.append([name, *cells(scores, ["concept_auroc", "concept_f1"]), leakage])
    header = ["Method", "Concept AUROC", "Concept macro-F1", "Leakage"]
    note = (
        "Leakage, from 0 to 1, is how much more the model's outputs for a concept reveal about the "
        "diagnosis than the true concept does. Its brackets hold its range over the repeats."
    )
    return TextTable("Concepts", header, rows, note)


def interventions(results: ComparisonResults) -> TextTable:
    rows = []
    note = "The area is the accuracy averaged over every number of corrections."
    for title, clinician in results.clinicians.items():
        withheld, error_rate = quoted(clinician["withhold"]), clinician["error_rate"]
        allowed = "all" if title == "all" else "no giveaways"
        if title != "all":
            note += f" 'No giveaways' never corrects {withheld}."
        elif withheld:
            note += f" Never corrected: {withheld}."
        if title == "all" and error_rate:
            note += f" {error_rate:.0%} of the corrections are wrong."
        for name, scores in results.methods.items():
            for policy, curve in scores.curves.get(title, {}).items():
                row = [name, policy_title(policy, results), allowed]
                row += [percent(curve.accuracy[min(k, curve.correctable)]) for k in (0, 1, 3, -1)]
                rows.append([*row, with_interval("accuracy", curve.area)])
    header = ["Method", "Order", "Concepts", "Before", "After 1", "After 3", "At the end", "Area"]
    title = f"Accuracy after corrections{annotated_subset(results)}"
    return TextTable(title, header, rows, note, words=3)


def subgroups(results: ComparisonResults) -> list[TextTable]:
    tables = []
    for column in results.methods[results.featured].subgroups:
        methods = {name: scores.subgroups[column] for name, scores in results.methods.items()}
        tables += score_tables.subgroups(column, methods)
    return tables


def each_concept(results: ComparisonResults) -> list[TextTable]:
    methods = {name: scores.concepts for name, scores in results.methods.items() if scores.concepts}
    concepts = next(iter(methods.values()), {})

    def by_method(concept: str, score: str) -> list[str]:
        scores = [method[concept] for method in methods.values()]
        return [("" if s.reliable else DAGGER) + with_interval(score, s[score]) for s in scores]

    def table(title: str, score: str) -> TextTable:
        rows = [[name, *by_method(name, score)] for name in concepts if concepts[name][score]]
        return TextTable(title, ["Concept", *methods], rows)

    rows = [
        [name, f"{concept.n:,}", percent(concept.majority_accuracy), *by_method(name, "accuracy")]
        for name, concept in concepts.items()
    ]
    note = (
        "The base rate is the accuracy of always predicting the most common state. "
        f"{UNRELIABLE_CONCEPT} That was so in at least half of the repeats: do not rely on it."
    )
    header = ["Concept", "Cases", "Base rate", *methods]
    return [
        TextTable("Accuracy of each concept", header, rows, note),
        table("AUROC of each concept", "auroc"),
        table("Calibration error of each concept", "calibration_error"),
        table("Ordinal concepts: mean error in steps", "mean_error"),
        table("Ordinal concepts: share within one step", "within_one"),
    ]


def settings(results: ComparisonResults) -> TextTable:
    users = defaultdict[tuple[str, str], list[str]](list)
    for name, scores in results.methods.items():
        for key, value in scores.settings.items():
            users[key, str(value)].append(name)
    rows = [
        [key, value, "all" if len(names) == len(results.methods) else ", ".join(names)]
        for (key, value), names in users.items()
    ]
    rows.sort(key=lambda row: row[0])
    return TextTable(f"Recipe '{results.recipe}'", ["Option", "Value", "Methods"], rows, words=3)
