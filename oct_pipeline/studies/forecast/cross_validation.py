"""Nested cross-validation of the forecasters, and the scores of what it predicts."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone

from oct_pipeline.studies.config import ForecastConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.encoding import by_predictor
from oct_pipeline.studies.data.folds import Split, auc_statistic, mean_with_interval, patient_folds
from oct_pipeline.studies.forecast import distributions
from oct_pipeline.studies.forecast.agreement import limits_of_agreement, marginal_r2
from oct_pipeline.studies.forecast.forecasters import Forecaster, ForestForecaster, LassoForecaster, PCRForecaster
from oct_pipeline.studies.forecast.ngboost_forecaster import NGBoostForecaster
from oct_pipeline.studies.work import Arrays, Task

BASELINE = "baseline"
_LEAST_PROBABILITY = 1e-6


def forecaster(name: str, config: ForecastConfig, *, seed: int) -> Forecaster:
    paper = config.protocol == "paper"
    folds = config.inner_folds or (10 if paper else 5)
    if name == "ngboost":
        return NGBoostForecaster(folds, seed, config.distribution or ("negative_binomial" if paper else "auto"))
    if name == "random_forest":
        return ForestForecaster(folds, seed, 500 if paper else 100)
    return {"lasso": LassoForecaster, "pcr": PCRForecaster}[name](folds, seed)


def outer_splits(groups: np.ndarray, config: ForecastConfig) -> list[list[Split]]:
    """For each repeat, its folds. The paper's repeat is one visit of each patient, each left out in turn."""
    if config.protocol == "grouped":
        repeats = config.repeats or (5 if len(groups) <= 500 else 2 if len(groups) <= 2000 else 1)
        return [patient_folds(groups, config.folds, seed=config.seed + repeat) for repeat in range(repeats)]
    splits = []
    for repeat in range(config.repeats or 10):
        shuffled = np.random.default_rng(config.seed + repeat).permutation(len(groups))
        rows = shuffled[np.unique(groups[shuffled], return_index=True)[1]]
        splits.append([(np.delete(rows, place), rows[[place]]) for place in range(len(rows))])
    return splits


def fold_tasks(data: Dataset, config: ForecastConfig) -> dict[tuple[str, int, int], Task]:
    """By model, repeat and fold; the slowest model first, so that no worker is left with it at the end."""
    splits = outer_splits(data.groups, config)
    return {
        (name, repeat + 1, fold + 1): partial(held_out, model, data.x, data.y, data.groups, split)
        for name in sorted([*config.models, BASELINE], key=lambda name: name != "ngboost")
        for repeat, folds in enumerate(splits)
        for model in [None if name == BASELINE else forecaster(name, config, seed=config.seed + repeat)]
        for fold, split in enumerate(folds)
    }


def held_out(model: Forecaster | None, x: np.ndarray, y: np.ndarray, groups: np.ndarray, split: Split) -> Arrays:
    """Without a model, the baseline: the training rows' median, and their distribution."""
    train, test = split
    if model is None:
        pmf = distributions.Tilted(y[train]).pmf(np.zeros((len(test), 2)))
        return {"rows": test, "mean": np.full(len(test), np.median(y[train])), "pmf": pmf}
    fitted = clone(model).fit(x[train], y[train], groups[train])
    forecast = {"mean": fitted.predict(x[test]), "pmf": fitted.predict_pmf(x[test])}
    return {"rows": test, **forecast, "importance": fitted.importance_, "setting": np.array(fitted.setting_)}


def described(mean: np.ndarray, pmf: np.ndarray, config: ForecastConfig) -> dict[str, np.ndarray]:
    """The columns that stand for a forecast."""
    columns = {"mean": mean, "median": distributions.quantile(pmf, 0.5)}
    for level in reversed(distributions.LEVELS):
        columns[f"lower_{level}"], columns[f"upper_{level}"] = distributions.interval(pmf, level)
    return columns | {
        f"probability_{config.low}_or_fewer": distributions.cumulative(pmf, np.array(config.low)),
        f"probability_{config.high}_or_more": (1 - distributions.cumulative(pmf, np.array(config.high - 1))).clip(0),
    }


