"""Registers the datasets."""

from cbmzoo.plugins import Entry, hookimpl

_DATASETS = {
    "til:Til": "4,520 lymphocyte maps of 13 cancer types, with 13 concepts; downloads 95 MB",
    "demo:Demo": "Synthetic lesion-like pictures with 5 visible concepts; needs no download",
    "breast:Breast": "252 breast ultrasound lesions, with masks and 11 concepts; downloads 70 MB",
    "wbcatt:Wbcatt": "White blood cells of 5 types, with 11 attributes; downloads 281 MB",
    "skincon:Ddi": "Skin lesions, benign or malignant, with SkinCon's 48 concepts; on application",
    "skincon:Fitzpatrick17k": "Skin conditions with SkinCon's 48 concepts; on application",
    "derm7pt:Derm7pt": "Dermoscopy with the seven-point checklist; on application",
    "cub:Cub": "200 bird species with 112 attributes; download it by hand",
    "synthetic:Xor": "Synthetic vectors: the label is the exclusive or of 2 concepts",
    "synthetic:Trig": "Synthetic vectors: 3 concepts that do not fix the label, so models leak",
    "synthetic:Dot": "Synthetic vectors: 2 concepts that say little about the label",
}


@hookimpl
def cbmzoo_datasets() -> list[Entry]:
    return [
        Entry(target.partition(":")[2].lower(), summary, f"{__name__}.{target}")
        for target, summary in _DATASETS.items()
    ]
