"""`compare`: every method on the same splits, and then the statistics and the report."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lightning_fabric import Fabric

from cbmzoo.analysis.interventions import DEFAULT_POLICY, Clinician, find_policies
from cbmzoo.analysis.policy import Policy
from cbmzoo.analysis.subgroups import subgroups_of
from cbmzoo.comparison.command import command_line
from cbmzoo.comparison.contenders import Contender, contenders
from cbmzoo.comparison.outcome import Outcome, outcome_of
from cbmzoo.comparison.outputs import claim_folder, write_outputs
from cbmzoo.comparison.summary import Summary
from cbmzoo.data.audit import Audit, audit
from cbmzoo.data.cases import Cases, digest
from cbmzoo.data.choice import DataLike
from cbmzoo.data.source import Source, locate
from cbmzoo.data.split import FOLDS, Split, SplitOptions, draw_split
from cbmzoo.devices import on_first, team
from cbmzoo.errors import CbmzooError
from cbmzoo.folders import registry_folder
from cbmzoo.options import read_toml
from cbmzoo.training.destination import Destination
from cbmzoo.training.job import OWN_DATA, Job, fitted_to
from cbmzoo.training.train import (
    changes_from,
    check_seed,
    recipe_for,
    report_preparation,
    split_options_for,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    folder: Path
    results: dict[str, Any]
    """As in `results.json`. It names no case and no path."""
    failures: dict[str, str]
    """Why each method that is missing from the results failed."""


def compare(
    methods: Sequence[str] | None,
    dataset: DataLike,
    *,
    repeats: int = 5,
    by: Sequence[str] = (),
    policies: Sequence[str] = (),
    withhold: Sequence[str] = (),
    error_rate: float = 0.0,
    orders: int = 2,
    recipe: str | Path | None = None,
    backbone: str | None = None,
    finetune: bool | None = None,
    epochs: int | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    split_seed: int = 0,
    limit: int | None = None,
    device: str = "auto",
    devices: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Train `methods`, by default the coop paper's five, and write their report into `out`.

    Calling it again goes on where it stopped. `policies` adds curves to the random ones; the
    other arguments are those of `train`, `evaluate` and `intervene`.
    """
    methods = [methods] if isinstance(methods, str) else methods
    asked = dict(locals())
    defaults, source = read_toml(registry_folder("comparison.toml")), locate(dataset)
    recipe_name, plan = recipe_for(source, recipe)
    changes = changes_from(options, backbone, finetune, epochs)
    field, failures = contenders(methods or defaults["methods"], plan, changes)
    chosen = find_policies([DEFAULT_POLICY]) | find_policies(policies)
    clinician = Clinician.parse(
        {"withhold": withhold, "error_rate": error_rate, "orders": orders}, "for the interventions"
    )
    first = split_options_for(source, 0, split_seed, limit)
    check_seed(seed)
    if not 1 <= repeats <= 100:
        raise CbmzooError(f"--repeats must be from 1 to 100, not {repeats}.")
    fabric = team(device, devices)

    cases = source.cases()
    field = [replace(one, settings=fitted_to(one.settings, cases)) for one in field]
    subgroups = {column: subgroups_of(cases, column) for column in source.subgroups(by, cases)}
    findings = audit(cases, first.group)
    findings.warn()
    clinicians = _clinicians(clinician, findings, cases)
    shared = [
        cases.fingerprint,
        cases.concepts.tolist(),
        plan.model_dump(),
        first.model_dump(),
        seed,
    ]
    name = f"compare-{source.name}-{digest([shared, repr(changes), fabric.world_size])[:6]}"
    folder = Path("runs", name) if out is None else Path(out).expanduser()
    rounds = _rounds(cases, first, seed, repeats)
    if field:
        report_preparation(cases, rounds[0].split, field[0].settings)
    arena = Arena(
        source,
        cases,
        recipe_name,
        fabric,
        folder,
        overwrite,
        rounds,
        chosen,
        clinicians,
        findings.cautions,
    )

    def conclude(outcomes: Mapping[str, list[Outcome]]) -> dict[str, Any]:
        summary = Summary([one.split for one in rounds], subgroups, clinicians)
        reference = next(name for name in [defaults["reference"], *outcomes] if name in outcomes)
        results = {
            "methods": summary.methods(outcomes, reference),
            "summaries": {one.name: one.method.summary for one in field if one.name in outcomes},
            "reference": reference,
            "failed": list(failures),
            "baselines": summary.baselines(),
            "published": None if source.file else defaults["published"].get(source.name),
            "dataset": OWN_DATA if source.file else source.name,
            "about": source.dataset.about.model_dump(),
            "classes": cases.schema.classes,
            "cases": len(cases),
            "left_out": len(cases.unusable),
            "n": len(set(summary.ids)),
            "groups": summary.bootstrap.groups,
            "repeats": repeats,
            "official_split": bool(cases.parts),
            "grouped_by": first.group,
            "bootstrap_over": rounds[0].split.unit,
            "cautions": [*summary.collapses(outcomes), *findings.cautions],
            "handling": list(rounds[0].split.joined.handling),
            "recipe": recipe_name,
            "audit": [{"serious": f.serious, "text": f.text} for f in findings.findings],
            "clinicians": {title: one.model_dump() for title, one in clinicians.items()},
            "oracles": [name for name, policy in chosen.items() if policy.sees_truth],
            "command": command_line(compare, asked, source),
            "cbmzoo_version": version("cbmzoo"),
        }
        plain: dict[str, Any] = json.loads(json.dumps(results, allow_nan=False))
        write_outputs(folder, plain, keep_earlier=not overwrite)
        return plain

    with ExitStack() as held:
        reported = on_first(fabric, lambda: claim_folder(folder, held))
        outcomes = arena.run_all(field, failures)
        if not outcomes or not reported.isdisjoint(failures):
            reasons = [f"{name} failed: {why}" for name, why in failures.items()]
            kept = [f"The report in {folder} stays as it was."] if reported else []
            raise CbmzooError("\n".join([*reasons, *kept]))
        return Comparison(folder, on_first(fabric, lambda: conclude(outcomes)), failures)


