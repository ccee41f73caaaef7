import datetime
import shutil

import numpy as np
import pandas as pd
import pytest
from phantoms import AXIAL_UM, anatomical_mm, banded, ramp_rows, raster, write_vol
from scipy import stats

from oct_pipeline import InputError, compare, run
from oct_pipeline.comparison.controls import Controls
from oct_pipeline.comparison.normal_range import ControlSums, tail_factors
from oct_pipeline.comparison.visit import read_visit
from oct_pipeline.results.feature_table import read_features

GEOMETRY = raster(13, ascans=40, lateral_um=166)
CENTRAL = "retina_thickness_central_mean"
AGES = np.linspace(30, 80, 21)
# The retina thins by a micron a year.
THICKER_UM = 50 - AGES + np.random.default_rng(0).normal(0, 3, len(AGES))


def summed(values, ages):
    return sum(map(ControlSums.of, values, ages), ControlSums(np.zeros(())))


@pytest.mark.parametrize("count", [20, 300])
@pytest.mark.parametrize("by_age", [False, True])
def test_one_healthy_value_in_twenty_lies_beyond_the_limits_however_few_the_controls(count, by_age):
    rng = np.random.default_rng(count)
    ages = np.append(rng.uniform(40, 70, count), 75) * by_age
    values = rng.normal(300, 20, (count + 1, 20_000)) - 2 * ages[:, None]
    z_scores = summed(values[:-1], ages[:-1]).z_scores(values[-1], 75 if by_age else None)
    assert np.mean(np.abs(z_scores) > 1.96) == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("distribution", ["uniform", "normal", "laplace"])
def test_many_controls_set_the_limits_of_a_feature_that_is_not_normal(distribution):
    values = getattr(np.random.default_rng(1), distribution)(size=(300, 200))
    z_scores = summed(values[:100], np.zeros(100)).z_scores(values[100:]) * tail_factors(values[:100])
    assert np.mean(np.abs(z_scores) > 1.96) == pytest.approx(0.05, abs=0.007)
    assert (tail_factors(values[:30]) == 1).all()


def test_values_that_too_few_controls_have_or_that_do_not_vary_get_no_score():
    values = np.random.default_rng(0).normal(size=(20, 4))
    values[0, 1], values[:, 2] = np.nan, 0.3
    z_scores = summed(values, np.zeros(20)).z_scores(np.array([1, 1, 1, 1e30]))
    assert np.isfinite(z_scores).tolist() == [True, False, False, True]


def results(folder, eyes, **options):
    """`eyes` are (patient, eye, age, microns thicker all over, microns thicker on the nasal side alone)."""
    lines = ["source,patient,age"]
    for number, (patient, eye, age, thicker_um, nasal_um) in enumerate(eyes):
        rows = ramp_rows(GEOMETRY, eye) + 20
        rows[0] -= (thicker_um + nasal_um * (anatomical_mm(GEOMETRY, eye)[0] > 1.6)) / AXIAL_UM
        scan = banded(GEOMETRY, rows, eye=eye, date=datetime.date(2020, 1, 1) + datetime.timedelta(number))
        write_vol(folder / f"in/{number:02}.vol", scan)
        lines.append(f"in/{number:02}.vol,{patient},{age}")
    (folder / "manifest.csv").write_text("\n".join(lines))
    options = {"surfaces": "device", "center": "scan", "workers": 1, "manifest": folder / "manifest.csv"} | options
    return run(folder / "in", out=folder / "run", **options).out


@pytest.fixture(scope="module")
def healthy_eyes(tmp_path_factory):
    eyes = [(f"c{n}", ("OD", "OS")[n % 2], AGES[n], THICKER_UM[n], 0) for n in range(len(AGES))]
    # Neither a fellow eye nor a scan without an id is a further control.
    eyes += [("C0_OS", "OS", 30, 55, 0), ("", "OD", 50, -45, 0)]
    return results(tmp_path_factory.mktemp("controls"), eyes)


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    eyes = [("old", "OD", 75, -25, -40), ("young", "OS", 35, -25, -40), ("ageless", "OD", "", -25, 0)]
    return results(tmp_path_factory.mktemp("patients"), eyes)


