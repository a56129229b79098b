"""Checks a model's heat maps over many cases: by hiding what they show, and against masks."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from cbmzoo._helpers.devices import map_in_threads
from cbmzoo._helpers.progress import progress
from cbmzoo.analysis.explaining.heat_maps import HeatMaps
from cbmzoo.analysis.results.evaluation import MapsChecked, MapScores, PeakScores
from cbmzoo.analysis.statistics.bootstrap import Array, Bootstrap
from cbmzoo.data.cases import Cases
from cbmzoo.data.image.regions import region_marks
from cbmzoo.data.inputs import Images
from cbmzoo.model.model import Model

MOST_CASES = 100
RIM = 0.03
"""The width of a lesion's rim, as a share of the image's longer side."""
_GRID = 64


def check_maps(model: Model, cases: Cases, groups: Sequence[str]) -> MapsChecked:
    """Scores the maps that some of the `cases` get without their masks."""
    rows = np.unique(np.linspace(0, len(cases) - 1, MOST_CASES).round().astype(int)).tolist()
    inputs = cases.inputs.take(rows)
    maskless = inputs.without_regions()
    first = HeatMaps(model, maskless.take([0]))
    assert isinstance(inputs, Images)

    def measure(row: int) -> tuple[Array, Array]:
        """Each map's [moved, at random, peak's distance to the lesion]; and a grid of distances."""
        maps, region = HeatMaps(model, maskless.take([row])), inputs.views[row][0].region
        results, coarse = np.full((len(maps.names), 3), np.nan), np.full((_GRID, _GRID), np.nan)
        checks = [maps.check(name) for name in maps.answers]
        results[: len(checks), :2] = [(check.moved, check.at_random) for check in checks]
        if region is not None:
            marks = region_marks(region, maps.of(maps.diagnosis).shape)
            distance = ndimage.distance_transform_edt(~marks) / max(marks.shape)
            results[:, 2] = [distance.flat[maps.of(name).argmax()] for name in maps.names]
            coarse[:] = Image.fromarray(distance).resize(coarse.shape, Image.Resampling.NEAREST)
        return results, coarse.ravel()

    by_case = progress(map_in_threads(measure, range(len(rows))), "Checking maps", total=len(rows))
    results, lesions = map(np.stack, zip(*by_case, strict=True))
    bootstrap = Bootstrap([groups[row] for row in rows])

    def peak(distance: Array) -> PeakScores | None:
        shares = {
            name: bootstrap.mean_interval(np.where(np.isnan(distance), np.nan, distance <= limit))
            for name, limit in [("inside", 0), ("with_rim", RIM)]
        }
        return None if np.isnan(distance).all() else PeakScores(**shares)

    def scores(moved: Array, at_random: Array, distance: Array) -> MapScores:
        if np.isnan(moved[0]):
            better = _is_clearly_more(bootstrap, distance == 0, usual == 0, ~np.isnan(distance))
            passes = None if np.isnan(distance).all() else better
            return MapScores(moved=None, at_random=None, peak=peak(distance), passes=passes)
        return MapScores(
            moved=float(moved.mean()),
            at_random=float(at_random.mean()),
            peak=peak(distance),
            passes=_is_clearly_more(bootstrap, moved, at_random, ~np.isnan(moved)),
        )

    # The place that most of the other patients' lesions cover.
    is_other = bootstrap.group[:, None] != bootstrap.group
    usual = lesions[np.arange(len(rows)), (is_other.astype(float) @ (lesions == 0)).argmax(1)]
    return MapsChecked(
        n=len(rows),
        maps={name: scores(*results[:, number].T) for number, name in enumerate(first.names)},
        usual_place=peak(usual),
    )


def _is_clearly_more(bootstrap: Bootstrap, scores: Array, other: Array, known: Array) -> bool:
    gain = np.where(known, scores.astype(float) - other, np.nan)
    # An unseen patient may lose as much as the largest gain or loss that was seen.
    gain /= np.abs(gain[known]).max(initial=0) or 1
    wins, losses = bootstrap.mean(gain.clip(min=0)), bootstrap.mean((-gain).clip(min=0))
    return bootstrap.difference(wins - losses).verdict == "better"
