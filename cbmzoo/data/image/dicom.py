"""Single-frame DICOM, shown as the standard says. It needs the `dicom` extra."""

from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cbmzoo.data.image.intensity import Intensity, window_curve
from cbmzoo.data.image.picture import Curve, Picture, ValueType, as_bytes, ramp, whole_range
from cbmzoo.data.image.volumes import CLIPS, VOLUMES
from cbmzoo.errors import missing_extra

HOUNSFIELD_RANGE = (-1024, 3071)
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")


def is_dicom(file: IO[bytes]) -> bool:
    """Recognises DICOM by its preamble or, in old files, by its first element."""
    start = file.read(132)
    file.seek(0)
    return start[128:] == b"DICM" or start.startswith(_FIRST_GROUPS)


def read_header(file: IO[bytes]) -> Any:
    """Reads a DICOM header. Raises ValueError unless the file holds one picture."""
    try:
        import pydicom
    except ImportError:
        raise missing_extra("Reading DICOM files", "dicom") from None
    try:
        header = pydicom.dcmread(file, defer_size="1 MB", force=True)
        frames = int(header.get("NumberOfFrames") or 1)
    except Exception as error:  # pydicom raises whatever its parsers meet.
        raise OSError(error) from None
    if header.get("Modality") == "RTSTRUCT":
        raise ValueError(f"it is a DICOM structure set, which outlines a volume. {VOLUMES}")
    if "Rows" not in header or "Columns" not in header:
        raise ValueError("this DICOM file holds no image.")
    if frames > 1:
        raise ValueError(f"it has {frames} frames. {CLIPS}")
    if "TransferSyntaxUID" not in header.file_meta:
        implicit, uid = header.original_encoding[0], pydicom.uid
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        header.file_meta.TransferSyntaxUID = syntax
    return header


def may_lack_depth(header: Any) -> bool:
    """False if the header alone shows that black and white do not depend on the values."""
    if (header.get("BitsStored") or 32) <= 8 or header.get("Modality") == "CT":
        return False
    is_grey = header.PhotometricInterpretation.startswith("MONOCHROME")
    return not (is_grey and _viewing_curve(_elements_of(header, "FrameVOILUTSequence")))


def stored_values(header: Any) -> NDArray[Any]:
    try:
        return np.asarray(header.pixel_array)
    except Exception as error:
        raise ValueError(
            f"its pixels cannot be decoded ({' '.join(str(error).split())}). "
            "Export it uncompressed, or install the decoder that is named."
        ) from None


def read_picture(header: Any) -> Picture:
    from pydicom.pixels import apply_color_lut

    stored, kind = stored_values(header), header.PhotometricInterpretation
    bits, profile = header.get("BitsStored") or 32, header.get("ICCProfile")
    if kind.startswith("MONOCHROME"):
        picture = _grey(header, stored, bits)
    else:
        if kind == "PALETTE COLOR":
            stored = apply_color_lut(stored, header)[..., :3]
            bits = 8 * stored.itemsize
        curve = ramp(*whole_range(bits)) if bits < 16 else None
        picture = Picture(stored.astype(np.uint16), curve, profile=profile)
    return Picture(as_bytes(Intensity().to_pixels(picture))) if bits <= 8 else picture


def _grey(header: Any, stored: NDArray[Any], bits: int) -> Picture:
    scaling = _elements_of(header, "PixelValueTransformationSequence")
    slope, intercept = _number(scaling, "RescaleSlope") or 1, _number(scaling, "RescaleIntercept")
    is_ct = header.get("Modality") == "CT" or scaling.get("RescaleType") == "HU"
    signed, floats = stored.dtype.kind == "i", stored.dtype.kind == "f"
    if floats and not np.isfinite(stored).all():
        raise ValueError("some of its values are not numbers. Export it again without them.")
    # Padding lies outside the scanned area, and its value says nothing about the others.
    padding = stored == header.get("PixelPaddingValue")
    if padding.any() and not padding.all() and (stored[padding][0] < 0 or is_ct):
        stored = np.where(padding, stored[~padding].min(), stored)

    curve = _viewing_curve(_elements_of(header, "FrameVOILUTSequence"))
    centred = None
    if tables := scaling.get("ModalityLUTSequence"):
        values = _look_up(tables[0], stored)
        curve = curve or ramp(*whole_range(tables[0].LUTDescriptor[2]))
    else:
        values = stored.astype(np.float32) * slope + intercept
        if is_ct and bits > 8:
            curve = curve or ramp(*HOUNSFIELD_RANGE)
        # Sixteen stored bits is what many writers claim for any depth, so it is not believed.
        elif not curve and (bits < 16 or (slope != 1 and not floats)):
            lowest, highest = whole_range(bits, signed=signed)
            white = highest * slope + intercept
            full, from_zero = (ramp(*sorted([n * slope + intercept, white])) for n in (lowest, 0))
            curve, centred = (from_zero, full) if signed and bits > 8 else (full, None)
    kind: ValueType = "float" if floats else "signed" if signed or intercept < 0 else "unsigned"
    inverted = (
        header.PhotometricInterpretation == "MONOCHROME1"
        or header.get("PresentationLUTShape") == "INVERSE"
    )
    return Picture(values[..., None], curve, kind, inverted, centred_curve=centred)


def _elements_of(header: Any, sequence: str) -> Any:
    """Where the elements of `sequence` are. An enhanced file keeps them in functional groups."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        for group in header.get(groups) or ():
            if items := group.get(sequence):
                return items[0]
    return header


def _number(elements: Any, keyword: str) -> float:
    """The first value of an element, or 0 if it is absent or empty."""
    value = elements.get(keyword)
    return float((value[0] if value and isinstance(value, Sequence) else value) or 0)


def _viewing_curve(elements: Any) -> Curve | None:
    if tables := elements.get("VOILUTSequence"):
        scale = ramp(*whole_range(tables[0].LUTDescriptor[2]))
        return lambda values: scale(_look_up(tables[0], values))
    width = _number(elements, "WindowWidth")
    if width <= 0 or elements.get("WindowCenter") is None:
        return None
    return window_curve(_number(elements, "WindowCenter"), width, elements.get("VOILUTFunction"))


def _look_up(table: Any, values: NDArray[Any]) -> NDArray[np.float32]:
    count, first, bits = table.LUTDescriptor
    count, entries = count % 2**16 or 2**16, table.LUTData
    if isinstance(entries, bytes):
        packed = bits == 8 and len(entries) < 2 * count
        entries = np.frombuffer(entries, "u1" if packed else "<u2")
    entries = np.atleast_1d(np.asarray(entries, dtype=np.float32))
    if len(entries) < count:
        raise ValueError("its look-up table is cut short. Export it again.")
    return entries[(np.rint(values).astype(np.int32) - first).clip(0, count - 1)]  # type: ignore[no-any-return]
