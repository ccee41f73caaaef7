"""`run --segmentations` on corrected exports and on masks as nnU-Net writes them."""

import json
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
from phantoms import AXIAL_UM, ramp_phantom, raster, star, write_vol
from typer.testing import CliRunner

import oct_pipeline
from oct_pipeline.anatomy import KNOWN_ANATOMY
from oct_pipeline.cli import app
from oct_pipeline.endpoint_columns import TRIAL_ENDPOINTS
from oct_pipeline.segmentation.from_labels import rows_from_labels

OPTIONS = {"surfaces": "device", "center": "scan", "workers": 1}
THICKNESS = "retina_thickness_central_mean"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    write_vol(folder / "in/a.vol", ramp_phantom(raster(13, height_mm=6.24)))
    row = oct_pipeline.run(folder / "in", out=folder / "out", **OPTIONS).features.iloc[0]
    oct_pipeline.export(folder / "out", out=folder / "nifti")
    return folder, row


@pytest.fixture
def masks(first, tmp_path):
    return shutil.copytree(first[0] / "nifti", tmp_path / "masks")


def load(first, content):
    image = nibabel.load(first[0] / f"nifti/{first[1]['scan_id']}-{content}.nii.gz")
    return np.asanyarray(image.dataobj).copy(), image.affine


def measured(first, masks):
    return oct_pipeline.run(first[0] / "in", out=masks.parent / "again", segmentations=masks, **OPTIONS)


def test_a_run_writes_the_short_table_with_central_thickness_first(first):
    short = pd.read_csv(first[0] / "out/endpoints.csv")
    assert list(short.columns[5:7]) == ["qc", THICKNESS]
    np.testing.assert_allclose(
        short.loc[0, list(TRIAL_ENDPOINTS)].astype(float), first[1][list(TRIAL_ENDPOINTS)].astype(float), rtol=1e-5
    )
    assert "intraretinal fluid" in short["missing_reasons"][0]


def test_an_untouched_export_changes_nothing_and_a_corrected_file_counts(first, masks):
    before, scan_id = first[1], first[1]["scan_id"]
    row = measured(first, masks).features.iloc[0]
    assert (row[THICKNESS], row["segmenter"]) == (before[THICKNESS], "files+device")

    layers, affine = load(first, "layers")
    layers[np.roll(layers == 1, -5, axis=1) & (layers == 0)] = 1
    # Some editors save with the axes turned.
    nibabel.as_closest_canonical(nibabel.Nifti1Image(layers, affine)).to_filename(masks / f"{scan_id}-layers.nii.gz")
    row = measured(first, masks).features.iloc[0]
    for name in (THICKNESS, "retina_thickness_outer_nasal_mean", "retina_thickness_outer_superior_mean"):
        assert row[name] == pytest.approx(before[name] + 5 * AXIAL_UM, abs=0.7)

    shutil.copy(first[0] / f"nifti/{scan_id}-layers.nii.gz", masks)
    rows, affine = load(first, "surfaces")
    rows[:, 0] -= 2.5
    nibabel.Nifti1Image(rows, affine).to_filename(masks / f"{scan_id}-surfaces.nii.gz")
    assert measured(first, masks).features[THICKNESS][0] == pytest.approx(before[THICKNESS] + 2.5 * AXIAL_UM, abs=0.01)


def test_nnunet_s_lesions_are_measured_through_the_command_with_a_user_s_own_class(first, tmp_path):
    layers, affine = load(first, "layers")
    mask = np.zeros_like(layers)
    mask[60:68, 40:50, 5:8], mask[70:74, 30:35, 6] = 1, 2
    (masks := tmp_path / "masks").mkdir()
    nibabel.Nifti1Image(mask, affine).to_filename(masks / f"{first[1]['scan_id']}.nii.gz")
    (masks / "dataset.json").write_text(
        json.dumps({"labels": {"background": 0, "IRF": 1, "Hard exudate": 2, "srf": 3}})
    )
    words = ["run", first[0] / "in", "--out", tmp_path / "out", "--surfaces", "device", "--segmentations", masks]
    assert CliRunner().invoke(app, [*map(str, words), "--center", "scan"]).exit_code == 0
    row = pd.read_csv(tmp_path / "out/endpoints.csv").iloc[0]
    voxel_nl = AXIAL_UM * 0.052 * 0.52
    found = row[["irf_nl_6mm", "hard_exudate_nl_6mm", "srf_nl_6mm"]].tolist()
    assert found == pytest.approx([240 * voxel_nl, 20 * voxel_nl, 0], rel=0.02)
    assert np.isnan(row["shrm_nl_6mm"])
    assert (
        pd.read_csv(tmp_path / "out/columns.csv", index_col="column").loc["line_hard_exudate_width_um", "unit"] == "um"
    )


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("other", lambda layers: layers, "no segmentation of this scan"),
        ("{}", lambda layers: (layers == 2).astype(np.uint8), "name its values in dataset.json"),
        ("{}-layers", lambda layers: layers[:, :, 1:], "has the shape"),
        ("{}-lesion-irf", lambda layers: layers / np.float32(7), "whole numbers"),
    ],
)
def test_a_file_that_does_not_fit_gives_a_reason_and_no_row(first, tmp_path, name, change, message):
    layers, affine = load(first, "layers")
    (masks := tmp_path / "masks").mkdir()
    nibabel.Nifti1Image(change(layers), affine).to_filename(masks / f"{name.format(first[1]['scan_id'])}.nii.gz")
    result = measured(first, masks)
    assert result.features.empty
    assert message in result.failures["reason"][0]


def test_a_radial_scan_is_read_back_from_its_file_for_each_bscan(tmp_path):
    write_vol(tmp_path / "in/a.vol", ramp_phantom(star(6)))
    before = oct_pipeline.run(tmp_path / "in", out=tmp_path / "out", **OPTIONS).features
    for path in oct_pipeline.export(tmp_path / "out", out=tmp_path / "masks").files:
        if "surfaces" in path.name:
            path.unlink()
    after = oct_pipeline.run(
        tmp_path / "in", out=tmp_path / "out", segmentations=tmp_path / "masks", **OPTIONS
    ).features
    assert (after[THICKNESS][0], after["segmenter"][0]) == (before[THICKNESS][0], "files+device")


def test_stray_pixels_and_lesions_move_no_surface():
    layers = {1: ("ilm", "ez"), 2: ("ez", "rpe"), 3: ("rpe", "bm"), 4: ("bm", "csi")}
    clean = np.repeat([0, 1, 2, 9, 3, 4, 0], [20, 30, 5, 10, 8, 20, 7])
    noisy = clean.copy()
    noisy[[3, 30, 40, 97]] = 1, 0, 3, 4
    labels = np.array([clean, noisy, np.where(clean == 4, 0, clean), 0 * clean])
    rows = rows_from_labels(labels, layers, {9: ("ez", "rpe")}, KNOWN_ANATOMY)
    expected = np.array([19.5, 49.5, 64.5, 72.5, 92.5])
    np.testing.assert_array_equal(
        np.transpose(list(rows.values())), [expected, expected, [*expected[:4], np.nan], np.nan * expected]
    )
