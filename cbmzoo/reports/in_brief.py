"""The first sentences of a comparison's report, for a reader who goes no further."""

from collections.abc import Iterator, Mapping

from cbmzoo._helpers.text import counted, difference, with_concepts_only, with_interval
from cbmzoo.errors import quoted
from cbmzoo.reports.results import ComparisonResults, MethodResults

BRACKETS = (
    "Brackets hold 95% confidence intervals: with other patients of the same kind, the true value "
    "would very likely lie between those two numbers."
)


def in_brief(results: ComparisonResults) -> list[str]:
    return [
        *_main_scores(results),
        *_inputs(results),
        *_corrections(results),
        *_reader(results),
        *conclusions(results),
        BRACKETS,
    ]


def _main_score(results: ComparisonResults) -> str:
    """The AUROC if there are two classes, and the accuracy if more."""
    defined = all(own.auroc["mean"] is not None for own in results.methods.values())
    return "auroc" if len(results.classes) == 2 and defined else "accuracy"


def _main_scores(results: ComparisonResults) -> Iterator[str]:
    name, own = results.featured, results.methods[results.featured]

    def shown(score: str) -> str:
        return with_interval(score, own[score])

    ranks = _main_score(results) == "auroc"
    main = f"On {counted(results.n, 'case')} that it had not learnt from, {name}"
    if ranks:
        folds = ", as the mean of the folds" if own.pooled_auroc else ""
        yield (
            f"{main} has an AUROC of {shown('auroc')}{folds}. That is how often it ranks two cases "
            "of different diagnoses in the right order: 0.5 is guessing, and 1 is perfect."
        )
    commonest = with_interval("accuracy", results.baselines["majority"])
    yield (
        f"{'It' if ranks else main} gives the right diagnosis in {shown('accuracy')} of cases. "
        f"Always naming the commonest one would give {commonest}."
    )
    if own.sensitivity and own.sensitivity["mean"] is not None:
        aim = results.aim
        start = f"Set for a {aim['score']} of {100 * aim['value']:g}%, it" if aim else "It"
        yield (
            f"{start} finds {shown('sensitivity')} of the '{results.positive}' cases "
            f"(sensitivity), and clears {shown('specificity')} of the others (specificity)."
        )


def _inputs(results: ComparisonResults) -> Iterator[str]:
    """What the model was given besides the image, and what it does without that."""
    score, own = _main_score(results), results.methods[results.featured]
    if results.n_with_masks:
        which = "every case"
        if results.n_with_masks < results.n:
            which = f"{results.n_with_masks:,} of the {results.n:,} cases"
        yield (
            f"These scores needed the masks: the model was shown where the lesion is in {which}. "
            f"Without the masks, its {_NAMES[score]} is "
            f"{with_interval(score, own[f'maskless_{score}'])}."
        )
    if results.given:
        yield (
            f"These scores also rest on given inputs: the model was told {quoted(results.given)} "
            "wherever the data records them."
        )


def _corrections(results: ComparisonResults) -> Iterator[str]:
    own = results.methods[results.featured]
    which = with_concepts_only(results.n, results.n_with_concepts)
    before = "annotated_" if which else ""
    changes = [
        f"the {_NAMES[score]} goes from {with_interval(score, own[before + score])} to "
        f"{with_interval(score, own[f'corrected_{score}'])}, a change of {difference(score, gain)}"
        for score in dict.fromkeys([_main_score(results), "accuracy"])
        if (gain := own.gains.get(score)) and gain["mean"] is not None
    ]
    if changes:
        start = f"When every concept is corrected to its recorded state{which}"
        yield f"{start}, {', and '.join(changes)}."


def _reader(results: ComparisonResults) -> Iterator[str]:
    if not (reader := results.reader):
        return
    name, versus = results.featured, reader.versus[results.featured]
    for score in [s for s in _VERDICTS if s in versus][:1] or ["sensitivity", "specificity"]:
        if (gap := versus[score])["mean"] is not None:
            said = _VERDICTS.get(score, _PLAIN_VERDICTS)[gap["verdict"]]
            yield (
                f"On the {counted(reader.n, 'case')} that the reader answered ({reader.column}), "
                f"the reader's {_NAMES.get(score, score)} is "
                f"{with_interval(score, reader.scores[score])}, and {name}'s is "
                f"{with_interval(score, reader.methods[name][score])}. {name} {said} the reader: "
                f"{difference(score, gap)}."
            )
    for cut in reader.cuts:
        gaps = cut.versus[name]
        if all(gap["verdict"] == "worse" for gap in gaps.values()):
            shown = " and ".join(f"{score} by {difference(score, gaps[score])}" for score in gaps)
            yield (
                f"If {cut.at_least} or higher counts as positive, the reader is detectably ahead "
                f"of {name} in both scores. {name} differs in {shown}."
            )
            break


_NAMES = {"accuracy": "accuracy", "auroc": "AUROC"}
_PLAIN_VERDICTS = {
    "better": "is ahead of",
    "worse": "is behind",
    "no detectable difference": "shows no detectable difference from",
}
_VERDICTS = {
    score: {
        "better": better,
        "worse": worse,
        "no detectable difference": f"shows no detectable difference in {_NAMES[score]} from",
    }
    for score, better, worse in [
        ("accuracy", "is more accurate than", "is less accurate than"),
        ("auroc", "has a higher AUROC than", "has a lower AUROC than"),
    ]
}


def conclusions(results: ComparisonResults) -> list[str]:
    """How the methods compare."""
    score = _main_score(results)
    lines = [_winner(results.methods)] if len(results.methods) > 2 and not results.aim else []
    for name, scores in results.methods.items():
        if own := scores.versus.get(score):
            said = _VERDICTS[score][own["verdict"]]
            lines.append(f"{name} {said} {results.reference}: {difference(score, own)}.")
    if results.failed:
        lines.append(f"Left out, because training failed: {quoted(results.failed)}.")
    return lines


def _winner(methods: Mapping[str, MethodResults]) -> str:
    top = max(methods, key=lambda name: methods[name]["accuracy"]["mean"])
    ahead = methods[top]["ahead_of"]
    level = [name for name in methods if name != top and name not in ahead]
    if not ahead:
        return f"{top} has the highest accuracy, but is not detectably ahead of any other method."
    rest = f", but not of {', '.join(level)}" if level else ""
    return f"{top} has the highest accuracy. It is detectably ahead of {', '.join(ahead)}{rest}."
