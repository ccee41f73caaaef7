import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from visits import TRUTH, both_eyes, simulated_visits, visit_data

from oct_pipeline import InputError, MixedModel, study
from oct_pipeline.studies.trajectory import influence
from oct_pipeline.studies.trajectory.imputation import Imputer, Normal
from oct_pipeline.studies.trajectory.mixed_model import Sums, fit
from oct_pipeline.studies.trajectory.pooling import patients_df, pooled, pooled_fits
from oct_pipeline.studies.trajectory.subsets import SubsetFits, SubsetSearch

NAMES = [
    "time",
    "va_baseline",
    "cum_inj",
    "age_group",
    "sex",
    "ethnicity",
    "drug",
    "pre2013",
    "loaded",
    "induction_days",
]


def arrays(table):
    return table[list(TRUTH)].to_numpy(copy=True), *(table[name].to_numpy() for name in ("y", "time", "who"))


def fitted(table, columns=tuple(TRUTH), **options):
    return MixedModel(**options).fit(table[list(columns)], table["y"], time=table["time"], groups=table["who"])


def test_every_subset_is_lme4s(data, tmp_path):
    folder = data / "tables/lme4_reference"
    config = {"kind": "trajectory", "target": "va", "patient": "subject", "time": "time", "predictors": NAMES}
    found = study(config, table=folder / "input.csv", out=tmp_path, workers=1)
    ours, theirs = pd.read_parquet(tmp_path / "subsets.parquet"), pd.read_csv(folder / "all_subsets_ml.csv")
    assert ours["terms"].tolist() == theirs["terms"].fillna("").tolist()
    assert ours[["loglik", "aic", "bic"]].to_numpy() == pytest.approx(
        theirs[["logLik", "AIC", "BIC"]].to_numpy(), abs=1e-6
    )
    importance = pd.read_csv(folder / "importance.csv", index_col=0)[["importance_aic", "importance_bic"]]
    assert found.importance.set_index("predictor").loc[NAMES, list(importance)].to_numpy() == pytest.approx(
        importance.to_numpy(), abs=1e-6
    )


@pytest.mark.parametrize("method", ["ML", "REML"])
def test_the_full_model_and_each_patients_influence_are_lme4s(data, method):
    def reference(name):
        table = pd.read_csv(data / "tables/lme4_reference" / f"{name}.csv")
        return table[(table["method"] == method) & (table["optimizer"] == "tight")] if "method" in table else table

    table, reml = reference("input"), method == "REML"
    x = np.hstack([pd.get_dummies(table[[name]], drop_first=True).to_numpy(float) for name in NAMES])
    model = MixedModel(reml).fit(x, table["va"], time=table["time"], groups=table["subject"])
    close = {"rel": 1e-4, "abs": 1e-5}
    assert np.c_[model.fit_.beta, model.se_] == pytest.approx(
        reference("full_fixed_effects")[["estimate", "se"]].to_numpy(), **close
    )
    names = [
        "logLik",
        "var_intercept",
        "var_slope",
        "cov_intercept_slope",
        "var_residual",
        "r2_marginal",
        "r2_conditional",
    ]
    ours = [
        model.loglik_,
        *model.random_covariance_[[0, 1, 0], [0, 1, 1]],
        model.residual_variance_,
        model.r2_marginal_,
        model.r2_conditional_,
    ]
    assert ours == pytest.approx(reference("full_model_summary")[names].iloc[0].tolist(), **close)
    own_lines = model.predict(x, time=table["time"], groups=table["subject"])
    assert own_lines == pytest.approx(reference(f"full_fitted_{method.lower()}")["fitted_conditional"], **close)

    groups, patients = pd.factorize(table["subject"], sort=True)
    tasks = influence.influence_tasks(
        [x], visit_data(x, table["va"].to_numpy(float), table["time"].to_numpy(), groups), reml=reml
    )
    ours = influence.influence_table([task() for task in tasks], [model.fit_], list("abcdefghijklm"), df=137)
    theirs = reference(f"influence_{method.lower()}").set_index("subject").loc[patients]
    wanted = "^(cooks_d$|dfbetas)"
    assert ours.filter(regex=wanted).to_numpy() == pytest.approx(theirs.filter(regex=wanted).to_numpy(), **close)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([(3, 1.5), (0, 0), (0, 2), (3, 0), (30, 0.1)]))
