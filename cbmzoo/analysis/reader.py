"""A reader's own answers, such as BI-RADS categories, as a baseline on the same cases."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

from cbmzoo._helpers.spellings import categories, respell, spelling_key
from cbmzoo.analysis.answers import Answers, call_rates
from cbmzoo.analysis.bootstrap import Array, Bootstrap, Draws
from cbmzoo.analysis.results import Difference, ReaderCut, ReaderScores
from cbmzoo.data.cases import Cases
from cbmzoo.data.source import DataSource
from cbmzoo.data.table.blanks import NO, YES
from cbmzoo.data.table.columns import header_key
from cbmzoo.data.table.scales import scale_order
from cbmzoo.data.table.unknowns import is_no_value
from cbmzoo.errors import CbmzooError, fold, quoted
from cbmzoo.schema import UNKNOWN

MOST_CUTS = 12
_RADS = re.compile(r"^[a-z]{0,4}[ _-]?rads\b[ :_-]*|^[a-z]{0,4}[ _-]?rads(?=\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Reader:
    column: str
    answers: Mapping[str, int]
    """By each case's id, the position of its answer among the classes or the `steps`; or -1."""
    steps: Sequence[str]
    """The steps of a scale, from the least to the most suspicious. Empty for diagnoses."""

    @classmethod
    def of(
        cls,
        source: DataSource,
        asked: str | None,
        cases: Cases,
        classes: Sequence[str],
        positive: int | None,
    ) -> Self | None:
        """Reads the column that was `asked` for, or else the dataset's own, if there is one."""
        if (column := source.reader(asked)) is None:
            return None
        own, rules = cases.column(column, "of a reader's answers"), source.description
        if rules and header_key(column) == header_key(rules.label):
            raise CbmzooError(f"'{column}' is the label. Name the reader's own column instead.")
        cells = _tidied(column, own)
        if not any(cells):
            raise CbmzooError(f"The reader's column '{column}' is empty. Add --reader none.")
        places = {spelling_key(name): place for place, name in enumerate(classes)}
        keys = [spelling_key(cell) for cell in respell(cells, rules.classes if rules else {})]
        if set(filter(None, keys)) <= places.keys():
            found = (places.get(key, UNKNOWN) for key in keys)
            return cls(column, dict(zip(cases.ids, found, strict=True)), ())
        names, positions = categories(respell(cells, _yes_and_no(cells)))
        if (steps := list(names) if names == ("no", "yes") else scale_order(names, 2)) is None:
            raise _unreadable(column, cells, cases, classes)
        for step in steps:
            if finer := [f"{step}{letter}" for letter in "abc" if f"{step}{letter}" in keys]:
                raise CbmzooError(
                    f"{_place(cases, keys.index(spelling_key(step)), column)}: '{step}' has no "
                    f"place among {quoted(finer)}. Give it its letter, blank it, or take the "
                    "letters off the others."
                )
        if positive is None:
            raise CbmzooError(
                f"The reader's answers in '{column}' are a scale. Say which of {quoted(classes)} "
                "its high end stands for, with --positive."
            )
        ranks = np.array([*map(steps.index, names), UNKNOWN])[positions]
        _refuse_reversed(column, ranks, cases, classes[positive])
        return cls(column, dict(zip(cases.ids, ranks.tolist(), strict=True)), steps)

    def scores(
        self, ids: Sequence[str], groups: Sequence[str], methods: Mapping[str, Answers]
    ) -> ReaderScores | None:
        """Scores the reader and the `methods` on those of their rows that the reader answered."""
        rows = [row for row, case in enumerate(ids) if self.answers[case] != UNKNOWN]
        if not rows:
            return None
        said = np.array([self.answers[ids[row]] for row in rows])
        bootstrap = Bootstrap([groups[row] for row in rows])
        each = {name: own.take(rows) for name, own in methods.items()}
        shared = next(iter(each.values()))
        rates, cuts = dict[str, Array](), []
        is_positive = (shared.labels == shared.positive).astype(int)
        if len(self.steps) == 2:
            # One point of a ROC curve has no fair AUROC, so it is set against the models' own.
            rates = call_rates(said, is_positive, 1)
            own = {name: bootstrap.mean(values) for name, values in rates.items()}
        elif self.steps:
            ranked = bootstrap.auroc(np.column_stack([-said, said]), is_positive, shared.folds)
            own = {"auroc": ranked}
            cuts = self._cuts(bootstrap, said, is_positive)
        else:
            rates["accuracy"] = (said == shared.labels).astype(float)
            if shared.positive is not None:
                rates |= call_rates(said, shared.labels, shared.positive)
            own = {name: bootstrap.mean(values) for name, values in rates.items()}

        def against(draws: Mapping[str, Draws]) -> dict[str, Difference]:
            return {name: bootstrap.difference(draws[name] - own[name]) for name in own}

        return ReaderScores(
            column=self.column,
            n=len({ids[row] for row in rows}),
            scores={
                name: bootstrap.mean_interval(rates[name]) if rates else bootstrap.interval(draws)
                for name, draws in own.items()
            },
            unanswered=len(set(ids)) - len({ids[row] for row in rows}),
            cuts=cuts,
            versus={name: against(answers.draws(bootstrap)) for name, answers in each.items()},
        )

    def _cuts(self, bootstrap: Bootstrap, said: Array, is_positive: Array) -> list[ReaderCut]:
        steps = np.unique(said)[1:].tolist()
        each = {step: call_rates(said >= step, is_positive, 1) for step in steps[:MOST_CUTS]}
        return [
            ReaderCut(
                at_least=self.steps[step],
                sensitivity=bootstrap.mean_interval(rates["sensitivity"]),
                specificity=bootstrap.mean_interval(rates["specificity"]),
            )
            for step, rates in each.items()
            if len(steps) <= MOST_CUTS
        ]


