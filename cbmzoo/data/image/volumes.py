"""Files that hold more than one plain picture, and what a user can do with them instead."""

from pathlib import PurePath

VOLUMES = (
    "Volumes are not supported. Export the slice to use as PNG or single-frame DICOM, with its "
    "mask as PNG, or compute features of each volume elsewhere and train with --embeddings."
)
CLIPS = (
    "Clips and volumes are not supported. Export the frame to use as PNG or single-frame DICOM, "
    "or compute features of all frames elsewhere and train with --embeddings."
)
SLIDES = (
    "Whole slides and volumes are not supported. Cut the slide into tiles, or compute features of "
    "each slide elsewhere and train with --embeddings."
)
SLIDE_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".isyntax", ".czi", ".vsi")
_REASONS = {
    (".nii", ".nii.gz"): f"it is a NIfTI volume. {VOLUMES}",
    (".nrrd", ".nhdr"): f"it is an NRRD volume. {VOLUMES}",
    (".mha", ".mhd"): f"it is a MetaImage volume. {VOLUMES}",
    (".mgz", ".mgh", ".mnc", ".hdr", ".img.gz"): f"it is a volume. {VOLUMES}",
    (".mp4", ".m4v", ".avi", ".mov", ".mkv", ".mpg", ".mpeg", ".wmv", ".webm"): (
        f"it is a video. {CLIPS}"
    ),
    SLIDE_SUFFIXES: f"it is a whole slide. {SLIDES}",
}


def unsupported_reason(name: str | PurePath) -> str | None:
    """Why a file of this name is not read, if it names a volume, a video or a whole slide."""
    lowered = str(name).lower()
    return next((why for suffixes, why in _REASONS.items() if lowered.endswith(suffixes)), None)