def test_the_search_reaches_the_maximum_of_the_dense_likelihood_also_at_a_singular_one(seed, sds):
    x, y, time, groups = arrays(simulated_visits(seed, 12, 4, sds=sds))
    design, z = np.c_[np.ones(48), x], np.c_[np.ones(48), time]

    def deviance(theta):
        spread = z @ [[theta[0], 0], theta[1:]]
        root = np.linalg.cholesky(np.eye(48) + (groups[:, None] == groups) * (spread @ spread.T))
        squares = np.linalg.lstsq(np.linalg.solve(root, design), np.linalg.solve(root, y))[1].item()
        return 2 * np.log(np.diag(root)).sum() + 48 * (1 + np.log(2 * np.pi * squares / 48))

    best = min(optimize.minimize(deviance, start).fun for start in ([1, 0, 1], [0.2, -1, 0.2]))
    search = SubsetSearch(Sums.of(x, y, time, groups), np.arange(3), np.array([1, 2, 4]), "aic", 48)
    assert SubsetFits(search, [search.fit_range(0, 8)]).loglik[7] == pytest.approx(-best / 2, abs=1e-4)


def test_eyes_within_patients_are_lme4s(data, tmp_path):
    # From lme4 1.1-31: va ~ time + va_baseline + (1 | patID) + (time | patID:eye), on the visits after the first.
    config = {"kind": "trajectory", "target": "va", "patient": "patID", "time": "time", "folds": 2}
    table = data / "cases/two-eyes-one-line-dme/v.csv"
    found = study(config | {"predictors": ["time", "va_baseline"]}, table=table, out=tmp_path, workers=1).tables
    assert found["subsets"]["loglik"].tolist() == pytest.approx(
        [-9584.39735, -9581.92123, -9446.68653, -9444.09397], abs=1e-4
    )
    assert found["subsets"]["df"].tolist() == [6, 7, 7, 8]
    assert found["coefficients"].query("model == 'full' and method == 'REML'")[["estimate", "se"]].to_numpy() == (
        pytest.approx(np.array([[22.755487, 1.9437345], [0.00310664, 0.00136268], [0.7036705, 0.03056654]]), rel=1e-5)
    )
    summary = found["models"].query("model == 'full' and method == 'REML'").iloc[0]
    assert summary[["loglik", "var_patient", "var_intercept", "var_residual"]].tolist() == pytest.approx(
        [-9451.95344, 25.034038, 29.153888, 38.822307], abs=1e-4
    )


def dense_covariance(theta, time, groups, eyes):
    """Of the rows, over the residual variance."""
    spread = np.c_[np.ones(len(time)), time] @ [[theta[0], 0], theta[1:3]]
    same_patient = groups[:, None] == groups
    return np.eye(len(time)) + same_patient * (theta[3] ** 2 + (eyes[:, None] == eyes) * (spread @ spread.T))


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from([0, 4, 30]), st.sampled_from([(3, 1.5), (0, 0), (3, 0)]), st.booleans())
def test_with_both_eyes_the_fit_reaches_the_maximum_of_the_dense_likelihood(seed, patient_sd, sds, reml):
    table = both_eyes(seed, 9, patient_sd=patient_sd, sds=sds)
    (x, y, time, groups), eyes = arrays(table), table["eye"].to_numpy(str)
    design, free = np.c_[np.ones(len(y)), x], len(y) - 4 * reml

    def deviance(theta):
        root = np.linalg.cholesky(dense_covariance(theta, time, groups, eyes))
        whitened = np.linalg.solve(root, design)
        squares = np.linalg.lstsq(whitened, np.linalg.solve(root, y))[1].item()
        logs = 2 * np.log(np.diag(root)).sum() + reml * np.linalg.slogdet(whitened.T @ whitened)[1]
        return logs + free * (1 + np.log(2 * np.pi * squares / free))

    best = min(optimize.minimize(deviance, start).fun for start in ([1, 0, 1, 1], [0.2, -1, 0.2, 5]))
    sums = Sums.of(x, y, time, groups, eyes)
    assert fit(sums, reml=reml).loglik == pytest.approx(-best / 2, abs=1e-4)
    if not reml:
        search = SubsetSearch(sums, np.arange(3), np.array([1, 2, 4]), "aic", len(y))
        assert SubsetFits(search, [search.fit_range(0, 8)]).loglik[7] == pytest.approx(-best / 2, abs=1e-3)


