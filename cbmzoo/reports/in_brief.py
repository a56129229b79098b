"""The first sentences of a comparison's report, for a reader who goes no further."""

from collections.abc import Iterator, Mapping

from cbmzoo._helpers.text import counted, format_difference, out_of, with_interval
from cbmzoo.analysis.results.scores import Difference
from cbmzoo.errors import quoted
from cbmzoo.reports.comparison_tables import annotated_subset, before_and_after
from cbmzoo.reports.results import ComparisonResults, MethodResults
from cbmzoo.reports.score_tables import cells

_VERDICTS = {
    "better": "has a higher {} than",
    "worse": "has a lower {} than",
    "no detectable difference": "shows no detectable difference in {} from",
}


def in_brief(results: ComparisonResults) -> list[str]:
    has_auroc = all(scores.auroc.mean is not None for scores in results.methods.values())
    main_score = "auroc" if len(results.classes) == 2 and has_auroc else "accuracy"
    return [
        *_scores(results, main_score),
        *_inputs(results, main_score),
        *_corrections(results, main_score),
        *_directions(results),
        *_reader(results),
        *_methods(results, main_score),
        "Brackets hold 95% confidence intervals: with other patients of the same kind, the true "
        "value would very likely lie between those two numbers.",
    ]


def _name(score: str) -> str:
    return "AUROC" if score == "auroc" else score


def _scores(results: ComparisonResults, main_score: str) -> Iterator[str]:
    scores = results.methods[results.featured]
    subject = f"On {counted(results.n, 'case')} that it was not trained on, {results.featured}"
    if main_score == "auroc":
        folds = ", as the mean of the folds" if scores.pooled_auroc else ""
        yield (
            f"{subject} has an AUROC of {with_interval('auroc', scores.auroc)}{folds}. That is how "
            "often it ranks two cases with different diagnoses in the right order: 0.5 is "
            "guessing, and 1 is perfect."
        )
        subject = "It"
    majority = with_interval("accuracy", results.baselines["majority"])
    yield (
        f"{subject} gives the right diagnosis in {with_interval('accuracy', scores.accuracy)} of "
        f"cases. Always predicting the most common diagnosis would give {majority}."
    )
    if scores.sensitivity and scores.sensitivity.mean is not None:
        aim = results.aim
        subject = f"Set for a {aim['score']} of {100 * aim['value']:g}%, it" if aim else "It"
        sensitivity, specificity = cells(scores, ["sensitivity", "specificity"])
        yield (
            f"{subject} detects {sensitivity} of the '{results.positive}' cases (sensitivity), and "
            f"calls {specificity} of the others negative (specificity)."
        )


def _inputs(results: ComparisonResults, score: str) -> Iterator[str]:
    """What the model was given besides the image, and how it does without the masks."""
    if results.n_with_masks:
        cases = "every case"
        if results.n_with_masks < results.n:
            cases = f"{results.n_with_masks:,} of the {results.n:,} cases"
        maskless = with_interval(score, results.methods[results.featured][f"maskless_{score}"])
        yield (
            f"These scores needed the masks: the model was shown where the lesion is in {cases}. "
            f"Without the masks, its {_name(score)} is {maskless}."
        )
    if results.given:
        yield (
            f"These scores also use clinical inputs: the model was told {quoted(results.given)} "
            "wherever that was recorded."
        )


def _corrections(results: ComparisonResults, main_score: str) -> Iterator[str]:
    scores, subset = results.methods[results.featured], annotated_subset(results)
    changes = []
    for score in dict.fromkeys([main_score, "accuracy"]):
        if (gain := scores.gains.get(score)) and gain.mean is not None:
            before, after = before_and_after(results, scores, score)
            change = f"a change of {format_difference(score, gain)}"
            changes.append(f"the {_name(score)} goes from {before} to {after}, {change}")
    if changes:
        start = f"When every concept is corrected to its recorded state{subset}"
        yield f"{start}, {', and '.join(changes)}."


def _directions(results: ComparisonResults) -> Iterator[str]:
    """Which methods keep to the declared directions, if there are any."""
    counts = {name: scores.single_corrections for name, scores in results.methods.items()}
    declared = {name: count for name, count in counts.items() if count and count.declared}
    if guaranteed := [name for name in declared if declared[name].guaranteed]:
        yield (
            f"With {' and '.join(guaranteed)}, it is guaranteed that no correction moves the "
            "diagnosis against a declared direction."
        )
    for name, count in declared.items():
        if not count.guaranteed:
            yield (
                f"{name} gives no guarantee of the declared directions. Of its single true "
                f"corrections, {out_of(count.wrong_way, count.declared)} go against one."
            )


def _reader(results: ComparisonResults) -> Iterator[str]:
    if not (reader := results.reader):
        return
    name, gaps = results.featured, reader.versus[results.featured]
    overall: list[str] = [score for score in ("accuracy", "auroc") if score in gaps]
    for score in overall[:1] or ["sensitivity", "specificity"]:
        if (gap := gaps[score]).mean is not None:
            yield (
                f"On the {counted(reader.n, 'case')} that the reader answered ({reader.column}), "
                f"the reader's {_name(score)} is {with_interval(score, reader.scores[score])}, and "
                f"{name}'s is {with_interval(score, reader.methods[name][score])}. "
                + _verdict(name, "the reader", score, gap)
            )
    for cut in reader.cuts:
        gaps = cut.versus[name]
        if all(gap.verdict == "worse" for gap in gaps.values()):
            sizes = " and ".join(
                f"{score} by {format_difference(score, gaps[score])}" for score in gaps
            )
            yield (
                f"If {cut.at_least} or higher counts as positive, the reader is detectably ahead "
                f"of {name} in both scores. {name} differs in {sizes}."
            )
            break


def _verdict(name: str, other: str, score: str, gap: Difference) -> str:
    verb = _VERDICTS[gap.verdict].format(_name(score))
    return f"{name} {verb} {other}: {format_difference(score, gap)}."


def _methods(results: ComparisonResults, score: str) -> Iterator[str]:
    if len(results.methods) > 2 and not results.aim:
        yield _winner(results.methods)
    for name, scores in results.methods.items():
        if gap := scores.versus.get(score):
            yield _verdict(name, results.reference, score, gap)
    if results.failed:
        yield f"Left out, because training failed: {quoted(results.failed)}."


def _winner(methods: Mapping[str, MethodResults]) -> str:
    top = max(methods, key=lambda name: methods[name].accuracy.mean or 0)
    beaten = methods[top].ahead_of
    if not beaten:
        return f"{top} has the highest accuracy, but is not detectably ahead of any other method."
    level = [name for name in methods if name != top and name not in beaten]
    rest = f", but not of {', '.join(level)}" if level else ""
    return f"{top} has the highest accuracy. It is detectably ahead of {', '.join(beaten)}{rest}."
