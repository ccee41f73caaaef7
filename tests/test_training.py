import dataclasses
import json
import socket
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from phantoms import GREYS, labelled, ramp_phantom, raster, write_vol
from typer.testing import CliRunner

from oct_pipeline import InputError, Segmenter, SimulatedEye, TrainingConfig, run, train
from oct_pipeline.anatomy import SEVEN_SURFACES
from oct_pipeline.cli import app
from oct_pipeline.segmentation.deeplab import DeepLab
from oct_pipeline.segmentation.losses import layer_loss, side_loss, surface_loss
from oct_pipeline.segmentation.model_file import load_model
from oct_pipeline.training.augmentation import vary_appearance
from oct_pipeline.training.config import load_config
from oct_pipeline.training.crops import Crops, crop
from oct_pipeline.training.labels import ABSENT

TINY = """
network = "compact"
optimizer = "muon"
schedule = "linear"
keep = "last"
epochs = 4
crops_per_epoch = 24
batch_size = 2
crop_rows = 128
crop_columns = 32
"""
COMMAND = [sys.executable, "-c", "from oct_pipeline.cli import app; app()"]


@given(st.integers(0, 10_000), st.sampled_from([5.7, 11.5, 15]))
def test_labels_stay_on_their_edges_in_any_crop(seed, lateral_um):
    image, (rows, _, _) = crop(labelled(lateral_um=lateral_um), (192, 64), np.random.default_rng(seed))
    columns = rows[0].isfinite().nonzero()[2:-2, 0]
    window = rows[0, columns].round().long() + torch.arange(-4, 5)[:, None]
    retina = (image[0, window, columns] - GREYS[0]) / (GREYS[1] - GREYS[0])
    edges = window[-1] + 0.5 - retina.sum(dim=0)
    assert float((edges - rows[0, columns]).mean()) == pytest.approx(0, abs=0.3)


def test_unlabelled_surfaces_cost_nothing():
    scores = torch.randn(1, 7, 16, 8, requires_grad=True)
    rows = torch.full((1, 7, 16), torch.nan)
    rows[:, 0], rows[:, 6] = 9.0, ABSENT
    surface_loss(scores, rows, SEVEN_SURFACES).backward()
    assert (scores.grad.abs().sum(dim=(0, 2, 3)) > 0).tolist() == [True] + [False] * 5 + [True]
    assert (scores.grad[:, 6] > 0).all()


def test_the_layer_loss_is_cross_entropy_plus_dice():
    rows = (torch.arange(1.0, 8) * 4 - 0.5)[None, :, None].expand(1, 7, 3)
    # Eight equal bands under a uniform guess: an entropy of ln 8, and a Dice of 1/8 in each.
    assert float(layer_loss(torch.zeros(1, 8, 32, 3), rows)) == pytest.approx(np.log(8) + 7 / 8)


def test_compact_learns_and_its_output_goes_straight_into_run(folder, tmp_path):
    config = load_config("compact").model_copy(
        update={"epochs": 3, "crops_per_epoch": 200, "batch_size": 4, "crop_rows": 192, "crop_columns": 64}
    )
    train(config, data=folder, out=tmp_path / "model", device="cpu")
    split = json.loads((tmp_path / "model/settings.json").read_text())
    assert sorted(split["training_patients"] + split["validation_patients"]) == list("abc")
    history = pd.read_csv(tmp_path / "model/history.csv")
    assert load_model(tmp_path / "model").training["validation_loss"] == pytest.approx(history["validation_loss"].min())

    export = write_vol(tmp_path / "a.vol", ramp_phantom(raster(1, ascans=64, lateral_um=11.5)))
    row = run(export, out=tmp_path / "out", model=tmp_path / "model", center="scan").features.iloc[0]
    assert row["retina_center_point"] == pytest.approx(364, abs=5)
    with pytest.raises(InputError, match="exists already"):
        train(config, data=folder, out=tmp_path / "model")


