"""The words and figures of a forecast study's report."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from oct_pipeline.clinic_words import model_words
from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Item, Picture, Section, Table, with_intervals
from oct_pipeline.studies.config import ForecastConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.findings import BASELINE, SELECTED, Scorecard
from oct_pipeline.studies.forecast.distributions import LEVELS
from oct_pipeline.studies.forecast.prediction import eye_forecast
from oct_pipeline.studies.forecast.scoring import verdict
from oct_pipeline.studies.saved import SavedStudy

_UNITS = {
    "lasso": "absolute coefficient",
    "pcr": "weighted absolute coefficients",
    "random_forest": "% increase in squared error",
    "ngboost": "% of the trees' gain",
}
_METHODS = {
    "lasso": "the lasso (100 penalties from 0.0001 to 1.5)",
    "pcr": "principal component regression (1 to 20 components)",
    "random_forest": "a random forest of 500 trees (mtry 20, 40, 80 or 160 of 270, scaled to the columns)",
    "ngboost": "NGBoost (depth 1 or 3, and 10 to 200 trees)",
}


def summary(metrics: pd.DataFrame, winner: str) -> str:
    return f"{verdict(metrics, 'On patients that it had not seen')} The saved model is {model_words(winner)}."


def choice_caption(winner: str, fold_winners: Iterable[str], config: ForecastConfig) -> str:
    caption = "Out of fold, with 95 % intervals from resampling patients."
    if len(config.models) == 1:
        return caption
    wins = ", ".join(f"{model_words(name)} {count}" for name, count in Counter(fold_winners).most_common())
    return (
        f"{caption} Quote the first row: it includes the choice of a model, made in each fold from the training rows"
        f" alone ({wins}). On all rows that choice fell on {model_words(winner)}, which is saved. The best of the other"
        " rows would be flattered by being picked."
    )


def performance(metrics: pd.DataFrame, predictions: pd.DataFrame, saved: str, caption: str) -> list[Section]:
    shown = with_intervals(metrics).assign(chosen=metrics["model"] == saved)
    accuracy: list[Item] = [
        Table(shown[["model", "chosen", "mae", "mae_gain", "rmse", "r2"]], caption),
        Table(
            shown.filter(regex="^(model|r2_marginal|auc_.*|setting)$"),
            "The AUCs are for telling few and many from the rest. A setting is that of the model fitted on all rows.",
        ),
        _bland_altman(metrics, predictions),
    ]
    calibration: list[Item] = [
        Table(
            shown[["model", "calibration_intercept", "calibration_slope", "interval_score_80", "rps", "log_score"]],
            "The intercept is the mean of observed less predicted, ideally 0. The slope is of observed on predicted,"
            " ideally 1. The three scores judge the whole distribution; lower is better.",
        ),
        Table(
            shown.filter(regex="^(model|coverage.*)$"),
            "An interval of whole numbers includes its ends, so it holds more than its name says.",
        ),
        _calibration_plot(metrics["model"].iloc[0], predictions),
        _pit(metrics, predictions),
    ]
    return [Section("Accuracy", accuracy), Section("Calibration", calibration)]


def score_sections(scorecard: Scorecard, saved: SavedStudy) -> list[Section]:
    names = {SELECTED: "Saved model"}
    metrics, predictions = (table.replace({"model": names}) for table in (scorecard.metrics, scorecard.predictions))
    return performance(metrics, predictions, metrics["model"][0], "With 95 % intervals from resampling patients.")


def drivers(
    data: Dataset, config: ForecastConfig, importance: pd.DataFrame, shap: pd.DataFrame, winner: str
) -> Section:
    swarm = charts.beeswarm(
        shap,
        data.values(shap.index.to_numpy()),
        {predictor.name: predictor.levels for predictor in data.predictors},
        unit=f"share in the forecast of {charts.label(config.target)}",
        caption=f"SHAP values of the saved model ({model_words(winner)}). They describe the model, not causes.",
    )
    return Section("What drives the forecast", [swarm, _importance(importance, config)])


def examples(data: Dataset, config: ForecastConfig, pmfs: dict[int, np.ndarray]) -> Section:
    ordered = sorted(pmfs, key=lambda row: pmfs[row] @ np.arange(len(pmfs[row])))
    items: list[Item] = ["Held-out forecasts: a low, a middling and a high one."]
    for row in (ordered[int(share * len(ordered))] for share in (0.05, 0.5, 0.95)):
        caption = f"Line {data.table.cells.index[row]} of the table. The darker bars are the 80 % interval."
        items.append(eye_forecast(data.table, row, pmfs[row], caption, config.target, data.y[row]))
    return Section("Three eyes", items)


def methods(config: ForecastConfig, predictions: pd.DataFrame) -> str:
    repeats = int(predictions["repeat"].max())
    if config.protocol == "paper":
        outer = f"leave-one-out cross-validation in {repeats} subsets of one visit for each patient"
    else:
        outer = f"{config.folds}-fold cross-validation by patient"
        if repeats > 1:
            outer += f", repeated {repeats} times"
    return (
        f"We compared {', '.join(_METHODS[name] for name in config.models)} and a constant baseline under {outer}."
        " Missing predictors were given the median, and the models were scaled and tuned in inner folds, all within"
        " the training rows; NGBoost by the ranked probability score, the others by the mean absolute error. The"
        " others' distributions were set around their means with the spread that scored best in the inner folds. The"
        " marginal R² and the limits of agreement come from mixed models with eyes within patients, averaged over the"
        " repeats. The model with the best ranked probability score in the inner folds was chosen, in each outer"
        " fold and again on all rows."
    )


def departures(config: ForecastConfig) -> list[str]:
    if config.preset != "injection-forecast":
        return []
    found = {
        'every visit is used, in folds of whole patients; protocol = "paper" gives its leave-one-out subsets.': (
            config.protocol != "paper"
        ),
        "NGBoost may tilt the training counts' own distribution, which can be narrower than a negative binomial.": (
            "ngboost" in config.models
            and (config.distribution or config.protocol) not in ("negative_binomial", "paper")
        ),
        "one model is chosen in inner folds, and that choice is scored too.": len(config.models) > 1,
        "NGBoost's grid is our choice, since the paper gives none.": "ngboost" in config.models,
        "the interval of the mean absolute error comes from resampling patients rather than from a mixed model.": True,
    }
    return [text for text, holds in found.items() if holds]


def _single_models(metrics: pd.DataFrame) -> pd.DataFrame:
    return metrics[~metrics["model"].isin([SELECTED, BASELINE])]


def _calibration_plot(model: str, predictions: pd.DataFrame) -> Picture:
    own = predictions[predictions["model"] == model]
    caption = "The first row's mean count in groups of rising forecasts, with 95 % intervals by patient."
    with charts.drawing(caption, size=(3.8, 3.2)) as plot:
        (axes,) = plot.axes
        charts.calibration(axes, *(own[name].to_numpy() for name in ("mean", "observed", "patient")))
        axes.axline((own["mean"].mean(),) * 2, slope=1, **charts.GUIDE)
        axes.set(xlabel="mean forecast", ylabel="mean observed")
    return plot.picture


def _bland_altman(metrics: pd.DataFrame, predictions: pd.DataFrame) -> Picture:
    caption = "Bland-Altman plots, with the mean difference and the 95 % limits of agreement."
    metrics = _single_models(metrics)
    with charts.drawing(caption, len(metrics), sharex=True, sharey=True) as plot:
        for axes, row in zip(plot.axes, metrics.itertuples(), strict=False):
            own = predictions[(predictions["model"] == row.model) & (predictions["repeat"] == 1)]
            charts.points(axes, (own["observed"] + own["mean"]) / 2, own["observed"] - own["mean"])
            axes.axhline(row.bias, color=charts.COLORS[1])
            for limit in (row.agreement_lower, row.agreement_upper):
                axes.axhline(limit, **charts.GUIDE)
            axes.set(title=model_words(row.model), xlabel="mean of observed and predicted")
        plot.axes[0].set_ylabel("observed − predicted")
    return plot.picture


def _pit(metrics: pd.DataFrame, predictions: pd.DataFrame) -> Picture:
    caption = (
        "The randomised probability integral transform is flat for a calibrated forecast, U-shaped for one too narrow "
        "and humped for one too wide. Above each: how much of it lies in the central 20, 40, 60 and 80 %."
    )
    metrics = _single_models(metrics)
    with charts.drawing(caption, len(metrics), size=(2.9, 2.4), sharey=True) as plot:
        for axes, (_, row) in zip(plot.axes, metrics.iterrows(), strict=False):
            axes.hist(
                predictions["pit"][predictions["model"] == row["model"]],
                bins=10,
                range=(0, 1),
                density=True,
                rwidth=0.92,
            )
            axes.axhline(1, **charts.GUIDE)
            held = ", ".join(f"{100 * row[f'pit_coverage_{level}']:.0f}" for level in LEVELS)
            axes.set(title=f"{model_words(row['model'])}\n{held}", xlabel="share of the forecast below the count")
    return plot.picture


def _importance(importance: pd.DataFrame, config: ForecastConfig) -> Picture:
    shown = min(importance.shape[1], 10)
    caption = "Each model's own importance for its leading predictors; a dot for each repeat."
    height = 0.9 + shown * charts.row_height(importance.columns)
    with charts.drawing(caption, len(config.models), columns=2, size=(5.6, height)) as plot:
        for axes, name in zip(plot.axes, config.models, strict=True):
            own = importance.loc[name]
            charts.boxes(axes, own[own.mean().sort_values(ascending=False, kind="stable").index[:shown]], _UNITS[name])
            axes.set_title(model_words(name))
    return plot.picture
