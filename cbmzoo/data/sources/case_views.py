"""Cases that are handed over in Python or on the command line, with several images or masks."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from PIL import Image

from cbmzoo._helpers.arguments import wrong_type
from cbmzoo._helpers.text import counted
from cbmzoo.data.image.regions import Box
from cbmzoo.data.inputs import Images, Inputs, View
from cbmzoo.errors import CbmzooError

_MISSING = "-"


def several_images(given: Any, per_case: int) -> Images:
    """Reads one case's images, or a list of such cases. None or "-" stands for a missing one."""
    is_many = isinstance(given, list | tuple) and all(isinstance(c, list | tuple) for c in given)
    views = []
    for case in given if is_many else [given]:
        own = [_one(image, "`images`") for image in case] if isinstance(case, list | tuple) else []
        if len(own) != per_case or all(image is None for image in own):
            raise CbmzooError(
                f"This model reads {per_case} images of each case. Give one case's images in the "
                f"order of training, with {_MISSING} (in Python, None) for a missing one. For many "
                "cases, give a table with --dataset."
            )
        views.append(tuple(map(View, own)))
    return Images(views)


def with_masks(inputs: Inputs, masks: Any) -> Images:
    """Gives each image its mask, or box, or none. They are in the images' order."""
    assert isinstance(inputs, Images)
    masks = masks.tolist() if hasattr(masks, "iloc") else masks
    is_stack = getattr(masks, "ndim", 0) > 2 and masks.shape[-1] > 4
    is_list = isinstance(masks, list | tuple) and not isinstance(masks, Box)
    listed = list(masks) if is_list or is_stack else [masks]
    if listed and all(
        isinstance(case, list | tuple) and not isinstance(case, Box) for case in listed
    ):
        listed = [mask for case in listed for mask in case]
    regions = iter([one if isinstance(one, Box) else _one(one, "`mask`") for one in listed])
    if len(listed) != (images := len(inputs) * inputs.per_case):
        raise CbmzooError(
            f"That is {counted(len(listed), 'mask')} for {counted(images, 'image')}. Give one for "
            f"each, with {_MISSING} (in Python, None) where there is none, or use a table."
        )
    each = inputs.views
    return replace(inputs, views=[tuple(_marked(v, next(regions)) for v in own) for own in each])


def _marked(view: View, region: Any) -> View:
    if view.image is None and region is not None:
        raise CbmzooError(
            "A mask is given for a missing image. Put the masks in the images' order."
        )
    return view._replace(region=region)


def as_array(values: Any) -> Any:
    return values.numpy(force=True) if hasattr(values, "detach") else np.asarray(values)


def _one(value: Any, argument: str) -> Any:
    is_blank = isinstance(value, str | float) and str(value) in ("", _MISSING, "nan")
    if value is None or is_blank:
        return None
    if isinstance(value, str | PathLike | Image.Image):
        return value
    if getattr(value, "ndim", 0) < 2:
        raise wrong_type(value, f"Each of {argument}", "a path, a PIL image, an array or None")
    return as_array(value)
