"""The words and figures of a trajectory study's report."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import stats

from oct_pipeline.clinic_words import predictor_words
from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Item, Picture, Section, Table, with_intervals
from oct_pipeline.studies.config import TrajectoryConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.patients import patient_numbers
from oct_pipeline.studies.findings import Scorecard
from oct_pipeline.studies.saved import SavedStudy
from oct_pipeline.studies.trajectory.influence import ALPHA
from oct_pipeline.studies.trajectory.scoring import error_table, verdict
from oct_pipeline.studies.trajectory.subsets import BANDS

Tables = Mapping[str, pd.DataFrame]


def summary(tables: Tables, data: Dataset) -> str:
    importance = tables["importance"]
    leading = "; ".join(map(predictor_words, importance["predictor"][importance["importance"] >= max(BANDS)]))
    return (
        f"{verdict(tables['metrics'], data, 'On patients that it had not seen')}"
        f" Highly important for {predictor_words(data.config.target)}: {leading or 'none'}."
    )


def sections(tables: Tables, config: TrajectoryConfig) -> list[Section]:
    return [
        Section("Importance", _importance_items(tables, config)),
        Section("The chosen model", _model_items(tables)),
        Section("Errors", _error_items(tables["errors"], tables["predictions"], config.target)),
        Section("Diagnostics", [_residuals(tables["predictions"]), *_influence(tables["influence"])]),
    ]


def score_sections(scorecard: Scorecard, saved: SavedStudy) -> list[Section]:
    predictions = scorecard.predictions
    errors = error_table(predictions, patient_numbers(predictions["patient"].to_numpy()), seed=saved.config.seed)
    return [Section("Errors", _error_items(errors, predictions, saved.config.target))]


def methods(tables: Tables, config: TrajectoryConfig, *, exhaustive: bool) -> str:
    line = f"a correlated random intercept and slope on {predictor_words(config.time)} for each eye"
    if _has_two_eyes(tables):
        line = f"a random intercept for each patient and {line}"
    if config.by_eye:
        line += ", right and left eyes in separate models"
    sentences = [
        f"We fitted linear mixed models with {line}, to every subset of the predictors by maximum likelihood, and"
        f" ranked the predictors by their summed {config.criterion.upper()} weights."
    ]
    if (copies := _imputations(tables)) > 1:
        sentences.append(
            f"Missing predictors were imputed {copies} times by bootstrapped EM under a multivariate normal; the chosen"
            f' model has the predictors in "{config.rule}" of the imputations\' best subsets, and is pooled by'
            " Rubin's rules."
        )
    search = "" if exhaustive else " (there by stepwise search from the full model)"
    sentences.append(
        f"Errors come from {config.folds}-fold cross-validation by patient, with imputation and selection repeated in"
        f" each fold{search}; their intervals from resampling patients. The coefficients' tests take their degrees of"
        " freedom from the number of patients."
    )
    return " ".join(sentences)


def departures(tables: Tables, config: TrajectoryConfig) -> list[str]:
    if config.preset != "acuity-predictors":
        return []
    found = {
        'right and left eyes are in one model; by_eye = "eye" gives each side its own.': not config.by_eye,
        "errors are also given on unseen patients and on later visits; its own appear to be in sample.": True,
        "subsets are compared by maximum likelihood, with AIC and BIC in their standard forms.": True,
        "percentage errors skip outcomes of zero, and count them. Rows without an outcome or time are left out.": True,
        "the imputation knows which rows are one patient's (impute_by_patient = false does not).": (
            _imputations(tables) > 1 and config.impute_by_patient
        ),
    }
    return [text for text, holds in found.items() if holds]


def _imputations(tables: Tables) -> int:
    return int(tables["subsets"]["imputation"].max())


def _has_two_eyes(tables: Tables) -> bool:
    return bool(tables["models"]["var_patient"].notna().any())


def _importance_items(tables: Tables, config: TrajectoryConfig) -> list[Item]:
    fits, coefficients = tables["subsets"], tables["coefficients"]
    criterion = config.criterion.upper()
    search = (
        f"Of {len(fits):,} fits, {fits['singular'].sum():,} were singular (a variance at zero, or a correlation at ±1;"
        f" the likelihood is still the maximum), {fits['collinear'].sum():,} had a column that others make up, which"
        f" was dropped and not counted, and {fits['unconverged'].sum():,} did not converge."
    )
    aliased = coefficients["term"][(coefficients["model"] == "full") & coefficients["estimate"].isna()].unique()
    if len(aliased):
        listed = "; ".join(map(predictor_words, aliased))
        search += f" In the full model, others make up {listed}, so importance is shared among them."
    # The picture shows the single imputations.
    shown = tables["importance"].filter(regex="^(predictor|importance.*|band)$")
    caption = (
        f"Importance is the summed {criterion} weight of the subsets that have the predictor (w+). By AIC a useless"
        " predictor still gets about 0.3, and one in six gets over 0.5."
    )
    return [
        _importance(tables["importance"], criterion),
        Table(shown.drop(columns=f"importance_{config.criterion}"), caption),
        search,
    ]


def _model_items(tables: Tables) -> list[Item]:
    coefficients = tables["coefficients"]

    def coefficients_of(model: str, method: str) -> pd.DataFrame:
        own = coefficients[(coefficients["model"] == model) & (coefficients["method"] == method)]
        own = own.drop(columns=["model", "method"]).dropna(axis=1, how="all")
        return with_intervals(own if own["variance_from_gaps"].any() else own.drop(columns="variance_from_gaps"))

    selection = tables["selection"].assign(
        criterion=tables["selection"]["criterion"].str.upper(),
        terms=["; ".join(map(predictor_words, terms.split("+"))) or "none" for terms in tables["selection"]["terms"]],
    )
    models = tables["models"].dropna(axis=1, how="all")
    variances = "The variances of the eyes' own lines, and of a visit about its line."
    if _has_two_eyes(tables):
        variances += " A patient's two eyes also share an intercept."
    return [
        Table(
            coefficients_of("chosen", "REML"),
            "The saved model, by restricted maximum likelihood (REML), with 95 % intervals. They do not allow for the"
            " selection.",
        ),
        Table(selection, "The best subsets."),
        Table(
            coefficients_of("averaged", "ML"),
            "Averaged over all subsets by their weights, with 0 where a predictor is left out.",
        ),
        Table(models.filter(regex="^(eye|model|method|var_.*|cov_.*)$"), variances),
        Table(models.filter(regex="^(?!var_|cov_)"), "How well each model fits."),
    ]


def _error_items(errors: pd.DataFrame, predictions: pd.DataFrame, target: str) -> list[Item]:
    shown = with_intervals(errors)
    caption = (
        "With 95 % intervals from resampling patients. Unseen patients are predicted from their predictors alone,"
        " against the mean as the baseline. Later visits are also predicted from the patient's earlier outcomes,"
        " against the eye's last value."
    )
    if "fitted" in predictions:
        caption += " In sample, each eye's line has seen the very visit, which flatters it."
    return [
        Table(shown[["setting", "model", "rows", "mad", "mae_gain", "rmse", "mpe", "mape", "zeros_skipped"]], caption),
        Table(
            shown.loc[
                errors["coverage_80"].notna(), ["setting", "calibration_intercept", "calibration_slope", "coverage_80"]
            ],
            "The model's calibration. The intercept is the mean of observed less predicted, ideally 0. The slope is of"
            " observed on predicted, ideally 1.",
        ),
        _observed(predictions, target),
    ]


def _importance(importance: pd.DataFrame, criterion: str) -> Picture:
    caption = "The dashed lines divide the five bands. Dots are single imputations."
    with charts.drawing(caption, size=(7, 0.8 + charts.row_height(importance["predictor"]) * len(importance))) as plot:
        (axes,) = plot.axes
        charts.bars(axes, importance.set_index("predictor")["importance"], f"importance by {criterion}")
        for name in importance.filter(regex=r"^imputation_\d"):
            axes.plot(importance[name], range(len(importance)), ".", color="black", markersize=3)
        for least in BANDS:
            axes.axvline(least, **charts.GUIDE)
    return plot.picture


def _observed(predictions: pd.DataFrame, target: str) -> Picture:
    settings = {"unseen patients": "mean", "later visits": "later_mean", "in sample": "fitted"}
    shown = {title: column for title, column in settings.items() if column in predictions}
    caption = "Observed against predicted. The line joins the means of groups of rising predictions."
    with charts.drawing(caption, len(shown), size=(3.4, 3.2), sharex=True, sharey=True) as plot:
        for axes, (title, column) in zip(plot.axes, shown.items(), strict=True):
            own = predictions.dropna(subset=column)
            predicted, observed, patients = (own[name].to_numpy() for name in (column, "observed", "patient"))
            charts.points(axes, predicted, observed)
            if len(own):
                charts.calibration(axes, predicted, observed, patients, color=charts.COLORS[1])
            axes.axline((predictions["observed"].mean(),) * 2, slope=1, **charts.GUIDE)
            axes.set(title=title, xlabel="predicted")
        plot.axes[0].set_ylabel(f"observed {charts.label(target)}")
    return plot.picture


def _residuals(predictions: pd.DataFrame) -> Picture:
    residuals = (predictions["observed"] - predictions["fitted"]).to_numpy()
    with charts.drawing("Residuals about each eye's own line.", 3, size=(3.4, 2.9), sharey=True) as plot:
        for axes, name in zip(plot.axes, ("fitted", "time"), strict=False):
            charts.points(axes, predictions[name], residuals)
            axes.axhline(0, **charts.GUIDE)
            axes.set_xlabel(name)
        shares = stats.norm.cdf(np.linspace(-1, 1, 201) * stats.norm.isf(0.5 / len(residuals)))
        plot.axes[2].plot(stats.norm.ppf(shares), np.quantile(residuals, shares, method="hazen"), ".", markersize=4)
        plot.axes[2].axline((0, residuals.mean()), slope=residuals.std(), **charts.GUIDE)
        plot.axes[2].set_xlabel("normal quantile")
        plot.axes[0].set_ylabel("residual")
    return plot.picture


def _influence(influence: pd.DataFrame) -> list[Item]:
    items: list[Item] = []
    for eye, own in influence.groupby("eye") if "eye" in influence else [("", influence)]:
        dfbetas = (
            own.filter(regex="^dfbetas_")
            .dropna(axis=1, how="all")
            .rename(columns=lambda name: name.removeprefix("dfbetas_"))
        )
        caption = f"Each patient's influence, with the cut-offs 4/n and 2/√n. {eye}"
        with charts.drawing(
            caption, 2, size=(5.2, max(2.6, 0.9 + charts.row_height(dfbetas) * dfbetas.shape[1]))
        ) as plot:
            cooks, betas = plot.axes
            cooks.vlines(range(len(own)), 0, own["cooks_d"], rasterized=True)
            cooks.axhline(4 / len(own), **charts.GUIDE)
            cooks.set(xlabel="patient", ylabel="Cook's distance")
            betas.plot(
                dfbetas,
                np.broadcast_to(range(dfbetas.shape[1]), dfbetas.shape),
                "|",
                c=charts.COLORS[0],
                rasterized=True,
            )
            betas.set(yticks=range(dfbetas.shape[1]), yticklabels=list(map(charts.label, dfbetas)), xlabel="DFBETAS")
            betas.invert_yaxis()
            for sign in (-1, 1):
                betas.axvline(sign * 2 / np.sqrt(len(own)), **charts.GUIDE)
        items.append(plot.picture)
    changing = influence[influence["changes_conclusion_on"] != ""].sort_values("cooks_d", ascending=False)
    items.append(
        f"Patients who pass a cut-off: {influence['influential'].sum()}. Those among them whose removal moves a"
        f" predictor across p = {ALPHA}: {len(changing)}."
    )
    shown = changing.filter(["eye", "patient", "cooks_d", "changes_conclusion_on"]).head(15)
    shown["changes_conclusion_on"] = [
        "; ".join(map(predictor_words, terms.split(", "))) for terms in shown["changes_conclusion_on"]
    ]
    return [*items, Table(shown, "The most influential of those.")] if len(changing) else items
