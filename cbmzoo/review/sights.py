"""What the page shows of a case's images: the pictures, their overlays, and similar cases."""

import threading
from dataclasses import asdict
from functools import cached_property
from io import BytesIO
from pathlib import Path

from PIL import Image

from cbmzoo.analysis.evaluating.scored_cases import training_cases
from cbmzoo.analysis.explaining.heat_maps import HeatMaps
from cbmzoo.analysis.explaining.similar import Neighbours
from cbmzoo.data.choice import Data
from cbmzoo.data.image.regions import region_marks
from cbmzoo.data.inputs import Views
from cbmzoo.errors import CbmzooError
from cbmzoo.reports.figures.case import case_picture, outline_layer, plain_picture
from cbmzoo.reports.figures.heat import heat_layer, region_layer
from cbmzoo.review.answers import ReviewedCase
from cbmzoo.review.own_cases import offered_row
from cbmzoo.review.session import Json, ReviewSession

LARGEST_SIDE, LAYER_SIDE, THUMBNAIL_SIDE, SIMILAR = 4096, 1024, 160, 6


class Sights:
    """Makes each on request, so that none of this work delays an answer."""

    def __init__(self, session: ReviewSession, training_data: Data) -> None:
        self.session, self.model, self._training_data = session, session.model, training_data
        self._busy = threading.Lock()
        self._traced: tuple[Views, HeatMaps] | None = None

    def image(self, case: ReviewedCase, number: int) -> bytes:
        return _png(self._picture(case, number)[0])

    def thumbnail(self, case: ReviewedCase) -> bytes:
        inputs = self.session.inputs(case)
        rule = self.model.config.image.fitted(inputs.extremes)
        return _png(case_picture(inputs.views[0], THUMBNAIL_SIDE, rule))

    def shape(self, case: ReviewedCase, number: int) -> tuple[int, int]:
        return self._picture(case, number)[1]

    def outline(self, case: ReviewedCase, number: int) -> bytes:
        """The region that the model reads: the one that it was given, or that it found."""
        shape = self.shape(case, number)
        if (region := case.views[number].region) is not None:
            return _png(outline_layer(region_marks(region, shape), _layer_size(shape)))
        with self._busy:
            maps = self._maps(case)
            return _png(region_layer(maps.of(maps.region or "region", number), _layer_size(shape)))

    def heat(self, case: ReviewedCase, number: int, which: int) -> bytes:
        """The map of the concept at the position `which`. That of the diagnosis follows theirs."""
        with self._busy:
            maps = self._maps(case)
            heat = maps.of(maps.names[which], number)
        return _png(heat_layer(heat, _layer_size(self.shape(case, number))))

    def check(self, case: ReviewedCase, which: int) -> Json:
        with self._busy:
            maps = self._maps(case)
            return asdict(maps.check(maps.names[which])) | {
                "answer": maps.answers[maps.names[which]]
            }

    def similar(self, case: ReviewedCase, reviewer: str | None = None) -> list[Json]:
        """Training cases of other patients. They go by their row, and not by their name."""
        self._refuse_if_blind()
        neighbours, features = self._neighbours, self.session.features(case)
        nearest = neighbours.nearest(features, SIMILAR, but=case.subject.group)
        rows, review = [neighbours.cases.ids.index(one.id) for one in nearest], self.session.review
        shown = [offered_row(neighbours.cases, row, "training").subject for row in rows]
        review.note_shown("record shown", shown, reviewer or review.reviewer)
        return [
            {"row": row, "label": one.label, "concepts": one.concepts}
            for row, one in zip(rows, nearest, strict=True)
        ]

    def training_image(self, row: int, side: int) -> bytes:
        self._refuse_if_blind()
        cases = self._neighbours.cases
        rule = self.model.config.image.fitted(cases.inputs.extremes)
        views = cases.inputs.views[row]
        return _png(case_picture(views, max(1, min(side, LARGEST_SIDE)), rule))

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.model, training_cases(self.model, self._training_data))

    def _picture(self, case: ReviewedCase, number: int) -> tuple[Image.Image, tuple[int, int]]:
        rule = self.model.config.image.fitted(self.session.inputs(case).extremes)
        return plain_picture(Path(str(case.views[number].image)), LARGEST_SIDE, rule)

    def _maps(self, case: ReviewedCase) -> HeatMaps:
        self._refuse_if_blind()
        inputs = self.session.inputs(case)
        if self._traced is None or self._traced[0] != inputs.views[0]:
            self._traced = inputs.views[0], HeatMaps(self.model, inputs)
        return self._traced[1]

    def _refuse_if_blind(self) -> None:
        if self.session.blind:
            raise CbmzooError("This review is blind, so it shows nothing that the model thinks.")


def _layer_size(shape: tuple[int, int]) -> tuple[int, int]:
    height, width = (max(1, round(side * LAYER_SIDE / max(shape))) for side in shape)
    return width, height


def _png(image: Image.Image) -> bytes:
    image.save(content := BytesIO(), "PNG", compress_level=1)
    return content.getvalue()
