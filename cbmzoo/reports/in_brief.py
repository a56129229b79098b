"""The first sentences of a comparison's report, for a reader who goes no further."""

from collections.abc import Iterator, Mapping

from cbmzoo._helpers.text import counted, difference, with_interval
from cbmzoo.errors import quoted
from cbmzoo.reports.results import ComparisonResults, MethodResults

BRACKETS = (
    "Brackets hold 95% confidence intervals: with other patients of the same kind, the true value "
    "would very likely lie between those two numbers."
)


def in_brief(results: ComparisonResults) -> list[str]:
    return [*_main_scores(results), *_reader(results), *conclusions(results), BRACKETS]


def _main_scores(results: ComparisonResults) -> Iterator[str]:
    name, own = results.featured, results.methods[results.featured]

    def shown(score: str) -> str:
        return with_interval(score, own[score])

    ranks = len(results.classes) == 2 and own.auroc["mean"] is not None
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
    if own.corrected_accuracy:
        scores = {"auroc": "the AUROC"} if ranks else {}
        changes = [
            f"{words} becomes {shown(f'corrected_{score}')}, a change of {difference(score, gain)}"
            for score, words in (scores | {"accuracy": "the accuracy"}).items()
            if (gain := own.gains[score])["mean"] is not None
        ]
        yield f"When every concept is corrected to its recorded state, {', and '.join(changes)}."


def _reader(results: ComparisonResults) -> Iterator[str]:
    if not (reader := results.reader):
        return
    name, versus = results.featured, reader.versus[results.featured]
    for score in [s for s in _VERDICTS if s in versus][:1] or ["sensitivity", "specificity"]:
        if (own := versus[score])["mean"] is not None:
            theirs = f"{_NAMES.get(score, score)} is {with_interval(score, reader.scores[score])}"
            said = _VERDICTS.get(score, _PLAIN_VERDICTS)[own["verdict"]]
            yield (
                f"The reader's own {theirs} ({reader.column}). {name} {said} the reader: "
                f"{difference(score, own)}."
            )
    ours = {s: (results.methods[name][s] or {}).get("mean") for s in ("sensitivity", "specificity")}
    for cut in reader.cuts:
        if all(mean is not None and (cut[s]["mean"] or 0) > mean for s, mean in ours.items()):
            shown = " and ".join(f"{s} {with_interval(s, cut[s])}" for s in ours)
            yield f"From {cut.at_least} on, the reader is ahead of {name} in both {shown}."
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
    """How the methods compare: by AUROC if there are two classes, and by accuracy if more."""
    defined = all(own.auroc["mean"] is not None for own in results.methods.values())
    score = "auroc" if len(results.classes) == 2 and defined else "accuracy"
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