def test_deeplab_is_the_default_and_trains_from_the_command_line(folder, tmp_path):
    assert load_config("deeplabv3-resnet50") == TrainingConfig()
    (tmp_path / "c.toml").write_text("epochs = 1\nbatch_size = 2\ncrop_rows = 128\ncrop_columns = 32")
    done = CliRunner().invoke(app, ["train", f"{tmp_path}/c.toml", "--data", f"{folder}", "--out", f"{tmp_path}/m"])
    assert done.exit_code == 0, done.output
    assert load_model(tmp_path / "m").network.name == "deeplabv3-resnet50"


def test_a_mistyped_setting_is_named(tmp_path):
    (tmp_path / "c.toml").write_text("epoch = 3")
    with pytest.raises(InputError, match="epoch: Extra inputs"):
        load_config(tmp_path / "c.toml")


def test_settings_may_be_a_dictionary(folder, tmp_path):
    settings = {"network": "compact", "epochs": 1, "batch_size": 2, "crop_rows": 64, "crop_columns": 32}
    assert load_model(train(settings, data=folder, out=tmp_path / "m", device="cpu")).training["crop_rows"] == 64
    with pytest.raises(InputError, match="the config: epoch"):
        train({"epoch": 1}, data=folder, out=tmp_path / "other")


def test_an_epoch_is_one_pass_and_weights_set_the_shares():
    scans = [labelled()] * 7
    assert sorted(Crops(scans, size=(32, 32), count=7, seed=(0, 1)).picks) == list(range(7))
    scans = [dataclasses.replace(scans[0], weight=weight) for weight in (1, 3, 6)]
    assert np.bincount(Crops(scans, size=(32, 32), count=20, seed=(0, 1)).picks).tolist() == [2, 6, 12]


def test_the_side_loss_grows_with_the_miss():
    logits = 10.0 * (torch.arange(16) >= 4)[None, None, :, None] - 5
    losses = [float(side_loss(logits, torch.full((1, 1, 4), 4 * cell - 0.5))) for cell in (4, 6, 8)]
    # Each cell on the wrong side costs its logit of 5 more than a cell on the right side.
    assert np.diff(losses) == pytest.approx([0.4 * 2 * 5] * 2)


def test_added_noise_moves_no_label_and_may_only_hide_the_csi():
    torch.manual_seed(0)
    image, (rows, _, _) = crop(labelled(), (192, 64), None)
    _, varied = vary_appearance(image.expand(64, -1, -1, -1), rows.expand(64, -1, -1))
    assert (varied[:, :6] == rows[:6]).all()
    kept = varied[:, 6].isfinite().all(dim=1)
    assert 32 < kept.sum() < 64
    assert (varied[kept, 6] == rows[6]).all()


@pytest.mark.parametrize("devices", [1, 2])
def test_a_killed_run_resumes_to_the_weights_of_an_undisturbed_one(folder, tmp_path, devices):
    (tmp_path / "c.toml").write_text(TINY)
    config, options = load_config(tmp_path / "c.toml"), {"data": folder, "device": "cpu", "devices": devices}
    arguments = [
        "train",
        tmp_path / "c.toml",
        "--out",
        tmp_path / "killed",
        *(f"--{k}={v}" for k, v in options.items()),
    ]
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "killed/checkpoint.ckpt").exists():
            time.sleep(0.01)
        for victim in [*psutil.Process(process.pid).children(recursive=True), process]:
            victim.kill()
    assert len(pd.read_csv(tmp_path / "killed/history.csv")) < 4
    with pytest.raises(InputError, match="stopped run that differs in seed"):
        train(config.model_copy(update={"seed": 1}), out=tmp_path / "killed", **options)
    first_epoch = pd.read_csv(tmp_path / "killed/history.csv").iloc[0]

    resumed, whole = (load_model(train(config, out=tmp_path / name, **options)) for name in ("killed", "whole"))
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), atol=0, rtol=0)
    history = pd.read_csv(tmp_path / "killed/history.csv")
    assert (history["epoch"].tolist(), history["seconds"][0]) == ([1, 2, 3, 4], first_epoch["seconds"])
    # The crops of an epoch are shared out, so each process takes fewer steps.
    assert resumed.network.encoder[0][1].num_batches_tracked == 4 * 24 / 2 / devices
    assert not (tmp_path / "killed/checkpoint.ckpt").exists()