@dataclass(frozen=True)
class Round:
    options: SplitOptions
    split: Split
    seed: int


def _rounds(cases: Cases, first: SplitOptions, seed: int, repeats: int) -> list[Round]:
    """Each repeat tests on the next fold. When the folds run out, the seed moves on."""
    folds = 1 if cases.parts else min(repeats, FOLDS)
    options = [first.model_copy(update={"fold": fold}) for fold in range(folds)]
    splits = [draw_split(cases, one) for one in options]
    return [Round(options[i % folds], splits[i % folds], seed + i // folds) for i in range(repeats)]


def _clinicians(asked: Clinician, findings: Audit, cases: Cases) -> dict[str, Clinician]:
    names = cases.schema.names
    withheld = tuple(names[position] for position in asked.withheld(cases.schema))
    clinicians = {"all": asked.model_copy(update={"withhold": withheld})}
    without = tuple(dict.fromkeys([*withheld, *findings.giveaway_concepts]))
    if len(withheld) < len(without) < len(names):
        clinicians["without_giveaways"] = asked.model_copy(update={"withhold": without})
    return clinicians


@dataclass(frozen=True)
class Arena:
    """What all runs of a comparison share."""

    source: Source
    cases: Cases
    recipe: str
    fabric: Fabric
    folder: Path
    overwrite: bool
    rounds: Sequence[Round]
    policies: Mapping[str, Policy]
    clinicians: Mapping[str, Clinician]
    cautions: Sequence[str]

    def run_all(
        self, field: Sequence[Contender], failures: dict[str, str]
    ) -> dict[str, list[Outcome]]:
        """A method counts only with all of its repeats, or its scores could not be paired."""
        repeats, outcomes = range(len(self.rounds)), {}
        # A folder that holds other runs is refused whole, before anything in it has changed.
        planned = {one.name: [self._planned(one, n) for n in repeats] for one in field}
        for contender in field:
            try:
                outcomes[contender.name] = [
                    self._run(contender.name, n, *planned[contender.name][n]) for n in repeats
                ]
            except Exception as error:  # A plugin may raise anything.
                why = str(error) if isinstance(error, CbmzooError) else repr(error)
                failures[contender.name] = why
                log.warning("%s failed, and the others go on: %s", contender.name, why)
        return outcomes

    def _planned(self, contender: Contender, number: int) -> tuple[Job, Destination]:
        one, out = self.rounds[number], self.folder / "runs" / f"{contender.folder_name}-{number}"
        destination = on_first(
            self.fabric,
            lambda: Destination.choose(
                out, out.name, overwrite=self.overwrite, resume=not self.overwrite
            ),
        )
        job = Job(
            contender.method,
            contender.settings,
            self.recipe,
            one.seed,
            self.source,
            self.cases,
            one.options,
            one.split,
            self.fabric,
            self.cautions,
        )
        on_first(self.fabric, lambda: job.check(destination))
        return job, destination

    def _run(self, name: str, number: int, job: Job, destination: Destination) -> Outcome:
        log.info("%s, repeat %d of %d.", name, number + 1, len(self.rounds))
        run = job.run(destination)
        clinicians = {k: v.model_copy(update={"seed": number}) for k, v in self.clinicians.items()}
        return on_first(self.fabric, lambda: outcome_of(run, self.policies, clinicians))
