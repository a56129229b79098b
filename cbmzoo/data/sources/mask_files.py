"""Tells the masks in a folder from its images: by their names, and then by their pixels."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from cbmzoo.data.image.decoding import ImageError, as_image_errors, open_header

_MASK_WORD = re.compile(
    r"mask|segment|outline|contour|annotation|ground.?truth"
    r"|(?<![a-z])(segs?|gts?|rois?|labels?|msk)(?![a-z])"
)
_SEPARATOR = re.compile(r"[\s_.-]")
_MOST_LABELS = 16
_IMAGES_TO_OPEN, _ROWS_TO_LOOK_AT = 5, 256


def masks_among(paths: Sequence[str]) -> list[str]:
    """The files that are named like a mask, or after another file, and that look like one too."""
    if len(paths := list(dict.fromkeys(paths))) < 2:
        return []
    stems = [os.path.splitext(path)[0].casefold() for path in paths]  # noqa: PTH122
    repeats, names = Counter(stems), {stem.rpartition(os.sep)[2] for stem in stems}
    # The folders that hold all of the files tell none of them apart.
    start = os.path.commonprefix(stems).rfind(os.sep) + 1  # noqa: RUF071

    def has_mask_name(stem: str) -> bool:
        name = stem.rpartition(os.sep)[2]
        return repeats[stem] > 1 or named_like_a_mask(stem[start:]) or _extends(name, names)

    named = (path for path, stem in zip(paths, stems, strict=True) if has_mask_name(stem))
    masks = [path for path in named if looks_like_a_mask(Path(path))]
    # Some models read maps of a few colours, and there the pixels tell nothing.
    images = sorted(set(paths).difference(masks))[:_IMAGES_TO_OPEN]
    return masks if masks and not all(looks_like_a_mask(Path(path)) for path in images) else []


def named_like_a_mask(name: str) -> bool:
    return bool(_MASK_WORD.search(name.casefold()))


def _extends(stem: str, stems: set[str]) -> bool:
    """Whether a name is another with a word before or after it, as `case1_tumor` is `case1`."""
    cuts = (separator.start() for separator in _SEPARATOR.finditer(stem))
    return any(stem[:cut] in stems or stem[cut + 1 :] in stems for cut in cuts)


def looks_like_a_mask(path: Path) -> bool:
    """Whether a file holds a few flat values, or two with a blurred edge between them."""
    try:
        with as_image_errors(path), path.open("rb") as file:
            image = open_header(file)
            if not isinstance(image, Image.Image):
                return False
            values = np.asarray(image if len(image.getbands()) == 1 else image.convert("L"))
    except ImageError:
        return False
    values = values[:: 1 + len(values) // _ROWS_TO_LOOK_AT]
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) <= _MOST_LABELS:
        # An almost empty picture has few values too, but they are noise.
        return values.shape[1] > 1 and bool(np.mean(values[:, 1:] == values[:, :-1]) > 0.8)
    shares = (levels.astype(float) - levels[0]) / (float(levels[-1]) - float(levels[0]))
    dark, bright = counts[shares < 0.15].sum(), counts[shares > 0.85].sum()
    between = counts.sum() - dark - bright
    return bool(between < min(0.05 * counts.sum(), 0.5 * min(dark, bright)))
