"""The contract that every network keeps."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from phantoms import ramp_phantom, raster

from oct_pipeline import InputError, Segmenter
from oct_pipeline.anatomy import KNOWN_ANATOMY, SURFACES
from oct_pipeline.bundled import bundled_folder
from oct_pipeline.segmentation import model_file
from oct_pipeline.segmentation.decoding import decode
from oct_pipeline.segmentation.deeplab import DeepLab
from oct_pipeline.segmentation.model_file import NETWORKS, Model, load_model, model_bytes
from oct_pipeline.segmentation.network import Scores, Targets, fold_normalisation

IMAGES = 255 * torch.rand(2, 1, 48, 64, generator=torch.Generator().manual_seed(0))
ANATOMY = KNOWN_ANATOMY.select(["ipl", "irf", "fovea"])


def targets():
    rows = torch.tensor([5.0, 14, 19, 24, 29, 34, 41, 9])[:, None].expand(2, 8, 64)
    lesions, landmarks = torch.zeros(2, 1, 24, 32), torch.zeros(2, 1, 32)
    lesions[..., 5:9, 8:20], landmarks[..., 12:18] = 1, 1
    return Targets(rows, lesions, landmarks)


@pytest.fixture(params=NETWORKS)
def network(request):
    torch.manual_seed(0)
    network = NETWORKS[request.param](ANATOMY)
    network(IMAGES)  # Gives the batch normalisation statistics of its own.
    return network


def test_every_weight_gets_a_gradient_and_every_output_is_learnt(network):
    wanted = targets()
    optimizer = torch.optim.Adam(
        network.parameters(), 3e-3 if network.name == "deeplabv3-resnet50" else 2e-2, fused=True
    )
    for step in range(30):
        optimizer.zero_grad()
        network.loss(IMAGES, wanted).backward()
        optimizer.step()
        # Some blocks start switched off, so their gradients begin with the second step.
        if step == 1:
            assert [name for name, weight in network.named_parameters() if not weight.grad.abs().max() > 0] == []
    with torch.no_grad():
        scores = network.scores(IMAGES)
    assert (decode(scores.surfaces, ANATOMY)[0] - wanted.rows[..., ::2]).abs().mean() < 2
    for found, labels in zip(scores[1:], wanted[1:], strict=True):
        assert found[labels == 1].mean() > found[labels == 0].mean() + 2


def test_new_heads_leave_what_a_network_knew(network):
    grown = network.with_anatomy(ANATOMY.with_lesion("exudate").merged(KNOWN_ANATOMY.select(["hole"])))
    with torch.no_grad():
        before, after = network.eval().scores(IMAGES), grown.eval().scores(IMAGES)
    assert (after.lesions.shape[1], after.landmarks.shape[1]) == (2, 2)
    for old, new in zip(before, after, strict=True):
        torch.testing.assert_close(new[:, : old.shape[1]], old, atol=1e-3, rtol=1e-3)


def test_saving_and_folding_keep_the_scores(network, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(model_bytes(network, training={}))
    loaded = load_model(tmp_path).network
    fold_normalisation(loaded)
    assert not any(isinstance(part, torch.nn.BatchNorm2d) for part in loaded.modules())
    with torch.no_grad():
        scores = network.eval().scores(IMAGES)
        assert [part.shape for part in scores] == [(2, 8, 24, 32), (2, 1, 24, 32), (2, 1, 32)]
        torch.testing.assert_close(loaded.scores(IMAGES), scores, atol=0.02, rtol=1e-3)


def test_any_size_of_scan_gives_surfaces_of_that_size(network, tmp_path):
    (tmp_path / "m").write_bytes(model_bytes(network, surfaces=("ilm", "bm"), training={}))
    rows = Segmenter(tmp_path / "m", device="cpu")(ramp_phantom(raster(2, ascans=37, lateral_um=13), height=101)).rows
    assert (rows.shape, rows.dtype) == ((7, 2, 37), torch.float32)
    assert rows[[1, 2, 3, 4, 6]].isnan().all()


def test_a_format_1_model_gives_the_scores_that_it_gave_when_it_was_stored():
    stored = Path(__file__).with_name("stored")
    image = (torch.arange(32 * 32.0) * 37 % 251).reshape(1, 1, 32, 32)
    scores = load_model(stored / "compact-v1.safetensors").network.scores(image).surfaces
    assert scores.detach().numpy() == pytest.approx(np.load(stored / "compact-v1-scores.npy"), abs=1e-3)


def test_a_format_2_model_holds_the_seven_surfaces_and_is_not_flattened_for(tmp_path):
    network = load_model(Path(__file__).with_name("stored") / "compact-v1.safetensors").network
    about = {"format_version": 2, "network": "compact", "surfaces": SURFACES, "training": {}}
    safetensors.torch.save_file(network.state_dict(), tmp_path / "two", {"oct_pipeline": json.dumps(about)})
    model = load_model(tmp_path / "two")
    assert (model.network.anatomy.names, model.flattens) == (SURFACES, False)
    assert model.network.scores(IMAGES).surfaces.equal(network.scores(IMAGES).surfaces)


def test_the_second_head_settles_a_tie_between_two_edges(monkeypatch):
    network, scores = NETWORKS["compact"](), torch.full((1, 7, 32, 4), -9.0)
    scores[:, :, [8, 24]] = 5
    sides = 30.0 * (torch.arange(16) >= 12)[:, None].expand(1, 7, 16, 2) - 15
    monkeypatch.setattr(network, "forward", lambda images: (Scores(scores, None, None), sides))
    settled = network.scores(IMAGES).surfaces[0, 0, :, 0]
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
        scores = torch.nn.functional.avg_pool2d(images, 2).repeat(1, 7, 1, 1) / 10
        return Scores(scores, scores[:, :0], scores[:, :0, 0])

    monkeypatch.setattr(DeepLab, "scores", columnwise)
    network, scan = DeepLab(), ramp_phantom(raster(1, ascans=256, lateral_um=11.5))
    whole, strips = (
        Segmenter(Model(network, SURFACES, {"crop_columns": columns}, ""), device="cpu")(scan) for columns in (512, 96)
    )
    assert widths == [256] + [96] * 5
    torch.testing.assert_close(strips.rows, whole.rows, atol=0.01, rtol=0, equal_nan=True)
    assert whole.rows.isfinite().any()
