import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from phantoms import AXIAL_UM, GREYS, ramp_phantom, ramp_rows, raster, write_vol
from typer.testing import CliRunner

from oct_pipeline import InputError, TrainingConfig, run, train
from oct_pipeline.cli import app
from oct_pipeline.segmentation.model_file import load_model
from oct_pipeline.training.config import load_config
from oct_pipeline.training.crops import crop
from oct_pipeline.training.labels import ABSENT, LabelledScan, read_labelled, split_by_patient, write_labelled
from oct_pipeline.training.losses import layer_loss, surface_loss


def labelled(patient="a", number=0, lateral_um=11.5):
    geometry = raster(1, ascans=192, lateral_um=lateral_um, shift_mm=(0, number / 3))
    rows = ramp_rows(geometry)[:, 0].astype(np.float32)
    return LabelledScan(f"{patient}/{number}.png", patient, ramp_phantom(geometry).grey[0], rows, AXIAL_UM, lateral_um)


@pytest.fixture
def folder(tmp_path):
    write_labelled(tmp_path / "data", [labelled(patient, number) for patient in "abc" for number in range(2)])
    return tmp_path / "data"


def test_labels_read_back_with_their_gaps(tmp_path):
    scan = labelled()
    scan.rows[2], scan.rows[6, :50] = np.nan, ABSENT
    write_labelled(tmp_path, [scan])
    np.testing.assert_allclose(read_labelled(tmp_path)[0].rows, scan.rows, atol=0.006)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("labels.csv", "image,patient,axial_um,lateral_um\na/0.png,,3.9,11", "line 2: patient is empty"),
        ("labels.csv", "image,patient\na/0.png,a", "pixel size"),
        ("a/0.csv", "ascan,ilm,bm\n0,50,20", "bm lies above"),
        ("a/0.csv", "ascan,ilm\n192,50", "0 to 191"),
        ("a/0.csv", "ascan,ilm\n0,-1", "outside the image"),
        ("a/0.csv", "ascan,top\n0,5", "labels no surface"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(folder, file, text, cause):
    (folder / file).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_labelled(folder)


@given(
    st.lists(st.sampled_from("abcdefgAB"), min_size=2).filter(lambda p: len(set("".join(p).lower())) > 1),
    st.integers(0, 99),
)
def test_no_patient_straddles_the_split(patients, seed):
    scan = labelled()
    scans = [dataclasses.replace(scan, patient=patient) for patient in patients]
    training, validation = split_by_patient(scans, validation_share=0.2, seed=seed)
    assert len(training) + len(validation) == len(scans)
    assert not {s.patient.lower() for s in training} & {s.patient.lower() for s in validation}


def test_a_patient_marked_for_both_sides_is_refused():
    scans = [dataclasses.replace(labelled(), split=split) for split in ("train", "validation")]
    with pytest.raises(InputError, match="both train and validation"):
        split_by_patient(scans, validation_share=0.2, seed=0)


@given(st.integers(0, 10_000), st.sampled_from([5.7, 11.5, 15]))
def test_labels_stay_on_their_edges_in_any_crop(seed, lateral_um):
    image, rows = crop(labelled(lateral_um=lateral_um), (192, 64), np.random.default_rng(seed))
    columns = rows[0].isfinite().nonzero()[2:-2, 0]
    window = rows[0, columns].round().long() + torch.arange(-4, 5)[:, None]
    retina = (image[0, window, columns] - GREYS[0]) / (GREYS[1] - GREYS[0])
    edges = window[-1] + 0.5 - retina.sum(dim=0)
    assert float((edges - rows[0, columns]).mean()) == pytest.approx(0, abs=0.3)


def test_unlabelled_surfaces_cost_nothing():
    scores = torch.randn(1, 7, 16, 8, requires_grad=True)
    rows = torch.full((1, 7, 16), torch.nan)
    rows[:, 0], rows[:, 6] = 9.0, ABSENT
    surface_loss(
        scores,
        rows,
    ).backward()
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
