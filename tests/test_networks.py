"""The contract that every network keeps."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from phantoms import ramp_phantom, raster

from oct_pipeline import InputError, Segmenter
from oct_pipeline.anatomy import SURFACES
from oct_pipeline.bundled import bundled_folder
from oct_pipeline.segmentation import model_file
from oct_pipeline.segmentation.model_file import Model, load_model, model_bytes
from oct_pipeline.segmentation.network import NETWORKS, DeepLab, fold_normalisation

IMAGES = 255 * torch.rand(2, 1, 48, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=NETWORKS)
def network(request):
    torch.manual_seed(0)
    network = NETWORKS[request.param]()
    network(IMAGES)  # Gives the batch normalisation statistics of its own.
    return network


def test_every_weight_gets_a_gradient(network):
    network_loss(network, IMAGES, torch.arange(5.0, 40, 5)[:, None].expand(2, 7, 64)).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_saving_and_folding_keep_the_scores(network, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(model_bytes(network, training={}))
    loaded = load_model(tmp_path).network
    fold_normalisation(loaded)
    assert not any(isinstance(part, torch.nn.BatchNorm2d) for part in loaded.modules())
    with torch.no_grad():
        scores = network.eval().surface_scores(IMAGES)
        assert scores.shape == (2, 7, 24, 32)
        torch.testing.assert_close(loaded.surface_scores(IMAGES), scores, atol=0.02, rtol=1e-3)


def test_any_size_of_scan_gives_surfaces_of_that_size(network, tmp_path):
    (tmp_path / "m").write_bytes(model_bytes(network, surfaces=("ilm", "bm"), training={}))
    rows = Segmenter(tmp_path / "m", device="cpu")(ramp_phantom(raster(2, ascans=37, lateral_um=13), height=101)).rows
    assert (rows.shape, rows.dtype) == ((7, 2, 37), torch.float32)
    assert rows[[1, 2, 3, 4, 6]].isnan().all()


def test_a_format_1_model_gives_the_scores_that_it_gave_when_it_was_stored():
    stored = Path(__file__).with_name("stored")
    image = (torch.arange(32 * 32.0) * 37 % 251).reshape(1, 1, 32, 32)
    scores = load_model(stored / "compact-v1.safetensors").network.surface_scores(image)
    assert scores.detach().numpy() == pytest.approx(np.load(stored / "compact-v1-scores.npy"), abs=1e-3)


def test_the_second_head_settles_a_tie_between_two_edges(monkeypatch):
    network, scores = NETWORKS["compact"](), torch.full((1, 7, 32, 4), -9.0)
    scores[:, :, [8, 24]] = 5
    sides = 30.0 * (torch.arange(16) >= 12)[:, None].expand(1, 7, 16, 2) - 15
    monkeypatch.setattr(network, "forward", lambda images: (scores, sides))
    settled = network.surface_scores(IMAGES)[0, 0, :, 0]
    # The first edge is 7.25 of the second head's cells further from where that head puts the surface.
    assert float(settled[24] - settled[8]) == pytest.approx(0.5 * 7.25, abs=0.01)


def test_the_shipped_model_is_small():
    assert (bundled_folder("models") / "compact.safetensors").stat().st_size < 8e6


def test_what_is_not_a_model_of_this_release_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"no model at.*compact"):
        load_model("compcat")
    safetensors.torch.save_file({"x": IMAGES}, tmp_path / "other")
    with pytest.raises(InputError, match="not a model written by"):
        load_model(tmp_path / "other")
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="newer"):
        load_model("compact")


def test_a_deeplab_trained_on_narrow_crops_is_shown_strips_that_join_up(monkeypatch):
    widths = []

    def columnwise(self, images):
        widths.append(images.shape[3])
        return torch.nn.functional.avg_pool2d(images, 2).repeat(1, 7, 1, 1) / 10

    monkeypatch.setattr(DeepLab, "surface_scores", columnwise)
    network, scan = DeepLab(), ramp_phantom(raster(1, ascans=256, lateral_um=11.5))
    whole, strips = (
        Segmenter(Model(network, SURFACES, {"crop_columns": columns}, ""), device="cpu")(scan) for columns in (512, 96)
    )
    assert widths == [256] + [96] * 5
    torch.testing.assert_close(strips.rows, whole.rows, atol=0.01, rtol=0, equal_nan=True)
    assert whole.rows.isfinite().any()
