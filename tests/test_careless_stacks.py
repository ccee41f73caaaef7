"""Plain images as people really collect them."""

import os
import shutil

import numpy as np
import pytest
from phantoms import write_xml
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from oct_pipeline import InputError, read_scans
from oct_pipeline.readers.discovery import discover

SAID = {"eye": "OD", "spacing_um": (3.87, 11.5, 100), "direction": "horizontal"}


@pytest.fixture
def bscan(healthy):
    return healthy[0].grey[12]


def write(folder, names):
    for number, name in enumerate(names, 1):
        Image.fromarray(np.full((40, 64), number, np.uint8)).save(folder / name, "PNG")


def read_one(tmp_path, image, name="1.png", **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(tmp_path / name, **options)
    return read_scans(tmp_path / name, **SAID)[0]


def codes(scan):
    return [warning.split()[0] for warning in scan.warnings]


NUMBERED = [f"b{number:03}.png" for number in range(1, 7)]


@pytest.mark.parametrize(
    "others",
    [
        ["b003 - Copy.png"],
        ["b003 (1).png"],
        ["Copy of b003.png"],
        ["b007 copy.png"],
        ["thickness map.png"],
        [name.replace(".", "_seg.") for name in NUMBERED],
        [f"{kind}_{name}" for kind in ("mask", "overlay") for name in NUMBERED],
    ],
    ids=lambda names: names[0],
)
def test_copies_and_overlays_among_the_bscans_are_refused_by_name(tmp_path, others):
    write(tmp_path, NUMBERED + others)
    with pytest.raises(InputError, match="is not named like") as refusal:
        read_scans(tmp_path, **SAID)
    assert any(name in str(refusal.value) for name in others)


@pytest.mark.parametrize(
    "name",
    ["b{n}_1030{t:02}.png", "10-30-{t:02}_{n:03}.png", "{n}_{hash}.png", "1030{falling}_{n}.png"],
)
def test_a_gap_is_found_whatever_else_the_names_hold(tmp_path, name):
    numbers = [1, 2, 3, 5, 6, 10]
    hashes = ["a8f", "3c", "77e1", "bb", "0d2x", "q"]
    write(tmp_path, [name.format(n=n, t=20 + i, hash=hashes[i], falling=90 - 7 * i) for i, n in enumerate(numbers)])
    (scan,) = read_scans(tmp_path, **SAID)
    assert scan.grey[:, 0, 0].tolist() == [1, 2, 3, 4, 5, 6]
    assert -np.diff(scan.geometry.starts_mm[:, 1]) == pytest.approx(0.1 * np.diff(numbers))
    assert scan.warnings == ("missing_bscans (no image numbered 4, 7, 8, 9)",)


@pytest.mark.parametrize("names", [["a.png", "b.png", "d.png"], ["10-30-58.png", "10-31-01.png", "10-31-09.png"]])
def test_names_without_a_counter_go_to_review(tmp_path, names):
    write(tmp_path, names)
    assert codes(read_scans(tmp_path, **SAID)[0]) == ["doubtful_order"]


def test_a_copy_renamed_into_the_series_goes_to_review(tmp_path):
    write(tmp_path, NUMBERED)
    shutil.copy(tmp_path / "b002.png", tmp_path / "b007.png")
    assert read_scans(tmp_path, **SAID)[0].warnings == ("repeated_bscans (B-scans 2 and 7 are the same image)",)


def test_a_volume_without_a_direction_goes_to_review_and_its_curve_is_assumed(tmp_path):
    write(tmp_path, NUMBERED)
    (scan,) = read_scans(tmp_path, **SAID | {"direction": None})
    assert (codes(scan), scan.grey_curve, scan.device) == (["assumed_geometry"], "assumed", "")
    assert read_scans(tmp_path, **SAID)[0].warnings == ()


@pytest.mark.parametrize(
    ("names", "spacing_um"),
    [
        (["anna.png", "ben.png"], (3.87, 11.5)),
        (["CNV-1030.png", "CNV-72.png", "CNV-4567.png"], (3.87, 11.5, 100)),
        (["CNV-1-1.png", "DME-2-1.png", "DME-2-2.png", "DME-3-1.png"], (3.87, 11.5, 100)),
        (["1.png", "2.png"], None),
    ],
)
def test_a_folder_of_separate_scans_is_told_the_way_out(tmp_path, names, spacing_um):
    write(tmp_path, names)
    with pytest.raises(InputError, match="--each-image"):
        read_scans(tmp_path, eye="OD", spacing_um=spacing_um)
    scans = read_scans(tmp_path, eye="OD", spacing_um=(3.87, 11.5), each_image=True)
    assert [(scan.geometry.pattern, scan.warnings) for scan in scans] == [("line", ())] * len(names)


def with_footer(grey, *, size=14, ground=0, ink=255):
    picture = Image.fromarray(np.pad(grey, [(0, 100), (0, 0)], constant_values=ground))
    ImageDraw.Draw(picture).text((10, 520), "Musterfrau, Erika, 18.05.1947\nOD", ink, ImageFont.load_default(size))
    return picture


@pytest.mark.parametrize("name", ["1.png", "1.jpg"])
@pytest.mark.parametrize(
    "style", [{"size": 11}, {"size": 28}, {"ground": 30, "ink": 220}, {"ground": 255, "ink": 0}], ids=str
)
def test_a_name_under_the_bscan_is_erased(tmp_path, bscan, name, style):
    scan = read_one(tmp_path, with_footer(bscan, **style), name, quality=90)
    assert scan.grey[0, 500:].max() < 60
    assert scan.grey[0, :490] == pytest.approx(bscan[:490], abs=0 if name == "1.png" else 30)


@pytest.mark.parametrize("brightness", [60, 150])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_picture_with_the_fundus_beside_the_bscan_is_refused(tmp_path, bscan, brightness, mirrored):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 150, (496, 496)), 3)
    both = np.hstack([(brightness + texture).clip(0, 255).astype(np.uint8), bscan])
    with pytest.raises(InputError, match="fundus beside the B-scan"):
        read_one(tmp_path, with_footer(both[:, ::-1] if mirrored else both))


