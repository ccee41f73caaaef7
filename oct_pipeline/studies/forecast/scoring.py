"""How good forecasts are, whether they were made out of fold or by a saved model on a new table."""

import numpy as np
import pandas as pd

from oct_pipeline.studies.config import ForecastConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.folds import auc_statistic
from oct_pipeline.studies.error_metrics import error_metrics
from oct_pipeline.studies.findings import BASELINE, Scorecard
from oct_pipeline.studies.forecast import distributions
from oct_pipeline.studies.forecast.agreement import limits_of_agreement, marginal_r2
from oct_pipeline.studies.forecast.forecasters import check_counts
from oct_pipeline.studies.saved import SavedStudy
from oct_pipeline.studies.verdict import error_verdict, too_few_to_validate

_LEAST_PROBABILITY = 1e-6


def score(saved: SavedStudy, data: Dataset, *, model: str | None = None) -> Scorecard:
    config = saved.config
    assert isinstance(config, ForecastConfig)
    check_counts(data.y, config.target)
    name = model or next(iter(saved.models))
    baseline = saved.baseline or baseline_of(data.y)
    forecasts = {
        name: (saved.models[name].predict(data.x), saved.models[name].predict_pmf(data.x)),
        BASELINE: (np.repeat(baseline["median"], len(data.y)), np.tile(baseline["pmf"], (len(data.y), 1))),
    }
    predictions = pd.concat(
        data.identity().assign(model=each, repeat=1, **prediction_rows(data.y, mean, pmf, config, seed=[config.seed]))
        for each, (mean, pmf) in forecasts.items()
    )
    metrics = metric_table(data, config, predictions, list(forecasts))
    words = "the training median" if saved.baseline else "this table's own median"
    return Scorecard(
        metrics,
        predictions.reset_index(drop=True),
        verdict(metrics, "On these patients", baseline_words=words),
        too_few_to_validate(data.groups.max() + 1),
    )


def verdict(metrics: pd.DataFrame, setting: str, *, baseline_words: str = "the training median") -> str:
    model, baseline = metrics.iloc[0], metrics.iloc[-1]
    return (
        error_verdict(model, baseline, setting=setting, baseline_words=f"always {baseline_words}")
        + f" Its 80 % interval held {model['coverage_80']:.0%} of the counts."
    )


def baseline_of(y: np.ndarray) -> dict[str, list[float]]:
    """The forecast that uses no predictor: the median of these counts, and their smoothed distribution."""
    return {"median": [float(np.median(y))], "pmf": distributions.Tilted(y).pmf(np.zeros((1, 2)))[0].tolist()}


def forecast_columns(mean: np.ndarray, pmf: np.ndarray, config: ForecastConfig) -> dict[str, np.ndarray]:
    """The columns that stand for a forecast."""
    columns = {"mean": mean, "median": distributions.quantile(pmf, 0.5)}
    for level in reversed(distributions.LEVELS):
        columns[f"lower_{level}"], columns[f"upper_{level}"] = distributions.interval(pmf, level)
    below_high = distributions.cumulative(pmf, np.array(config.high - 1))
    columns[f"probability_{config.low}_or_fewer"] = distributions.cumulative(pmf, np.array(config.low))
    columns[f"probability_{config.high}_or_more"] = (1 - below_high).clip(0)
    return columns


def prediction_rows(
    y: np.ndarray, mean: np.ndarray, pmf: np.ndarray, config: ForecastConfig, *, seed: list[int]
) -> dict[str, np.ndarray]:
    """The observed counts, their forecasts and each forecast's scores."""
    below = distributions.cumulative(pmf, y - 1)
    at_count = distributions.cumulative(pmf, y) - below
    return {
        "observed": y,
        **forecast_columns(mean, pmf, config),
        "rps": distributions.ranked_probability_score(pmf, y),
        "log_score": -np.log(at_count.clip(_LEAST_PROBABILITY)),
        "pit": below + np.random.default_rng(seed).random(len(y)) * at_count,
    }


def metric_table(data: Dataset, config: ForecastConfig, predictions: pd.DataFrame, models: list[str]) -> pd.DataFrame:
    """A row for each of `models`; the first is the chosen one.

    `predictions` is indexed by the row of `data`, and has every model's rows in the same order.
    """
    baseline = predictions.loc[predictions["model"] == BASELINE, "mean"].to_numpy()
    rows = []
    for model in models:
        own = predictions[predictions["model"] == model]
        y, mean = own["observed"].to_numpy(), own["mean"].to_numpy()
        squared_error = np.mean((y - mean) ** 2)
        by_repeat = [_of_one_repeat(part, data, config) for _, part in own.groupby("repeat")]
        row = {"model": model, "chosen": model == models[0]}
        row |= error_metrics(
            y, mean, data.groups[own.index], baseline=None if model == BASELINE else baseline, seed=config.seed
        )
        row |= {"rmse": np.sqrt(squared_error), "r2": 1 - squared_error / (y.var() or np.nan)}
        row |= pd.DataFrame(by_repeat).mean().to_dict()
        for level in distributions.LEVELS:
            row[f"coverage_{level}"] = own["observed"].between(own[f"lower_{level}"], own[f"upper_{level}"]).mean()
        for level in distributions.LEVELS:
            row[f"pit_coverage_{level}"] = ((own["pit"] - 0.5).abs() < level / 200).mean()
        row["interval_score_80"] = distributions.interval_score(own["lower_80"], own["upper_80"], y, 80).mean()
        rows.append(row | own[["rps", "log_score"]].mean().to_dict())
    return pd.DataFrame(rows)


def _of_one_repeat(part: pd.DataFrame, data: Dataset, config: ForecastConfig) -> dict[str, float]:
    y, mean = part["observed"].to_numpy(), part["mean"].to_numpy()
    patients, eyes = data.groups[part.index], data.eyes[part.index]
    # The baseline differs between folds only by what was left out, which would rank the rows backwards.
    rank = np.zeros(len(y)) if part["model"].iloc[0] == BASELINE else mean
    limits = limits_of_agreement(y - mean, patients, eyes)
    return {
        "r2_marginal": marginal_r2(y, rank, patients, eyes) if len(y) > 2 else np.nan,
        f"auc_{config.low}_or_fewer": auc_statistic(y <= config.low, -rank)(np.ones(len(y))),
        f"auc_{config.high}_or_more": auc_statistic(y >= config.high, rank)(np.ones(len(y))),
        **dict(zip(("agreement_lower", "bias", "agreement_upper"), limits, strict=True)),
    }
