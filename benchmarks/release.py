"""This checkout against release 0.1.0, on TIL: `python benchmarks/release.py`.

Each side runs its own default recipe. `compare` is timed with its features cached.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import report, run, seconds, side_by_side

from cbmzoo.data.sources.source import locate

RELEASE = "6eb81e3"


def cbmzoo(source: Path, *words: object, **environment: str) -> None:
    paths = os.pathsep.join(str(source / part) for part in ("", "plugins", "registry"))
    run(sys.executable, "-P", "-m", "cbmzoo", *words, PYTHONPATH=paths, **environment)


def predict(source: Path, model: Path, images: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as cache:
        new = {"CBMZOO_CACHE": cache} if images[1:] else {}
        cbmzoo(source, "predict", model, *images, "--json", **new)


def ratio(title: str, own: float, old: float, target: float) -> None:
    report(title, own, old, old / own, f"at least {target}", old >= target * own)


if __name__ == "__main__":
    here, images = Path(__file__).parent.parent, list(locate("til").cases().images[::4][:1000])
    with tempfile.TemporaryDirectory() as folder:
        scratch, times = Path(folder), []
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=here)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        sides = {here: scratch / "now", scratch: scratch / "then"}
        for source, out in sides.items():
            cbmzoo(source, "train", "coop", "--dataset", "til", "--out", out / "run")
            command = ["compare", "--dataset", "til", "--out", out / "compare"]
            times.append(seconds(partial(cbmzoo, source, *command)))
        ratio("`compare`, five methods and five folds", *times, 2)
        for count, rounds, target in [(1000, 1, 2.5), (1, 3, 2)]:
            works = [partial(predict, s, out / "run", images[:count]) for s, out in sides.items()]
            ratio(f"`predict` on {count:,}", *side_by_side(*works, rounds=rounds), target)
