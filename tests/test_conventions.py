"""Holes, the disc, lesions' compartments, flattening and shadows, on phantoms."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from phantoms import AXIAL_UM, banded, ramp_rows, raster

from oct_pipeline import Segmenter, SimulatedEye, Surfaces, measure
from oct_pipeline.anatomy import KNOWN_ANATOMY
from oct_pipeline.segmentation.choroid import without_shadowed_choroid
from oct_pipeline.segmentation.conventions import apply_conventions
from oct_pipeline.segmentation.flattening import bend_rows, shifted_up
from oct_pipeline.segmentation.preparation import block_means

LINE = raster(1, ascans=256, lateral_um=11.5)
ANATOMY = KNOWN_ANATOMY.select(["ipl", "irf", "srf", "hole", "disc"])


def segmentation(**spans):
    """Ramps with fluid claimed everywhere, and landmarks in the given spans of A-scans."""
    seven = ramp_rows(LINE)
    rows = torch.tensor(np.vstack([seven, seven[:1] + 20]), dtype=torch.float32)
    landmarks = {name: torch.zeros(1, 256) for name in ANATOMY.landmarks}
    for name, span in spans.items():
        landmarks[name][:, slice(*span)] = 0.9
    lesions = {name: torch.ones(1, 240, 256, dtype=torch.bool) for name in ANATOMY.lesion_names}
    surfaces = Surfaces.from_stacked(rows, torch.ones_like(rows), ANATOMY, lesions=lesions, landmarks=landmarks)
    return apply_conventions(surfaces, LINE)


def test_a_hole_has_no_retina_over_its_rpe_and_goes_to_review():
    surfaces = segmentation(hole=(118, 138))
    result = measure(banded(LINE, ramp_rows(LINE)), surfaces)
    assert (surfaces.stacked()[0][[0, 1, 2, 3, 7], 0, 118:138] == surfaces.rows[4, 0, 118:138]).all()
    assert not surfaces.lesions["irf"][..., 118:138].any()
    assert (result.quality.verdict, result.quality.reasons[0]) == ("review", "macular_hole (230 um wide)")
    assert result.features["retina_center_point"] == pytest.approx(40, abs=0.1)


def test_nothing_is_measurable_in_the_disc_and_a_sliver_is_no_disc():
    surfaces = segmentation(disc=(200, 256))
    assert surfaces.stacked()[0][..., 200:].isnan().all()
    assert surfaces.rows[..., :200].isfinite().all()
    assert not surfaces.lesions["irf"][..., 200:].any()
    assert segmentation(disc=(100, 110), hole=(50, 52)).rows.equal(segmentation().rows)


def test_fluid_lies_in_its_own_compartment():
    surfaces, rows = segmentation(), ramp_rows(LINE)[:, 0]
    depth = np.arange(240)[:, None]
    np.testing.assert_array_equal(surfaces.lesions["irf"][0], (depth >= rows[0]) & (depth < rows[3]))
    np.testing.assert_array_equal(surfaces.lesions["srf"][0], (depth >= rows[3]) & (depth < rows[4]))


def test_the_choroid_is_empty_in_a_shadow():
    scan = banded(LINE, ramp_rows(LINE))
    scan.grey[:, 112:, 100:180] //= 3
    csi = without_shadowed_choroid(segmentation(), torch.from_numpy(scan.grey), LINE).rows[6, 0]
    assert csi[115:165].isnan().all()
    assert csi[:85].isfinite().all()


@given(st.floats(-50, 50), st.floats(-40, 40))
def test_flattening_finds_any_tilt_and_bowl(tilt_px, bowl_px):
    across = np.linspace(-1, 1, 256)
    bend = tilt_px * across + bowl_px * across**2
    image = torch.tensor(200 * np.exp(-(((np.arange(320)[:, None] - 160 - bend) / 14) ** 2))).float()[None, None]
    found = bend_rows(block_means(image), 256)
    assert found[0].numpy() == pytest.approx(bend - bend.mean(), abs=1)
    assert np.ptp(shifted_up(image, found)[0, 0].argmax(dim=0).numpy()) <= 2


def test_shearing_a_scan_moves_neither_its_choroid_nor_its_fluid(segmenter):
    line = raster(1, ascans=512, lateral_um=11.5)
    scan, _ = SimulatedEye(seed=7, lesions=("cysts",), fovea_mm=(4.4, 4.4)).scan(line)
    shift = torch.linspace(-70, 70, 512).round()[None]
    sheared = shifted_up(torch.from_numpy(scan.grey)[None].float(), shift)[0].byte().numpy()
    level, tilted = segmenter(scan), segmenter(dataclasses.replace(scan, grey=sheared))
    assert float((tilted.rows + shift - level.rows)[[0, 5, 6]].abs().nanmean()) * AXIAL_UM < 3
    fluid = shifted_up(level.lesions["irf"][None].float(), shift)[0] > 0.5
    assert 2 * (fluid & tilted.lesions["irf"]).sum() / (fluid.sum() + tilted.lesions["irf"].sum()) > 0.9


def test_a_lack_of_gpu_memory_halves_the_batch_and_changes_nothing(segmenter, monkeypatch):
    scan, _ = SimulatedEye(seed=7).scan(raster(3, ascans=64, lateral_um=11.5))
    tight = Segmenter(device="cpu")
    honest = tight.model.network.scores

    def one_image_at_most(images):
        if len(images) > 1:
            raise torch.OutOfMemoryError
        return honest(images)

    monkeypatch.setattr(tight.model.network, "scores", one_image_at_most)
    monkeypatch.setattr("oct_pipeline.segmentation.inference.tissue_windows", lambda b: ([0] * len(b), [496] * len(b)))
    torch.testing.assert_close(tight(scan).rows, segmenter(scan).rows, atol=1e-3, rtol=0, equal_nan=True)


def test_a_faint_sign_of_a_hole_goes_to_review_with_its_lines_as_they_are():
    surfaces = segmentation()
    surfaces.landmarks["hole"][:, 118:138] = 0.2
    quality = measure(banded(LINE, ramp_rows(LINE)), surfaces).quality
    assert (quality.verdict, quality.reasons[0].split(",")[0]) == ("review", "macular_hole (suspected")