def test_real_pictures_with_a_panel_are_refused_and_real_bscans_are_left_alone(tmp_path, data):
    for scan in read_scans(data / "exports/xml"):
        panel = np.array(Image.fromarray(scan.localizer.grey).resize((496, 496)))
        with pytest.raises(InputError, match="fundus beside the B-scan"):
            read_one(tmp_path, with_footer(np.hstack([panel, scan.grey[24]])))
        np.testing.assert_array_equal(read_one(tmp_path, scan.grey[24]).grey[0], scan.grey[24])


def test_colour_is_refused_but_grey_saved_as_colour_is_not(tmp_path, bscan):
    picture = Image.fromarray(bscan).convert("RGB")
    np.testing.assert_array_equal(read_one(tmp_path, picture).grey[0], bscan)
    ImageDraw.Draw(picture).line([(0, 250), (511, 260)], "red")
    false_colour = Image.fromarray(bscan).convert("P")
    false_colour.putpalette([value for grey in range(256) for value in (grey, 255 - abs(255 - 2 * grey), 0)])
    for image, name in ((picture, "1.png"), (picture, "1.jpg"), (false_colour, "1.png")):
        with pytest.raises(InputError, match="has colour"):
            read_one(tmp_path, image, name)


@pytest.mark.parametrize("name", ["1.jpg", "1.png", "1.tif"])
@pytest.mark.parametrize(("tag", "store"), [(2, np.fliplr), (6, np.rot90)])
def test_an_exif_orientation_is_honoured(tmp_path, bscan, name, tag, store):
    exif = Image.Exif()
    exif[0x0112] = tag
    scan = read_one(tmp_path, store(bscan).copy(), name, exif=exif)
    assert np.abs(scan.grey[0].astype(int) - bscan).mean() < 6
    assert scan.lossy == (name == "1.jpg")


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((384, 372), ["doubtful_scale"]),
        ((461, 446), ["doubtful_scale"]),
        ((1521, 496), ["doubtful_scale"]),
        ((512, 496), []),
    ],
)
def test_sizes_that_only_resizing_gives_go_to_review(tmp_path, bscan, size, expected):
    assert codes(read_one(tmp_path, Image.fromarray(bscan).resize(size))) == expected


@pytest.mark.parametrize(("grey", "name"), [(10, "1.png"), (10, "1.jpg"), (128, "1.png")])
def test_even_padding_at_the_sides_is_masked(tmp_path, bscan, grey, name):
    scan = read_one(tmp_path, np.pad(bscan, [(0, 0), (64, 32)], constant_values=grey), name)
    assert np.flatnonzero(scan.valid[0].any(axis=0))[[0, -1]].tolist() == [64, 575]


def test_a_series_cut_out_of_an_xml_export_is_read_or_named(tmp_path, healthy):
    path = write_xml(tmp_path, healthy[0], "bmp")
    text = path.read_text()
    path.write_text(text[text.index("<Series>") : text.index("</Study>")])
    (scan,) = read_scans(tmp_path)
    assert (scan.eye, scan.geometry.scale_source, len(scan.grey)) == ("OS", "read", 25)
    for image in list(tmp_path.glob("*.bmp")):
        image.unlink()
    write(tmp_path, NUMBERED)
    with pytest.raises(InputError, match=r"export\.xml.*renamed"):
        read_scans(tmp_path)
    with pytest.warns(UserWarning, match=r"export\.xml"):
        assert len(read_scans(tmp_path, **SAID)[0].grey) == 6


@pytest.mark.skipif(os.name == "nt", reason="needs links and names of any bytes")
def test_whatever_may_hold_a_scan_is_listed(tmp_path):
    for name in ("a.zip", "b.vol.gz", "c.webp", "d.JP2", "notes.txt"):
        (tmp_path / name).write_bytes(b"content")
    (tmp_path / "gone").symlink_to(tmp_path / "no such disk")
    (tmp_path / "loop.vol").symlink_to("loop.vol")
    (tmp_path / os.fsdecode(b"M\xfcller.png")).write_bytes(b"damaged")
    write(tmp_path, ["z.png"])
    with pytest.warns(UserWarning, match="not read") as caught:
        assert len(read_scans(tmp_path, **SAID, each_image=True)) == 1
    reasons = ["unpack it", "unpack it", "save it as", "save it as", "leads nowhere", "leads nowhere", 'M?ller.png" is']
    assert [reason in str(warning.message) for reason, warning in zip(reasons, caught, strict=True)] == [True] * 7
    assert [source.kind for source in discover([tmp_path / "loop.vol"])] == ["broken_link"]
