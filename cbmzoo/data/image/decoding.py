"""Decoding. Training and prediction both come through `decode`, so they see the same pixels."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from cbmzoo.data.image import dicom, format_1_pixels, rasters
from cbmzoo.data.image.intensity import Intensity
from cbmzoo.data.image.paths import EXTENSIONS
from cbmzoo.data.image.picture import Picture, Pixels, Ranges
from cbmzoo.data.image.volumes import CLIPS, SLIDE_SUFFIXES, unsupported_reason
from cbmzoo.errors import CbmzooError

DEFAULT_RULE = Intensity()
DECODER_VERSION = 2
"""Part of the feature cache's key. Raise it whenever a file would give other pixels."""
MAX_PIXELS = 64_000_000
_TOO_LARGE = (
    f"it has more than {MAX_PIXELS:,} pixels. Crop or shrink it; a whole slide needs tiling first."
)
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000")
"""The formats that are opened. For some others, Pillow would start another program."""
_LARGE_FILE_BYTES = 2**24
_PNG_TAGS = (b"eXIf", b"exif", b"XML:com.adobe.xmp")
_OTHER_IMAGES = {".jp2", ".j2k", ".ppm", ".pgm", ".jfif", ".heic", ".heif", ".avif", ".nii"}
ROTATIONS = {
    1: "none",
    2: "mirrored",
    3: "by 180 degrees",
    4: "by 180 degrees, and mirrored",
    5: "by 90 degrees, and mirrored",
    6: "by 90 degrees clockwise",
    7: "by 270 degrees, and mirrored",
    8: "by 90 degrees anticlockwise",
}
"""What each EXIF orientation does to the stored pixels."""

# `MAX_PIXELS` is stricter than Pillow's own limit, and is an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, append=True)

ImageSource = str | PathLike[str] | Image.Image | NDArray[Any]


class ImageError(CbmzooError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot use the image {self.path}: {self.reason}"


class Geometry(NamedTuple):
    """An image's size once it is upright, and the EXIF orientation that makes it so."""

    height: int
    width: int
    orientation: int = 1

    @property
    def swaps_sides(self) -> bool:
        return self.orientation > 4


def decode(source: ImageSource, rule: Intensity = DEFAULT_RULE) -> Pixels:
    """The pixels of a file, a PIL image or an array, under a model's intensity rule."""
    if isinstance(source, str | PathLike):
        return decode_file(Path(source), read_bytes(Path(source)), rule)
    try:
        if isinstance(source, Image.Image):
            _check_size(source.height, source.width)
            return _pixels(source, None, rule)
        values = rasters.with_channels(np.asarray(source))
        _check_size(*values.shape[:2])
        return _pixels(values, None, rule)
    except (OSError, ValueError) as error:
        raise CbmzooError(f"Cannot use the image: {error}") from None


def upright_geometry(source: ImageSource) -> Geometry | None:
    """An image's upright size and orientation, from its header. None if it cannot be read."""
    if isinstance(source, Image.Image):
        frame = Geometry(source.height, source.width, exif_orientation(source))
        # Pillow gives the upright size of a TIFF file, and the stored size of any other.
        is_swapped = frame.swaps_sides and source.format != "TIFF"
        return Geometry(source.width, source.height, frame.orientation) if is_swapped else frame
    if not isinstance(source, str | PathLike):
        return Geometry(*np.shape(source)[:2]) if np.ndim(source) > 1 else None
    with suppress(CbmzooError), as_image_errors(path := Path(source)):
        header = open_header(BytesIO(content := read_bytes(path)))
        if not isinstance(header, Image.Image):
            return Geometry(header.Rows, header.Columns)
        # Pillow decodes a whole PNG to look for its tags.
        if header.format == "PNG" and not any(tag in content for tag in _PNG_TAGS):
            return Geometry(header.height, header.width)
        return upright_geometry(header)
    return None


def exif_orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in ROTATIONS else 1


def extremes_of(source: ImageSource) -> Ranges:
    """An image's `Picture.extremes`. Empty if it cannot be read, which `decode` then reports."""
    with suppress(CbmzooError), as_image_errors(Path()):
        if not isinstance(source, str | PathLike):
            opened = source if isinstance(source, Image.Image) else np.asarray(source)
            return _picture(opened, None).extremes
        header = open_header(BytesIO(content := read_bytes(Path(source))))
        reader = rasters if isinstance(header, Image.Image) else dicom
        return _picture(header, content).extremes if reader.may_lack_depth(header) else {}
    return {}


def looks_like_an_image(path: Path) -> bool:
    """Judges a file by its suffix, or by its first bytes, since DICOM files often have none."""
    suffix = path.suffix.lower()
    if suffix[1:] in EXTENSIONS or suffix in _OTHER_IMAGES or suffix in SLIDE_SUFFIXES:
        return True
    with suppress(OSError), path.open("rb") as file:
        start = file.read(132)
        is_dicom = path.name != "DICOMDIR" and start[128:] == b"DICM"
        return is_dicom or (not suffix and start.startswith((b"\x89PNG", b"\xff\xd8\xff")))
    return False


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > _LARGE_FILE_BYTES:
                # A whole slide is refused by its header, without reading gigabytes first.
                with as_image_errors(path):
                    open_header(file)
                file.seek(0)
            return file.read()
    except OSError as error:
        raise ImageError(path, f"it cannot be opened ({error.strerror}).") from None


def decode_file(path: Path, content: bytes, rule: Intensity) -> Pixels:
    """Decodes a file's `content`. `path` only names it in errors."""
    with as_image_errors(path):
        return _pixels(open_header(BytesIO(content)), content, rule)


def read_picture(content: bytes) -> Picture:
    """The values that a file stores, before any intensity rule. Call it inside `explained`."""
    return _picture(open_header(BytesIO(content)), content)


def _pixels(opened: Any, content: bytes | None, rule: Intensity) -> Pixels:
    if rule.decoder == 1:
        return format_1_pixels.decode(opened)
    return rule.to_pixels(_picture(opened, content))


def _picture(opened: Any, content: bytes | None) -> Picture:
    if isinstance(opened, Image.Image):
        return rasters.from_pillow(opened, content)
    if isinstance(opened, np.ndarray):
        return rasters.from_array(opened)
    return dicom.read_picture(opened)


def open_header(file: IO[bytes]) -> Any:
    """Reads the header alone: a PIL image or a DICOM dataset, within the limits."""
    if dicom.is_dicom(file):
        header = dicom.read_header(file)
        _check_size(header.Rows, header.Columns)
        return header
    image = Image.open(file, formats=FORMATS)
    _check_size(image.height, image.width)
    # A later, smaller page is a thumbnail, and a phone's JPEG may hold a depth map.
    if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
        size = image.size
        image.seek(1)
        if image.size == size:
            raise ValueError(f"it has several frames. {CLIPS}")
        image.seek(0)
    return image


@contextmanager
def as_image_errors(path: Path) -> Iterator[None]:
    """Turns any failure to decode into an `ImageError` that names the file."""
    try:
        yield
    except CbmzooError:
        raise
    except Exception as error:  # The decoders raise whatever their parsers meet.
        if isinstance(error, Image.DecompressionBombError):
            reason = _TOO_LARGE
        elif isinstance(error, UnidentifiedImageError):
            reason = "it is not an image in a known format. Export it as PNG, JPEG or TIFF."
        elif isinstance(error, ValueError):
            reason = str(error)
        else:
            reason = f"it is damaged ({error}). Copy or export it again."
        raise ImageError(path, unsupported_reason(path) or reason) from None


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
