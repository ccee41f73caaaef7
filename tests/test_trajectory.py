import numpy as np
import pandas as pd
import pytest
from visits import CONFIG, TRUTH, both_eyes, simulated_visits, visit_data

from oct_pipeline import InputError, load_study, predict, study
from oct_pipeline.studies.config import load_config
from oct_pipeline.studies.trajectory.subsets import band, by_rule


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    table = simulated_visits(0, 120)
    table.loc[::7, "sign"] = np.nan
    return study(CONFIG, table=table, out=tmp_path_factory.mktemp("trajectory"), workers=1)


def test_the_true_predictors_are_highly_important_in_every_imputation(done):
    importance = done.importance.set_index("predictor")
    assert (importance.loc[list(TRUTH)].filter(regex="^(imp|importance_stacked)") > 0.99).all(axis=None)
    assert importance.loc["group", "importance"] < 0.5
    assert done.tables["subsets"].groupby("imputation").size().to_dict() == dict.fromkeys(range(1, 6), 16)
    chosen = (
        done.tables["coefficients"].query("model == 'chosen' and method == 'REML'").set_index("term").loc[list(TRUTH)]
    )
    assert (np.abs(chosen["estimate"] - pd.Series(TRUTH)) < 3 * chosen["se"]).all()


def test_the_three_kinds_of_error_are_told_apart(done):
    errors = done.tables["errors"].set_index(["setting", "model"])["mad"]
    assert errors["in sample", "mixed"] < errors["later visits", "mixed"] < errors["unseen patients", "mixed"]
    assert done.metrics["mae"].tolist() == errors["unseen patients"].tolist()
    assert (done.predictions.groupby("patient")["fold"].nunique() == 1).all()


def test_a_prediction_is_the_normal_distribution_given_earlier_visits_alone(done):
    new = simulated_visits(5, 1).iloc[::-1]
    trajectory = load_study(done.out).models["mixed"][""]
    z, fixed = np.c_[np.ones(5), new["time"]], trajectory.beta[0] + new[list(TRUTH)].to_numpy() @ trajectory.beta[1:4]
    covariance = z @ trajectory.random @ z.T + trajectory.residual * np.eye(5)
    expected = fixed[0] + covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:], (new["y"] - fixed)[1:])
    found = predict(done.out, new)
    assert found["mean"][[0, 4]].tolist() == pytest.approx([expected, fixed[4]])
    assert found["earlier_visits"].tolist() == [4, 3, 2, 1, 0]
    assert predict(done.out, new.drop(columns=["y", "who"]))["mean"].tolist() == pytest.approx(fixed)


@pytest.mark.parametrize("hidden", [[], ["y"]])
def test_the_intervals_cover_four_in_five_new_visits(done, hidden):
    new = simulated_visits(9, 1000)
    found = predict(done.out, new.drop(columns=hidden))
    assert new["y"].between(found["lower_80"], found["upper_80"]).mean() == pytest.approx(0.8, abs=0.05)


def test_each_eye_is_predicted_from_its_own_earlier_visits_and_its_fellows(tmp_path):
    study(CONFIG | {"predictors": list(TRUTH), "folds": 2}, table=both_eyes(0, 90), out=tmp_path, workers=1)
    trajectory = load_study(tmp_path).models["mixed"][""]
    assert trajectory.patient_variance > trajectory.residual
    new = both_eyes(3, 3).sample(frac=1, random_state=0, ignore_index=True).round({"time": 1})
    z = np.c_[np.ones(len(new)), new["time"]]
    fixed = trajectory.beta[0] + new[list(TRUTH)].to_numpy() @ trajectory.beta[1:]
    same_patient, same_side = (new[name].to_numpy()[:, None] == new[name].to_numpy() for name in ("who", "eye"))
    covariance = same_patient * (trajectory.patient_variance + same_side * (z @ trajectory.random @ z.T))
    covariance += trajectory.residual * np.eye(len(new))
    found = predict(tmp_path, new)
    for row in range(len(new)):
        earlier = np.flatnonzero(new["time"] < new["time"][row])
        weights = np.linalg.solve(covariance[np.ix_(earlier, earlier)], covariance[row, earlier])
        assert found["mean"][row] == pytest.approx(fixed[row] + weights @ (new["y"] - fixed)[earlier])
        sd = np.sqrt(covariance[row, row] - weights @ covariance[row, earlier])
        assert found["upper_80"][row] - found["mean"][row] == pytest.approx(1.2816 * sd, rel=0.05)

    apart = pd.DataFrame({"who": "a", "eye": ["R"] * 4 + ["L"] * 4, "time": 0, "level": 0, "sign": 0})
    apart = apart.assign(time=[0, 0.1, 0.2, 0.3] * 2, y=[85, 85, 85, None, 25, 25, 25, None])
    assert predict(tmp_path, apart)["mean"][[3, 7]].tolist() == pytest.approx([85, 25], abs=6)


