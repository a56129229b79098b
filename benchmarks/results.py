"""Regenerates the tables of docs/results.md: `python benchmarks/results.py [TABLE]...`.

A table stands below a line `<!-- TABLE -->`. Its runs are kept in `--runs`, so a second call
resumes. All tables together take about two hours on two cores.
"""

import argparse
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from cohorts import few_concepts, lidc

import cbmzoo
from cbmzoo._helpers.text import format_difference, out_of, percent, with_interval
from cbmzoo.analysis.scoring.assessment import random_corrections
from cbmzoo.analysis.scoring.single_corrections import over_all
from cbmzoo.analysis.statistics.bootstrap import Bootstrap

HERE = Path(__file__).parent
PAPERS = ["standard", "cbm", "cem", "ar", "coop"]
EVERY = [*PAPERS, "intcem", "scbm", "pcbm", "mixcem"]
THREE = ["standard", "cbm", "coop"]
STRESSED = [*THREE, "coop:orthogonality_weight=1"]
SPLIT_SEEDS = (0, 1, 2)
Rows = Iterator[Sequence[str]]


def cell(scores: Any, name: str, *, interval: bool = True) -> str:
    text = with_interval(name, scores[name]) if scores[name] else ""
    return text if interval else text.partition(" ")[0]


def gap(versus: Any) -> str:
    """A paired difference in accuracy, in bold if its interval leaves out 0."""
    text = format_difference("accuracy", versus["accuracy"]).replace(" points", "")
    return f"**{text}**" if versus["accuracy"]["verdict"] in ("better", "worse") else text


def methods(out: Path, names: list[str], data: Any, concepts: str, **more: Any) -> Rows:
    scores = ["balanced_accuracy", concepts, "corrected_accuracy"]
    title = {"concept_auroc": "Concept AUROC", "concept_f1": "Concept macro-F1"}[concepts]
    yield "Method", "Accuracy", "Against the first", "Balanced", title, "All corrected", "Leakage"
    for name, own in cbmzoo.compare(names, data, out=out, **more).results.methods.items():
        yield (
            f"`{name}`",
            cell(own, "accuracy"),
            gap(own["versus"]) if own["versus"] else "",
            *(cell(own, score, interval=False) for score in scores),
            f"{own['leakage']['mean']:.2f}" if own["leakage"] else "",
        )


def policies(out: Path) -> Rows:
    names, steps = ["random", "uncertainty", "expected-change", "oracle"], [0, 1, 2, 3, 5]
    runs = [cbmzoo.train("coop", "til", fold=k, out=out / str(k)) for k in range(5)]
    curves = [cbmzoo.intervene(run.folder, policies=names, orders=2).curves for run in runs]
    yield "Accuracy after", *map(str, steps)
    for name in names:
        yield f"`{name}`", *(percent(fmean(own[name][step] for own in curves)) for step in steps)


def small_cohorts(out: Path) -> Rows:
    titles = {"auroc": "AUROC", "maskless_auroc": "AUROC, tested without masks"}
    titles |= {"corrected_auroc": "AUROC, all corrected", "concept_auroc": "Concept AUROC"}
    yield "Data", "Score", *(f"`{name}`" for name in THREE)
    for folder, title, data in [
        ("breast", "`breast`, 252 lesions with masks", "breast"),
        ("no-masks", "`breast` with `--mask none`", cbmzoo.Data("breast", mask="none")),
        ("lidc", "544 LIDC lung nodules, as an own table", lidc()),
    ]:
        found = cbmzoo.compare(THREE, data, out=out / folder).results.methods
        for number, score in enumerate(score for score in titles if found["coop"][score]):
            yield title * (number == 0), titles[score], *(cell(s, score) for s in found.values())


def directions(out: Path) -> Rows:
    """Means of the scores, and sums of the counts, over three split seeds."""
    yield "Data", "Method", "AUROC", "All corrected", "Wrong way", "Right spoiled", "Wrong mended"
    names = ["coop", "coop:constrained=false", "cem"]
    for title, data in {"breast": "breast", "LIDC": lidc()}.items():
        done = [
            cbmzoo.compare(names, data, split_seed=seed, orders=1, out=out / f"{title}-{seed}")
            for seed in SPLIT_SEEDS
        ]
        for name in names:
            scores = [comparison.results.methods[name] for comparison in done]
            counts = over_all([score.single_corrections for score in scores])
            yield (
                title,
                f"`{name}`",
                f"{fmean(score.auroc.mean for score in scores):.3f}",
                f"{fmean(score.corrected_auroc.mean for score in scores):.3f}",
                out_of(counts.wrong_way, counts.declared),
                out_of(counts.spoiled, counts.right),
                out_of(counts.mended, counts.wrong),
            )