def _tidied(column: str, cells: Sequence[str]) -> list[str]:
    """The answers without a title such as "BI-RADS", and blank where there is none."""
    plain = ["" if is_no_value(cell) else _RADS.sub("", cell) for cell in cells]
    plain = [re.sub(r"(?<=^\d) (?=[abcABC]$)", "", cell) for cell in plain]
    # In those systems, 0 is an incomplete examination, and not the least suspicious one.
    is_rads = "rads" in column.casefold() or any(map(_RADS.match, cells))
    return respell(plain, {}, ["0"]) if is_rads else plain


def _refuse_reversed(column: str, ranks: Array, cases: Cases, positive: str) -> None:
    own = np.array([fold(name) == fold(positive) for name in cases.schema.classes])[cases.labels]
    sides = [ranks[(ranks != UNKNOWN) & (own == side)] for side in (True, False)]
    if all(map(len, sides)) and stats.mannwhitneyu(*sides, alternative="less").pvalue < 1e-3:
        raise CbmzooError(
            f"The reader's higher answers in '{column}' speak against '{positive}', and must speak "
            "for it. Choose another --positive, turn the scale around, or add --reader none."
        )


def _place(cases: Cases, row: int, column: str) -> str:
    return f"{(cases.places or cases.ids)[row]}, column '{column}'"


def _yes_and_no(cells: Sequence[str]) -> dict[str, Sequence[str]]:
    keys = set(map(spelling_key, filter(None, cells)))
    return {"yes": YES, "no": NO} if keys <= {*YES, *NO} else {}


def _unreadable(
    column: str, cells: Sequence[str], cases: Cases, classes: Sequence[str]
) -> CbmzooError:
    """Names the answer that fits neither the classes nor a scale, as far as that can be told."""
    known = set(map(spelling_key, classes))
    ranked = [cell for cell, _ in Counter(filter(None, cells)).most_common()]

    def fits(cell: str) -> bool:
        if spelling_key(ranked[0]) in known:
            return spelling_key(cell) in known
        return scale_order(list({ranked[0], cell}), 1) is not None

    odd = next((cell for cell in ranked if not fits(cell)), None)
    if odd is None or spelling_key(ranked[0]) not in known:
        spoilers = (c for c in reversed(ranked[:50]) if scale_order(list({*ranked} - {c}), 2))
        odd = next(spoilers, odd or ranked[0])
    return CbmzooError(
        f"{_place(cases, cells.index(odd), column)}: cannot tell what the reader means "
        f"by '{odd}'. The answers must all be classes ({quoted(classes, 5)}), yes or no, or two or "
        "more steps of a scale such as 2, 3, 4a, 4b, 5. Correct or blank it, or add --reader none."
    )
