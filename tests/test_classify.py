import dataclasses
import datetime
import sys

import numpy as np
import pandas as pd
import pytest
import shap
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from phantoms import write_vol
from scipy import stats
from scipy.special import expit
from sklearn import metrics
from sklearn.ensemble import AdaBoostClassifier
from statsmodels.stats.outliers_influence import variance_inflation_factor

from oct_pipeline import (
    Geometry,
    InputError,
    SimulatedEye,
    TunedClassifier,
    cohort,
    load_study,
    predict,
    run,
    simulated_table,
    study,
)
from oct_pipeline.studies.classify import odds_ratios, shapley
from oct_pipeline.studies.classify.calibration import decision_weights
from oct_pipeline.studies.classify.custom_learners import AdaBoost, scores
from oct_pipeline.studies.classify.forest_imputer import ForestImputer
from oct_pipeline.studies.classify.human_comparison import against_human
from oct_pipeline.studies.classify.learners import LEARNERS
from oct_pipeline.studies.classify.metrics import call_metrics, macro_auc
from oct_pipeline.studies.classify.screening import screen
from oct_pipeline.studies.classify.tuning import oversampled

CONFIG = {
    "kind": "classify",
    "target": "y",
    "patient": "who",
    "predictors": ["x*"],
    "models": ["logistic"],
    "folds": 2,
    "inner_folds": 2,
}
OFFLINE = [name for name in LEARNERS if name != "tabpfn"]


def people(count=200, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, columns))).add_prefix("x")
    return table.assign(who=range(count), y=rng.binomial(1, expit(2 * table["x0"] - 1)))


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 10**6), st.integers(2, 4))
def test_the_metrics_are_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    y, calls, weights = (
        np.r_[:classes, rng.integers(classes, size=40)],
        rng.integers(classes, size=40 + classes),
        rng.random(40 + classes),
    )
    probabilities = rng.integers(1, 5, (len(y), classes))
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    ours = call_metrics(y, calls, classes)
    for prefix, average in {"": "binary"}.items() if classes == 2 else {"": "weighted", "macro_": "macro"}.items():
        theirs = metrics.precision_recall_fscore_support(y, calls, average=average)[:3]
        assert [ours[prefix + name] for name in ("ppv", "recall", "f1")] == pytest.approx(theirs)
    if classes == 2:
        assert (ours["npv"], ours["specificity"]) == pytest.approx(
            metrics.precision_recall_fscore_support(y, calls, pos_label=0, average="binary")[:2]
        )
    theirs = metrics.roc_auc_score(
        y, probabilities[:, 1] if classes == 2 else probabilities, multi_class="ovr", sample_weight=weights
    )
    assert macro_auc(y, probabilities)(weights) == pytest.approx(theirs)


def test_the_threshold_has_the_best_youden_index():
    table = people()
    probability = expit(table["x0"].to_numpy())
    threshold = decision_weights(np.c_[1 - probability, probability], table["y"].to_numpy(), "youden")[0]
    alarms, hits, _ = metrics.roc_curve(table["y"], probability)
    assert metrics.balanced_accuracy_score(table["y"], probability > threshold, adjusted=True) == pytest.approx(
        max(hits - alarms)
    )


def test_the_coefficient_table_is_statsmodels():
    table = people()
    x, y, groups = table.filter(like="x").to_numpy() * [1, 30, 0.1] + 7, table["y"].to_numpy(), np.arange(200) // 2
    ours = odds_ratios.coefficient_table(np.c_[x, x[:, 0] - x[:, 1]], y, groups, list("abcd"))
    model = sm.Logit(y, sm.add_constant(x))
    plain, robust = model.fit(disp=False), model.fit(disp=False, cov_type="cluster", cov_kwds={"groups": groups})
    expected = np.c_[plain.params, plain.bse, plain.pvalues, robust.bse]
    assert ours[["estimate", "se", "p", "se_by_patient"]].to_numpy() == pytest.approx(expected, rel=1e-5)