def test_z_scores_agree_with_a_regression_on_age(patients, healthy_eyes, tmp_path):
    import statsmodels.api as sm

    table = compare(patients, out=tmp_path, controls=healthy_eyes).deviations.set_index("patient")
    assert table["controls"].tolist() == [21] * 3
    assert table["age_adjusted"].to_dict() == {"ageless": False, "old": True, "young": True}
    fit = sm.OLS(THICKER_UM, sm.add_constant(AGES)).fit()
    for patient, age in (("old", 75), ("young", 35)):
        expected = fit.get_prediction([1, age])
        t = (-25 - expected.predicted_mean[0]) / expected.se_obs[0]
        assert table[f"{CENTRAL}_z"][patient] == pytest.approx(stats.norm.ppf(stats.t.cdf(t, 19)), abs=0.01)
    t = (-25 - THICKER_UM.mean()) / THICKER_UM.std(ddof=1) / np.sqrt(1 + 1 / 21)
    assert table[f"{CENTRAL}_z"]["ageless"] == pytest.approx(stats.norm.ppf(stats.t.cdf(t, 20)), abs=0.01)
    assert table["drusen_ped_nl_3mm_z"].isna().all()
    assert len(list(tmp_path.glob("eyes/*.html"))) == 3 and (tmp_path / "deviations.csv").exists()


def test_deviation_maps_lie_as_the_fundus_does_in_either_eye(patients, healthy_eyes):
    table = read_features(patients).assign(age=75.0)
    controls = Controls(healthy_eyes, table)
    right, left = (controls.deviation_maps(read_visit(patients, row))["retina"] for row in table.to_dict("records")[:2])
    assert right[37, 68] < -4 and abs(right[37, :50]).max() < 1
    assert left[37, ::-1] == pytest.approx(right[37], abs=0.01)


def test_a_patient_is_not_their_own_control(healthy_eyes, tmp_path):
    table = read_features(healthy_eyes)
    row = Controls(healthy_eyes, table).deviation_row(table.iloc[3].to_dict() | {"age": np.nan})
    others = np.delete(THICKER_UM, 3)
    t = (THICKER_UM[3] - others.mean()) / others.std(ddof=1) / np.sqrt(1 + 1 / 20)
    assert row["controls"] == 20
    assert row[f"{CENTRAL}_z"] == pytest.approx(stats.norm.ppf(stats.t.cdf(t, 19)), abs=0.01)


@pytest.mark.parametrize(
    ("column", "value", "rows", "message"),
    [
        ("patient", "c5", [3, 4], "19 patients, where 20 are needed; left out, scans without a patient id"),
        ("qc", "fail", [3, 4], "19 patients"),
        ("image_id", "s0", [3, 4, 5], "copies of other scans: 2"),
        ("segmenter", "other", [3], "differ in segmenter"),
        ("segmenter", "other", slice(None), 'have the segmenter "other"'),
        ("settings", "center=scan min_coverage=0.5", slice(None), "have the settings"),
        ("reflectivity", "raw", slice(None), "have the reflectivity"),
    ],
)
def test_too_few_or_unlike_controls_are_refused(patients, healthy_eyes, tmp_path, column, value, rows, message):
    controls = shutil.copytree(healthy_eyes, tmp_path / "controls")
    table = pd.read_parquet(controls / "features.parquet")
    table.loc[rows, column] = value
    table.to_parquet(controls / "features.parquet")
    with pytest.raises(InputError, match=message):
        compare(patients, out=tmp_path / "compared", controls=controls)
    assert not (tmp_path / "compared").exists()