def prediction_table(data: Dataset, config: ForecastConfig, folds: dict[tuple[str, int, int], Arrays]) -> pd.DataFrame:
    """A row for each model, repeat and held-out row; the index is the row of `data`."""
    parts = []
    for (model, repeat, fold), found in folds.items():
        rows, pmf = found["rows"], found["pmf"]
        y = data.y[rows]
        below, through = distributions.cumulative(pmf, y - 1), distributions.cumulative(pmf, y)
        place = {"model": model, "repeat": repeat, "fold": fold}
        scores = {
            "rps": distributions.ranked_probability_score(pmf, y),
            "log_score": -np.log((through - below).clip(_LEAST_PROBABILITY)),
            "pit": below + np.random.default_rng([config.seed, repeat, fold]).random(len(y)) * (through - below),
        }
        columns = {"row": rows, "observed": y, **described(found["mean"], pmf, config), **scores}
        parts.append({name: np.full(len(y), value) for name, value in place.items()} | columns)
    table = pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    table = table.sort_values(["model", "repeat", "row"]).set_index("row")
    return pd.concat([data.identity(table.index.to_numpy()).set_axis(table.index), table], axis=1)


def metric_table(data: Dataset, config: ForecastConfig, predictions: pd.DataFrame) -> pd.DataFrame:
    column = data.table.find("eye")
    sides = pd.factorize(data.table.texts(column))[0] + 1 if column else 0
    eyes = data.groups * (np.max(sides) + 1) + sides
    rows = []
    for model in (*config.models, BASELINE):
        own = predictions[predictions["model"] == model]
        y, mean = own["observed"].to_numpy(), own["mean"].to_numpy()
        inside = {
            level: own["observed"].between(own[f"lower_{level}"], own[f"upper_{level}"])
            for level in distributions.LEVELS
        }
        by_repeat = [
            _of_one_repeat(part, data.groups[part.index], eyes[part.index], config, constant=model == BASELINE)
            for _, part in own.groupby("repeat")
        ]
        rows.append(
            {"model": model}
            | mean_with_interval("mae", np.abs(y - mean), data.groups[own.index], seed=config.seed)
            | {"rmse": np.sqrt(np.mean((y - mean) ** 2)), "r2": 1 - np.mean((y - mean) ** 2) / y.var()}
            | pd.DataFrame(by_repeat).mean().to_dict()
            | {f"coverage_{level}": inside[level].mean() for level in distributions.LEVELS}
            | {
                f"pit_coverage_{level}": ((own["pit"] - 0.5).abs() < level / 200).mean()
                for level in distributions.LEVELS
            }
            | {"interval_score_80": distributions.interval_score(own["lower_80"], own["upper_80"], y, 80).mean()}
            | own[["rps", "log_score"]].mean().to_dict()
        )
    table = pd.DataFrame(rows)
    table.insert(1, "chosen", table.index == table["rps"][:-1].idxmin())
    return table


def _of_one_repeat(
    part: pd.DataFrame, patients: np.ndarray, eyes: np.ndarray, config: ForecastConfig, *, constant: bool
) -> dict[str, float]:
    y = part["observed"].to_numpy()
    mean = part["mean"].to_numpy()
    # The baseline differs between folds only by what was left out, which would rank the rows backwards.
    rank = np.zeros(len(y)) if constant else mean
    limits = limits_of_agreement(y - mean, patients, eyes)
    return {
        "r2_marginal": marginal_r2(y, rank, patients, eyes),
        f"auc_{config.low}_or_fewer": auc_statistic(y <= config.low, -rank)(np.ones(len(y))),
        f"auc_{config.high}_or_more": auc_statistic(y >= config.high, rank)(np.ones(len(y))),
        **dict(zip(("agreement_lower", "bias", "agreement_upper"), limits, strict=True)),
    }


def importance_by_repeat(data: Dataset, folds: dict[tuple[str, int, int], Arrays]) -> pd.DataFrame:
    """Each model's own importance, averaged over a repeat's folds: a row for each model and repeat."""
    keys = [key for key in folds if key[0] != BASELINE]
    values = by_predictor(np.array([folds[key]["importance"] for key in keys]), data.owner)
    return pd.DataFrame(values, pd.MultiIndex.from_tuples(keys), data.names).groupby(level=[0, 1]).mean()
