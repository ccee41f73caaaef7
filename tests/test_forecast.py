import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from statsmodels.formula.api import mixedlm

from oct_pipeline import (
    OCT270,
    ForestForecaster,
    InputError,
    LassoForecaster,
    NGBoostForecaster,
    PCRForecaster,
    simulated_table,
    study,
)
from oct_pipeline.studies.config import load_config
from oct_pipeline.studies.data.folds import patient_folds
from oct_pipeline.studies.estimators import trees
from oct_pipeline.studies.forecast import distributions
from oct_pipeline.studies.forecast.agreement import nested_fit
from oct_pipeline.studies.forecast.cross_validation import outer_splits
from oct_pipeline.studies.forecast.forecasters import LAMBDAS

QUICK = {"preset": "injection-forecast", "repeats": 1, "folds": 3, "inner_folds": 2}


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 6))
def test_a_tree_is_the_one_that_scikit_learn_grows(seed, depth, leaf):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, 200, (300, 4)).astype(float), rng.normal(size=300)
    nodes = trees.grow(*trees.binned(x), np.arange(300), y, np.ones(300), 4, depth, leaf, 2, seed)
    theirs = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=leaf).fit(x, y)
    assert trees.Trees([nodes]).sums(x)[0] == pytest.approx(theirs.predict(x))


def test_shuffling_a_column_raises_the_error_by_twice_the_variance_it_explains():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    x[:, 0] = x[:, 0] > 0
    y = 4 * x[:, 0] + rng.normal(size=3000)
    grown = trees.forest(trees.binned(x), y, np.arange(3000), trees=20, tried=2, min_leaf=200, seed=0)
    found = trees.permutation_importance(grown.nodes, grown.starts, x, y, np.arange(3000), 0)
    assert found == pytest.approx([100 * 2 * 4, 0], abs=60)


@pytest.mark.parametrize(
    ("model", "steps", "grid"),
    [
        (LassoForecaster, [Lasso(tol=1e-9, max_iter=10**5)], {"lasso__alpha": LAMBDAS}),
        (PCRForecaster, [PCA(), LinearRegression()], {"pca__n_components": range(1, 21)}),
    ],
)
def test_a_path_chooses_and_predicts_as_a_plain_grid_search(model, steps, grid):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60, 25)) * rng.uniform(1, 9, 25)
    y = rng.poisson(np.exp(2.5 + x[:, 0] / x[:, 0].std() / 4))
    folds = patient_folds(np.arange(60), 2, seed=0)
    plain = GridSearchCV(make_pipeline(StandardScaler(), *steps), grid, cv=folds, scoring="neg_mean_absolute_error")
    ours = model(inner_folds=2).fit(x, y)
    assert ours.predict(x) == pytest.approx(plain.fit(x, y).predict(x), abs=1e-5)
    assert ours.predict_pmf(x) @ ours.family_.support == pytest.approx(ours.predict(x), abs=1e-5)


