"""The checks of the signal and of how a stack was put together."""

import dataclasses

import numpy as np
import pytest
from phantoms import anatomical_mm, as_surfaces, banded, ramp_rows, raster
from PIL import Image

from oct_pipeline import InputError, Settings, SimulatedEye, measure, read_scans
from oct_pipeline.intensity import to_grey, to_linear


def codes(scan, rows):
    return [text.split()[0] for text in measure(scan, as_surfaces(rows), Settings(center="scan")).quality.reasons]


def dimmed(scan, factor, noise=0):
    linear = to_linear(scan.grey.astype(np.float32)) * factor
    noise = np.abs(np.random.default_rng(0).normal(0, noise / 4096, linear.shape))
    return dataclasses.replace(scan, grey=to_grey(linear + noise))


@pytest.mark.parametrize(
    ("nasal_mm", "expected"), [(0, ["weak_central_signal"]), (1, ["weak_central_signal"]), (2.6, [])]
)
def test_a_shadow_matters_near_the_centre(healthy, nasal_mm, expected):
    scan, rows = healthy
    nasal, superior = anatomical_mm(scan.geometry, "OS")
    shadow = np.where(np.hypot(nasal - nasal_mm, superior) < 0.75, 0.12, 1)
    assert codes(dimmed(scan, shadow[:, None]), rows) == expected


@pytest.mark.parametrize("factor", [1 / 40, 1])
def test_a_signal_that_drowns_in_noise_goes_to_review_at_any_gain(healthy, factor):
    assert codes(dimmed(healthy[0], factor, noise=80 * factor), healthy[1]) == ["low_signal"]


def test_a_clean_real_volume_at_a_fortieth_of_its_signal_goes_to_review(data, segmenter):
    (scan,) = read_scans(data / "exports/xml/healthy_subject2")
    some, whole = slice(12, 37, 6), scan.geometry
    geometry = dataclasses.replace(whole, starts_mm=whole.starts_mm[some], ends_mm=whole.ends_mm[some])
    scan = dataclasses.replace(scan, grey=scan.grey[some], valid=scan.valid[some], geometry=geometry)
    rows = segmenter(scan).rows.numpy()
    assert ["low_signal" in codes(one, rows) for one in (scan, dimmed(scan, 1 / 40, noise=1))] == [False, True]


def test_lesions_are_not_taken_for_a_weak_signal():
    eye = SimulatedEye(seed=5, lesions=("cysts", "srf", "ped", "atrophy"), fovea_mm=(4.4, 4.4))
    assert not {"low_signal", "weak_central_signal"} & set(codes(*eye.scan(raster(13, ascans=128))))


def swollen(height_um):
    """19 B-scans 244 um apart over a broad swelling that is off the centre."""
    geometry = raster(19, height_mm=18 * 0.244, ascans=128, lateral_um=46)
    nasal, superior = anatomical_mm(geometry, "OD")
    rows = ramp_rows(geometry) + 130
    rows[0] -= height_um / 3.87 * np.exp(-((nasal / 4) ** 2) - ((superior - 0.5) / 1.6) ** 2)
    return banded(geometry, rows, height=496), rows


def test_a_sparse_stack_of_a_swollen_eye_is_one_eye_but_not_once_shuffled():
    scan, rows = swollen(500)
    assert np.median(np.abs(np.diff(rows[0], axis=0))) * 3.87 > 35
    assert codes(scan, rows) == []
    order = np.random.default_rng(0).permutation(19)
    assert codes(dataclasses.replace(scan, grey=scan.grey[order]), rows[:, order]) == ["not_one_eye"]


def test_a_shuffled_stack_of_a_flat_eye_goes_to_review():
    scan, rows = swollen(60)
    order = np.random.default_rng(0).permutation(19)
    assert codes(dataclasses.replace(scan, grey=scan.grey[order]), rows[:, order]) == ["doubtful_order"]


@pytest.mark.parametrize(("height", "expected"), [(350, True), (640, True), (None, False)])
def test_a_resized_image_goes_to_review_and_a_cropped_one_does_not(healthy, segmenter, height, expected):
    image = Image.fromarray(healthy[0].grey[12])
    grey = np.array(image.resize((512, height)) if height else image.crop((0, 100, 512, 450)))[None]
    line = raster(1, ascans=512, lateral_um=11.63)
    scan = dataclasses.replace(healthy[0], grey=grey, valid=np.ones(grey.shape, bool), geometry=line)
    assert any("doubtful_scale" in text for text in measure(scan, segmenter(scan)).quality.reasons) == expected


def test_surfaces_of_another_scan_are_refused(healthy):
    with pytest.raises(InputError, match=r"needs \(7, 25, 512\)"):
        measure(healthy[0], as_surfaces(healthy[1][:, :5]))
