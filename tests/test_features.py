"""The grid and the choroid points against closed forms."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import AXIAL_UM, CENTER_MM, RAMPS, anatomical_mm, as_surfaces, banded, ramp_phantom, ramp_rows, raster

from oct_pipeline import OCT270, SUBFIELDS, Settings, device_surfaces, measure
from oct_pipeline.columns import LAYER_FEATURES
from oct_pipeline.scan import DeviceGrid

SIDES = {"nasal": (1, 0), "superior": (0, 1), "temporal": (-1, 0), "inferior": (0, -1)}
RASTERS = {
    "plain": {},
    "tilted": {"degrees": 17, "lateral_um": 56, "height_mm": 7},
    "vertical": {"degrees": -90},
    "superior first": {"backwards": True},
    "right to left": {"degrees": 180},
    "off centre": {"shift_mm": (0.45, -0.3), "lateral_um": 58, "height_mm": 7},
}


def features(scan, **settings):
    scan = dataclasses.replace(scan, device_grid=DeviceGrid(CENTER_MM))
    return measure(scan, device_surfaces(scan), Settings(center="device", **settings)).features


def ramp_statistics(ramp, subfield):
    """The mean and standard deviation of a plane over a disc or a quarter of an annulus."""
    at_center, *slope = ramp
    if subfield == "central":
        return at_center, np.hypot(*slope) * 0.5 / 2
    ring, side = subfield.split("_")
    r, big_r = {"inner": (0.5, 1.5), "outer": (1.5, 3)}[ring]
    outward, sideways = np.dot(slope, SIDES[side]), np.dot(slope, SIDES[side][::-1])
    centroid = 2 / 3 * (big_r**3 - r**3) / (big_r**2 - r**2) * np.sin(np.pi / 4) / (np.pi / 4)
    square = (big_r**2 + r**2) / 2
    variance = outward**2 * (square * (0.5 + 1 / np.pi) - centroid**2) + sideways**2 * square * (0.5 - 1 / np.pi)
    return at_center + outward * centroid, np.sqrt(variance)


@pytest.mark.parametrize("eye", ["OD", "OS"])
@pytest.mark.parametrize("bscans", [19, 25, 49, 97])
@pytest.mark.parametrize("layout", RASTERS)
def test_grid_and_points_match_the_closed_form_of_a_plane(eye, bscans, layout):
    row = features(ramp_phantom(raster(bscans, **RASTERS[layout]), eye=eye))
    for layer, ramp in (RAMPS | {"retina": np.sum(list(RAMPS.values())[:5], axis=0)}).items():
        for subfield in SUBFIELDS:
            mean, sd = ramp_statistics(ramp, subfield)
            assert row[f"{layer}_thickness_{subfield}_mean"] == pytest.approx(mean, abs=0.01)
            if layer != "retina" and "outer" not in subfield:
                assert row[f"{layer}_thickness_{subfield}_sd"] == pytest.approx(sd, rel=0.002)
        assert row[f"{layer}_volume_6mm"] == pytest.approx(ramp[0] / 1000 * np.pi * 3**2, rel=1e-4)
        assert row[f"{layer}_volume_3mm"] == pytest.approx(ramp[0] / 1000 * np.pi * 1.5**2, rel=1e-4)
    assert row["choroid_subfoveal"] == pytest.approx(260, abs=0.01)
    for side, direction in SIDES.items():
        slope = np.dot(RAMPS["choroid"][1:], direction)
        assert row[f"choroid_{side}_1500um"] == pytest.approx(260 + 1.5 * slope, abs=0.01)
        assert row[f"choroid_{side}_3mm"] == pytest.approx(260 + 3 * slope, abs=0.01)
    assert np.isfinite([row[name] for name in OCT270]).all()


@given(
    degrees=st.floats(-180, 180),
    backwards=st.booleans(),
    eye=st.sampled_from(["OD", "OS"]),
    seed=st.integers(0, 99),
)
def test_any_rotation_and_uneven_spacing_give_the_same_means(degrees, backwards, eye, seed):
    even = raster(25, degrees=degrees, backwards=backwards)
    jitter = np.random.default_rng(seed).uniform(-0.1, 0.1, (25, 1)) * even.across
    uneven = dataclasses.replace(even, starts_mm=even.starts_mm + jitter, ends_mm=even.ends_mm + jitter)
    row = features(ramp_phantom(uneven, eye=eye))
    for subfield in SUBFIELDS:
        expected, _ = ramp_statistics(RAMPS["onl"], subfield)
        assert row[f"onl_thickness_{subfield}_mean"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("bscans", [19, 49, 97])
def test_a_bowl_is_weighted_by_area(bscans):
    geometry = raster(bscans, ascans=256, lateral_um=26)
    rows = ramp_rows(geometry)
    rows[6] = rows[5] + (100 + 10 * np.hypot(*anatomical_mm(geometry, "OD")) ** 2) / AXIAL_UM
    row = features(banded(geometry, rows))
    # Straight lines between samples h apart lie h^2 / 6 above a unit parabola, on average.
    chord = 10 * (6.4 / (bscans - 1)) ** 2 / 6
    for subfield, (r, big_r) in {"central": (0, 0.5), "inner_nasal": (0.5, 1.5), "outer_inferior": (1.5, 3)}.items():
        expected = 100 + 10 * (r**2 + big_r**2) / 2 + chord
        assert row[f"choroid_thickness_{subfield}_mean"] == pytest.approx(expected, abs=0.03)


def test_there_are_270_distinct_features():
    assert len(set(OCT270)) == 27 * 5 * 2
    assert {"rpedc_thickness_central_sd", "subrpe_rsap_inner_nasal_mean", "retina_mean_inner_inferior_sd"} < set(OCT270)


def test_a_4_mm_volume_has_the_inner_subfields_and_reports_the_coverage_of_the_rest():
    row = features(ramp_phantom(raster(25, lateral_um=4000 / 128, height_mm=4)))
    assert row["onl_thickness_inner_nasal_mean"] == pytest.approx(ramp_statistics(RAMPS["onl"], "inner_nasal")[0], 1e-4)
    # A triangle of height 2 mm, less a quarter of the 3 mm disc, over the area of the subfield.
    assert row["coverage_outer_nasal"] == pytest.approx((4 - np.pi * 1.5**2 / 4) / (np.pi * 6.75 / 4), abs=0.005)
    assert np.isnan([row["onl_thickness_outer_nasal_mean"], row["retina_volume_6mm"], row["choroid_nasal_3mm"]]).all()


def test_retina_between_distant_bscans_is_not_filled_in():
    whole = raster(49)
    kept = np.abs(whole.offsets_mm - whole.offsets_mm.mean()) > 0.6
    row = features(
        ramp_phantom(dataclasses.replace(whole, starts_mm=whole.starts_mm[kept], ends_mm=whole.ends_mm[kept]))
    )
    assert row["coverage_central"] == 0
    assert np.isnan(row["retina_thickness_central_mean"])


def test_an_unknown_eye_has_no_nasal_or_temporal_values():
    row = features(ramp_phantom(eye="unknown"))
    sided = {name for name in LAYER_FEATURES if "nasal" in name or "temporal" in name}
    assert {name for name in LAYER_FEATURES if np.isnan(row[name])} == sided


def test_an_unmeasurable_choroid_is_empty_and_leaves_the_retina_alone():
    geometry = raster()
    rows = ramp_rows(geometry)
    scan = banded(geometry, rows)
    rows[6][anatomical_mm(geometry, "OD")[0] > -0.2] = np.nan
    row = measure(scan, as_surfaces(rows), Settings(center="scan")).features
    assert np.isnan(
        [row["choroid_thickness_central_mean"], row["choroid_mean_central_sd"], row["choroid_subfoveal"]]
    ).all()
    assert np.isfinite([row["choroid_thickness_inner_temporal_mean"], row["subrpe_mean_central_mean"]]).all()


def test_a_lost_layer_has_zero_thickness_and_no_intensity():
    geometry = raster(49)
    rows = ramp_rows(geometry)
    rows[3] = np.where(np.hypot(*anatomical_mm(geometry, "OD")) < 1.2, rows[4], rows[3])
    row = features(banded(geometry, rows), reflectivity="raw")
    assert row["os_thickness_central_mean"] == 0
    assert np.isnan(row["os_max_central_mean"])
    assert row["os_max_inner_nasal_mean"] == pytest.approx(180)


@pytest.mark.parametrize("eye", ["OD", "OS"])
@pytest.mark.parametrize("degrees", [0, 180, 7, 90, -90, 45])
def test_a_line_scan_gives_the_points_on_its_own_axis(eye, degrees):
    row = features(ramp_phantom(raster(1, degrees=degrees, ascans=768, lateral_um=11.5), eye=eye))
    assert row["choroid_subfoveal"] == pytest.approx(260, abs=0.01)
    along = np.array([np.cos(np.radians(degrees)) * (1 if eye == "OD" else -1), -np.sin(np.radians(degrees))])
    for side, direction in SIDES.items():
        cosine = along @ direction
        expected = 260 + 3 * np.sign(cosine) * (along @ RAMPS["choroid"][1:]) if abs(cosine) > 0.95 else np.nan
        assert row[f"choroid_{side}_3mm"] == pytest.approx(expected, abs=0.01, nan_ok=True)
    assert np.isnan([row[name] for name in OCT270]).all()


def test_a_line_that_misses_the_centre_gives_no_points():
    assert np.isnan(features(ramp_phantom(raster(1, shift_mm=(0, 0.5))))["choroid_subfoveal"])
