"""Errors in the sample, on unseen patients, and on later visits of patients whose earlier ones are known."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from oct_pipeline.studies.data.folds import Split, mean_with_interval
from oct_pipeline.studies.trajectory.fitted_trajectory import FittedTrajectory
from oct_pipeline.studies.trajectory.subsets import Subsets, by_rule
from oct_pipeline.studies.trajectory.visit_data import VisitData
from oct_pipeline.studies.work import Arrays

MODEL = "mixed"
Z_80 = norm.ppf(0.9)
# Subsets times patients times imputations up to which each fold repeats the whole search.
_MOST_EXHAUSTIVE = 4e6


def is_exhaustive(course: VisitData) -> bool:
    return (course.bits.sum() + 1) * (course.groups.max() + 1) * course.copies <= _MOST_EXHAUSTIVE


def held_out(course: VisitData, split: Split, rule: str) -> Arrays:
    """Impute, select and fit on the training patients alone, and predict the others."""
    train, test = course.part(split[0]), course.part(split[1])
    copies = [train.completed(number) for number in range(train.copies)]
    searches = [train.search([x]) for x in copies]
    if is_exhaustive(course):
        bests = [Subsets(search, [task() for task in search.tasks()]).best() for search in searches]
    else:
        bests = [search.stepwise() for search in searches]
    mask = by_rule(bests, rule)
    trajectory = FittedTrajectory(train.fits(copies, mask, reml=True), train.columns(mask), copies)
    unseen = trajectory.predict(test.x, test.time, test.groups, np.full(len(test.y), np.nan))
    later = trajectory.predict(test.x, test.time, test.groups, test.y)
    at_each = pd.Series(test.y).groupby([test.groups, test.time])
    return {
        "rows": split[1],
        "mean": unseen["mean"].to_numpy(),
        "sd": unseen["sd"].to_numpy(),
        "baseline": np.full(len(test.y), train.y.mean()),
        "later_mean": later["mean"].where(later["earlier_visits"] > 0).to_numpy(),
        "later_sd": later["sd"].to_numpy(),
        "later_baseline": at_each.mean().groupby(level=0).shift().to_numpy()[at_each.ngroup()],
    }


def with_limits(
    mean: np.ndarray, sd: np.ndarray, bounds: tuple[float, float], prefix: str = ""
) -> dict[str, np.ndarray]:
    ends = {"mean": mean, "lower_80": mean - Z_80 * sd, "upper_80": mean + Z_80 * sd}
    return {prefix + name: np.clip(values, *bounds) for name, values in ends.items()}


def error_table(predictions: pd.DataFrame, *, seed: int) -> pd.DataFrame:
    """The paper's five errors for each model and setting. An error is the observed value less the predicted."""
    rows = []
    for setting, model, column, ends in (
        ("unseen patients", MODEL, "mean", ""),
        ("unseen patients", "baseline", "baseline", None),
        ("later visits", MODEL, "later_mean", "later_"),
        ("later visits", "baseline", "later_baseline", None),
        ("in sample", MODEL, "fitted", None),
    ):
        own = predictions.dropna(subset=column)
        y = own["observed"]
        errors = y - own[column]
        shares = 100 * errors[y != 0] / y[y != 0]
        rows.append(
            {"setting": setting, "model": model, "rows": len(own), "me": errors.mean()}
            | mean_with_interval("mad", errors.abs().to_numpy(), pd.factorize(own["patient"], sort=True)[0], seed=seed)
            | {"rmse": np.sqrt((errors**2).mean()), "mpe": shares.mean(), "mape": shares.abs().mean()}
            | {"zeros_skipped": int((y == 0).sum())}
            | {
                "coverage_80": np.nan
                if ends is None
                else y.between(own[f"{ends}lower_80"], own[f"{ends}upper_80"]).mean()
            }
        )
    return pd.DataFrame(rows)


def metric_table(errors: pd.DataFrame) -> pd.DataFrame:
    """A row for each model. Columns without a prefix are on unseen patients."""
    errors = errors.rename(columns=lambda name: name.replace("mad", "mae")).drop(columns=["rows", "zeros_skipped"])
    prefixes = {"unseen patients": "", "later visits": "later_", "in sample": "in_sample_"}
    parts = [
        errors[errors["setting"] == setting].drop(columns="setting").set_index("model").add_prefix(prefix)
        for setting, prefix in prefixes.items()
    ]
    table = pd.concat(parts, axis=1).dropna(axis=1, how="all").reset_index()
    table.insert(1, "chosen", table["model"] == MODEL)
    return table
