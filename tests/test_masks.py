"""A table settles once which of its masks' values are the lesion, and whether boxes are pixels."""

from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

import cbmzoo
from cbmzoo import Box, CbmzooError
from cbmzoo.data.image.decoding import upright_geometry
from cbmzoo.data.image.mask_convention import MaskConvention
from cbmzoo.data.image.regions import MaskFile, region_marks, region_png
from cbmzoo.data.sources.source import locate
from cohort import table
from conftest import write_rows

SHAPE = (32, 48)


def disc(x, y, radius):
    down, across = np.mgrid[: SHAPE[0], : SHAPE[1]]
    return (across - x) ** 2 + (down - y) ** 2 <= radius**2


LESION, OTHER, CLOSE_UP = disc(11, 16, 7), disc(37, 16, 7), disc(24, 16, 26.5)
NOTCHED = ~disc(24, 0, 6)


def picture(values, dtype="u1"):
    return Image.fromarray(np.asarray(values).astype(dtype))


def tagged(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def noise(name, seed=0, shape=SHAPE, **options):
    picture(np.random.default_rng(seed).integers(60, 120, shape)).save(name, **options)
    return name


def masked_table(masks, name="t"):
    rows = []
    for n, mask in enumerate(masks):
        image = mask if isinstance(mask, Image.Image) else picture(mask)
        image.save(file := f"{name}-mask{n}.{'tif' if image.mode in 'IF' else 'png'}")
        rows.append({"file": noise(f"{name}{n}.png", n), "mask": file, "dx": n % 2, "shape": n % 3})
    return table(rows, f"{name}.csv", mask="mask")


def last_marks(masks):
    cases = locate(masked_table(masks)).cases()
    return region_marks(cases.inputs.views[-1][0].region, SHAPE)


def rgba(marks, inside, outside):
    return np.where(marks[..., None], inside, outside)


def white_on_black(alpha_of_one_pixel):
    values = rgba(LESION, [255] * 4, [0, 0, 0, 255])
    values[16, 37, 3] = alpha_of_one_pixel
    return values


def with_palette(indices):
    image = picture(indices)
    image.putpalette([0, 0, 0, 128, 0, 0, *[0] * 759, 224, 224, 192])
    return image


VOID, TWO_LABELS = LESION + 255 * OTHER, LESION + 2 * OTHER
TWO_COLOURS = rgba(LESION, [128, 0, 0], 0) + rgba(OTHER, [0, 128, 0], 0)
YELLOW, PURPLE = [253, 231, 36], [68, 1, 84]


@pytest.mark.parametrize(
    ("usual", "last", "expected"),
    [
        (LESION, CLOSE_UP, CLOSE_UP),
        (LESION, ~LESION, ~LESION),
        (255 * LESION, 255 * NOTCHED, NOTCHED),
        (255 * ~LESION, 255 * ~CLOSE_UP, CLOSE_UP),
        (255 * ~LESION, 255 * LESION, LESION),
        (255 * LESION, 255 * ~LESION, LESION),
        (rgba(LESION, YELLOW, PURPLE), rgba(CLOSE_UP, YELLOW, PURPLE), CLOSE_UP),
        (LESION, white_on_black(254), LESION),
        (LESION, white_on_black(0), LESION),
        (LESION, picture(np.where(LESION, 1, np.nan), "f4"), LESION),
        (LESION, picture(255 * LESION).filter(ImageFilter.GaussianBlur(0.4)), LESION),
        (VOID, VOID, LESION),
        (VOID, 255 * OTHER, OTHER),
        (with_palette(VOID), with_palette(VOID), LESION),
        (picture(LESION * 1 - OTHER, "i4"), picture(LESION * 1 - OTHER, "i4"), LESION),
        (TWO_LABELS, TWO_LABELS + 3 * disc(24, 4, 2), LESION | OTHER | disc(24, 4, 2)),
        (TWO_COLOURS, TWO_COLOURS, LESION | OTHER),
        (255 - 127 * LESION - 255 * OTHER, 255 - 127 * LESION - 255 * OTHER, LESION | OTHER),
    ],
)
def test_a_mask_is_read_by_its_tables_convention(usual, last, expected):
    np.testing.assert_array_equal(last_marks([usual] * 4 + [last]), expected)


@pytest.mark.parametrize(
    ("usual", "last", "values"),
    [
        (LESION, VOID, "0, 1 and 255"),
        (255 * LESION, VOID, "0, 1 and 255"),
        (LESION, TWO_LABELS, "0, 1 and 2"),
        (TWO_LABELS, VOID, "0, 1 and 255"),
        (LESION, TWO_COLOURS, "0, #008000 and #800000"),
        (LESION + 200 * OTHER, LESION + 200 * OTHER, "0, 1 and 200"),
    ],
)
def test_a_mask_that_the_convention_does_not_explain_is_refused(usual, last, values):
    with pytest.raises(CbmzooError, match=f"row 6.*has the values {values},"):
        last_marks([usual] * 4 + [last])


def test_compression_adds_no_label_to_a_grey_mask():
    picture(100 * disc(24, 16, 15)).resize((192, 128), 0).save("grey.jpg", quality=60)
    marks = region_marks(MaskFile("grey.jpg", MaskConvention(lesion=(1,))), (128, 192))
    np.testing.assert_array_equal(marks[2::4, 2::4], disc(24, 16, 15))


def test_the_convention_is_reported_and_a_cached_mask_is_read_anew_in_another_table():
    report = cbmzoo.check_data(masked_table([VOID] * 4))
    assert (
        "In the masks, the background is 0 and the lesion is 1, with 255 ignored." in report.notes
    )
    assert cbmzoo.check_data(masked_table([LESION] * 4 + [VOID])).n == 4
    digests = [
        locate(masked_table([usual] * 4 + [255 * CLOSE_UP])).cases().inputs.identities[-1].regions
        for usual in (255 * LESION, 255 * ~LESION)
    ]
    assert digests[0] != digests[1]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_mask_must_be_known_to_turn_with_its_image(orientation):
    data = masked_table([LESION] * 4)
    noise("t3.png", 3, exif=tagged(orientation))
    with pytest.raises(CbmzooError, match=r"row 5.*EXIF rotation \(none\) than its image \(\w+"):
        locate(data).cases()
    picture(LESION).save("t-mask3.png", exif=tagged(orientation))
    upright = np.asarray(ImageOps.exif_transpose(Image.open("t-mask3.png"))) > 0
    written = region_png(upright, upright_geometry("t3.png"))
    np.testing.assert_array_equal(Image.open(BytesIO(written)), LESION)
    if orientation > 4:  # Its shape shows that this one was drawn on the upright image.
        picture(upright).save("t-mask3.png")
    region = locate(data).cases().inputs.views[-1][0].region
    np.testing.assert_array_equal(region_marks(region, upright.shape), upright)


def boxed_table(boxes, shape=(200, 300), more="", **options):
    rows = [
        {"file": noise(f"{n}.jpg", n, shape, **options), "dx": n % 2}
        | dict(zip("xywh", box, strict=True))
        for n, box in enumerate(boxes)
    ]
    write_rows("boxes.csv", rows)
    box = f'box = {{ left = "x", top = "y", width = "w", height = "h"{more} }}'
    Path("boxes.toml").write_text(f'table = "boxes.csv"\nimage = "file"\nlabel = "dx"\n{box}')
    return locate("boxes.toml")


@pytest.mark.parametrize("fraction", [0, 0.37])
def test_boxes_in_per_cent_stop_the_run_unless_they_are_said_to_be_pixels(fraction):
    boxes = [(20 + 12 * n + fraction, 60 - 9 * n, 20, 25) for n in range(4)]
    with pytest.raises(CbmzooError, match=r"per cent.*300x200.*in_pixels = true"):
        boxed_table(boxes).cases()
    first = boxed_table(boxes, more=", in_pixels = true").cases().inputs.views[0][0]
    assert first.region == pytest.approx(Box(20 + fraction, 60, 40 + fraction, 85))
    assert len(boxed_table([*boxes, (150, 90, 20, 25)]).cases()) == 5
    assert len(boxed_table(boxes, (128, 128)).cases()) == 4


def test_boxes_on_turned_images_must_be_known_to_be_upright():
    boxes = [(110, 120, 20, 25)] * 3
    with pytest.raises(CbmzooError, match=r"EXIF rotation \(by 90 degrees clockwise\)"):
        boxed_table(boxes, exif=tagged(6)).cases()
    assert len(boxed_table([*boxes, (110, 250, 20, 25)], exif=tagged(6)).cases()) == 4


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.nii.gz", "NIfTI volume"),
        ("a.nrrd", "NRRD volume"),
        ("a.MP4", "video"),
        ("a.svs", "slide"),
    ],
)
def test_a_volume_is_named_as_not_supported(name, message):
    Path(name).write_bytes(bytes(400))
    for column in ("file", "mask"):
        rows = [
            {"file": noise(f"{n}.png", n), "mask": "", "dx": n % 2, "shape": n} for n in range(4)
        ]
        rows[0][column] = name
        with pytest.raises(CbmzooError, match=rf"{message}\. .*not supported.*--embeddings"):
            locate(table(rows, mask="mask")).cases()
