import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import AXIAL_UM, ramp_phantom, raster, write_vol
from scipy import stats
from typer.testing import CliRunner

from oct_pipeline import InputError, SimulatedEye, evaluate, run
from oct_pipeline.anatomy import SEVEN_SURFACES
from oct_pipeline.cli import app
from oct_pipeline.segmentation.model_file import model_path
from oct_pipeline.training.label_folder import write_labelled
from oct_pipeline.training.labels import ABSENT, LabelledScan
from oct_pipeline.training.metrics import surface_tallies
from oct_pipeline.training.paired_models import paired_differences, verdict

SHIFTS_PX = {"a": 1.0, "=b": 2.0, "<c>": 4.0}


def values(found, labels):
    return {
        (t.name, t.measure): t.total / t.over
        for t in surface_tallies(found, labels, SEVEN_SURFACES, axial_um=4)
        if t.over
    }


@given(st.integers(0, 10_000))
def test_dice_is_that_of_counting_pixels(seed):
    found, labels = np.random.default_rng(seed).integers(1, 6, (2, 7, 20)).cumsum(axis=1) + 0.5
    masks = [(np.arange(40)[:, None] > rows[:, None]).sum(axis=0) == 2 for rows in (found, labels)]
    assert values(found, labels)["onl", "dice"] == pytest.approx(2 * (masks[0] & masks[1]).sum() / np.sum(masks))


def test_leaving_a_surface_unmeasured_is_not_free():
    labels = np.arange(10.0, 80, 10)[:, None].repeat(4, axis=1)
    found = labels - 0.5
    found[0, :2], labels[6, :2], found[6, 0] = np.nan, ABSENT, np.nan
    result = values(found, labels)
    assert [result["ilm", measure] for measure in ("error_um", "bias_um", "measured")] == [2, -2, 0.5]
    assert result["inner_retina", "dice"] == pytest.approx(2 * 19 / 60)
    assert result["csi", "invented"] == 0.5


@pytest.fixture(scope="module")
def shifted(tmp_path_factory, segmenter):
    """The model's own lines with the ILM raised by a known amount for each patient; the first has three B-scans."""
    scan, _ = SimulatedEye(seed=2, fovea_mm=(4.4, 4.4)).scan(raster(1, ascans=128, lateral_um=11.5))
    base = LabelledScan("", "", scan.grey[0], segmenter(scan).rows[:, 0].numpy(), AXIAL_UM, 11.5)
    scans = [
        dataclasses.replace(base, name=f"{n}.png", patient=p, rows=base.rows - SHIFTS_PX[p] * np.eye(7)[:, :1])
        for n, p in enumerate(["a", "a", *SHIFTS_PX])
    ]
    write_labelled(folder := tmp_path_factory.mktemp("shifted"), scans)
    return folder


def test_patients_count_equally_and_the_interval_is_students(shifted, tmp_path):
    done = CliRunner().invoke(app, ["evaluate", "--data", f"{shifted}", "--out", f"{tmp_path}", "--device", "cpu"])
    assert done.exit_code == 0, done.output
    metrics = pd.read_csv(tmp_path / "metrics.csv", index_col=["name", "measure"])
    expected = np.array(list(SHIFTS_PX.values())) * AXIAL_UM
    interval = stats.ttest_1samp(expected, 0).confidence_interval()
    assert metrics.loc["ilm", "bias_um"].tolist()[:4] == pytest.approx([expected.mean(), *interval, 3], abs=0.01)
    assert metrics.loc["bm", "error_um"]["mean"] < 0.02
    assert "'=b" in set(pd.read_csv(tmp_path / "patients.csv")["patient"])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index("4.png · patient &lt;c&gt;") < page.index("3.png · patient =b")


def test_the_patients_that_a_model_trained_on_are_left_out(shifted, tmp_path):
    shutil.copy(model_path("compact"), tmp_path / "model.safetensors")

    def trained_on(*patients, **options):
        sides = {"training_patients": patients[:1], "initial_model_patients": patients[1:], "validation_patients": []}
        (tmp_path / "settings.json").write_text(json.dumps(sides))
        return set(evaluate(tmp_path, data=shifted, out=tmp_path / "out", **options).patients["patient"])

    assert trained_on("A", "other") == {"=b", "<c>"}
    assert trained_on("A", all_patients=True) == set(SHIFTS_PX)
    with pytest.raises(InputError, match="every patient"):
        trained_on(*SHIFTS_PX)
    with pytest.raises(InputError, match=r"did not write|overwritten"):
        evaluate(tmp_path, data=shifted, out=tmp_path)


def test_two_models_are_compared_on_the_patients_that_neither_has_seen(shifted, tmp_path):
    (tmp_path / "hers").mkdir()
    shutil.copy(Path(__file__).with_name("stored") / "compact-v1.safetensors", tmp_path / "hers/model.safetensors")
    (tmp_path / "hers/settings.json").write_text(json.dumps({"training_patients": ["a"], "validation_patients": []}))
    result = evaluate(tmp_path / "hers", against="compact", data=shifted, out=tmp_path / "out", device="cpu")
    assert result.patients.groupby("model")["patient"].unique().map(set).tolist() == [{"=b", "<c>"}] * 2
    errors = result.patients.query("name == 'opl' and measure == 'error_um'").groupby("model")["value"].mean()
    difference = result.differences.set_index(["name", "measure"]).loc["opl", "error_um"]
    # The labels are the shipped model's own lines.
    assert difference["difference"] == pytest.approx(errors["hers"], abs=0.02)
    assert difference["better"] == "compact"
    assert "its mean surface error is" in result.verdict
    assert result.verdict in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("worse_by_um", "words"), [([1, 1.2, 0.9], "new is worse than old"), ([1, -1, 0.3], "cannot tell")]
)
def test_the_verdict_follows_the_interval_of_the_paired_difference(worse_by_um, words):
    old = np.array([2.0, 9, 30])
    patients = pd.DataFrame(
        {"patient": [*"abc"] * 2, "name": "ilm", "measure": "error_um", "value": [*(old + worse_by_um), *old]}
    ).assign(model=["new"] * 3 + ["old"] * 3)
    differences = paired_differences(patients, "new", "old", SEVEN_SURFACES)
    interval = stats.ttest_rel(old + worse_by_um, old).confidence_interval()
    assert differences.loc[0, ["lower_95", "upper_95"]].tolist() == pytest.approx(list(interval))
    assert words in verdict(differences, "new", "old", SEVEN_SURFACES)


def test_results_that_nobody_reviewed_are_no_truth(tmp_path):
    run(write_vol(tmp_path / "a.vol", ramp_phantom(raster(1))), out=tmp_path / "results", surfaces="device")
    with pytest.raises(InputError, match="would score as perfect"):
        evaluate(data=tmp_path / "results", out=tmp_path / "out")