def test_separated_classes_get_firths_estimates():
    # For a 2 x 2 table, Firth's method adds a half to each cell.
    x, y = np.repeat([0.0, 0, 1], [6, 4, 9]), np.repeat([0, 1, 1], [6, 4, 9])
    table = odds_ratios.coefficient_table(x[:, None], y, np.arange(19), ["x"])
    assert set(table["method"]) == {"Firth"}
    assert table["estimate"].tolist() == pytest.approx(np.log([4.5 / 6.5, 9.5 * 6.5 / (0.5 * 4.5)]), abs=1e-4)


def test_odds_ratios_have_intervals_that_allow_for_repeated_rows():
    x, y = np.repeat([0.0, 0, 1, 1], [30, 10, 15, 25])[:, None], np.repeat([0, 1, 0, 1], [30, 10, 15, 25])
    woolf = 5 * np.exp(np.array([0, -1.96, 1.96]) * np.sqrt(1 / 30 + 1 / 10 + 1 / 15 + 1 / 25))
    for copies in (1, 4):
        table = odds_ratios.coefficient_table(
            *(np.repeat(each, copies, axis=0) for each in (x, y, np.arange(80))), ["x"]
        )
        assert table.filter(like="odds_ratio").iloc[1].tolist() == pytest.approx(woolf, rel=0.02)


def test_firths_interval_ends_where_the_penalised_likelihood_has_fallen_by_half_the_chi_square():
    x, y = np.repeat([0.0, 0, 1], [6, 4, 9]), np.repeat([0, 1, 1], [6, 4, 9])
    row = odds_ratios.coefficient_table(x[:, None], y, np.arange(19), ["x"]).iloc[1]

    def profile(odds_ratio):
        # For a 2 x 2 table, the penalised likelihood is that of the table with a half added to each cell.
        logits = np.linspace(-9, 9, 9001)[:, None] + [0, np.log(odds_ratio)]
        return (logits @ [4.5, 9.5] - np.logaddexp(0, logits) @ [11, 10]).max()

    falls = [profile(row["odds_ratio"]) - profile(row[f"odds_ratio_{end}"]) for end in ("low", "high")]
    assert falls == pytest.approx([3.841 / 2] * 2, abs=0.01)


