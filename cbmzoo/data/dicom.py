"""Single-frame DICOM, shown as a viewer would show it. It needs the `dicom` extra."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cbmzoo.errors import missing_extra


def is_dicom(file: IO[bytes]) -> bool:
    file.seek(128)
    magic = file.read(4)
    file.seek(0)
    return magic == b"DICM"


def read_header(file: IO[bytes]) -> Any:
    """Raises ValueError unless the file holds one picture."""
    try:
        import pydicom
    except ImportError:
        raise missing_extra("Reading DICOM files", "dicom") from None
    try:
        header = pydicom.dcmread(file, defer_size="1 MB")
        frames = int(header.get("NumberOfFrames") or 1)
    except Exception as error:  # pydicom raises whatever its parsers meet.
        raise OSError(error) from None
    if "Rows" not in header or "Columns" not in header:
        raise ValueError("this DICOM file holds no image.")
    if frames > 1:
        raise ValueError(f"it has {frames} frames. Export the one to use.")
    return header


def read_pixels(header: Any) -> NDArray[Any]:
    """Bytes, or floats from 0 to 1: the file's window if it has one, or else its whole range."""
    from pydicom import pixels

    try:
        stored, kind = header.pixel_array, header.PhotometricInterpretation
    except Exception as error:
        raise ValueError(
            f"its pixels cannot be decoded ({' '.join(str(error).split())}). "
            "Export it uncompressed, or install the decoder that is named."
        ) from None
    if kind == "PALETTE COLOR":
        return pixels.apply_color_lut(stored, header)

    def shown(values: NDArray[Any]) -> NDArray[Any]:
        if not kind.startswith("MONOCHROME"):
            return values
        return pixels.apply_voi_lut(pixels.apply_modality_lut(values, header), header)

    span = 2**header.BitsStored
    lowest = -span // 2 if header.PixelRepresentation else 0
    ends = shown(np.array([lowest, lowest + span - 1], dtype=stored.dtype)).astype(np.float64)
    unit: NDArray[Any] = ((shown(stored) - ends.min()) / (np.ptp(ends) or 1)).clip(0, 1)
    unit = 1 - unit if kind == "MONOCHROME1" else unit
    return (255 * unit).round().astype(np.uint8) if span <= 256 else unit
