"""The words and figures of a forecast study's report."""

import numpy as np
import pandas as pd

from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Item, Picture, Section, Table, with_intervals
from oct_pipeline.studies.config import ForecastConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.forecast.distributions import LEVELS
from oct_pipeline.studies.forecast.prediction import eye_forecast

_UNITS = {
    "lasso": "absolute coefficient",
    "pcr": "weighted absolute coefficients",
    "random_forest": "% increase in MSE",
    "ngboost": "% of the trees' gain",
}
_METHODS = {
    "lasso": "the lasso (100 penalties from 0.0001 to 1.5)",
    "pcr": "principal component regression (1 to 20 components)",
    "random_forest": "a random forest of 500 trees (mtry 20, 40, 80 or 160 of 270, scaled to the columns)",
    "ngboost": "NGBoost (depth 1 or 3, and 10 to 200 trees)",
}


def summary(metrics: pd.DataFrame, config: ForecastConfig) -> str:
    best, baseline = metrics[metrics["chosen"]].iloc[0], metrics.iloc[-1]
    return (
        f"On patients it had not seen, {best['model']} missed {config.target} by {best['mae']:.2f} on average (95 %"
        f" interval {best['mae_low']:.2f} to {best['mae_high']:.2f}), against {baseline['mae']:.2f} for always saying"
        f" the median. Its 80 % interval held {best['coverage_80']:.0%} of the counts."
    )


def sections(
    data: Dataset,
    config: ForecastConfig,
    metrics: pd.DataFrame,
    predictions: pd.DataFrame,
    importance: pd.DataFrame,
    shap: pd.DataFrame | None,
    pmfs: dict[int, np.ndarray],
) -> list[Section]:
    accuracy = with_intervals(metrics.filter(regex="^(model|chosen|mae.*|rmse|r2.*|auc.*|setting)$"))
    scores = metrics.filter(regex="^(model|coverage.*|interval_score_80|rps|log_score)$")
    drivers: list[Item] = [_importance(importance, config)]
    if shap is not None:
        caption = "SHAP values of the NGBoost model fitted on all rows. They describe the model, not causes."
        label = f"share in the forecast of {charts.short(config.target)}"
        drivers.append(charts.beeswarm(shap, data.values(shap.index.to_numpy()), label=label, caption=caption))
    return [
        Section(
            "Accuracy",
            [
                Table(
                    accuracy,
                    "Out of fold, with a 95 % interval from resampling patients. The setting is the saved model's.",
                ),
                _bland_altman(metrics, predictions),
            ],
        ),
        Section(
            "Calibration",
            [
                Table(
                    scores,
                    "The share of counts inside each central interval, and three proper scores, which are better the "
                    "lower. An interval of whole numbers includes its ends, so it holds more than its name says.",
                ),
                _pit(metrics, predictions),
            ],
        ),
        Section("What drives the forecast", drivers),
        Section("Three eyes", _examples(data, config, pmfs)),
    ]


def methods(config: ForecastConfig, predictions: pd.DataFrame) -> str:
    repeats = int(predictions["repeat"].max())
    outer = (
        f"leave-one-out cross-validation in {repeats} subsets of one visit for each patient"
        if config.protocol == "paper"
        else f"{config.folds}-fold cross-validation by patient" + (repeats > 1) * f", repeated {repeats} times"
    )
    return (
        f"We compared {', '.join(_METHODS[name] for name in config.models)} and a constant baseline under {outer}."
        " Missing predictors were given the median, and the models were scaled and tuned in inner folds, all within"
        " the training rows; NGBoost by the ranked probability score, the others by the mean absolute error. The"
        " others' distributions were set around their means with the spread that scored best in the inner folds. The"
        " marginal R² and the limits of agreement come from mixed models with eyes within patients, averaged over the"
        " repeats. The model with the best ranked probability score was chosen, so its figures are slightly flattered"
        " by that choice."
    )


def departures(config: ForecastConfig) -> list[str]:
    found = {
        'every visit is used, in folds of whole patients; protocol = "paper" gives its leave-one-out subsets.': (
            config.protocol != "paper"
        ),
        "NGBoost may tilt the training counts' own distribution, which can be narrower than a negative binomial.": (
            "ngboost" in config.models
            and (config.distribution or config.protocol) not in ("negative_binomial", "paper")
        ),
        "NGBoost's grid is our choice, since the paper gives none.": "ngboost" in config.models,
        "the interval of the mean absolute error comes from resampling patients rather than from a mixed model.": True,
    }
    return [text for text, holds in found.items() if holds]


def _bland_altman(metrics: pd.DataFrame, predictions: pd.DataFrame) -> Picture:
    caption = "Bland-Altman plots of the first repeat, with the mean difference and the 95 % limits of agreement."
    with charts.drawing(caption, len(metrics) - 1, sharex=True, sharey=True) as plot:
        for axes, row in zip(plot.axes, metrics.itertuples(), strict=False):
            own = predictions[(predictions["model"] == row.model) & (predictions["repeat"] == 1)]
            charts.points(axes, (own["observed"] + own["mean"]) / 2, own["observed"] - own["mean"])
            axes.axhline(row.bias, color=charts.COLORS[1])
            for limit in (row.agreement_lower, row.agreement_upper):
                axes.axhline(limit, **charts.GUIDE)
            axes.set(title=row.model, xlabel="mean of observed and predicted")
        plot.axes[0].set_ylabel("observed − predicted")
    return plot.picture


def _pit(metrics: pd.DataFrame, predictions: pd.DataFrame) -> Picture:
    caption = (
        "The randomised probability integral transform is flat for a calibrated forecast, U-shaped for one too narrow "
        "and humped for one too wide. Above each: how much of it lies in the central 20, 40, 60 and 80 %."
    )
    with charts.drawing(caption, len(metrics) - 1, size=(2.9, 2.3), sharey=True) as plot:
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
            axes.set(title=f"{row['model']}: {held}", xlabel="PIT")
    return plot.picture


def _importance(importance: pd.DataFrame, config: ForecastConfig) -> Picture:
    shown = min(importance.shape[1], 10)
    caption = "Each model's own importance for its leading predictors; a dot for each repeat."
    with charts.drawing(caption, len(config.models), columns=2, size=(5.6, 0.9 + 0.23 * shown)) as plot:
        for axes, name in zip(plot.axes, config.models, strict=True):
            own = importance.loc[name]
            charts.boxes(axes, own[own.mean().sort_values(ascending=False, kind="stable").index[:shown]], _UNITS[name])
            axes.set_title(name)
    return plot.picture


def _examples(data: Dataset, config: ForecastConfig, pmfs: dict[int, np.ndarray]) -> list[Item]:
    ordered = sorted(pmfs, key=lambda row: pmfs[row] @ np.arange(len(pmfs[row])))
    items: list[Item] = ["Held-out forecasts of the chosen model: a low, a middling and a high one."]
    for row in (ordered[int(share * len(ordered))] for share in (0.05, 0.5, 0.95)):
        caption = f"Line {data.table.cells.index[row]} of the table. The darker bars are the 80 % interval."
        items.append(eye_forecast(data.table, row, pmfs[row], caption, config.target, data.y[row]))
    return items
