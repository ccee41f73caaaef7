"""Lesion volumes of shapes whose volume is known."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from phantoms import AXIAL_UM, CENTER_MM, as_surfaces, ramp_rows, raster, star

from oct_pipeline.biomarkers.endpoints.row import endpoint_row
from oct_pipeline.biomarkers.lesion_volumes import lesion_heights_um


def volumes(geometry, pixels, rows=None):
    """The three volumes of a lesion that is `pixels` (bscan, ascan) rows high."""
    mask = torch.from_numpy(np.arange(120)[:, None] < np.round(pixels)[:, None])
    surfaces = as_surfaces(ramp_rows(geometry) if rows is None else rows)
    surfaces = dataclasses.replace(surfaces, lesions={"exudate": mask})
    maps = {"exudate_height": lesion_heights_um(surfaces, axial_um=AXIAL_UM)["exudate"]}
    found = endpoint_row(maps, geometry, center_mm=CENTER_MM, eye="OD", min_coverage=0.8)
    return [found[f"exudate_nl_{circle}"] for circle in ("1mm", "3mm", "6mm")]


def radius_mm(geometry):
    return np.linalg.norm(geometry.positions_mm() - CENTER_MM, axis=2)


@pytest.mark.parametrize("geometry", [raster(65), raster(65, degrees=30, backwards=True), star(12)])
def test_a_dome_has_the_volume_of_a_paraboloid_in_each_circle(geometry):
    height_um, reach_mm = 100 * AXIAL_UM, 2.0
    within = np.array([0.5, 1.5, reach_mm])
    expected = np.pi * height_um * (within**2 - within**4 / (2 * reach_mm**2))
    dome = 100 * (1 - (radius_mm(geometry) / reach_mm) ** 2).clip(0)
    assert volumes(geometry, dome) == pytest.approx(expected, rel=0.01)


@given(st.integers(6, 18), st.integers(130, 340), st.integers(8, 40))
def test_a_patch_on_one_bscan_is_its_area_times_the_spacing_even_if_the_circle_is_not_all_scanned(bscan, start, width):
    geometry = raster(25, ascans=512, lateral_um=11.2, height_mm=5.76)
    pixels = np.zeros((25, 512))
    pixels[bscan, start : start + width] = 20
    assert volumes(geometry, pixels)[2] == pytest.approx(20 * AXIAL_UM * width * 0.0112 * 0.24, rel=0.02)


def test_none_found_is_zero_and_not_measured_is_empty():
    geometry, small = raster(25), raster(13, height_mm=3.2)
    assert volumes(geometry, np.zeros((25, 128))) == [0, 0, 0]
    assert volumes(small, np.zeros((13, 128))) == pytest.approx([0, 0, np.nan], nan_ok=True)
    shadowed = np.where(radius_mm(geometry) < 0.6, np.nan, ramp_rows(geometry))
    assert np.isnan(volumes(geometry, np.zeros((25, 128)), shadowed)).all()
    assert np.isnan(volumes(raster(1), np.ones((1, 128)))).all()
