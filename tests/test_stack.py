import numpy as np
import pytest
from PIL import Image

from oct_pipeline import InputError, read_scans

SAID = {"eye": "OD", "spacing_um": (3.9, 11.5, 100), "direction": "horizontal"}


def write(folder, names, shape=(40, 64)):
    for number, name in enumerate(names, 1):
        Image.fromarray(np.full(shape, number, np.uint8)).save(folder / name)


def test_numbers_sort_as_numbers_and_the_first_is_inferior(tmp_path):
    write(tmp_path, [f"scan{number}.PNG" for number in range(1, 13)])
    write(tmp_path, ["overview.png"], (80, 80))
    (tmp_path / "Thumbs.db").touch()
    (tmp_path / "._scan1.png").touch()
    (scan,) = read_scans(tmp_path, **SAID)
    assert scan.grey[:, 0, 0].tolist() == list(range(1, 13))
    assert np.diff(scan.geometry.starts_mm[:, 1]) == pytest.approx(-0.1)
    assert (scan.geometry.direction, scan.geometry.scale_source) == ("horizontal-inferior-first", "supplied")


@pytest.mark.parametrize("direction", ["horizontal-superior-first", "vertical-left-first", "vertical-right-first"])
def test_the_direction_is_recorded(tmp_path, direction):
    write(tmp_path, ["1.png", "2.png"])
    assert read_scans(tmp_path, **SAID | {"direction": direction})[0].geometry.direction == direction


def test_one_image_is_a_line_scan(tmp_path):
    write(tmp_path, ["ABCDEF12.tif"], (64, 64))
    assert read_scans(tmp_path, eye="left", spacing_um=(3.9, 11.5, 0))[0].grey.shape == (1, 64, 64)


def test_a_skipped_number_leaves_a_flagged_gap(tmp_path):
    write(tmp_path, ["b1.png", "b2.png", "b4.png", "b5.png"])
    (scan,) = read_scans(tmp_path, **SAID)
    assert np.diff(scan.geometry.starts_mm[:, 1]) == pytest.approx([-0.1, -0.2, -0.1])
    assert scan.warnings == ("missing_bscans (no image numbered 3)",)


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        (["1.png"], {"eye": "OD"}, "no eye or scale"),
        (["1.png"], {"spacing_um": (3.9, 11.5, 100)}, "no eye or scale"),
        (["1.png"], SAID | {"spacing_um": (0.0039, 0.0115, 0.1)}, "in microns"),
        (["1.png", "2.png"], SAID | {"spacing_um": (3.9, 11.5, 0.12)}, "check its unit"),
        (["1.png", "2.png"], SAID | {"direction": "vertical"}, "where a vertical volume begins"),
        (["90709B70.tif", "907A3860.tif"], SAID, "hexadecimal"),
        (["1.png", "1.tif", "2.png"], SAID, "same place"),
    ],
)
def test_nothing_is_guessed(tmp_path, names, options, cause):
    write(tmp_path, names)
    with pytest.raises(InputError, match=cause):
        read_scans(tmp_path, **options)


def test_mixed_sizes_and_16_bit_images_are_refused(tmp_path):
    write(tmp_path, ["1.png", "2.png"])
    write(tmp_path, ["3.png"], (40, 80))
    with pytest.raises(InputError, match=r'3\.png" is 80 x 40'):
        read_scans(tmp_path, **SAID)
    Image.fromarray(np.full((40, 64), 999, np.uint16)).save(tmp_path / "3.png")
    with pytest.raises(InputError, match="more than 8 bits"):
        read_scans(tmp_path, **SAID)


def test_a_saturated_band_that_runs_into_a_wedge_at_the_side_is_kept(tmp_path):
    image = np.full((100, 200), 60, np.uint8)
    wedge = np.arange(200) < 12 - np.arange(100)[:, None] / 10
    image[wedge] = image[60:68] = 255
    Image.fromarray(image).save(tmp_path / "1.png")
    (scan,) = read_scans(tmp_path, **SAID)
    assert not scan.valid[0, wedge].any()
    assert (scan.grey[0, 60:68, 14:] == 255).all()


def test_a_white_wedge_is_padding_but_a_bright_band_is_not(tmp_path):
    image = np.full((100, 200), 60, np.uint8)
    wedge = np.arange(100)[:, None] < 20 - np.arange(200) / 8
    image[wedge] = image[60:66] = 255
    Image.fromarray(image).save(tmp_path / "1.png")
    (scan,) = read_scans(tmp_path, **SAID)
    assert not scan.valid[0, wedge].any()
    assert not scan.grey[0, wedge].any()
    assert scan.valid[0, 25:].all()