def test_each_eyes_line_is_the_dense_best_linear_prediction_and_a_patient_leaves_with_both_eyes():
    table = both_eyes(0)
    (x, y, time, groups), eyes = arrays(table), table["eye"].to_numpy(str)
    model = MixedModel().fit(x, y, time=time, groups=groups, eyes=eyes)
    root = np.linalg.cholesky(model.random_covariance_ / model.residual_variance_)
    theta = [*root[np.tril_indices(2)], np.sqrt(model.patient_variance_ / model.residual_variance_)]
    residuals = np.linalg.solve(dense_covariance(theta, time, groups, eyes), y - model.predict(x))
    assert model.predict(x, time=time, groups=groups, eyes=eyes) == pytest.approx(y - residuals)

    (refits,) = influence.influence_tasks([x], visit_data(x, y, time, groups, eyes), reml=True)
    rest = groups != 1
    without = MixedModel().fit(x[rest], y[rest], time=time[rest], groups=groups[rest], eyes=eyes[rest])
    assert refits()["betas"][1, 0] == pytest.approx(without.fit_.beta, abs=1e-5)


def test_imputations_give_a_patient_one_age_and_each_eye_its_own_level():
    table = both_eyes(0, 150)
    whole = table[["age", "level", "sign"]].to_numpy()
    x = whole.copy()
    x[table["who"] % 5 == 0, 0] = x[table["who"] % 4 == 1, 1] = x[::7, 2] = np.nan
    visits = visit_data(x, *arrays(table)[1:], table["eye"].to_numpy(str))
    done = pd.DataFrame(visits.completed(0), columns=["age", "level", "sign"])
    assert done.notna().all(axis=None) and (done["age"].groupby(table["who"]).nunique() == 1).all()
    eyes_of_patient = table.groupby("who")["eye"].nunique()
    assert done["level"].groupby(table["who"]).nunique().equals(eyes_of_patient.rename("level"))
    gaps = np.isnan(x[:, 1])
    expected = np.mean([visits.completed(number)[gaps, 1] for number in range(5)], axis=0)
    assert np.corrcoef(expected, whole[gaps, 1])[0, 1] > 0.25


@pytest.mark.parametrize("unit", [1e-3, 365.25e3])
def test_the_unit_and_origin_of_time_do_not_matter(unit):
    table = simulated_visits(0)
    ours, other = fitted(table, reml=False), fitted(table.assign(time=unit * (table["time"] + 2020)), reml=False)
    assert (other.loglik_, other.coef_[0] * unit) == pytest.approx((ours.loglik_, ours.coef_[0]), rel=1e-7)


def test_a_collinear_column_is_dropped_and_not_counted():
    table = simulated_visits(0).assign(twin=lambda table: 2 * table["level"] - table["time"] + 1)
    plain, doubled = fitted(table), fitted(table, [*TRUTH, "twin"])
    assert np.isnan(doubled.coef_[-1]) and doubled.coef_[:-1] == pytest.approx(plain.coef_)
    assert (doubled.loglik_, doubled.fit_.df) == pytest.approx((plain.loglik_, 8))