@pytest.mark.parametrize("family", [distributions.NegativeBinomial, distributions.Tilted])
def test_the_gradient_is_that_of_the_log_score(family):
    y = np.array([0, 2, 3, 3, 7, 11.0])
    family, parameters = family(y), np.random.default_rng(0).normal(0.5, 0.5, (6, 2))

    def score(at):
        return -np.log(family.pmf(at)[np.arange(6), y.astype(int)])

    slopes = [(score(parameters + step) - score(parameters - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    assert family.derivatives(parameters, y)[0] == pytest.approx(np.transpose(slopes), abs=1e-6)


def test_the_negative_binomial_and_its_scores_are_scipys():
    theirs, pmf = (
        stats.nbinom(4, 4 / 9),
        distributions.NegativeBinomial(np.array([0, 60])).pmf(np.log([[5.0, 4.0]])),
    )
    assert pmf[0, :30] == pytest.approx(theirs.pmf(range(30)))
    assert np.ravel(distributions.interval(pmf, 80)).tolist() == list(theirs.interval(0.8))
    values, shares = np.arange(200), theirs.pmf(range(200))
    energy = shares @ np.abs(values - 7) - shares @ np.abs(values[:, None] - values) @ shares / 2
    assert distributions.ranked_probability_score(pmf, np.array([7]))[0] == pytest.approx(energy)


@pytest.mark.parametrize(
    "draw", [lambda rng, p: rng.binomial(10, p), lambda rng, p: rng.negative_binomial(3, 3 / (3 + 10 * p))]
)
def test_ngboost_is_calibrated_for_counts_less_and_more_spread_than_poisson(draw):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(4000, 2))
    y = draw(rng, 0.5 + 0.4 * x[:, 0])
    model = NGBoostForecaster(inner_folds=2).fit(x[:1000], y[:1000])
    pmf = model.predict_pmf(x[1000:])
    below, through = distributions.cumulative(pmf, y[1000:] - 1), distributions.cumulative(pmf, y[1000:])
    assert stats.kstest(below + rng.random(3000) * (through - below), "uniform").statistic < 0.05
    shares = model.shap_values(x[:50])
    assert np.ptp(model.predict(x[:50]) - shares.sum(axis=1)) < 1e-5
    assert np.abs(shares[:, 0]).mean() > 3 * np.abs(shares[:, 1]).mean()


@pytest.mark.filterwarnings("ignore")
def test_the_nested_model_is_statsmodels():
    rng, eye = np.random.default_rng(0), np.arange(240) // 3
    frame = pd.DataFrame({"x": rng.normal(size=240), "patient": eye // 2, "eye": eye})
    frame["y"] = frame["x"] + rng.normal(size=40)[eye // 2] + rng.normal(size=80)[eye] + rng.normal(size=240)
    theirs = mixedlm("y ~ x", frame, groups="patient", re_formula="1", vc_formula={"eye": "0 + C(eye)"}).fit(reml=False)
    ours = nested_fit(np.column_stack([np.ones(240), frame["x"]]), frame["y"].to_numpy(), eye // 2, eye)
    assert ours.coefficients == pytest.approx(theirs.fe_params, abs=1e-3)
    assert ours.variance == pytest.approx(theirs.scale + theirs.cov_re.iloc[0, 0] + theirs.vcomp[0], rel=1e-3)


def test_the_papers_protocol_leaves_out_each_patient_of_ten_one_visit_subsets():
    groups = np.repeat(np.arange(12), 3)
    repeats = outer_splits(groups, load_config({"preset": "injection-forecast", "protocol": "paper"}))
    assert len({tuple(test[0] for _, test in folds) for folds in repeats}) == 10
    assert all(
        sorted(groups[np.r_[split]]) == list(range(12)) and len(split[1]) == 1 for folds in repeats for split in folds
    )


def test_the_papers_protocol_runs_with_the_negative_binomial(tmp_path):
    table = simulated_table("injection-forecast").query("patient > 'simulated-083'")
    config = {
        "preset": "injection-forecast",
        "protocol": "paper",
        "repeats": 2,
        "inner_folds": 2,
        "models": ["ngboost"],
    }
    found = study(config | {"predictors": ["rpedc_thickness_central_*"]}, table=table, out=tmp_path, workers=1)
    assert found.metrics["setting"][0].startswith("negative_binomial")
    assert set(found.predictions.groupby(["model", "repeat"])["patient"].agg(["size", "nunique"]).stack()) == {12}


def test_a_planted_signal_among_270_features_is_ranked_first(tmp_path):
    found = study(QUICK, table=simulated_table("injection-forecast"), out=tmp_path, workers=1)
    importance = found.importance.set_index("predictor")
    assert len(importance) == len(OCT270)
    assert set(importance.drop(columns="pcr").idxmax()) == {"rpedc_thickness_central_sd"}
    predictions = found.predictions
    assert (predictions.groupby(["model", "repeat", "patient"])["fold"].nunique() == 1).all()
    errors = (predictions["observed"] - predictions["mean"]).abs().groupby(predictions["model"]).mean()
    assert found.metrics.set_index("model")["mae"].to_dict() == pytest.approx(errors.to_dict())
    assert errors["lasso"] < 0.8 * errors["baseline"]
    # The headline is the score of the choosing: in each fold, one of the models' own predictions.
    by_model = predictions.pivot(index=["fold", "line"], columns="model", values="mean")
    agrees = by_model.drop(columns="selected").eq(by_model["selected"], axis=0).groupby("fold").all()
    assert agrees.any(axis=1).all() and f"error is {errors['selected']:.2f} " in found.summary


@pytest.mark.parametrize("model", [LassoForecaster(2), PCRForecaster(2), ForestForecaster(2, tuning_trees=10)])
def test_every_forecasters_shap_values_add_up_to_its_mean(model):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(60, 3))
    shares = model.fit(x, rng.poisson(5 + 20 * x[:, 0])).shap_values(x)
    assert np.ptp(model.predict(x) - shares.sum(axis=1)) < 1e-5 and np.abs(shares).mean(axis=0).argmax() == 0


def test_a_target_shuffled_between_patients_scores_no_better_than_the_baseline(tmp_path):
    # Each patient's two visits are near twins with one count, so a split through a patient would score very well.
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(80, 30)).repeat(2, axis=0) + rng.normal(0, 0.01, (160, 30))).add_prefix("x")
    table = table.assign(patient=np.arange(160) // 2, injections_12m=rng.poisson(6, 80).repeat(2))
    errors = study(QUICK | {"predictors": ["x*"]}, table=table, out=tmp_path, workers=1).metrics.set_index("model")[
        "mae"
    ]
    assert (errors > 0.95 * errors["baseline"]).all()


def test_a_target_that_is_no_count_is_refused(tmp_path):
    table = pd.DataFrame({"patient": range(20), "x": range(20), "injections_12m": 2.5})
    with pytest.raises(InputError, match=r"whole number.*2\.5"):
        study(QUICK | {"predictors": ["x"]}, table=table, out=tmp_path)
