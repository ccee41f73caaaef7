"""The exported models as scikit-learn estimators."""

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from oct_pipeline import (
    ForestForecaster,
    InputError,
    LassoForecaster,
    MixedModel,
    NGBoostForecaster,
    PCRForecaster,
    TunedClassifier,
)
from oct_pipeline.studies.forecast import ngboost_forecaster


class MixedModelOfThrees(MixedModel):
    """The checks pass no time or patients, so every three rows are one patient's visits."""

    def fit(self, x, y):
        rows = np.arange(len(np.asarray(y)) if np.ndim(np.asarray(y)) else 0)
        return super().fit(x, y, time=rows % 3, groups=rows // 3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        LassoForecaster(inner_folds=2),
        PCRForecaster(inner_folds=2),
        ForestForecaster(inner_folds=2, tuning_trees=5),
        NGBoostForecaster(inner_folds=2, distribution="tilted"),
        # One check wants the likeliest class, which a tuned threshold does not always give.
        TunedClassifier({"models": ["logistic"], "inner_folds": 2, "threshold": 0.5}),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_own_checks_pass(estimator, monkeypatch):
    monkeypatch.setattr(ngboost_forecaster, "ROUNDS", (40,))
    results = check_estimator(estimator, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}


@pytest.mark.filterwarnings("ignore")
def test_the_mixed_model_passes_every_check_whose_table_can_have_one():
    # A model without predictors is a valid one here, so an x without columns is no error.
    results = check_estimator(MixedModelOfThrees(), on_fail=None)
    failed = [each for each in results if each["status"] == "failed"]
    refused = [each for each in failed if isinstance(each["exception"].__cause__ or each["exception"], InputError)]
    assert [each["check_name"] for each in failed if each not in refused] == ["check_estimators_empty_data_messages"]
    assert len(results) - len(failed) > 40


@pytest.fixture(scope="module")
def twins():
    """Each patient has two equal rows and a random count, which only a split through a patient can predict."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(40, 60)).repeat(2, axis=0), rng.poisson(6, 40).repeat(2), np.arange(80) // 2


@pytest.mark.parametrize("estimator", [LassoForecaster(), make_pipeline(StandardScaler(), TunedClassifier())])
def test_groups_for_the_outer_folds_alone_are_refused(estimator, twins):
    x, y, patients = twins
    with pytest.raises(InputError, match="enable_metadata_routing"):
        cross_val_score(estimator, x, y > 6, groups=patients, cv=GroupKFold(2))
    with pytest.raises(InputError, match="enable_metadata_routing"):
        GridSearchCV(estimator, {}, cv=GroupKFold(2)).fit(x, y > 6, groups=patients)


@pytest.mark.parametrize("routing", [True, False])
def test_groups_that_are_passed_on_reach_the_inner_folds(routing, twins):
    x, y, patients = twins
    outer = {} if routing else {"groups": patients}
    with sklearn.config_context(enable_metadata_routing=routing):
        found = cross_validate(
            LassoForecaster(), x, y, cv=GroupKFold(2), params={"groups": patients}, return_estimator=True, **outer
        )
    train = next(GroupKFold(2).split(x, y, patients))[0]
    by_patient, by_row = (LassoForecaster().fit(x[train], y[train], groups) for groups in (patients[train], None))
    assert found["estimator"][0].inner_score_ == by_patient.inner_score_ > by_row.inner_score_


def test_a_target_that_is_not_whole_has_a_mean_but_no_distribution():
    x = np.linspace(0, 1, 400)[:, None]
    model = NGBoostForecaster(inner_folds=2, distribution="tilted").fit(x, np.full(400, 2.3))
    assert model.predict(x).mean() == pytest.approx(2.3, abs=0.1)
    with pytest.raises(InputError, match="whole numbers"):
        model.predict_pmf(x)