def test_variances_that_cannot_be_estimated_are_refused():
    with pytest.raises(InputError, match="three visits"):
        fitted(simulated_visits(0, visits=2))
    with pytest.raises(InputError, match="exactly"):
        fitted(simulated_visits(0).assign(sign=lambda table: table["y"] - table["who"]))


def test_averaged_coefficients_are_the_weighted_sums_of_single_fits():
    x, y, time, groups = arrays(simulated_visits(1, 20))
    x[:, 1] = np.random.default_rng(0).normal(size=100)
    search = SubsetSearch(Sums.of(x, y, time, groups), np.arange(3), np.array([0, 1, 0]), "aic", 100)
    without, within = (fit(Sums.of(own, y, time, groups), reml=False) for own in (x[:, [0, 2]], x))
    weight = 1 / (1 + np.exp(without.loglik - within.loglik + 1))
    subsets = SubsetFits(search, [search.fit_range(0, 1), search.fit_range(1, 2)])
    mean, variance, _ = subsets.averaged()
    assert subsets.importance() == pytest.approx([1, weight, 1], abs=1e-6)
    beta = within.beta[2]
    assert (mean[1], variance[1]) == pytest.approx(
        (weight * beta, weight * (within.covariance[2, 2] + (1 - weight) * beta**2)), rel=1e-3
    )


def test_em_gives_the_closed_form_of_a_monotone_pattern():
    rng = np.random.default_rng(0)
    values = rng.multivariate_normal([5, -3], [[4, 3], [3, 9]], 5000)
    values[values[:, 0] > 6, 1] = np.nan
    slope, intercept = np.polyfit(*values[np.isfinite(values[:, 1])].T, 1)
    normal = Normal(values)
    assert normal.centre[1] + normal.scale[1] * normal.mean[1] == pytest.approx(
        intercept + slope * values[:, 0].mean(), abs=0.01
    )


def test_rubins_rules():
    found = pooled(np.array([[1.0], [2], [3]]), np.full((3, 1), 0.5), 1e9)
    total = 0.5 + 4 / 3
    assert [found[name][0] for name in ("estimate", "se", "df")] == pytest.approx(
        [2, total**0.5, 2 * (total / (4 / 3)) ** 2]
    )


def test_imputations_keep_to_categories_bounds_and_patients():
    table = simulated_visits(0)
    x = np.c_[pd.get_dummies(table["group"], drop_first=True), table[["level", "sign"]]].astype(float)
    x[table["who"] < 15, :3] = x[::3, 3] = np.nan
    bounds = np.array([[-np.inf] * 3 + [-1], [np.inf] * 3 + [1]])
    done = Imputer(np.array([0, 0, 1, 2]), np.arange(4) < 2, bounds, True).complete(x, *arrays(table)[1:], seed=[0])
    assert np.array_equal(done[np.isfinite(x)], x[np.isfinite(x)]) and np.abs(done[::3, 3]).max() <= 1
    assert set(map(tuple, done[:75, :2])) == {(0, 0), (1, 0), (0, 1)}
    assert (pd.DataFrame(done[:, :3]).groupby(table["who"]).nunique() == 1).all(axis=None)


def test_pooled_intervals_cover_with_data_missing_at_random():
    imputer, hits = Imputer(np.arange(3), np.zeros(3, bool), np.tile([[-np.inf], [np.inf]], 3), True), []
    for seed in range(40):
        x, y, time, groups = arrays(simulated_visits(seed))
        chance = np.random.default_rng(seed).random(300)
        x[chance < np.where(y > 48, 0.4, 0.1), 2] = np.nan
        x[(chance[::5] > np.where(y[::5] < 50, 0.7, 0.9))[groups], 1] = np.nan
        fits = [
            fit(Sums.of(imputer.complete(x, y, time, groups, seed=[seed, k]), y, time, groups), reml=True)
            for k in range(5)
        ]
        found = pooled_fits(fits, patients_df(x, groups))
        hits.append(
            (found["estimate_low"][1:] < list(TRUTH.values())) & (found["estimate_high"][1:] > list(TRUTH.values()))
        )
    assert 0.89 < np.mean(hits) < 1
