import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from phantoms import AXIAL_UM, GREYS, as_surfaces, banded, raster
from scipy.ndimage import median_filter

from oct_pipeline import LAYERS, MAPS, Settings
from oct_pipeline.biomarkers.maps import bridge_maxima, project

RAW = Settings(reflectivity="raw")
FLAT = np.array([19.5, 59.5, 79.5, 85.5, 93.5, 103.5, 170.5])


def flat(geometry, rows=FLAT):
    rows = np.tile(np.array(rows)[:, None, None], (1, geometry.bscans, geometry.ascans))
    return banded(geometry, rows), rows


def maps_of(scan, rows, settings=RAW):
    maps = project(scan, as_surfaces(rows), settings, fovea_mm=scan.geometry.center_mm).maps
    return {name: values.numpy() for name, values in maps.items()}


def test_even_bands_give_their_own_greys_and_thicknesses():
    maps = maps_of(*flat(raster(3)))
    assert tuple(maps) == MAPS
    assert len(maps) == 27
    for layer, grey, rows in zip(LAYERS, GREYS[1:], np.diff(FLAT), strict=False):
        assert maps[f"{layer}_thickness"] == pytest.approx(rows * AXIAL_UM)
        for kind in ("mean", "min", "max"):
            assert maps[f"{layer}_{kind}"] == pytest.approx(grey, abs=1e-3)
    assert maps["retina_mean"] == pytest.approx(np.average(GREYS[1:6], weights=np.diff(FLAT)[:5]))
    assert maps["subrpe_mean"] == pytest.approx(90, abs=1e-3)
    assert maps["subrpe_rsap"] == pytest.approx(90, abs=1e-3)


@given(st.integers(0, 10_000))
def test_projections_match_a_supersampled_ascan(seed):
    rng = np.random.default_rng(seed)
    rows = np.sort(rng.choice(np.arange(1, 1500, 8), 7, replace=False) / 10 + 0.05)
    scan, surfaces = flat(raster(2, ascans=16), rows)
    column = rng.integers(0, 256, 240).astype(np.uint8)
    scan.grey[:] = column[:, None]
    maps = maps_of(scan, surfaces)
    fine, depth = np.repeat(column, 20), (np.arange(240 * 20) + 0.5) / 20 - 0.5
    for layer, top, bottom in zip(LAYERS, rows, rows[1:], strict=False):
        assert maps[f"{layer}_mean"] == pytest.approx(fine[(depth > top) & (depth < bottom)].mean(), abs=0.02)
        inside = [grey for row, grey in enumerate(column) if top <= row < bottom] or [column[round((top + bottom) / 2)]]
        assert (maps[f"{layer}_min"] == min(inside)).all()
        assert (maps[f"{layer}_max"] == max(inside)).all()


def test_rsap_bridges_a_dark_lumen_that_the_mean_does_not():
    scan, rows = flat(raster(3))
    scan.grey[:, 120:130] = 20
    maps = maps_of(scan, rows)
    assert maps["subrpe_mean"] == pytest.approx(90 - 70 * 10 * AXIAL_UM / 200, abs=1e-3)
    assert maps["subrpe_rsap"] == pytest.approx(90, abs=1e-3)


def test_maxima_are_joined_by_straight_lines():
    profile = torch.tensor([1.0, 8, 2, 0, 5, 1, 1, 2])[None, :, None]
    assert bridge_maxima(profile).flatten().tolist() == pytest.approx([1, 8, 7, 6, 5, 4, 3, 2])


def test_rsap_is_median_filtered_over_a_window_in_microns():
    scan, rows = flat(raster(9, lateral_um=10, height_mm=0.2))
    levels = np.random.default_rng(0).integers(0, 200, (9, 128))
    scan.grey[:, 104:] = levels[:, None]
    rsap = maps_of(scan, rows, Settings(reflectivity="raw", rsap_window_um=55))["subrpe_rsap"]
    assert rsap[1:-1, 2:-2] == pytest.approx(median_filter(levels, (3, 5))[1:-1, 2:-2], abs=1e-2)


def test_padding_and_the_bottom_of_the_image_empty_only_what_they_reach():
    scan, rows = flat(raster(3))
    scan.valid[0, 150:] = False
    maps = maps_of(scan, rows)
    assert np.isnan([maps[name][0] for name in ("choroid_mean", "choroid_min", "subrpe_mean", "subrpe_rsap")]).all()
    assert np.isfinite([maps["choroid_mean"][1], maps["rpedc_mean"][0], maps["retina_mean"][0]]).all()
    assert np.isnan(maps_of(scan, rows, Settings(subrpe_depth_um=600))["subrpe_mean"]).all()
