"""One picture gives the same pixels, however deep, signed or profiled its file is."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image, ImageCms

import cbmzoo
from cbmzoo import CbmzooError
from cbmzoo.data.image.decoding import decode
from cbmzoo.data.image.intensity import Intensity
from cbmzoo.data.inputs import View
from cbmzoo.model.storage import save_folder
from cbmzoo.reports.figures.case import case_picture
from cohort import cases_of, table, train
from test_images import GREY, RGB, dicom, saved, unit

SAVED = Path(__file__).parent / "saved"


def shown(source, **rule):
    return unit(decode(source, Intensity(**rule)))[..., 0]


def deep(values, bits):
    return np.round(values / 255 * (2**bits - 1)).astype(np.uint16)


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def lut(count, first, bits, data):
    table = item(LUTDescriptor=[count, first, bits])
    table["LUTDescriptor"].VR = "US"
    table.add_new("LUTData", "OW" if isinstance(data, bytes) else "US", data)
    return [table]


def png_of_16_bits(values, colour_type):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, colour_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = chunk(b"IHDR", head) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    Path("wide.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    return "wide.png"


def tiff_of_16_bit_colour(values, planar=1):
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 1, 262: 2, 273: 8, 277: 3, 279: values.nbytes}
    tags[284] = planar
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    head = b"II*\0" + struct.pack("<I", 8 + values.nbytes)
    Path("wide.tif").write_bytes(head + values.tobytes() + b"\x09\0" + entries + bytes(4))
    return "wide.tif"


WAYS = {
    "PNG": lambda v, bits: saved(Image.fromarray(v)),
    "TIFF": lambda v, bits: saved(Image.fromarray(v), "a.tif"),
    "WhiteIsZero TIFF": lambda v, bits: saved(
        Image.fromarray(2**bits - 1 - v), "a.tif", tiffinfo={262: 0}
    ),
    "array": lambda v, bits: v,
    "colour PNG": lambda v, bits: png_of_16_bits(np.dstack([v] * 3), 2),
    "PNG with alpha": lambda v, bits: png_of_16_bits(np.dstack([v, v * 0 + 65535]), 4),
    "colour TIFF": lambda v, bits: tiff_of_16_bit_colour(np.dstack([v] * 3)),
    "DICOM": lambda v, bits: dicom("a.dcm", v, bits=bits),
    "DICOM that claims 16 bits": lambda v, bits: dicom("a.dcm", v),
    "signed DICOM": lambda v, bits: dicom("a.dcm", (v - 2.0 ** (bits - 1)).astype("i2"), bits=bits),
    "signed DICOM that claims 16 bits": lambda v, bits: dicom(
        "a.dcm", (v - 2.0 ** (bits - 1)).astype("i2")
    ),
    "MONOCHROME1": lambda v, bits: dicom("a.dcm", 2**bits - 1 - v, "MONOCHROME1", bits),
    "inverse": lambda v, bits: dicom("a.dcm", 2**bits - 1 - v, PresentationLUTShape="INVERSE"),
}


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("way", WAYS)
def test_one_picture_at_any_depth(way, bits):
    source = WAYS[way](deep(GREY, bits), bits)
    np.testing.assert_allclose(shown(source), GREY / 255, atol=6e-4)
    np.testing.assert_array_equal(
        np.asarray(case_picture([View(source)], 99, Intensity()))[..., 0], GREY
    )


def test_no_picture_is_scaled_to_its_own_extremes():
    dark = GREY // 16
    np.testing.assert_array_equal(decode(saved(Image.fromarray(dark)))[..., 0], dark)
    np.testing.assert_array_equal(decode(dicom("a.dcm", dark))[..., 0], dark)
    values = deep(dark, 12)
    np.testing.assert_allclose(shown(dicom("a.dcm", values, bits=12)), values / 4095, atol=1e-6)
    np.testing.assert_allclose(shown(values), values / 1023, atol=1e-6)
    np.testing.assert_allclose(shown(values, bits=12), values / 4095, atol=1e-6)
    np.testing.assert_allclose(shown(dicom("a.dcm", values, bits=12), bits=14), values / 4095, 1e-6)


def test_signed_images_are_centred_only_if_their_dataset_has_negative_values():
    for bits, header in [(13, {}), (16, {"RescaleSlope": 0.0003, "RescaleIntercept": 0})]:
        name = dicom("a.dcm", deep(GREY, bits - 1).astype("i2"), bits=bits, **header)
        np.testing.assert_allclose(shown(name), GREY / 255, atol=6e-4)
        np.testing.assert_allclose(shown(name, ranges={"sign": (-1, 1)}), GREY / 510 + 0.5, 1e-3)


def test_ct_is_shown_in_hounsfield_units_whether_signed_or_not():
    units = np.array([[-1000, -800, -500, 40]], np.int16)
    unsigned = {"RescaleIntercept": -1024, "RescaleSlope": 1, "bits": 12}
    for values, header in [(units, {}), ((units + 1024).astype(np.uint16), unsigned)]:
        lung = dicom("a.dcm", values, WindowCenter=[-600, 40], WindowWidth=[1500, 400], **header)
        np.testing.assert_allclose(shown(lung), (units + 600.5) / 1499 + 0.5, atol=1e-6)
        np.testing.assert_allclose(shown(lung, window=(40, 400)), [[0, 0, 0, 0.5]], atol=0.002)
        plain = dicom("a.dcm", values, Modality="CT", **header)
        np.testing.assert_allclose(shown(plain), (units + 1024) / 4095, atol=1e-6)
    np.testing.assert_array_equal(shown(GREY, window=(40, 400)), GREY / 255)


STORED = np.array([[0, 250, 500, 1000]], np.uint16)
WINDOW = {"WindowCenter": 500, "WindowWidth": 1000}


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (WINDOW | {"VOILUTFunction": "LINEAR_EXACT"}, [0, 0.25, 0.5, 1]),
        (WINDOW | {"VOILUTFunction": "SIGMOID"}, 1 / (1 + np.exp([2, 1, 0, -2]))),
        (WINDOW | {"RescaleSlope": None, "RescaleIntercept": None}, [0, 0.25, 0.5, 1]),
        ({"WindowCenter": None, "WindowWidth": None, "bits": 12}, STORED[0] / 4095),
        (
            {"SharedFunctionalGroupsSequence": [item(FrameVOILUTSequence=[item(**WINDOW)])]},
            [0, 0.25, 0.5, 1],
        ),
        (
            {
                "PerFrameFunctionalGroupsSequence": [
                    item(PixelValueTransformationSequence=[item(RescaleSlope=2)])
                ],
                **WINDOW,
            },
            [0, 0.5, 1, 1],
        ),
        ({"VOILUTSequence": lut(1024, 0, 8, [n // 4 for n in range(1024)])}, STORED[0] // 4 / 255),
        ({"VOILUTSequence": lut(256, 250, 8, bytes(range(256)))}, [0, 0, 250 / 255, 1]),
        ({"VOILUTSequence": lut(512, 0, 9, list(range(512)))}, STORED[0].clip(max=511) / 511),
        ({"ModalityLUTSequence": lut(2, 250, 12, [0, 4095])}, [0, 0, 1, 1]),
    ],
    ids=range(10),
)
def test_windows_and_tables_follow_the_standard(header, expected):
    np.testing.assert_allclose(shown(dicom("a.dcm", STORED, **header))[0], expected, atol=1e-3)


def test_float_dicom_and_dicom_without_a_preamble():
    file = pydicom.dcmread(dicom("a.dcm", STORED, bits=12))
    file.preamble, file.file_meta = None, pydicom.FileMetaDataset()
    file.save_as("bare.dcm", implicit_vr=False, little_endian=True)
    np.testing.assert_array_equal(shown("bare.dcm"), shown("a.dcm"))
    file = pydicom.dcmread("a.dcm")
    del file.PixelData, file.BitsStored, file.HighBit, file.PixelRepresentation
    file.BitsAllocated, file.FloatPixelData = 32, (STORED / np.float32(1000)).tobytes()
    file.save_as("float.dcm")
    np.testing.assert_allclose(shown("float.dcm"), STORED / 1000, atol=1e-6)


def test_any_failure_names_the_file_and_can_be_skipped():
    short = dicom("short.dcm", STORED, VOILUTSequence=lut(4096, 0, 16, bytes(10)))
    file = pydicom.dcmread(dicom("palette.dcm", GREY, "PALETTE COLOR"))
    file.save_as("palette.dcm")
    names = [short, "palette.dcm", saved(Image.fromarray(RGB), "icc.png", icc_profile=b"?" * 200)]
    for name in names:
        with pytest.raises(CbmzooError, match=f"Cannot use the image {name}"):
            decode(name)
    rows = [{"file": n, "dx": "a", "shape": "b"} for n in [*names, saved(Image.fromarray(RGB))]]
    assert len(cases_of(rows, skip_unusable=True).remarks.unusable) == 3


def test_deep_colour_that_pillow_would_misread_is_refused():
    Path("a.ppm").write_bytes(b"P6 30 20 65535\n" + deep(RGB, 12).astype(">u2").tobytes())
    for name in ["a.ppm", tiff_of_16_bit_colour(deep(RGB, 12), planar=2)]:
        with pytest.raises(CbmzooError, match=f"{name}.*Export it as PNG"):
            decode(name)
    for name in ["b.ppm", "b.jp2"]:
        np.testing.assert_array_equal(decode(saved(Image.fromarray(RGB), name)), RGB)


def test_an_icc_profile_is_honoured():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    np.testing.assert_array_equal(decode(saved(Image.fromarray(RGB), icc_profile=srgb)), RGB)
    # With the names of two primaries exchanged, the file's first channel is blue.
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    name = saved(Image.fromarray(RGB[..., ::-1]), icc_profile=swapped)
    np.testing.assert_allclose(decode(name).astype(int), RGB, atol=1)


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
def test_a_drawing_stays_visible_on_a_transparent_background(ink, paper):
    drawing = np.full((20, 20, 4), ink, np.uint8)
    drawing[..., 3] = 255 * np.eye(20)
    expected = np.where(np.eye(20), ink, paper)
    for source in [saved(Image.fromarray(drawing)), drawing, drawing / 255, deep(drawing, 16)]:
        np.testing.assert_allclose(shown(source) * 255, expected, atol=0.01)


def test_training_fits_one_depth_to_the_whole_dataset_and_the_model_keeps_it():
    pictures = [np.roll(GREY, n) // [8, 1][n % 2] for n in range(40)]
    rows = [
        {"file": saved(Image.fromarray(deep(p, 12)), f"{n}.png"), "dx": n % 2, "shape": n % 3}
        for n, p in enumerate(pictures)
    ]
    run = train(table(rows), epochs=5)
    model = cbmzoo.load(run.folder)
    assert model.config.image.ranges == {"unsigned": (0, 4095)}

    def gap(model, source, picture):
        first, second = model.predict([source, picture])
        return abs(first.probabilities["0"] - second.probabilities["0"])

    assert gap(model, "0.png", pictures[0]) < 0.002
    assert gap(model, dicom("a.dcm", deep(pictures[1], 10).astype("i2")), pictures[1]) < 0.002
    assert gap(model, deep(pictures[1], 16), pictures[1]) < 0.002
    assert gap(model, deep(pictures[0], 14), pictures[0]) > 0.02
    assert gap(cbmzoo.load(run.folder, bits=14), deep(pictures[0], 14), pictures[0]) < 0.002


def sources_that_format_1_read_otherwise():
    drawing = np.dstack([GREY * 0] * 3 + [GREY // 4])
    lung = {"RescaleIntercept": -1024, "RescaleSlope": 1, "WindowCenter": -600, "WindowWidth": 1500}
    return [
        saved(Image.fromarray(deep(GREY, 12)), "twelve.png"),
        deep(GREY, 10),
        png_of_16_bits(deep(RGB, 14), 2),
        saved(Image.fromarray(drawing), "drawing.png"),
        dicom("lung.dcm", deep(GREY, 10), bits=12, **lung),
        dicom("signed.dcm", deep(GREY, 12).astype("i2")),
    ]


def test_a_model_of_format_1_keeps_the_rule_that_it_was_trained_with():
    model = cbmzoo.load(SAVED / "1" / "timm", device="cpu")
    save_folder(model, Path())
    expected = json.loads((SAVED / "1" / "timm" / "deep.json").read_text())
    for opened in (model, cbmzoo.load(Path(), device="cpu")):
        features = [
            opened.encode(one).values[0, 0, :4].tolist()
            for one in sources_that_format_1_read_otherwise()
        ]
        np.testing.assert_allclose(features, expected, atol=1e-5)