def test_the_screen_drops_a_twin_and_noise():
    rng = np.random.default_rng(3)
    z = stats.zscore(rng.normal(size=(300, 4)) @ [[1, 1, 0, 0], [0, 0.1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    found = screen(z, z[:, 0] + 2 * z[:, 2] + rng.normal(size=300))
    assert found["vif"].tolist() == pytest.approx([variance_inflation_factor(z, k) for k in range(4)], rel=1e-5)
    assert sorted(found["dropped"][:2]) == ["", "VIF"] and found["dropped"][2:].tolist() == ["", "Pearson"]
    assert found["lasso_entry"][2] == 1


@pytest.mark.parametrize("name", [name for name in OFFLINE if LEARNERS[name].stages])
def test_one_pass_scores_each_stage_as_a_fit_of_its_own(name):
    learner, table = LEARNERS[name], people()
    z, y, settings = (
        table.filter(like="x").to_numpy(),
        table["y"].to_numpy(),
        {key: span.usual for key, span in learner.spans.items()},
    )
    staged, alone = (
        learner.trial(settings, z, y, z, 0)[1],
        scores(learner.fit(learner.variants(settings)[1], z, y, 0), z),
    )
    assert np.diff(staged) == pytest.approx(np.diff(alone), abs=1e-4 if learner.staged else 0.05)


def test_adaboost_is_scikit_learns():
    table = people()
    z, y = table.filter(like="x").to_numpy(), table["y"].to_numpy()
    theirs = AdaBoostClassifier(n_estimators=20, learning_rate=0.5).fit(z, y).decision_function(z)
    assert np.diff(AdaBoost(20, 1, 0.5).fit(z, y).decision_function(z)).ravel() == pytest.approx(theirs)


@pytest.mark.parametrize("method", ["random", "smote", "adasyn"])
@pytest.mark.parametrize("rare", [1, 3, 20])
def test_oversampling_balances_even_a_tiny_class(method, rare):
    z, y = np.random.default_rng(0).normal(size=(100, 2)), (np.arange(100) < rare).astype(int)
    assert np.bincount(oversampled(z + 50 * y[:, None], y, method, 0)[1]).tolist() == [100 - rare] * 2


def test_the_forests_fill_new_rows_from_their_other_columns():
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(900, 1)) + rng.normal(0, 0.2, (900, 3))
    x = np.where(rng.random(whole.shape) < 0.15, np.nan, whole)
    errors = (ForestImputer().fit(x[:600]).transform(x[600:]) - whole[600:])[np.isnan(x[600:])]
    assert errors.std() < 0.5 * whole.std()


def test_shap_values_are_the_librarys_exact_ones_for_a_model_with_pairwise_terms():
    def model(z):
        return np.c_[z[:, 0] * z[:, 1] + np.abs(z[:, 2])]

    z, owner = np.random.default_rng(0).normal(size=(50, 4)), np.arange(4)
    starts = shapley.background(z, owner, seed=0)
    exact = shap.KernelExplainer(model, starts).shap_values(z[:5], silent=True)
    assert shapley.shapley_values(model, z[:5], starts, owner, owner) == pytest.approx(exact, abs=1e-6)


def test_probabilities_are_calibrated_after_oversampling():
    table = people(4000)
    model = TunedClassifier({"models": ["linear_svm"], "oversampling": ["smote"], "search": []})
    found = model.fit(table.filter(like="x"), table["y"]).predict_proba(table.filter(like="x"))[:, 1]
    assert np.abs(found - expit(2 * table["x0"] - 1)).mean() < 0.02


def test_with_a_random_outcome_for_each_person_no_model_beats_chance(tmp_path):
    # The two eyes are near twins, so a split through a person would score almost perfectly.
    table = people(400, 10).assign(y=np.random.default_rng(1).binomial(1, 0.3, 400)).loc[lambda t: t.index.repeat(2)]
    table.iloc[:, :10] += np.random.default_rng(2).normal(0, 0.01, (800, 10))
    everything = {
        "models": [*OFFLINE, "average", "vote", "boosted_best", "bagged_best"],
        "oversampling": ["smote"],
        "budget": 1,
    }
    found = study(CONFIG | everything | {"forward_selection": True}, table=table, out=tmp_path, workers=1)
    assert len(found.metrics) == len(OFFLINE) + 6 and found.metrics["auc"].max() < 0.6
    assert predict(tmp_path, table[:3], model="vote")["probability_1"].between(0.1, 0.5).all()


def test_a_planted_bend_and_a_planted_u_are_recovered(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "x_age": rng.uniform(30, 80, 3000),
            "x_al": rng.uniform(26, 33, 3000),
            "x_noise": rng.random(3000),
            "who": range(3000),
        }
    )
    table["y"] = rng.binomial(
        1, expit(-2.5 + 0.15 * (table["x_age"] - 55).clip(lower=0) + 0.25 * (table["x_al"] - 29.5) ** 2)
    )
    found = study(CONFIG | {"models": ["lightgbm"], "folds": 3}, table=table, out=tmp_path, workers=1)
    turns = found.tables["turning_points"].set_index(["predictor", "point"])
    assert turns.loc[("x_age", "bend"), "value"] == pytest.approx(55, abs=3)
    assert turns.loc[("x_al", "minimum"), ["shape", "value"]].tolist() == ["U", pytest.approx(29.5, abs=0.5)]
    own = found.predictions.query("model == 'lightgbm'")
    assert found.metrics["auc"][0] == pytest.approx(metrics.roc_auc_score(own["observed"], own["probability_1"]))
    explained = predict(tmp_path, table[:20], explain=True, report=tmp_path / "why.html")
    assert (
        np.ptp(
            np.log(explained["probability_1"] / explained["probability_0"]) - explained.filter(like="shap_").sum(axis=1)
        )
        < 1e-6
    )
    assert (tmp_path / "why.html").read_text("utf-8").count("<img") == 20


def test_the_test_set_plays_no_part_in_the_saved_model(tmp_path):
    table = people().assign(
        x1=lambda t: t["x1"].mask(t.index % 5 == 0), eye_call=lambda t: t["y"].mask(t.index % 2 == 0, 0)
    )
    config = CONFIG | {
        "test_share": 0.25,
        "repeats": 2,
        "screen": True,
        "human": ["eye_call"],
        "models": ["logistic", "tree"],
        "refine": ["stepwise", "tpe"],
    }
    first = study(config, table=table, out=tmp_path / "a", workers=1)
    tested = table["who"].astype(str).isin(first.tables["test_predictions"]["patient"])
    assert tested.sum() == 50 and table["y"][tested].mean() == pytest.approx(table["y"].mean(), abs=0.02)
    study(
        config,
        table=table.assign(x0=table["x0"].mask(tested, 9), x1=table["x1"].mask(tested, -9)),
        out=tmp_path / "b",
        workers=1,
    )
    assert predict(tmp_path / "a", table)["probability_1"].equals(predict(tmp_path / "b", table)["probability_1"])
    assert first.tables["human"].set_index("metric").loc["specificity", "human"] == 1
    welch = stats.ttest_ind(table["x0"][tested], table["x0"][~tested], equal_var=False).pvalue
    by_split = first.tables["characteristics_by_split"].iloc[0]
    assert by_split["p"] == pytest.approx(welch) and by_split["test set"].startswith(
        f"{table['x0'][tested].mean():.4g} "
    )


def test_the_cataract_preset_runs_and_its_saved_forests_fill_a_gap(tmp_path):
    quick = {"folds": 2, "inner_folds": 2, "repeats": 2, "budget": 2, "models": ["logistic", "naive_bayes"]}
    few = {"predictors": ["age", "al", "acd", "k1", "crp", "acd_over_al"]}
    found = study({"preset": "myopia-cataract"} | quick | few, out=tmp_path, workers=1)
    assert found.metrics["auc"][0] > 0.7 and "age" in set(found.importance["predictor"][:3])
    assert {"repeats", "forward_selection", "eye_symmetry"} <= found.tables.keys()
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "forward selection skips sizes" in page and "2 inner folds rather than 10" in page

    saved, table = load_study(tmp_path), simulated_table("myopia-cataract", 1).dropna()
    names = [predictor.name for predictor in saved.predictors]
    x = table.assign(acd_over_al=table["acd"] / table["al"])[names].to_numpy(copy=True)
    x[:, names.index("acd")] = np.nan
    filled = saved.models["selected"].preparation.imputer.transform(x)[:, names.index("acd")]
    assert np.corrcoef(filled, table["acd"])[0, 1] > 0.7
    assert predict(tmp_path, table.assign(acd=np.nan))["probability_1"].between(0, 1).all()


def test_people_are_compared_on_f1_and_auc_in_both_sets_of_classes(tmp_path):
    table = people().assign(
        y=lambda t: t["x0"] + np.sin(t.index) / 2, two=lambda t: t.index % 2, three=lambda t: t.index % 3
    )
    config = CONFIG | {"cuts": [0], "other_cuts": [-0.5, 0.5], "human": ["two"], "other_human": ["three"]}
    study(config, table=table, out=tmp_path, workers=1)
    for folder in (tmp_path, tmp_path / "3-classes"):
        found = pd.read_csv(folder / "human.csv", index_col="metric").loc[["f1", "auc"]]
        assert (found["difference_low"] > 0.2).all() and (found["p_difference"] < 0.01).all()
        assert found.loc["auc", "human"] == pytest.approx(0.5, abs=0.1)


def test_the_test_of_proportions():
    y = np.ones(100, int)
    ours, theirs = ((np.arange(100) < right).astype(int) for right in (90, 75))
    found = against_human(y, np.eye(2)[ours], ours, theirs, np.arange(100), seed=0).iloc[0]
    assert found["p"] == pytest.approx(2 * stats.norm.sf(0.15 / np.sqrt(0.825 * 0.175 * 2 / 100)))
    assert found["p_mcnemar"] == pytest.approx(2 * 0.5**15)


@pytest.mark.parametrize(
    ("heading", "convert"),
    [("logmar", lambda va: va), ("letters", lambda va: 85 - 50 * va), ("decimal", lambda va: 10**-va)],
)
def test_improvement_runs_the_right_way_on_every_scale(tmp_path, heading, convert):
    table = simulated_table("pterygium-bcva")
    before, after = table.pop("logmar_before"), table.pop("logmar_after")
    table[[f"{heading} pre", f"{heading} post"]] = np.c_[convert(before), convert(after)]
    columns = {"logmar_before": f"{heading} pre", "logmar_after": f"{heading} post"}
    config = {"preset": "pterygium-bcva", "folds": 2, "models": ["logistic"], "columns": columns}
    found = study(config | {"predictors": ["grade"]}, table=table, out=tmp_path, workers=1)
    assert (found.predictions.query("model == 'logistic'")["observed"] == "1").tolist() == (after < before).tolist()
    assert found.tables["coefficients"]["method"][0] == "Firth"


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        ({"y": 1}, {}, "only one class"),
        ({"y": lambda t: t.index < 3}, {}, 'only 3 patients have y "True"'),
        ({"y": lambda t: t["x1"]}, {}, "give cuts"),
        ({}, {"predictors": ["x0", "y"]}, "y cannot be a predictor"),
        ({}, {"derived": {"d": {"sum": ["x0", "y"]}}, "predictors": ["d"]}, "d cannot be a predictor"),
        ({}, {"derived": {"d": "__import__('os')"}}, "derived"),
        ({}, {"models": ["tabpfn"]}, r'pip install "\.\[tabpfn\]"'),
    ],
)
def test_a_study_that_cannot_be_sound_is_refused(tmp_path, monkeypatch, change, settings, cause):
    monkeypatch.setitem(sys.modules, "tabpfn", None)
    with pytest.raises(InputError, match=cause):
        study(CONFIG | settings, table=people().assign(**change), out=tmp_path)


