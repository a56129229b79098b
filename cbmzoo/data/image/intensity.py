"""The rule that turns an image's stored values into brightness. A model saves its own."""

from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np
from PIL import Image
from pydantic import Field, PositiveFloat, field_validator

from cbmzoo._helpers.options import Options
from cbmzoo.data.image.picture import (
    Curve,
    Picture,
    Pixels,
    Range,
    Ranges,
    ValueType,
    as_bytes,
    flattened,
    in_srgb,
    ramp,
    whole_range,
)

DEPTHS = (10, 12, 14, 16)


class Intensity(Options):
    bits: int | None = Field(None, ge=8, le=16)
    """The depth of 16-bit files whose header gives none. The default is the least that fits."""
    window: tuple[float, PositiveFloat] | None = None
    """The centre and the width to show of grey images deeper than 8 bits, as for CT."""
    ranges: Ranges = Field(default_factory=dict)
    """Black and white for each type of value whose header gives no depth. The data sets this."""
    decoder: Literal[1, 2] = 2
    """1 in a model that was trained in format 1, which keeps reading images as it did then."""

    @field_validator("window", mode="before")
    @classmethod
    def _brackets_are_optional(cls, value: Any) -> Any:
        return value.split(",") if isinstance(value, str) else value

    @field_validator("ranges")
    @classmethod
    def _rising(cls, ranges: Ranges) -> Ranges:
        if any(black >= white for black, white in ranges.values()):
            raise ValueError("black must be below white")
        return ranges

    def fitted(self, extremes: Ranges) -> Self:
        """The rule for images with these extremes. A range that holds them already is kept."""
        changes = {
            kind: _least_range(kind, span)
            for kind, span in extremes.items()
            if kind not in self.ranges or not _holds(self.ranges[kind], span)
        }
        return self.model_copy(update={"ranges": self.ranges | changes}) if changes else self

    def guessed_depths(self, extremes: Ranges) -> dict[ValueType, int]:
        """The bits that whole numbers with these extremes are taken to have, if it is a guess."""
        if self.bits or self.window:
            return {}
        ranges = self.fitted(extremes).ranges
        return {
            kind: int(ranges[kind][1] - ranges[kind][0]).bit_length()
            for kind in extremes
            if kind in ("unsigned", "signed")
        }

    def notes(self, extremes: Ranges) -> list[str]:
        """Says how images with these `extremes` are read, if their depth had to be guessed."""
        if self.bits or self.window or self.decoder == 1:
            return []
        ranges = self.fitted(extremes).ranges
        return [
            f"No header gives the depth of the {kind} images. Their values run from {low:g} to "
            f"{high:g}, and {ranges[kind][0]:g} is read as black and {ranges[kind][1]:g} as white. "
            "The options `bits` and `window` change that."
            for kind, (low, high) in extremes.items()
            if kind != "sign"
        ]

    def to_pixels(self, picture: Picture) -> Pixels:
        """Turns the stored values of `picture` into the pixels that a model reads."""
        if picture.values.dtype == np.uint8:
            return picture.values
        unit = self._curve(picture)(picture.values).astype(np.float32, copy=False)
        unit = 1 - unit if picture.inverted else unit
        if picture.profile:
            image = Image.fromarray(as_bytes(unit[..., 0] if unit.shape[2] == 1 else unit))
            converted = in_srgb(image, picture.profile)
            unit = unit if converted is None else ramp(0, 255)(np.asarray(converted))
        if picture.opacity is not None:
            unit = flattened(unit, picture.opacity)
        return unit.repeat(3 // unit.shape[2], axis=2)

    def _curve(self, picture: Picture) -> Curve:
        if self.window and picture.values.shape[2] == 1:
            return window_curve(*self.window)
        if picture.centred_curve and self.fitted(picture.extremes).ranges["sign"][0] < 0:
            return picture.centred_curve
        if picture.curve:
            return picture.curve
        black, white = self.fitted(picture.extremes).ranges[picture.type]
        if self.bits and picture.type != "float":
            black, white = whole_range(self.bits, signed=black < 0)
        return ramp(black, white)


def window_curve(centre: float, width: float, function: str = "LINEAR") -> Curve:
    """A window as the DICOM standard defines it, in part 3, C.11.2.1.2 and C.11.2.1.3."""
    if function == "SIGMOID":
        return lambda values: (1 + np.tanh(2 * (values - centre) / width)) / 2
    if function == "LINEAR_EXACT" or width <= 1:
        return ramp(centre - width / 2, centre + width / 2)
    return ramp(centre - width / 2, centre + width / 2 - 1)


def joint_extremes(images: Iterable[Ranges]) -> Ranges:
    """The extremes of several images together."""
    joint: Ranges = {}
    for extremes in images:
        for kind, (low, high) in extremes.items():
            lowest, highest = joint.get(kind, (low, high))
            joint[kind] = min(low, lowest), max(high, highest)
    return joint


def _least_range(kind: ValueType, extremes: Range) -> Range:
    signed = extremes[0] < 0
    if kind in ("float", "sign"):
        ranges = [(-signed * 4.0**power, 4.0**power) for power in range(65)]
    else:
        ranges = [whole_range(bits, signed=signed) for bits in DEPTHS]
    return next((span for span in ranges if _holds(span, extremes)), ranges[-1])


def _holds(outer: Range, inner: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]