def test_two_nodes_started_by_torchrun_train_one_model(folder, tmp_path):
    (tmp_path / "c.toml").write_text(TINY.replace("epochs = 4", "epochs = 1"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    verb = [*COMMAND, "train", tmp_path / "c.toml", "--data", folder, "--out", tmp_path / "m", "--device=cpu"]
    nodes = [
        subprocess.Popen([*launcher, f"--master-port={port}", f"--node-rank={rank}", "--no-python", *verb, "--nodes=2"])
        for rank in range(2)
    ]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert load_model(tmp_path / "m").network.encoder[0][1].num_batches_tracked == 24 / 2 / 2


@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "bf16-mixed"),
        *(
            pytest.param("cuda", name, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))
            for name in ("auto", "16-mixed")
        ),
    ],
)
def test_mixed_precision_follows_full_precision(folder, tmp_path, device, precision):
    config = load_config("compact-finetune").model_copy(
        update={"epochs": 1, "crops_per_epoch": 4, "batch_size": 2, "crop_rows": 128, "crop_columns": 32}
    )
    mixed, full = (
        load_model(
            train(config.model_copy(update={"precision": name}), data=folder, out=tmp_path / name, device=device)
        )
        for name in (precision, "32-true")
    )
    assert mixed.training["validation_loss"] != full.training["validation_loss"]
    assert mixed.training["validation_loss"] == pytest.approx(full.training["validation_loss"], rel=0.1)


def test_fine_tuning_learns_a_convention_and_keeps_the_unlabelled_surfaces(segmenter, tmp_path):
    geometry = raster(1, ascans=192, lateral_um=11.5)
    eyes = [SimulatedEye(seed=seed, fovea_mm=(4.4, 4.4)).scan(geometry) for seed in range(7)]
    for number, (scan, rows) in enumerate(eyes[:6]):
        lines = {"ILM": rows[0] - 2, "BM": rows[5]}
        write_vol(tmp_path / f"in/{number}.vol", dataclasses.replace(scan, patient=f"p{number}", device_lines=lines))
    config = load_config("compact-finetune").model_copy(
        update={"epochs": 1, "crops_per_epoch": 400, "batch_size": 4, "crop_rows": 160, "crop_columns": 64}
    )
    tuned = Segmenter(train(config, data=tmp_path / "in", out=tmp_path / "m", device="cpu"), device="cpu")
    moved = (tuned(eyes[6][0]).rows - segmenter(eyes[6][0]).rows).mean(dim=(1, 2))
    assert moved[:6].tolist() == pytest.approx([-2, 0, 0, 0, 0, 0], abs=0.6)


def test_an_encoder_comes_from_a_copy_of_a_timm_repository(tmp_path):
    resnet = timm.create_model("resnet50")
    timm.models._hub.save_for_hf(resnet, tmp_path, safe_serialization=True)
    network = DeepLab()
    network.load_encoder(str(tmp_path))
    torch.testing.assert_close(network.net.encoder.conv1.weight, resnet.conv1.weight.sum(dim=1, keepdim=True))
    torch.testing.assert_close(network.net.encoder.layer4[2].conv3.weight, resnet.layer4[2].conv3.weight)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="encoder_weights: cannot load"):
        network.load_encoder(str(tmp_path / "empty"))
    assert load_config("deeplabv3-imagenet").encoder_weights == "timm/resnet50.a1_in1k"
