import dataclasses

import numpy as np
import pytest
import torch
from phantoms import CENTER_MM, anatomical_mm, as_surfaces, banded, ramp_rows, raster, star

from oct_pipeline import OCT270, Geometry, Settings, SimulatedEye, measure, read_scans
from oct_pipeline.columns import INTENSITY_MAPS
from oct_pipeline.intensity import to_grey, to_linear

INTENSITY_MEANS = [name for name in OCT270 if name.endswith("_mean") and "thickness" not in name]


def regained(scan, gains):
    grey = to_grey(to_linear(scan.grey.astype(float)) * np.reshape(gains, (-1, 1, 1)))
    return dataclasses.replace(scan, grey=grey * scan.valid)


def measured(scan, rows, **settings):
    return measure(scan, as_surfaces(rows), Settings(center="scan", **settings))


def pitted(geometry):
    """Even bands, whose inner retina thins to a pit."""
    rows = ramp_rows(geometry)
    radius_mm = np.hypot(*anatomical_mm(geometry, "OD"))
    rows[0] += 0.95 * (rows[1] - rows[0]) * np.exp(-((radius_mm / 1.8) ** 2))
    rows = rows.round() - 0.5
    return banded(geometry, rows), rows


@pytest.mark.parametrize(
    "geometry", [raster(25), raster(25, degrees=90), star(12), raster(1)], ids=lambda g: g.direction
)
def test_uneven_gain_goes_and_the_fovea_leaves_no_band(geometry):
    scan, rows = pitted(geometry)
    maps = measured(regained(scan, np.random.default_rng(0).uniform(0.4, 1, geometry.bscans)), rows).maps
    # The inner retina, drawn at 140, is the reference, and takes the outer nuclear layer, drawn at 70, with it.
    onl = 30.7761 * np.log1p(np.expm1(70.5 / 30.7761) * np.expm1(128.5 / 30.7761) / np.expm1(140.5 / 30.7761)) - 0.5
    assert maps["inner_retina_mean"].numpy() == pytest.approx(128, abs=1.5)
    assert maps["onl_mean"].numpy() == pytest.approx(onl, abs=1.5)


def test_a_layer_that_truly_brightens_towards_the_fovea_keeps_its_profile():
    scan, rows = pitted(raster(25))
    lift = 30 * np.exp(-((np.hypot(*anatomical_mm(scan.geometry, "OD")) / 2) ** 2))
    scan.grey[:] = np.where(np.arange(240)[:, None] > rows[1][:, None], scan.grey + lift[:, None], scan.grey)
    added = measured(scan, rows).maps["os_mean"] - measured(scan, rows, reflectivity="raw").maps["os_mean"]
    assert np.ptp(added.numpy()) < 1.5


def test_one_eye_rastered_horizontally_and_vertically_agrees_within_a_grey():
    square = {"bscans": 64, "ascans": 64, "axial_um": 3.87167, "lateral_um": 80, "bscan_um": 80}
    horizontal, rows = SimulatedEye(seed=2, lesions=("drusen",)).scan(Geometry.raster(**square), height=320)
    vertical = dataclasses.replace(
        horizontal,
        grey=horizontal.grey.T.copy(),
        geometry=Geometry.raster(**square, along=(0, -1), across=(1, 0)),
    )
    gains = np.random.default_rng(0).uniform(0.5, 1, (2, 64))
    first = measured(regained(horizontal, gains[0]), rows).features
    second = measured(regained(vertical, gains[1]), rows.swapaxes(1, 2)).features
    assert [first[name] for name in INTENSITY_MEANS] == pytest.approx([second[name] for name in INTENSITY_MEANS], abs=1)


def test_a_gain_change_moves_no_mean_feature_by_more_than_one_percent(healthy):
    scan, rows = healthy
    before = measured(scan, rows).features
    after = measured(regained(scan, np.random.default_rng(0).uniform(0.5, 1, 25)), rows).features
    assert [after[name] for name in INTENSITY_MEANS] == pytest.approx([before[n] for n in INTENSITY_MEANS], rel=0.01)


def test_a_blink_a_hole_and_the_disc_disturb_no_other_ascan():
    scan, rows = pitted(raster(25))
    whole = measured(scan, rows).maps["onl_mean"]
    rows[:, 3] = rows[:, 10:15, -20:] = np.nan
    rows[:5, 12, 60:68] = rows[5, 12, 60:68]
    spoilt = measured(scan, rows).maps["onl_mean"]
    assert spoilt.isnan().sum() == 128 + 100 + 8
    assert spoilt[spoilt.isfinite()].numpy() == pytest.approx(whole[spoilt.isfinite()].numpy(), abs=0.01)


def test_ilm_and_bm_alone_are_enough_to_remove_the_gain():
    scan, rows = pitted(raster(25))
    rows[[1, 2, 3, 4, 6]] = np.nan
    before = measured(scan, rows).maps["retina_mean"]
    after = measured(regained(scan, np.tile([1, 0.5], 13)[:25]), rows).maps["retina_mean"]
    assert after.numpy() == pytest.approx(before.numpy(), abs=1)


def test_a_kept_cache_gives_what_a_fresh_start_does(healthy):
    scan, rows = healthy
    projected, edited = {}, rows.copy()
    measure(scan, as_surfaces(rows), projected=projected)
    edited[1, 5:9] += 4
    warm, cold = (measure(scan, as_surfaces(edited), center_mm=CENTER_MM, projected=c) for c in (projected, None))
    torch.testing.assert_close(dict(warm.maps), dict(cold.maps), rtol=0, atol=0, equal_nan=True)


def test_a_result_stored_without_a_version_is_measured_by_its_old_method():
    geometry = raster(3)
    rows = ramp_rows(geometry)
    stored = {"center": "scan", "reflectivity": "normalised"}
    old = measure(banded(geometry, rows), as_surfaces(rows), Settings.from_stored(stored))
    assert old.reflectivity == "normalised"
    assert old.maps["inner_retina_max"].numpy() == pytest.approx(128, abs=0.01)
    assert Settings.from_stored(dataclasses.asdict(Settings())) == Settings()


@pytest.mark.parametrize(
    ("curve", "reflectivity", "recorded"),
    [
        ("heyex", "normalised", "normalised-2"),
        ("heyex", "raw", "raw"),
        ("assumed", "normalised", "normalised-2-assumed-curve"),
        ("unknown", "raw", "none"),
    ],
)
def test_the_method_is_recorded_and_an_unknown_curve_gives_no_intensities(curve, reflectivity, recorded):
    scan, rows = pitted(raster(13))
    result = measured(dataclasses.replace(scan, grey_curve=curve), rows, reflectivity=reflectivity)
    assert result.reflectivity == recorded
    assert {bool(result.maps[name].isnan().all()) for name in INTENSITY_MAPS} == {curve == "unknown"}
    assert result.features["onl_thickness_central_mean"] == pytest.approx(90, abs=2)


def test_real_volumes_show_no_band_and_no_stripes(data, segmenter):
    (scan,) = read_scans(data / "exports/xml/healthy_subject1")
    result = measure(scan, segmenter(scan))
    x, y = np.moveaxis(np.abs(scan.geometry.positions_mm() - result.center_mm), 2, 0)
    ring, onl = (np.hypot(x, y) > 1.5) & (np.hypot(x, y) < 2.7), result.maps["onl_mean"].numpy()
    assert abs(np.nanmean(onl[ring & (x > y)]) - np.nanmean(onl[ring & (x < y)])) < 3
    assert np.abs(np.diff(np.nanmean(onl, axis=1))).mean() < 2
