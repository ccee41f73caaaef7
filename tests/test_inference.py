"""The shipped model on simulated eyes. These guard the machinery; accuracy is measured on real scans."""

import dataclasses

import numpy as np
import pytest
import torch
from phantoms import AXIAL_UM, as_surfaces, ramp_rows, raster
from PIL import Image

from oct_pipeline import OCT270, Segmenter, SimulatedEye, measure
from oct_pipeline.segmentation import inference
from oct_pipeline.segmentation.choroid import steady_choroid


def line(ascans=512, length_um=5900, **eye):
    return SimulatedEye(fovea_mm=(4.4, 4.4), **eye).scan(raster(1, ascans=ascans, lateral_um=length_um / ascans))


def errors_um(surfaces, rows):
    return np.abs(surfaces.rows.numpy() - rows)[:6].mean(axis=(1, 2)) * AXIAL_UM


@pytest.mark.parametrize("ascans", [384, 512, 768, 1024, 1536])
def test_any_density_of_ascans_is_resampled_by_its_spacing(segmenter, ascans):
    scan, rows = line(ascans, seed=7, lesions=("drusen",))
    assert errors_um(segmenter(scan), rows).max() < 4


def test_another_row_height_is_resampled_and_reported_in_its_own_rows(segmenter):
    scan, rows = line(seed=7)
    grey = np.array(Image.fromarray(scan.grey[0]).resize((512, 992), Image.Resampling.BICUBIC))[None]
    geometry = dataclasses.replace(scan.geometry, axial_um=AXIAL_UM / 2)
    found = segmenter(dataclasses.replace(scan, grey=grey, valid=grey >= 0, geometry=geometry)).rows
    assert float(((found - 0.5) / 2 - segmenter(scan).rows)[:6].mean()) == pytest.approx(0, abs=0.1)
    assert np.abs(found.numpy() - (2 * rows + 0.5))[:6].mean() < 1


@pytest.mark.parametrize("lesions", [("ped",), ("srf",), ("cysts",), ("atrophy",), ("ped", "shrm", "srf")])
def test_lesions_are_followed(segmenter, lesions):
    scan, rows = line(seed=8, lesions=lesions)
    assert errors_um(segmenter(scan), rows)[[0, 4, 5]].max() < 5


def test_skipping_the_vitreous_changes_nothing_that_matters(segmenter, healthy, monkeypatch):
    scan = healthy[0]
    blocks = inference.block_means(torch.from_numpy(scan.grey)[:, None].float())
    assert np.mean(inference.tissue_windows(blocks)[1]) < 0.7 * 496
    windowed = segmenter(scan)
    monkeypatch.setattr(inference, "tissue_windows", lambda blocks: ([0] * len(blocks), [496] * len(blocks)))
    assert errors_um(windowed, segmenter(scan).rows.numpy()).max() < 0.3


def test_padded_columns_are_unmeasurable(segmenter):
    scan, _ = line(seed=7)
    scan.grey[..., :20], scan.valid[..., :20] = 0, False
    rows = segmenter(scan).rows
    assert rows[..., :20].isnan().all()
    assert rows[:6, :, 24:].isfinite().all()


def test_the_choroid_outvotes_a_stray_bscan_and_stays_empty_where_unsure():
    geometry = raster(49, height_mm=5.76)
    truth = ramp_rows(geometry)
    surfaces = as_surfaces(truth)
    surfaces.rows[6, 10] += 40
    surfaces.confidence[6, 30:] = 0.1
    surfaces.confidence[6, 30:, 60:65] = 1
    csi = steady_choroid(surfaces, geometry).rows[6].numpy()
    assert csi[:30] == pytest.approx(truth[6, :30], abs=0.3)
    assert np.isnan(csi[30:]).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_gives_the_thicknesses_of_the_cpu(segmenter, healthy):
    scan = healthy[0]
    on_cpu, on_cuda = (measure(scan, one(scan)) for one in (segmenter, Segmenter(device="cuda")))
    assert on_cuda.maps["onl_mean"].is_cuda
    names = [name for name in OCT270 if "thickness" in name and "choroid" not in name]
    assert [on_cuda.features[n] for n in names] == pytest.approx([on_cpu.features[n] for n in names], abs=0.5)


def test_a_csi_at_the_edge_of_what_the_network_saw_is_unmeasurable(monkeypatch):
    segmenter, (scan, _) = Segmenter(device="cpu"), line(seed=7)
    honest = segmenter.model.network.scores

    def at_the_edge(images):
        scores = honest(images)
        scores.surfaces[:, 6, -4] = 50
        return scores

    assert segmenter(scan).rows[6].isfinite().float().mean() > 0.5
    monkeypatch.setattr(segmenter.model.network, "scores", at_the_edge)
    assert segmenter(scan).rows[6].isnan().all()
