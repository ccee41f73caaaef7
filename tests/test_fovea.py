import dataclasses

import numpy as np
import pytest
import torch
from phantoms import AXIAL_UM, CENTER_MM, anatomical_mm, as_surfaces, banded, ramp_phantom, ramp_rows, raster, star

from oct_pipeline import SimulatedEye, device_surfaces, measure
from oct_pipeline.biomarkers.fovea import find_fovea


def pit(geometry, at_mm, depth_um, width_mm=0.5):
    x, y = anatomical_mm(geometry, "OD")
    return depth_um / AXIAL_UM * np.exp(-((x - at_mm[0]) ** 2 + (y + at_mm[1]) ** 2) / width_mm**2)


@pytest.mark.parametrize("layout", [{}, {"degrees": 25}, {"degrees": 90, "backwards": True}, {"shift_mm": (1.2, 0.8)}])
@pytest.mark.parametrize("bscans", [19, 49, 97])
def test_the_pit_is_found_on_any_raster(bscans, layout):
    geometry = raster(bscans, **layout)
    rows = ramp_rows(geometry)
    rows[0] += pit(geometry, (0.37, -0.21), 150)
    fovea = find_fovea(as_surfaces(rows), geometry)
    assert fovea.found
    assert np.linalg.norm(fovea.position_mm - CENTER_MM - (0.37, -0.21)) < 0.05


def test_atrophy_that_is_thinner_than_the_fovea_does_not_take_its_place():
    geometry = raster(49)
    rows = ramp_rows(geometry)
    rows[0] += pit(geometry, (0, 0), 130)
    rows[:5] += (rows[5] - rows[1:6].clip(max=rows[5]))[[0, 0, 1, 2, 3]] * pit(geometry, (-1.6, 0.5), AXIAL_UM)
    thinnest = np.unravel_index((rows[5] - rows[0]).argmin(), rows[0].shape)
    assert np.linalg.norm(geometry.positions_mm()[thinnest] - CENTER_MM) > 1
    assert np.linalg.norm(find_fovea(as_surfaces(rows), geometry).position_mm - CENTER_MM) < 0.05


def test_without_a_pit_the_grid_falls_back_to_the_scan_centre_and_says_so():
    scan = ramp_phantom(raster(shift_mm=(0.2, 0.1)))
    result = measure(scan, device_surfaces(scan))
    assert (result.center, result.quality.verdict) == ("scan", "review")
    assert result.center_mm == pytest.approx(CENTER_MM + np.array([0.2, 0.1]))
    assert result.quality.reasons[0].startswith("fovea_not_found")


def test_two_equal_pits_are_no_finding():
    geometry = raster(49)
    rows = ramp_rows(geometry)
    rows[0] += pit(geometry, (-1.2, 0), 140) + pit(geometry, (1.2, 0), 140)
    assert measure(banded(geometry, rows), as_surfaces(rows)).center == "scan"


def test_ilm_and_bm_alone_suffice_on_a_healthy_eye(healthy):
    scan, rows = healthy
    rows = np.where(np.isin(np.arange(7), [0, 5])[:, None, None], rows, np.nan)
    fovea = find_fovea(as_surfaces(rows), scan.geometry)
    assert fovea.found
    assert np.linalg.norm(fovea.position_mm - (4.6, 4.3)) < 0.1


@pytest.mark.parametrize(
    ("lesions", "bscans", "eye"),
    [((), 19, "OD"), (("drusen",), 25, "OS"), (("atrophy",), 25, "OD"), (("ped", "srf"), 25, "OS"), ((), 1, "OS")],
)
def test_the_fovea_of_a_segmented_simulated_eye_is_within_100_um(segmenter, lesions, bscans, eye):
    fovea_mm = (4.05, 4.4 if bscans == 1 else 4.67)
    simulated = SimulatedEye(seed=20 + bscans + len(lesions), eye=eye, lesions=lesions, fovea_mm=fovea_mm)
    scan, _ = simulated.scan(raster(bscans, ascans=384, lateral_um=11.5, height_mm=4.4))
    result = measure(scan, segmenter(scan))
    assert result.center == "fovea"
    assert np.linalg.norm(result.center_mm - fovea_mm) < 0.1


@pytest.mark.parametrize(("at_mm", "depth_um"), [((1.4, 0.3), 100), ((-2.2, 0.4), 150)])
def test_a_dip_far_from_the_scan_centre_is_not_a_fovea(at_mm, depth_um):
    geometry = raster(49, lateral_um=70)
    rows = ramp_rows(geometry)
    rows[0] += pit(geometry, at_mm, depth_um)
    assert measure(banded(geometry, rows), as_surfaces(rows)).center == "scan"


def with_landmarks(geometry, **peaks):
    """Ramps without a pit, and for each landmark bumps (x_mm, y_mm, height) around `CENTER_MM`."""
    landmarks = {
        name: torch.tensor(sum(pit(geometry, (x, y), height * AXIAL_UM, 0.42) for x, y, height in bumps)).float()
        for name, bumps in peaks.items()
    }
    return dataclasses.replace(as_surfaces(ramp_rows(geometry)), landmarks=landmarks)


@pytest.mark.parametrize("geometry", [raster(25), raster(49, degrees=90), star(12)])
def test_the_models_answers_on_all_the_bscans_vote_for_one_place(geometry):
    fovea = find_fovea(with_landmarks(geometry, fovea=[(0.6, -0.35, 0.9), (-2, 1, 0.3)]), geometry)
    assert fovea.confidence > 0.9
    assert np.linalg.norm(fovea.position_mm - CENTER_MM - (0.6, -0.35)) < 0.04


@pytest.mark.parametrize("bumps", [[(0, 0, 0.15)], [(-1, 0, 0.9), (1, 0, 0.9)]])
def test_a_faint_or_divided_answer_is_no_finding(bumps):
    assert not find_fovea(with_landmarks(raster(49), fovea=bumps), raster(49)).found


def test_the_disc_is_never_the_fovea():
    geometry = raster(49)
    surfaces = with_landmarks(geometry, fovea=[(2.2, 0, 1), (-1.5, 0, 0.6)], disc=[(2.5, 0, 3)])
    assert find_fovea(surfaces, geometry).position_mm - CENTER_MM == pytest.approx((-1.5, 0), abs=0.04)


def test_a_swollen_fovea_is_found_without_a_pit(segmenter):
    eye = SimulatedEye(seed=8, lesions=("cysts",), fovea_mm=(5.1, 4.4))
    scan, rows = eye.scan(raster(1, ascans=512, lateral_um=11.5))
    result = measure(scan, segmenter(scan))
    assert (rows[5] - rows[0])[0, 317] * AXIAL_UM > 400
    assert result.center == "fovea"
    assert abs(result.center_mm[0] - 5.1) < 0.2
