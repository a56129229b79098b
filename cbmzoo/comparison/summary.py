"""From the outcomes of all repeats to scores, intervals and paired differences."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from cbmzoo.analysis.bootstrap import Array, Bootstrap, Draws, Interval, mean_of
from cbmzoo.analysis.interventions import Clinician, Curve
from cbmzoo.analysis.scores import Scores, only_answer
from cbmzoo.analysis.subgroups import subgroup_scores
from cbmzoo.comparison.outcome import Outcome
from cbmzoo.comparison.tables import COMPARED
from cbmzoo.data.giveaways import guess_from_concepts
from cbmzoo.data.split import Split
from cbmzoo.text import collapse_caution, counted, without_paths


class Summary:
    """The test parts of all repeats, one after another, under one bootstrap."""

    def __init__(
        self,
        splits: Sequence[Split],
        subgroups: Mapping[str, Mapping[str, str]],
        clinicians: Mapping[str, Clinician],
    ) -> None:
        self.splits, self.subgroups, self.clinicians = splits, subgroups, clinicians
        self.schema = splits[0].test.schema
        self.ids = [case for split in splits for case in split.test.ids]
        self.groups = [split.groups[case] for split in splits for case in split.test.ids]
        self.labels = np.concatenate([split.test.labels for split in splits])
        self.concepts = np.concatenate([split.test.concepts for split in splits])
        self.bootstrap = Bootstrap(self.groups)

    def baselines(self) -> dict[str, Interval]:
        majority = [np.full(len(s.test), np.bincount(s.train.labels).argmax()) for s in self.splits]
        # Repeats on an official split share one.
        guessed = {
            id(split): guess_from_concepts(split)
            for split in {id(s): s for s in self.splits}.values()
        }
        guesses = {"majority": majority, "true_concepts": [guessed[id(s)] for s in self.splits]}
        draws = {
            k: self.bootstrap.mean(np.concatenate(v) == self.labels) for k, v in guesses.items()
        }
        return self.bootstrap.intervals(draws)

    def methods(
        self, outcomes: Mapping[str, Sequence[Outcome]], reference: str
    ) -> dict[str, Scores]:
        pooled = {
            name: np.concatenate([o.probabilities for o in own]) for name, own in outcomes.items()
        }
        draws = {name: self.bootstrap.classification(p, self.labels) for name, p in pooled.items()}
        return {
            name: {
                **self.bootstrap.intervals(draws[name]),
                "versus": {}
                if name == reference
                else self._differences(draws[name], draws[reference]),
                "ahead_of": [
                    other
                    for other in outcomes
                    if self._differences(draws[name], draws[other])["accuracy"]["verdict"]
                    == "better"
                ],
                "repeats": self._each_repeat(own),
                **self._concept_scores(own),
                **self._interventions(own),
                "confusion": self._confusion(pooled[name]),
                "subgroups": {
                    column: subgroup_scores(
                        members, self.ids, self.groups, pooled[name], self.labels
                    )
                    for column, members in self.subgroups.items()
                },
                "settings": _settings(own[0]),
            }
            for name, own in outcomes.items()
        }

    def collapses(self, outcomes: Mapping[str, Sequence[Outcome]]) -> list[str]:
        """A sentence for each method that, in any repeat, named one class for every case."""
        sentences = []
        for name, own in outcomes.items():
            answers = [
                only_answer(self.schema, outcome.probabilities.argmax(1), split.test.labels)
                for outcome, split in zip(own, self.splits, strict=True)
            ]
            for answer in dict.fromkeys(answers):
                who = f"In {answers.count(answer)} of {counted(len(own), 'repeat')}, {name}"
                sentences += collapse_caution(answer, who)
        return sentences

    def _differences(self, own: Mapping[str, Draws], other: Mapping[str, Draws]) -> Scores:
        differences = {}
        for score in COMPARED:
            interval = self.bootstrap.interval(own[score] - other[score], share=False)
            higher, lower = (interval["low"] or 0) > 0, (interval["high"] or 0) < 0
            better = lower if score == "calibration_error" else higher
            verdict = "better" if better else "worse" if higher or lower else None
            differences[score] = {**interval, "verdict": verdict or "no detectable difference"}
        return differences

    def _each_repeat(self, outcomes: Sequence[Outcome]) -> list[float]:
        return [
            float(np.mean(outcome.probabilities.argmax(1) == split.test.labels))
            for outcome, split in zip(outcomes, self.splits, strict=True)
        ]

    def _confusion(self, probs: Array) -> list[list[float]]:
        """Rows are true classes. A case that several repeats tested counts once in all."""
        _, case, repeats = np.unique(self.ids, return_inverse=True, return_counts=True)
        matrix = np.zeros((probs.shape[1],) * 2)
        np.add.at(matrix, (self.labels, probs.argmax(1)), 1 / repeats[case])
        return list(matrix.round(3).tolist())

    def _concept_scores(self, outcomes: Sequence[Outcome]) -> Scores:
        each, draws = {}, []
        for g, name in enumerate(self.schema.names if outcomes[0].states else ()):
            # Each repeat fits a numeric concept's bins anew, and may end up with fewer.
            blocks, truth = [outcome.states[g] for outcome in outcomes], self.concepts[:, g]
            width = max(block.shape[1] for block in blocks)
            probs = np.concatenate([np.pad(b, [(0, 0), (0, width - b.shape[1])]) for b in blocks])
            draws.append(self.bootstrap.classification(probs, truth))
            known = np.flatnonzero(truth >= 0)
            each[name] = {
                "n": len({self.ids[row] for row in known}),
                "majority_accuracy": np.bincount(truth[known]).max() / len(known)
                if len(known)
                else None,
                "reliable": 2 * sum(o.config.concept_quality[name].reliable for o in outcomes)
                > len(outcomes),
                **{
                    score: self.bootstrap.interval(draws[-1][score])
                    for score in ("accuracy", "auroc", "f1")
                },
            }
        # A concept with one true state throughout is always right, and would only lift the means.
        draws = [own for own in draws if not np.isnan(own["auroc"][0])]
        means = {
            f"concept_{score}": self.bootstrap.interval(
                mean_of(np.array([d[score] for d in draws]))
            )
            if draws
            else None
            for score in ("accuracy", "auroc", "f1")
        }
        return means | {"concepts": each}

    def _interventions(self, outcomes: Sequence[Outcome]) -> Scores:
        curves: dict[str, dict[str, Any]] = {}
        for title, policy in outcomes[0].curves:
            right = np.concatenate([outcome.curves[title, policy] for outcome in outcomes])
            withheld = len(self.clinicians[title].withheld(self.schema))
            curves.setdefault(title, {})[policy] = asdict(Curve.of(right, self.bootstrap, withheld))
        corrected = [outcome.corrected for outcome in outcomes if outcome.corrected is not None]
        leaks = [outcome.leakage for outcome in outcomes if outcome.leakage is not None]
        spread = {"mean": np.mean(leaks), "min": min(leaks), "max": max(leaks)} if leaks else None
        return {
            "corrected_accuracy": self.bootstrap.interval(
                self.bootstrap.mean(np.concatenate(corrected))
            )
            if corrected
            else None,
            "curves": curves,
            "leakage": spread,
            "side_channel": outcomes[0].side_channel,
        }


def _settings(outcome: Outcome) -> dict[str, Any]:
    config = outcome.config
    sections = {
        "method": config.method.options,
        "backbone": {"name": config.backbone.name} | config.backbone.options,
        **config.model_dump(mode="json", include={"image", "neck", "train"}),
    }
    return {
        f"{section}.{key}": without_paths(value)
        for section, options in sections.items()
        for key, value in options.items()
        if value not in (None, {})
    }
