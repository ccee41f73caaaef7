"""The trajectory study repeated on each fold of patients, and what it predicts for those left out."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from oct_pipeline.studies.data.folds import Split
from oct_pipeline.studies.task_runner import Arrays
from oct_pipeline.studies.trajectory.fitted_trajectory import FittedTrajectory
from oct_pipeline.studies.trajectory.subsets import SubsetFits, by_rule
from oct_pipeline.studies.trajectory.visit_data import VisitData

MODEL = "mixed"
Z_80 = norm.ppf(0.9)
# Subsets times eyes times imputations up to which each fold repeats the whole search.
_MOST_EXHAUSTIVE = 4e6


def is_exhaustive(visits: VisitData) -> bool:
    """Whether each fold can afford to fit every subset. If not, it searches stepwise."""
    return (visits.bits.sum() + 1) * (visits.eyes.max() + 1) * visits.copies <= _MOST_EXHAUSTIVE


def held_out(visits: VisitData, split: Split, rule: str) -> Arrays:
    """Impute, select and fit on the training patients alone, and predict the others."""
    train, test = visits.part(split[0]), visits.part(split[1])
    copies = [train.completed(number) for number in range(train.copies)]
    searches = [train.search([x]) for x in copies]
    if is_exhaustive(visits):
        bests = [SubsetFits(search, [task() for task in search.tasks()]).best() for search in searches]
    else:
        bests = [search.stepwise() for search in searches]
    mask = by_rule(bests, rule)
    trajectory = FittedTrajectory(train.fits(copies, mask, reml=True), train.columns(mask), copies)
    held = unseen_and_later(trajectory, test.x, test.time, test.groups, test.eyes, test.y, train.y.mean())
    return {"rows": split[1], **held}


def unseen_and_later(
    trajectory: FittedTrajectory,
    x: np.ndarray,
    time: np.ndarray,
    groups: np.ndarray,
    eyes: np.ndarray,
    y: np.ndarray,
    training_mean: float,
) -> Arrays:
    """Each row predicted from its predictors alone and, as `later_`, from the earlier visits too; with baselines."""
    unseen = trajectory.predict(x, time, groups, eyes, np.full(len(y), np.nan))
    later = trajectory.predict(x, time, groups, eyes, y)
    by_visit = pd.Series(y).groupby([eyes, time])
    last_value = by_visit.mean().groupby(level=0).shift().to_numpy()[by_visit.ngroup()]
    return {
        "mean": unseen["mean"].to_numpy(),
        "sd": unseen["sd"].to_numpy(),
        "baseline": np.full(len(y), training_mean),
        "later_mean": np.where(np.isnan(last_value), np.nan, later["mean"]),
        "later_sd": later["sd"].to_numpy(),
        "later_baseline": last_value,
    }


def prediction_columns(held: Arrays, bounds: tuple[float, float]) -> Arrays:
    """The result of `unseen_and_later` as columns of predictions.csv."""
    return {
        **with_limits(held["mean"], held["sd"], bounds),
        **with_limits(held["later_mean"], held["later_sd"], bounds, "later_"),
        "baseline": held["baseline"],
        "later_baseline": held["later_baseline"],
    }


def with_limits(
    mean: np.ndarray, sd: np.ndarray, bounds: tuple[float, float], prefix: str = ""
) -> dict[str, np.ndarray]:
    """The mean and its 80 % interval, within the outcome's bounds."""
    ends = {"mean": mean, "lower_80": mean - Z_80 * sd, "upper_80": mean + Z_80 * sd}
    return {prefix + name: np.clip(values, *bounds) for name, values in ends.items()}