def til_calibration(out: Path) -> Rows:
    """`coop`'s calibration error over five folds, after each number of random corrections."""
    counts = range(14)
    yield "Split seed", "Accuracy", "All corrected", *map(str, counts)
    for seed in SPLIT_SEEDS:
        labels, blocks = [], []
        for fold in range(5):
            folder = out / f"{seed}-{fold}"
            run = cbmzoo.train("coop", "til", fold=fold, split_seed=seed, out=folder, resume=True)
            test, features = run.split.test, run.tested.features
            corrections = (random_corrections(test.concepts, n / counts[-1]) for n in counts)
            blocks.append([run.model.from_features(features, k).classes for k in corrections])
            labels += test.labels.tolist()
        by_count, truth = np.concatenate(blocks, axis=1), np.array(labels)
        error = Bootstrap.without_resamples(len(truth)).calibration_error
        yield (
            str(seed),
            *(percent(np.mean(by_count[n].argmax(1) == truth)) for n in (0, -1)),
            *(f"{error(classes, truth)[0]:.3f}" for classes in by_count),
        )


def stress(out: Path, data: str, names: list[str], repeats: int) -> Rows:
    """The unchanged data, and each test's hardest level."""
    tests = cbmzoo.stress(names, data, repeats=repeats, out=out).results.tests
    shutil.copy(out / "stress.png", HERE.parent / f"docs/images/stress-{data}.png")
    titles = [f"`{name.replace('coop:orthogonality_weight=1', 'coop+o')}`" for name in names]
    yield "Test", *titles, "`coop` less `cbm`", "`coop` less `standard`", "Flagged"
    for test, level in [("noise", 0), *((test, -1) for test in tests)]:
        points = {name: own[level] for name, own in tests[test].items()}
        shares = {
            name: [f"{100 * s:.1f}" for s in (p.accuracy, p.corrected_accuracy) if s is not None]
            for name, p in points.items()
        }
        coop = points.get("coop")
        yield (
            f"`{test}` {points['cbm'].level:g}" if level else "Unchanged",
            *(" → ".join(shares.get(name, ())) for name in names),
            *(gap(coop.versus[other]) if coop else "" for other in ("cbm", "standard")),
            percent(points["cbm"].unfamiliar),
        )


def from_text(out: Path) -> Rows:
    yield "Data", "Labels' AUROC, by concept", "`standard`", "`coop`", "Its concepts' AUROC"
    out.mkdir(parents=True, exist_ok=True)
    for data, repeats in [("breast", 5), ("wbcatt", 1)]:
        prompts, table = HERE / f"prompts/{data}.toml", out / f"{data}.csv"
        made = cbmzoo.label_concepts(data, prompts, table, overwrite=True)
        aurocs = [concept.auroc["mean"] or 0 for concept in made.concepts.values()]
        done = cbmzoo.compare(THREE[::2], made.description, repeats=repeats, out=out / data)
        yield (
            f"`{data}`",
            f"{fmean(aurocs):.2f}, from {min(aurocs):.2f} to {max(aurocs):.2f}",
            *(cell(own, "accuracy") for own in done.results.methods.values()),
            cell(done.results.methods["coop"], "concept_auroc"),
        )


def partly_annotated(out: Path) -> Rows:
    return methods(out / "report", THREE, few_concepts(out / "data", 0), "concept_f1", repeats=2)


BY_SITE = cbmzoo.Data("til", group="site")
til = partial(methods, data="til", concepts="concept_auroc")
wbcatt = partial(methods, data="wbcatt", concepts="concept_f1")
TABLES: dict[str, Callable[[Path], Rows]] = {
    "til": partial(til, names=EVERY),
    "policies": policies,
    "til-site": partial(til, names=PAPERS, data=BY_SITE),
    "til-best": partial(til, names=PAPERS, recipe="best"),
    "til-best-site": partial(til, names=PAPERS, data=BY_SITE, recipe="best"),
    "wbcatt": partial(wbcatt, names=EVERY[:-1]),
    "wbcatt-best": partial(wbcatt, names=PAPERS, recipe="best"),
    "small-cohorts": small_cohorts,
    "directions": directions,
    "til-calibration": til_calibration,
    "partly-annotated": partly_annotated,
    "stress-breast": partial(stress, data="breast", names=STRESSED, repeats=5),
    "stress-wbcatt": partial(stress, data="wbcatt", names=[*STRESSED, "cem", "mixcem"], repeats=1),
    "stress-til": partial(stress, data="til", names=STRESSED, repeats=1),
    "sparse": partial(wbcatt, names=["coop", *(f"coop:nec={n}" for n in (5, 3, 2, 1))], repeats=1),
    "text": from_text,
}


def rewrite(page: Path, name: str, rows: Rows) -> None:
    header, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    mark, rule = f"<!-- {name} -->\n", "|---" * (header.count("|") - 1) + "|\n"
    print(table := "".join([mark, header, rule, *body]), flush=True)
    text, count = re.subn(rf"{mark}(\|.*\n)*", lambda _: table, page.read_text(encoding="utf-8"))
    if not count:
        raise SystemExit(f"{page} has no line {mark}")
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    parser.add_argument("--runs", type=Path, default=Path("runs/results"))
    arguments = parser.parse_args()
    for table in arguments.tables:
        rewrite(HERE.parent / "docs/results.md", table, TABLES[table](arguments.runs / table))