def test_the_acuity_preset_finds_what_its_simulated_table_plants(tmp_path):
    # With most predictors in every model, the search has 32 subsets rather than half a million.
    searched = ["va_baseline", "irf", "weeks", "sex", "smoking"]
    always = [name for name in load_config("acuity-predictors").predictors if name not in searched]
    found = study(
        {"preset": "acuity-predictors", "always": always, "imputations": 2, "folds": 2}, out=tmp_path, workers=1
    )
    importance = found.importance.set_index("predictor")["importance"]
    assert len(importance) == 19 and importance[searched[:3]].min() > 0.7 > importance[searched[3:]].max()
    assert "right and left eyes are in one model" in (tmp_path / "report.html").read_text("utf-8")


def test_identical_copies_stack_to_the_single_fit():
    table = simulated_visits(0)
    x = table[list(TRUTH)].to_numpy()
    visits = visit_data(x, *(table[name].to_numpy() for name in ("y", "time", "who")))
    single, stacked = (visits.search([x] * count).fit_range(0, 8) for count in (1, 5))
    assert stacked["loglik"] == pytest.approx(single["loglik"], abs=1e-5)
    assert stacked["moments"] == pytest.approx(single["moments"], rel=1e-3)
    assert visits.search([x]).stepwise() == 7


def test_the_rules_and_bands_are_the_papers():
    assert [by_rule([0b111, 0b011, 0b011, 0b001, 0b001], rule) for rule in ("any", "half", "all")] == [7, 3, 1]
    assert list(map(band, (0.9, 0.89, 0.5, 0.4, 0.39))) == [
        "highly important",
        "important",
        "moderate",
        "low to moderate",
        "low",
    ]


def test_an_outcome_shuffled_between_patients_is_not_predicted(tmp_path):
    table = simulated_visits(0).assign(y=simulated_visits(1)["y"] + 2 * simulated_visits(1)["time"])
    ours, baseline = study(CONFIG, table=table, out=tmp_path, workers=1).metrics["mae"]
    assert ours > 0.97 * baseline


def test_eyes_can_have_models_of_their_own(tmp_path):
    table = pd.concat(
        [simulated_visits(0).assign(eye="R"), simulated_visits(1).assign(eye="L", level=lambda t: -t["level"])]
    )
    found = study(CONFIG | {"by_eye": "eye"}, table=table, out=tmp_path, workers=1)
    slopes = found.tables["coefficients"].query("model == 'chosen' and method == 'ML' and term == 'level'")
    assert slopes.set_index("eye")["estimate"].to_dict() == pytest.approx({"OD": 3, "OS": -3}, abs=1.2)
    new = pd.DataFrame({"eye": ["left", "OD"], "time": 0, "level": 2, "sign": 0, "group": "a"})
    assert predict(tmp_path, new)["mean"].tolist() == pytest.approx([44, 56], abs=2.5)


def test_a_wide_table_is_made_long_and_its_baseline_is_no_outcome(tmp_path):
    long = simulated_visits(0).assign(visit=np.tile(range(1, 6), 60))
    wide = long.pivot(index="who", columns="visit", values=["y", "sign"])
    wide = wide.set_axis([f"{name}{visit}" for name, visit in wide.columns], axis=1)
    found = study(
        CONFIG | {"predictors": ["time", "sign", "y_baseline"], "visit_times": [0, 1, 2, 3, 9]},
        table=wide,
        out=tmp_path,
        workers=1,
    )
    assert found.predictions["observed"].tolist() == pytest.approx(long.query("visit > 1")["y"].tolist())
    assert set(found.predictions["time"]) == {1, 2, 3, 9}


def test_too_many_predictors_are_refused_with_the_time_they_would_take(tmp_path):
    table = simulated_visits(0).join(pd.DataFrame(np.random.default_rng(0).normal(size=(300, 40))).add_prefix("x"))
    with pytest.raises(
        InputError, match=r"2\^40 subsets, which would take about \d+ (days|years) of one core; the limit is 22"
    ):
        study(CONFIG | {"predictors": ["x*"]}, table=table, out=tmp_path)
