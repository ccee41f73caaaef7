"""A surface and a lesion class that no code knows, from a user's labels to the review app."""

import dataclasses
import json

import nibabel
import numpy as np
import pandas as pd
import pytest
from phantoms import AXIAL_UM, ramp_phantom, ramp_rows, raster, write_vol
from PIL import Image
from reviewing import reading

from oct_pipeline import TrainingConfig, evaluate, export, read_result, run, train

ANATOMY_CSV = (
    "name,kind,under,above,words,color\nsplit,surface,ilm,,A new border,#102030\nspot,lesion,ilm,opl,A new spot,\n"
)


def eye(number):
    """Bands with a step in the inner retina, and a bright spot under the step: the scan, the step's rows, the spot."""
    geometry = raster(1, ascans=64, lateral_um=11.5, shift_mm=(number / 2, 0))
    scan, rows = ramp_phantom(geometry), ramp_rows(geometry)[:, 0]
    depth, split = np.arange(240)[:, None], rows[0] + 14
    spot = (np.abs(depth - split - 16) < 7) & (np.abs(np.arange(64) - 16 - 7 * number) < 9)
    scan.grey[0][(depth > rows[0]) & (depth < split)] = 190
    scan.grey[0][spot] = 250
    return scan, split, spot


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("own")
    (work / "data").mkdir()
    lines = ["image,patient,axial_um,lateral_um,spot"]
    for number in (0, 1, 3, 4):
        scan, split, spot = eye(number)
        Image.fromarray(scan.grey[0]).save(work / f"data/{number}.png")
        Image.fromarray(spot).save(work / f"data/{number}-spot.png")
        table = {name.lower(): scan.device_lines[name][0] for name in ("ILM", "OPL", "RPE", "BM")} | {"split": split}
        pd.DataFrame(table).to_csv(work / f"data/{number}.csv", index_label="ascan")
        lines.append(f"{number}.png,p{number},{AXIAL_UM},11.5,{number}-spot.png")
    (work / "data/labels.csv").write_text("\n".join(lines))
    (work / "data/anatomy.csv").write_text(ANATOMY_CSV)
    config = TrainingConfig(
        network="compact",
        initial_model="compact",
        epochs=1,
        crops_per_epoch=480,
        batch_size=4,
        crop_rows=144,
        crop_columns=64,
        optimizer="muon",
        learning_rate=1e-2,
        schedule="linear",
    )
    train(config, data=work / "data", out=work / "model", device="cpu")
    export_file = write_vol(work / "in/unseen.vol", dataclasses.replace(eye(2)[0], device_lines={}))
    run(export_file, out=work / "results", model=work / "model", center="scan")
    return work


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def stored(work):
    return read_result(next((work / "results/scans").glob("*.h5")))


def test_they_are_learnt_and_stored_beside_what_the_model_knew(work):
    _, split, spot = eye(2)
    result = stored(work)
    assert (result.anatomy.extra_names, result.anatomy.lesion_names[-2:]) == (
        ("rnfl", "ipl", "inl", "split"),
        ("shrm", "spot"),
    )
    assert np.abs(result.extra_surfaces["split"][0] - split).mean() < 1.5
    assert dice(result.lesions["spot"][0] > 0, spot) > 0.7


def test_they_are_evaluated(work):
    metrics = evaluate(work / "model", data=work / "data", out=work / "scores").metrics.set_index(["name", "measure"])
    assert metrics.loc[("split", "error_um"), "mean"] < 1.5 * AXIAL_UM
    assert metrics.loc[("spot", "dice"), "mean"] > 0.6
    assert "A new spot" in (work / "scores/report.html").read_text("utf-8")


def test_they_are_exported(work):
    export(work / "results", out=work / "masks")
    result = stored(work)
    spot, split = (
        nibabel.load(next((work / "masks").glob(f"*-{name}.nii.gz"))).get_fdata() for name in ("spot", "split")
    )
    assert spot.sum() == result.lesions["spot"].sum()
    assert np.sort(split.ravel()) == pytest.approx(np.sort(result.extra_surfaces["split"].ravel()))
    assert "A new spot" in (work / "masks/legend.csv").read_text("utf-8")


def test_they_are_served_for_review(work):
    result = stored(work)
    scan_id = result.provenance["scan_id"]
    with reading(work / "results") as reader:
        about = json.dumps(reader.get(f"scans/{scan_id}"))
        rows, lesions = reader.lines(scan_id, 0)[0], reader.lesions(scan_id, 0)
    assert all(words in about for words in ("A new border", "#102030", "A new spot"))
    assert rows[-1] == pytest.approx(result.extra_surfaces["split"][0])
    assert np.count_nonzero(lesions) >= result.lesions["spot"].sum() > 0
