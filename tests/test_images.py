import os
import sys

import numpy as np
import pydicom
import pytest
import torch
from PIL import Image

from cbmzoo import CbmzooError
from cbmzoo.data.image.decoding import decode
from cbmzoo.data.image.preprocessing import Preprocessing

RGB = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
GREY = RGB[..., 0]
PLAIN = {"mean": (0, 0, 0), "std": (1, 1, 1)}


def saved(image, name="image.png", **options):
    image.save(name, **options)
    return name


def unit(pixels):
    return pixels / 255 if pixels.dtype == np.uint8 else pixels


@pytest.mark.parametrize(("mode", "name"), [("RGB", "a.png"), ("RGBA", "a.png"), ("CMYK", "a.tif")])
def test_colour_modes(mode, name):
    np.testing.assert_array_equal(decode(saved(Image.fromarray(RGB).convert(mode), name)), RGB)


@pytest.mark.parametrize("mode", ["L", "LA", "P"])
def test_grey_and_palette_modes(mode):
    pixels = decode(saved(Image.fromarray(GREY).convert(mode)))
    np.testing.assert_array_equal(pixels, np.dstack([GREY] * 3))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_sixteen_bits_are_scaled_and_keep_their_precision(name):
    values = np.array([[0, 300, 301, 65535]], dtype=np.uint16)
    np.testing.assert_allclose(decode(saved(Image.fromarray(values), name))[..., 1], values / 65535)


def test_what_lies_under_transparent_pixels_is_not_seen():
    rgba = np.array([[[200, 100, 50, 0], [200, 100, 50, 255]]], dtype=np.uint8)
    for source in [saved(Image.fromarray(rgba)), rgba, rgba / 255]:
        np.testing.assert_allclose(
            unit(decode(source)) * 255, [[[0, 0, 0], [200, 100, 50]]], rtol=1e-6
        )


def test_exif_rotation_applies_to_files_and_opened_images():
    exif = Image.Exif()
    exif[0x0112] = 6
    name = saved(Image.fromarray(RGB), exif=exif)
    with Image.open(name) as opened:
        for source in [name, opened]:
            np.testing.assert_array_equal(decode(source), np.rot90(RGB, -1))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (RGB.transpose(2, 0, 1), r"shape is \(3, 20, 30\)"),
        (RGB.astype(float), "between 0 and 1"),
        (np.full((4, 4), np.nan), "between 0 and 1"),
        (np.array([[-1000, 3000]]), "from -1000 to 3000"),
        (np.zeros((0, 5)), "shape is"),
    ],
)
def test_an_unclear_array_is_refused(array, message):
    with pytest.raises(CbmzooError, match=message):
        decode(array)


def test_a_bad_file_is_named_with_its_cause(tmp_path):
    whole = (tmp_path / saved(Image.fromarray(RGB), "whole.jpg")).read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[:-200])
    (tmp_path / "text.png").write_text("hello")
    saved(Image.new("1", (9000, 9000)), "slide.png")
    saved(Image.new("1", (20000, 20000)), "larger.png")
    for name, cause in [
        ("cut.jpg", "damaged"),
        ("text.png", "not an image"),
        ("gone.png", "No such file"),
        ("slide.png", "more than 64,000,000 pixels"),
        ("larger.png", "more than 64,000,000 pixels"),
    ]:
        with pytest.raises(CbmzooError, match=f"{name}.*{cause}"):
            decode(name)


def test_resizing_keeps_the_whole_image_and_its_proportions():
    image = Preprocessing(size=10, **PLAIN).apply(np.full((40, 100, 3), 255, np.uint8))
    expected = torch.zeros(3, 10, 10)
    expected[:, 3:7] = 1
    torch.testing.assert_close(image, expected)


def test_cropping_and_native_size_never_rescale():
    pixels = np.tile(RGB, (5, 4, 1))
    whole = torch.tensor(pixels).permute(2, 0, 1) / 255
    assert torch.equal(Preprocessing(fit="native", **PLAIN).apply(pixels), whole)
    cropped = Preprocessing(fit="crop", size=10, pad=500, **PLAIN).apply(pixels)
    assert torch.equal(cropped, whole[:, 45:55, 55:65])


@pytest.mark.parametrize(("augment", "views"), [("none", 1), ("flip", 2), ("dihedral", 8)])
def test_augmentation_only_mirrors_and_turns(augment, views):
    steps, rng = Preprocessing(fit="native", augment=augment), np.random.default_rng(0)
    images = [steps.apply(RGB, rng) for _ in range(60)]
    assert len({image.numpy().tobytes() for image in images}) == views
    assert len({image.flatten().sort().values.numpy().tobytes() for image in images}) == 1


def dicom(name, values, kind="MONOCHROME2", bits=None, **elements):
    file = pydicom.Dataset()
    file.set_pixel_data(values, kind, bits or 8 * values.itemsize)
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    for keyword, value in elements.items():
        setattr(file, keyword, value)
    file.save_as(name, enforce_file_format=True)
    return name


def test_dicom_is_shown_as_a_viewer_shows_it():
    np.testing.assert_array_equal(decode(dicom("grey", GREY))[..., 0], GREY)
    np.testing.assert_array_equal(decode(dicom("a.dcm", GREY, "MONOCHROME1"))[..., 0], 255 - GREY)
    np.testing.assert_array_equal(decode(dicom("a.dcm", RGB, "RGB")), RGB)
    stored = np.array([[0, 974, 1024, 1074, 4095]], dtype=np.uint16)
    np.testing.assert_allclose(decode(dicom("a.dcm", stored, bits=12))[..., 0], stored / 4095)
    window = {"RescaleIntercept": -1024, "RescaleSlope": 1, "WindowCenter": 0, "WindowWidth": 200}
    shown = decode(dicom("a.dcm", stored, bits=12, **window))[..., 0]
    np.testing.assert_allclose(shown, [[0, 0.25, 0.5, 0.75, 1]], atol=0.01)


def test_several_frames_are_refused_but_a_thumbnail_is_not():
    frames = [Image.fromarray(RGB), Image.fromarray(RGB[::-1])]
    stack = saved(frames[0], "stack.tif", save_all=True, append_images=frames[1:])
    for name in [stack, dicom("loop.dcm", np.stack([GREY] * 3))]:
        with pytest.raises(CbmzooError, match="frames"):
            decode(name)
    thumbnail = [frames[1].resize((6, 4))]
    name = saved(frames[0], "a.tif", save_all=True, append_images=thumbnail)
    np.testing.assert_array_equal(decode(name), RGB)


def test_dicom_without_its_extra_says_what_to_install(monkeypatch):
    name = dicom("a.dcm", GREY)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(CbmzooError, match=r"pip install '.\[dicom\]'"):
        decode(name)


def test_a_whole_slide_is_refused_by_its_header(tmp_path):
    saved(Image.new("1", (9000, 9000)), "slide.tif", compression="group4")
    os.truncate("slide.tif", 2**40)  # A sparse file: reading it would exhaust any memory.
    with pytest.raises(CbmzooError, match="whole slide needs tiling"):
        decode("slide.tif")


def test_trimming_cuts_every_edge_and_views_are_distinct_turns():
    image = Preprocessing(fit="crop", size=10, trim=5, **PLAIN).apply(RGB[:, :20])
    assert torch.equal(image, torch.tensor(RGB[5:15, 5:15]).permute(2, 0, 1) / 255)
    steps = Preprocessing(fit="crop", size=10, views=8)
    views = steps.turned(steps.apply(RGB))
    assert len({view.numpy().tobytes() for view in views}) == 8
