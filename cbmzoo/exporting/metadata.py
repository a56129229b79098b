"""What an exported file tells a program about reading its inputs and using its outputs."""

from typing import Any

from cbmzoo.data.description import Columns, ConceptColumn
from cbmzoo.data.image.preprocessing import Preprocessing
from cbmzoo.exporting.graph import gives_cuts
from cbmzoo.model.config import Config
from cbmzoo.schema import Given

_ROTATION = "Turn the image as its EXIF orientation says."
_DECODING = {
    1: "Ignore any ICC profile. Read 16-bit values from 0 to 65535, and a DICOM file by its own "
    "window or depth. Lay transparent pixels over black.",
    2: "Never scale an image to its own darkest and brightest pixel. Read 8-bit values from 0 to "
    "255. For deeper ones, take black and white from the first of these that applies: `window` "
    "(centre and width, for grey images); a DICOM file's window or look-up table, after its "
    "rescale; -1024 to 3071 for CT; a depth under 16 bits in the header; `bits`; the entry of "
    "`ranges` for that type of value, if the image fits it; the least of 10, 12, 14 and 16 bits "
    "that it fits. Invert MONOCHROME1 and WhiteIsZero. Convert from any ICC profile to sRGB. Lay "
    "transparent pixels over black, but over white if over 99% of what is visible has no channel "
    "at 0.25 or more, or if under half is visible and over a quarter of that has none at 0.125 or "
    "more.",
}
"""The steps of decoding, for each value of `Preprocessing.decoder`."""
_TRIMMING = "Take RGB from 0 to 1, and cut `trim` pixels off each edge, unless none would be left."
_SIZING = {
    "native": "Any size will do.",
    "resize": "Scale the longer side to `size` and the other in proportion, to the nearest pixel, "
    "bilinear and antialiased. Centre the image on a square of that side and the colour `fill`. "
    "Round offsets down.",
    "crop": "Centre it on the colour `fill` if a side is under `size` or `pad`. Cut out the "
    "central square of the side `size`. Round offsets down.",
}
_READING_A_CELL = (
    "Compare cells without regard to letter case and spacing, and numbers by their value. A cell "
    "under `unknown` is NaN. One listed in `merge` stands for the name that it is listed under. "
    "Then give the position among `states`, or if there are none the number, whose decimal mark is "
    "`decimal` if that is set. A blank, or a word such as n/a that is no state, is NaN. A "
    "number outside `limits` is an error, which the graph can only treat as NaN."
)
_DECISION = (
    "With a threshold, the diagnosis is `positive` if its probability is at least that, and "
    "otherwise the likeliest other class. Without one, it is the likeliest class. The candidates "
    "are the diagnosis, the likeliest class, and any whose probability reaches `least_candidate`."
)
_PER_CASE_CUTS = (
    " The two numbers here are for a case with all its images and given inputs. For any case, use "
    "the outputs `threshold` and `least_candidate`. A diagnosis of NaN means that the model has no "
    "threshold for the images that the case has."
)


def metadata(config: Config, notes: list[str]) -> dict[str, Any]:
    """All that a program needs beside the graph."""
    decision = config.decision
    fitted = config.conditions.fitted if config.conditions else ()
    cuts = next((condition for condition in fitted if "masked" not in condition.images), decision)
    return {
        "cbmzoo": {
            "version": config.cbmzoo_version,
            "method": config.method.name,
            "backbone": config.backbone.name,
            "backbone_licence": config.backbone_licence,
            "data": config.data.name,
            "citation": config.data.about.citation,
        },
        "classes": config.classes,
        "concepts": [concept.model_dump(exclude_defaults=True) for concept in config.concepts],
        "directions_guaranteed": config.has_guarantee,
        "given": [_given(given, config) for given in config.given],
        "preprocessing": _preprocessing(config.image),
        "decision": {
            "positive": None if decision.positive is None else config.classes[decision.positive],
            "threshold": cuts.threshold,
            "least_candidate": cuts.least_candidate,
            "rule": _DECISION + (_PER_CASE_CUTS if gives_cuts(config) else ""),
        },
        "notes": list(dict.fromkeys(notes)),
    }


def _preprocessing(rule: Preprocessing) -> dict[str, Any]:
    sizing = {"fit", "size", "pad", "trim", "per_case", "vector"}
    steps = [_ROTATION, _DECODING[rule.decoder], _TRIMMING, _SIZING[rule.fit]]
    return rule.model_dump(include=sizing | {"bits", "window", "ranges", "decoder"}) | {
        "fill": rule.mean or (0.5,) * 3,
        "steps": "Give the embedding as it is." if rule.vector else " ".join(steps),
    }


def _given(given: Given, config: Config) -> dict[str, Any]:
    columns = config.data.columns or Columns(label="")
    rules = columns.given.get(given.name, ConceptColumn())
    return given.model_dump() | {
        "unknown": [*rules.unknown, *columns.unknown],
        "merge": rules.merge,
        "decimal": columns.decimal,
        "steps": _READING_A_CELL,
    }
