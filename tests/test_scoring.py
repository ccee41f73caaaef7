"""Scoring a saved study on new labelled rows, the verdict in words, and intervals by patient."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint
from visits import CONFIG as TRAJECTORY
from visits import simulated_visits

from oct_pipeline import load_study, study
from oct_pipeline.cohort.reading import read_clinic_table
from oct_pipeline.studies.classify.metrics import calibration_metrics, share_interval
from oct_pipeline.studies.error_metrics import error_metrics
from oct_pipeline.studies.kinds import study_kind
from oct_pipeline.studies.verdict import comparison, too_few_to_train

QUICK = {"target": "y", "patient": "who", "predictors": ["x"], "folds": 2, "inner_folds": 2}


def counts(seed, shift=0, size=600):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, size)
    return pd.DataFrame({"who": range(size), "x": x, "y": rng.binomial(10, 0.2 + 0.6 * x) + shift})


def cases(seed, shift=0, size=3000):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    return pd.DataFrame({"who": range(size), "x": x, "y": rng.binomial(1, expit(1.5 * x - 0.5 + shift))})


def visits(seed, shift=0):
    table = simulated_visits(seed, 600, 3, sds=(1, 0.5))
    return table.assign(y=table["y"] + shift)


@pytest.mark.parametrize(
    ("config", "make", "shift", "tolerance"),
    [
        (QUICK | {"kind": "forecast", "models": ["lasso"], "repeats": 1}, counts, 2, 0.3),
        (QUICK | {"kind": "classify", "models": ["logistic"]}, cases, 1, 0.2),
        (TRAJECTORY | {"folds": 2}, visits, -6, 0.4),
    ],
    ids=["forecast", "classify", "trajectory"],
)
def test_a_known_shift_at_another_site_is_the_calibration_intercept(tmp_path, config, make, shift, tolerance):
    done = study(config, table=make(0), out=tmp_path, workers=1)
    assert done.summary.startswith("On patients that it had not seen, the model is better than the baseline")
    assert not done.warnings and list(tmp_path.glob("figures/*.svg")) and "characteristics" in done.tables
    saved, kind = load_study(tmp_path), study_kind(config["kind"])
    data = kind.dataset(read_clinic_table(make(1, shift), keys=[], conventions=saved.config.conventions), saved.config)
    scorecard = kind.score(saved, data)
    model = scorecard.metrics.iloc[0]
    assert model["calibration_intercept"] == pytest.approx(shift, abs=tolerance)
    assert model["calibration_intercept_low"] < model["calibration_intercept"] < model["calibration_intercept_high"]
    assert model["calibration_slope"] == pytest.approx(1, abs=0.2)
    assert set(scorecard.metrics) <= set(done.metrics) and kind.score_sections(scorecard, saved)

    alone = kind.score(saved, data.subset(np.arange(len(data.y)) == 0, "one row"))
    assert "cannot be compared" in alone.verdict and "Too few" in alone.warnings[0]
    assert kind.score_sections(alone, saved)


def test_the_verdict_follows_the_interval_of_the_gain():
    verdicts = [comparison(*ends) for ends in ((0.1, 0.3), (-0.1, 0.3), (-0.3, -0.1))]
    assert verdicts == ["is better than", "is not shown to be better than", "is worse than"]


def test_ten_patients_for_each_column_are_enough():
    assert not too_few_to_train(80, 8)
    assert "79 for 8 candidate" in too_few_to_train(79, 8)[0]


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_repeating_each_patients_row_narrows_no_interval(seed, copies):
    rng = np.random.default_rng(seed)
    observed, predicted, baseline = rng.normal(size=(3, 30))
    once = error_metrics(observed, predicted, np.arange(30), baseline=baseline, seed=0)
    assert once["calibration_slope"] == pytest.approx(np.polyfit(predicted, observed, 1)[0])
    assert once["mae_gain"] == pytest.approx(np.mean(np.abs(observed - baseline) - np.abs(observed - predicted)))
    observed, predicted, baseline, patients = (
        np.repeat(each, copies) for each in (observed, predicted, baseline, range(30))
    )
    assert error_metrics(observed, predicted, patients, baseline=baseline, seed=0) == pytest.approx(once)


@given(st.integers(0, 40), st.integers(1, 3))
def test_a_share_has_wilsons_interval_for_its_number_of_patients(right, copies):
    hits, patients = np.repeat(np.arange(40) < right, copies), np.repeat(np.arange(40), copies)
    assert share_interval(hits, patients) == pytest.approx(proportion_confint(right, 40, method="wilson"), abs=1e-9)


def test_probabilities_twice_too_extreme_have_a_slope_of_a_half():
    table = cases(0, 0.5, 20_000)
    truth, patients = table["y"].to_numpy(bool), table["who"].to_numpy()
    found = calibration_metrics(truth, expit(3 * table["x"].to_numpy()), patients)
    assert found["calibration_slope_low"] < 0.5 < found["calibration_slope_high"]
    plain = sm.Logit(truth, sm.add_constant(3 * table["x"])).fit(disp=False)
    assert found["calibration_slope"] == pytest.approx(plain.params["x"], abs=1e-4)
