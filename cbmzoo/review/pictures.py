"""What the page shows of a case's images: the pictures, their overlays, and similar cases."""

import threading
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from PIL.Image import Image

from cbmzoo.analysis.evaluating.scored_cases import training_cases
from cbmzoo.analysis.explaining.heat_maps import HeatMaps
from cbmzoo.analysis.explaining.similar import Neighbours
from cbmzoo.data.choice import Data
from cbmzoo.data.image.regions import region_marks
from cbmzoo.data.inputs import Inputs, Views
from cbmzoo.errors import CbmzooError
from cbmzoo.reports.figures.case import case_picture, outline_layer, plain_picture
from cbmzoo.reports.figures.heat import heat_layer, region_layer
from cbmzoo.review.cases import ReviewedCase, offer_row
from cbmzoo.review.session import Json, ReviewSession
from cbmzoo.review.store import Caller

LARGEST_SIDE, LAYER_SIDE, THUMBNAIL_SIDE = 4096, 1024, 160
SIMILAR_CASES = 6


class CasePictures:
    """Makes each picture only when it is requested, so that none of this work delays an answer."""

    def __init__(self, session: ReviewSession, training_data: Data) -> None:
        self.session, self.model, self._training_data = session, session.model, training_data
        self._lock = threading.Lock()
        self._last_maps: tuple[Views, HeatMaps] | None = None

    def image(self, case: ReviewedCase, number: int) -> Image:
        return self._image_and_shape(case, number)[0]

    def shape(self, case: ReviewedCase, number: int) -> tuple[int, int]:
        return self._image_and_shape(case, number)[1]

    def thumbnail(self, case: ReviewedCase) -> Image:
        return self._draw_case(self.session.inputs(case), 0, THUMBNAIL_SIDE)

    def outline(self, case: ReviewedCase, number: int) -> Image:
        """The region that the model reads: the case's mask or box, or else the one it predicts."""
        shape = self.shape(case, number)
        if (region := case.views[number].region) is not None:
            return outline_layer(region_marks(region, shape), _layer_size(shape))
        with self._lock:
            maps = self._maps(case)
            return region_layer(maps.of(maps.region or "region", number), _layer_size(shape))

    def heat(self, case: ReviewedCase, number: int, index: int) -> Image:
        """The heat map of the concept at `index`. The diagnosis comes after the last concept."""
        with self._lock:
            maps = self._maps(case)
            heat = maps.of(maps.names[index], number)
        return heat_layer(heat, _layer_size(self.shape(case, number)))

    def check(self, case: ReviewedCase, index: int) -> Json:
        """Whether hiding what a heat map marks changes the model's answer."""
        with self._lock:
            maps = self._maps(case)
            name = maps.names[index]
            return asdict(maps.check(name)) | {"answer": maps.answers[name]}

    def similar(self, key: str, caller: Caller) -> list[Json]:
        """Training cases of other patients. They are identified by their row, and not by name."""
        case = self.session.case(key, caller)
        self._refuse_if_blind()
        neighbours, features = self._neighbours, self.session.features(case)
        nearest = neighbours.nearest(features, SIMILAR_CASES, but=case.info.group)
        rows = [neighbours.cases.ids.index(neighbour.id) for neighbour in nearest]
        shown = [offer_row(neighbours.cases, row, "training").info for row in rows]
        self.session.review.note_shown("record shown", shown, caller.reviewer)
        return [
            {"row": row, "label": neighbour.label, "concepts": neighbour.concepts}
            for row, neighbour in zip(rows, nearest, strict=True)
        ]

    def training_image(self, row: int, side: int) -> Image:
        self._refuse_if_blind()
        return self._draw_case(self._neighbours.cases.inputs, row, max(1, min(side, LARGEST_SIDE)))

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.model, training_cases(self.model, self._training_data))

    def _draw_case(self, inputs: Inputs, row: int, side: int) -> Image:
        rule = self.model.config.image.fitted(inputs.extremes)
        return case_picture(inputs.views[row], side, rule)

    def _image_and_shape(self, case: ReviewedCase, number: int) -> tuple[Image, tuple[int, int]]:
        rule = self.model.config.image.fitted(self.session.inputs(case).extremes)
        return plain_picture(Path(str(case.views[number].image)), LARGEST_SIDE, rule)

    def _maps(self, case: ReviewedCase) -> HeatMaps:
        self._refuse_if_blind()
        inputs = self.session.inputs(case)
        if self._last_maps is None or self._last_maps[0] != inputs.views[0]:
            self._last_maps = inputs.views[0], HeatMaps(self.model, inputs)
        return self._last_maps[1]

    def _refuse_if_blind(self) -> None:
        if self.session.blind:
            raise CbmzooError("This review is blind, so it shows nothing that the model thinks.")


def _layer_size(shape: tuple[int, int]) -> tuple[int, int]:
    height, width = (max(1, round(side * LAYER_SIDE / max(shape))) for side in shape)
    return width, height
