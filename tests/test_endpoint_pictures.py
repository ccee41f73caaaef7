"""Arrays in, figures out, and what the pages show of the endpoints."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from phantoms import CENTER_MM, as_surfaces, ramp_phantom, ramp_rows, raster

from oct_pipeline import SUBFIELDS, InputError, Localizer, Settings, measure, plot_bscan, plot_map, scan_from_array
from oct_pipeline.anatomy import RPE
from oct_pipeline.reports.color_scales import color_scale
from oct_pipeline.reports.device_agreement import device_agreement
from oct_pipeline.reports.map_pictures import overlay
from oct_pipeline.reports.scan_page import scan_page
from oct_pipeline.results.row import scan_row

SPOT_MM = np.array([1.5, -1.0])


@pytest.fixture(scope="module")
def eye():
    """A druse 1.5 mm nasal and 1 mm superior, under a white spot of the localizer."""
    geometry = raster(33, backwards=True)
    rows = ramp_rows(geometry)
    rows[RPE] = rows[RPE + 1] - 9
    rows[: RPE + 1] -= 15 * (np.linalg.norm(geometry.positions_mm() - CENTER_MM - SPOT_MM, axis=2) < 0.5)
    fundus = np.full((440, 440), 60, np.uint8)
    x, y = np.rint((CENTER_MM + SPOT_MM) / 0.02).astype(int)
    fundus[y - 10 : y + 10, x - 10 : x + 10] = 255
    scan = dataclasses.replace(ramp_phantom(geometry), localizer=Localizer(fundus, (0.02, 0.02)))
    return scan, as_surfaces(rows), measure(scan, as_surfaces(rows), Settings(center="scan"), accepted=True)


def test_a_map_lies_on_its_place_in_the_localizer_and_can_be_drawn_on_given_axes(eye, tmp_path):
    left, right = (figure := Figure()).subplots(1, 2)
    assert plot_map(eye[0], eye[2], "drusen_ped_height", ax=left) is plot_bscan(*eye[:2], ax=right) is figure
    fundus, colors = (np.asarray(image.get_array()) for image in left.images)
    for marked in (fundus > 200, (colors[..., 3] > 0) & (colors[..., :3].max(axis=2) > 0)):
        y, x = (np.argwhere(marked).mean(axis=0) + 0.5) / len(marked) * 6.6 - 3.3
        assert [x, y] == pytest.approx(SPOT_MM, abs=0.03)
    assert len(right.lines) == 7
    figure.savefig(tmp_path / "figure.png")
    with pytest.raises(InputError, match="choose from retina_thickness"):
        plot_map(eye[0], eye[2], "drusen")


def test_a_value_has_one_colour_whatever_else_the_map_holds():
    scale = color_scale("retina_thickness")
    thin, thick = (overlay(np.array([[300, other]]), scale).convert("RGBA").getpixel((0, 0)) for other in (200, 900))
    assert thin == thick


def test_a_page_leads_with_the_endpoints_in_words(eye):
    scan, _, measurement = eye
    page = scan_page(*eye, scan_row(scan, measurement, Settings(), scan_id="s1", source="a", segmenter="device"))
    lead = page[page.index('<div class="endpoints">') : page.index('<div class="pictures">')]
    assert f"detachment</span><strong>{measurement.features['drusen_ped_nl_6mm']:.1f} nL" in lead
    assert "Intraretinal fluid</span><strong>–" in lead
    assert '<image id="fundus"' in page
    assert 'id="drusen_ped_height"' in page
    assert "most drusen" in page


def test_bias_and_limits_of_agreement_are_bland_and_altman_s():
    names = [
        f"{whose}_thickness_{name}_mean" for whose in ("retina_on_device_grid", "device_retina") for name in SUBFIELDS
    ]
    table = pd.DataFrame(np.nan, range(4), names)
    table[names[0]] = [302, 304, 306, 500]
    assert device_agreement(table) is None
    table[names[9]] = [300, 300, 300, np.nan]
    found = device_agreement(table)
    assert (found.scans, found.bias, *found.limits) == pytest.approx((3, 4, 4 - 1.96 * 2, 4 + 1.96 * 2))
    assert sorted(found.points) == [(301, 2, True), (302, 4, True), (303, 6, True)]


def test_an_array_of_bytes_or_floats_gives_the_same_scan_and_is_left_alone():
    grey = ramp_phantom(raster(3)).grey
    details = {"spacing_um": (3.87, 52, 120), "eye": "OS", "direction": "horizontal-superior-first"}
    for array in (grey, grey / 255, grey.astype(np.float32), grey.astype(int)):
        scan = scan_from_array(array, **details)
        assert np.array_equal(scan.grey, grey)
        assert not np.shares_memory(scan.grey, array)
    assert (scan.eye, scan.geometry.direction) == ("OS", "horizontal-superior-first")
    assert scan.geometry.bscan_um == pytest.approx(120)


@pytest.mark.parametrize(
    ("array", "spacing_um", "message"),
    [
        (np.zeros((64, 64, 3)), (3.87, 11), "colour channels"),
        (np.full((64, 64), 4000), (3.87, 11), "from 0 to 255"),
        (np.full((64, 64), np.nan), (3.87, 11), "no NaN"),
        (np.zeros((64, 64)), (0.00387, 0.011), "microns"),
        (np.zeros((3, 64, 64)), (3.87, 11, 120), "a direction"),
    ],
)
def test_an_array_that_needs_a_guess_is_refused(array, spacing_um, message):
    with pytest.raises(InputError, match=message):
        scan_from_array(array, spacing_um=spacing_um, eye="OD")
