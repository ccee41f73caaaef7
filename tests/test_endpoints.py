"""Endpoints of phantoms whose answers have a closed form."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import AXIAL_UM, CENTER_MM, anatomical_mm, banded, raster, star

from oct_pipeline import SUBFIELDS, Surfaces, measure
from oct_pipeline.anatomy import BM, CSI, ELM, EZ, ILM, KNOWN_ANATOMY, OPL, RPE
from oct_pipeline.biomarkers.endpoints.sampling_error import sampling_error_nl
from oct_pipeline.endpoint_columns import ENDPOINT_COLUMNS
from oct_pipeline.intensity import to_grey, to_linear
from oct_pipeline.scan import DeviceGrid

HEIGHT = 230
DEPTHS_UM = np.array([200, 350, 430, 452, 480, 520, 780])
ANATOMY = KNOWN_ANATOMY.select(["rnfl", "ipl", "inl", "irf", "srf", "shrm"])
LESION_COLUMNS = [name for name in ENDPOINT_COLUMNS if any(part in name for part in ("_nl_", "_mm2", "_width_um"))]


def line(ascans=512, lateral_um=12.5):
    return raster(1, ascans=ascans, lateral_um=lateral_um)


class Eye:
    """Flat layers, into which lesions are put at so many millimetres nasal and superior of the centre."""

    def __init__(self, geometry, eye="OD"):
        self.geometry, self.eye = geometry, eye
        self.nasal, self.superior = anatomical_mm(geometry, eye)
        self.rows = np.tile(DEPTHS_UM[:, None, None] / AXIAL_UM, (1, *self.nasal.shape))
        self.depth = np.arange(HEIGHT)[:, None]
        self.masks = {name: np.zeros((geometry.bscans, HEIGHT, geometry.ascans), bool) for name in ANATOMY.lesion_names}
        self.brighter = np.zeros(self.nasal.shape)
        self.landmarks = {}

    def dome(self, radius_mm, at=(0, 0)):
        """A paraboloid of height 1. Its volume is half its height times its base."""
        return (1 - ((self.nasal - at[0]) ** 2 + (self.superior - at[1]) ** 2) / radius_mm**2).clip(0)

    def lift(self, last_surface, microns):
        self.rows[: last_surface + 1] -= microns / AXIAL_UM
        return self

    def fill(self, lesion, bottom, microns):
        above_bottom = (np.floor(bottom)[:, None] - 0.5 - self.depth) * AXIAL_UM
        self.masks[lesion] |= (above_bottom > 0) & (above_bottom < microns[:, None])
        return self

    def waste(self, where, *, ez=True, rpe=True, light=True):
        if rpe:
            self.rows[RPE, where] = self.rows[BM, where] - 1
        if ez:
            self.rows[ELM:RPE, where] = self.rows[RPE, where]
        self.brighter[where] = 70 * light
        return self

    def scan(self):
        scan = banded(self.geometry, np.nan_to_num(self.rows, nan=HEIGHT), eye=self.eye, height=HEIGHT)
        scan.grey[:] += (self.depth >= self.rows[BM][:, None]) * self.brighter[:, None].astype(np.uint8)
        return scan

    def surfaces(self):
        rnfl = self.rows[ILM] + 30 / AXIAL_UM
        extra = [rnfl, rnfl + (70 + 5 * self.nasal) / AXIAL_UM, rnfl + 105 / AXIAL_UM]
        rows = torch.tensor(np.concatenate([self.rows, extra]), dtype=torch.float32)
        lesions = {name: torch.from_numpy(mask) for name, mask in self.masks.items()}
        return Surfaces.from_stacked(rows, torch.ones_like(rows), ANATOMY, lesions=lesions, landmarks=self.landmarks)

    def measure(self, scan=None, **options):
        return measure(scan or self.scan(), self.surfaces(), **{"center_mm": CENTER_MM, "accepted": True} | options)


def diseased(geometry, side):
    eye = Eye(geometry, side)
    eye.lift(RPE, 150 * eye.dome(0.9, at=(1.5, 0.7)))
    fluid_um = 120 * eye.dome(1.1, at=(0.1, 0))
    eye.lift(EZ, fluid_um).fill("srf", eye.rows[RPE], fluid_um)
    eye.fill("irf", eye.rows[OPL], 100 * eye.dome(0.8, at=(-0.3, 0.4)))
    return eye.waste(eye.dome(0.85, at=(-1.1, -1.6)) > 0)


@pytest.mark.parametrize(
    ("bscans", "side", "degrees", "tolerance"),
    [(97, "OD", 0, 0.02), (97, "OS", 7, 0.02), (25, "OS", 0, 0.1), (25, "OD", 90, 0.1), (25, "OD", -20, 0.1)],
)
def test_volumes_and_areas_match_their_closed_forms(bscans, side, degrees, tolerance):
    geometry = raster(bscans, ascans=384, lateral_um=16.5, degrees=degrees, backwards=side == "OS")
    found = diseased(geometry, side).measure().features
    patch_mm2 = np.pi * 0.85**2
    expected = {
        "srf_nl_6mm": np.pi * 1.1**2 * 120 / 2,
        "srf_nl_1mm": np.pi * 0.5**2 * 120 * (1 - (0.5**2 / 2 + 0.1**2) / 1.1**2),
        "irf_nl_3mm": np.pi * 0.8**2 * 100 / 2,
        "drusen_ped_nl_6mm": np.pi * 0.9**2 * 150 / 2,
        # A patch ends where it is 8 um high.
        "drusen_ped_mm2_6mm": np.pi * 0.9**2 * (1 - 8 / 150),
        "drusen_ped_height_um": 150,
        "ez_loss_mm2_6mm": patch_mm2,
        "hypertransmission_mm2_6mm": patch_mm2,
        "atrophy_mm2_6mm": patch_mm2,
        "atrophy_fovea_distance_um": 1000 * (np.hypot(1.1, 1.6) - 0.85),
        "shrm_nl_6mm": 0,
        "atrophy_mm2_1mm": 0,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=tolerance)
    inner = [found[f"gcipl_thickness_inner_{side}_mean"] for side in ("nasal", "superior", "temporal")]
    # The centroid of a quarter of the inner ring is 0.975 mm out.
    assert inner == pytest.approx([70 + 5 * 0.975, 70, 70 - 5 * 0.975], abs=0.05)


def test_a_radial_scan_gives_volumes_and_areas():
    eye = Eye(star(12, ascans=384, lateral_um=16.5))
    found = eye.lift(RPE, 150 * eye.dome(0.9, at=(0.1, 0))).measure().features
    assert found["drusen_ped_nl_3mm"] == pytest.approx(np.pi * 0.9**2 * 150 / 2, rel=0.02)
    eye = Eye(eye.geometry)
    found = eye.waste(eye.dome(1.2) > 0).measure().features
    assert (found["atrophy_mm2_3mm"], found["atrophy_fovea_distance_um"]) == (pytest.approx(np.pi * 1.44, rel=0.02), 0)


def test_a_line_scan_gives_areas_widths_and_heights_and_nothing_that_needs_an_area():
    eye = Eye(line())
    eye.fill("irf", eye.rows[OPL], 100 * eye.dome(0.8)).lift(RPE, 150 * eye.dome(0.6, at=(2, 0)))
    measurement = eye.waste(eye.dome(0.5, at=(-1.5, 0)) > 0).measure()
    expected = {
        "line_irf_area_mm2": 2 / 3 * 1.6 * 0.1,
        "line_irf_height_um": 100,
        "line_irf_width_um": 1600,
        "line_drusen_ped_area_mm2": 2 / 3 * 1.2 * 0.15,
        "line_atrophy_width_um": 1000,
        "line_atrophy_fovea_distance_um": 1000,
        "line_srf_area_mm2": 0,
        "line_retina_thickness_1mm": 320,
        "line_rnfl_thickness_1mm": 30,
    }
    assert {name: measurement.features[name] for name in expected} == pytest.approx(expected, rel=0.02)
    others = [name for name in ENDPOINT_COLUMNS if not name.startswith("line_") and name != "cvi_subfoveal"]
    assert np.isnan([measurement.features[name] for name in others if "device" not in name]).all()
    assert measurement.missing_reasons.startswith("A line scan has no")


def test_a_healthy_eye_has_zeros_and_no_distance_to_atrophy():
    measurement = Eye(raster()).measure()
    assert {measurement.features[name] for name in LESION_COLUMNS} == {0}
    assert np.isnan(measurement.features["atrophy_fovea_distance_um"])
    assert "only where atrophy was found" in measurement.missing_reasons


@pytest.mark.parametrize("radius_mm", [2.9, 3.15])
def test_a_detachment_over_most_of_the_scan_is_measured_whole(radius_mm):
    eye = Eye(line())
    found = eye.lift(RPE, 180 * eye.dome(radius_mm)).measure().features
    assert found["line_drusen_ped_area_mm2"] == pytest.approx(2 / 3 * 2 * radius_mm * 0.18, rel=0.03)


def test_a_shallow_detachment_over_most_of_a_volume_is_measured_whole():
    eye = Eye(raster(49, ascans=128, lateral_um=46, height_mm=5.9))
    found = eye.lift(RPE, 25 * (eye.dome(2.8) > 0)).measure().features
    assert found["drusen_ped_nl_6mm"] == pytest.approx(np.pi * 2.8**2 * 25, rel=0.02)


def test_hyperreflective_material_and_low_bumps_are_not_drusen():
    eye = Eye(line())
    material_um = 80 * eye.dome(1)
    eye.lift(RPE, material_um + 15 * eye.dome(0.4, at=(2, 0))).fill("shrm", eye.rows[BM] - 10, material_um)
    found = eye.measure().features
    assert found["line_shrm_area_mm2"] == pytest.approx(2 / 3 * 2 * 0.08, rel=0.02)
    assert found["line_drusen_ped_area_mm2"] == 0


def test_hyperreflective_material_above_the_rpe_takes_nothing_from_a_detachment():
    eye = Eye(line())
    eye.lift(RPE, 100 * eye.dome(1)).fill("shrm", eye.rows[RPE], 60 * eye.dome(0.5))
    assert eye.measure().features["line_drusen_ped_area_mm2"] == pytest.approx(2 / 3 * 2 * 0.1, rel=0.02)


@pytest.mark.parametrize(
    ("width_um", "signs", "expected_um"),
    [
        (300, {}, (300, 300, 300)),
        (200, {}, (200, 0, 0)),
        (1000, {"light": False}, (1000, 0, 0)),
        (1000, {"ez": False}, (0, 1000, 0)),
        (1000, {"rpe": False}, (1000, 1000, 0)),
        (6400, {}, (6400, 6400, 6400)),
    ],
)
def test_atrophy_needs_all_three_signs_over_250_um(width_um, signs, expected_um):
    eye = Eye(line())
    where = eye.dome(width_um / 2000) > 0
    if not signs.get("ez", True):
        eye.rows[ELM:RPE, where] += 36 / AXIAL_UM
    found = eye.waste(where, **signs).measure().features
    widths_um = [found[f"line_{name}_width_um"] for name in ("ez_loss", "hypertransmission", "atrophy")]
    assert widths_um == pytest.approx(expected_um, abs=13)


def test_a_faded_ellipsoid_zone_is_lost_but_one_in_a_shadow_is_not():
    eye = Eye(line())
    scan = eye.scan()
    outer_segments = slice(int(eye.rows[EZ, 0, 0]), int(eye.rows[RPE, 0, 0]) + 1)
    scan.grey[0, outer_segments, 100:180] = 95
    scan.grey[0, 70:, 300:340] = 40
    lost = eye.measure(scan).endpoint_maps["ez_loss_extent"][0]
    assert lost[105:175].all()
    assert lost.sum() == pytest.approx(80, abs=6)


def test_atrophy_beside_the_optic_disc_and_a_macular_hole_are_not_atrophy():
    eye = Eye(line(768))
    eye.waste(eye.nasal > 3.6).waste(eye.dome(0.3) > 0)
    eye.landmarks = {"disc": torch.tensor(eye.nasal > 4.0).float(), "hole": torch.tensor(eye.dome(0.3) > 0).float()}
    found = eye.measure().features
    assert (found["line_ez_loss_width_um"], found["line_atrophy_width_um"]) == pytest.approx((600, 0))


def with_vessels(eye, share):
    """The scan, with dark lumens 200 um apart that fill `share` of the choroid."""
    scan = eye.scan()
    in_choroid = (eye.depth >= eye.rows[BM][:, None]) & (eye.depth < eye.rows[CSI][:, None])
    in_lumen = (eye.nasal / 0.216 % 1 < share)[:, None]
    scan.grey[in_choroid & in_lumen] = 55
    return scan


@pytest.mark.parametrize("share", [0.4, 0.65])
def test_the_vascularity_index_is_the_share_of_lumen_whatever_the_gain_pixels_and_side(share):
    found = []
    for lateral_um, side, gain in [(11.5, "OD", 1), (5.75, "OD", 1), (11.5, "OS", 1), (11.5, "OD", 0.5)]:
        eye = Eye(line(round(5888 / lateral_um), lateral_um), side)
        scan = with_vessels(eye, share)
        scan.grey[:] = to_grey(to_linear(scan.grey.astype(float)) * gain)
        found.append(eye.measure(scan).features["cvi_subfoveal"])
    assert found == pytest.approx([share] * 4, abs=0.05)
    assert np.ptp(found) < 0.02


def test_the_vascularity_index_is_empty_wherever_the_choroid_is():
    eye = Eye(raster())
    scan = with_vessels(eye, 0.6)
    eye.rows[CSI, (eye.nasal > 0.7) | (eye.dome(0.1) > 0)] = np.nan
    measurement = eye.measure(scan)
    found = measurement.features
    empty = [np.isnan(found[f"cvi_{subfield}"]) for subfield in SUBFIELDS]
    assert empty == [np.isnan(found[f"choroid_thickness_{subfield}_mean"]) for subfield in SUBFIELDS]
    assert 0 < sum(empty) < 9
    assert np.isnan([found["choroid_subfoveal"], found["cvi_subfoveal"]]).all()
    assert "choroid cannot be seen" in measurement.missing_reasons


def test_what_was_not_sought_or_not_scanned_is_empty_with_its_reason():
    eye = Eye(raster(13, height_mm=3.2), "unknown")
    whole = eye.surfaces()
    seven = Surfaces(whole.rows, whole.confidence)
    measurement = measure(eye.scan(), seven, center_mm=CENTER_MM)
    found, reasons = measurement.features, measurement.missing_reasons
    assert np.isnan([found["irf_nl_1mm"], found["rnfl_thickness_central_mean"], found["drusen_ped_nl_6mm"]]).all()
    assert found["drusen_ped_nl_3mm"] == 0
    for words in ("eye is not stated", "segmentation: intraretinal fluid,", "measurable: outer"):
        assert words in reasons
    assert "Not measurable over" not in reasons


def test_with_only_the_device_s_two_lines_no_lesion_is_called_absent():
    eye = Eye(raster())
    scan, rows = eye.scan(), eye.surfaces().rows.clone()
    rows[[OPL, ELM, EZ, RPE, CSI]] = torch.nan
    measurement = measure(scan, Surfaces(rows, torch.full_like(rows, torch.nan)), center_mm=CENTER_MM)
    assert np.isnan([measurement.features[name] for name in LESION_COLUMNS]).all()
    assert "ellipsoid zone loss" in measurement.missing_reasons


def test_the_device_s_thickness_is_kept_beside_ours_on_its_grid():
    eye = Eye(raster())
    eye.lift(ILM, 10 * eye.nasal)
    grid = DeviceGrid(CENTER_MM + np.array([0.5, 0]), {"central": 321.0})
    found = eye.measure(dataclasses.replace(eye.scan(), device_grid=grid)).features
    names = [f"{whose}_thickness_central_mean" for whose in ("device_retina", "retina_on_device_grid", "retina")]
    assert [found[name] for name in names] == pytest.approx([321, 325, 320], abs=0.05)


def test_an_edit_shows_at_once_through_the_cache():
    eye, cache = Eye(raster()), {}
    scan = with_vessels(eye, 0.6)
    eye.measure(scan, projected=cache)
    eye.lift(RPE, 60 * eye.dome(1)).rows[CSI, 12] -= 20
    again, afresh = eye.measure(scan, projected=cache).features, eye.measure(scan).features
    assert again["drusen_ped_nl_3mm"] > 80
    assert again == pytest.approx(afresh, nan_ok=True)


@pytest.mark.parametrize("pattern", ["raster", "radial"])
def test_the_standard_error_is_of_the_size_of_the_real_error(pattern):
    rng, errors, stated = np.random.default_rng(0), [], []
    geometry = raster(19, ascans=256, lateral_um=25) if pattern == "raster" else star(12, 256, 25)
    eye = Eye(geometry)
    weights_mm2 = 0.025 * (6.4 / 18 if pattern == "raster" else np.hypot(eye.nasal, eye.superior) * np.pi / 12)
    for _ in range(60):
        radii_mm = rng.uniform(0.05, 0.25, 30)
        height_um = sum(40 * eye.dome(radius_mm, at=rng.uniform(-1.8, 1.8, 2)) for radius_mm in radii_mm)
        errors.append((height_um * weights_mm2).sum() - (np.pi * radii_mm**2 * 20).sum())
        stated.append(sampling_error_nl(height_um, geometry))
    assert 0.7 < np.mean(stated) / np.std(errors) < 2.5


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.floats(-1.5, 1.5), st.floats(-1.5, 1.5), st.floats(0.3, 1.2))
def test_an_area_grows_with_its_circle_and_ignores_the_order_of_the_bscans(nasal_mm, superior_mm, radius_mm):
    areas = []
    for backwards in (False, True):
        eye = Eye(raster(13, backwards=backwards))
        found = eye.waste(eye.dome(radius_mm, at=(nasal_mm, superior_mm)) > 0).measure().features
        areas.append([found[f"atrophy_mm2_{circle}"] for circle in ("1mm", "3mm", "6mm")])
    assert areas[0] == sorted(areas[0])
    assert areas[0] == pytest.approx(areas[1], abs=1e-4)
