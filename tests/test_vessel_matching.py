import itertools
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from oct_pipeline import Localizer, read_scans
from oct_pipeline.comparison.vessel_maps import localizer_vessels
from oct_pipeline.comparison.vessel_matching import match_vessels
from oct_pipeline.simulation.localizers import at_another_visit, localizer_points_mm, render_localizer

PLACES_MM = 4.4 + np.array([[3, 0], [-3, 0], [0, 3], [0, -3]])


@cache
def simulated(seed):
    return render_localizer(seed, "OD", localizer_points_mm() - 4.4, np.random.default_rng(seed))


def worst_error_um(localizer, **movement):
    later, truth = at_another_visit(localizer, np.random.default_rng(0), **movement)
    found = match_vessels(localizer_vessels(localizer), localizer_vessels(later))
    assert found.is_same_eye
    return 1000 * np.linalg.norm(found.to_baseline(truth.inverse(PLACES_MM)) - PLACES_MM, axis=1).max()


@settings(max_examples=6)
@given(st.floats(-18, 18), st.floats(-2, 2), st.floats(-2, 2), st.floats(0.96, 1.04))
def test_any_turn_shift_and_scale_within_the_limits_is_found(turn, x_mm, y_mm, scale):
    assert worst_error_um(simulated(1), turn_degrees=turn, shift_mm=np.array([x_mm, y_mm]), scale=scale) < 30


def test_a_picture_with_other_pixels_and_another_field_is_matched_in_millimetres():
    whole = simulated(1)
    part = Localizer(whole.grey[100:600:2, 200:700], (0.0115, 0.023))
    found = match_vessels(localizer_vessels(whole), localizer_vessels(part))
    assert found.is_same_eye
    assert found.to_baseline([3, 3])[0] == pytest.approx([3 + 200 * 0.0115, 3 + 99.5 * 0.0115], abs=0.01)


def test_two_eyes_with_the_same_reflex_are_told_apart():
    first, second = localizer_vessels(simulated(1)), localizer_vessels(simulated(2))
    assert first.is_clear and second.is_clear and not match_vessels(first, second).is_same_eye


@pytest.mark.parametrize("grain_px", [0, 2, 8])
def test_noise_and_blank_pictures_show_no_vessels(grain_px):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(768, 768)), grain_px)
    assert not localizer_vessels(Localizer((128 + 20 * noise / noise.std()).astype(np.uint8), (0.0115,) * 2)).is_clear
    assert localizer_vessels(Localizer(np.full((768, 768), 30 * grain_px, np.uint8), (0.0115,) * 2)) is None


def test_real_localizers_register_and_no_other_eye_matches_not_even_the_mirrored_fellow(data):
    real = [read_scans(data / f"exports/vol/line_{number}.vol")[0].localizer for number in (1, 2, 5, 6)]
    for localizer, way in zip(real, (1, -1, 1, -1), strict=True):
        movement = {"turn_degrees": 10 * way, "shift_mm": np.array([1.06, -1.06 * way]), "scale": 1 + 0.03 * way}
        assert worst_error_um(localizer, **movement) < 30
    rights = [localizer_vessels(one) for one in real[::2]]
    mirrored_lefts = [localizer_vessels(Localizer(one.grey[:, ::-1], one.pixel_mm)) for one in real[1::2]]
    for first, second in itertools.combinations(rights + mirrored_lefts, 2):
        assert first.is_clear and second.is_clear and not match_vessels(first, second).is_same_eye