def test_from_a_pair_of_line_scans_to_a_prediction(tmp_path):
    for name, eye in {"usual": SimulatedEye(seed=21), "long": SimulatedEye(seed=22, myopic=True)}.items():
        for along, across in (((1, 0), (0, -1)), ((0, -1), (1, 0))):
            line = Geometry.raster(
                bscans=1,
                ascans=768,
                axial_um=3.87167,
                lateral_um=11.6,
                bscan_um=0,
                along=along,
                across=across,
                center_mm=(4.4, 4.4),
            )
            scan = dataclasses.replace(eye, fovea_mm=(4.4, 4.4)).scan(line)[0]
            write_vol(
                tmp_path / f"in/{name}{along[0]}.vol",
                dataclasses.replace(scan, patient=name, date=datetime.date(2024, 1, 1)),
            )
    run(tmp_path / "in", out=tmp_path / "scans")
    clinic = pd.DataFrame({"id": ["long", "usual"], "sex": "F", "age": 66, "height": 160, "weight": 65})
    cohort(clinic, scans=tmp_path / "scans", out=tmp_path / "cohort.csv")
    quick = {"preset": "axial-length", "models": ["svm"], "search": [], "oversampling": ["none"], "folds": 2}
    study(quick, out=tmp_path / "study", workers=1)
    long, usual = predict(tmp_path / "study", tmp_path / "cohort.csv")["probability_1"]
    assert long > 0.5 > usual
    three = predict(tmp_path / "study/3-classes", tmp_path / "cohort.csv").filter(like="probability_")
    assert three.shape == (2, 3) and three.sum(axis=1).tolist() == pytest.approx([1, 1])
