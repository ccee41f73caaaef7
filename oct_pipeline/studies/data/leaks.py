"""Finding the outcome among a study's own predictors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from oct_pipeline.cohort.description import listed
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import TrajectoryConfig

if TYPE_CHECKING:
    from oct_pipeline.studies.data.dataset import Dataset

_LEAST_ROWS = 10
_COPY_CORRELATION, _COPY_KAPPA, _COPY_R2 = 0.98, 0.92, 0.9995


def check_no_copy_of_numbers(data: Dataset, outcome: np.ndarray, *, least: float = _COPY_CORRELATION) -> None:
    """Refuse a predictor that follows `outcome` almost exactly, on any scale, or a few that add up to it."""
    values, y = _candidates(data), pd.Series(outcome)
    if values.empty or y.nunique() < 2:
        return
    enough = values.notna().mul(y.notna(), axis=0).sum() >= _LEAST_ROWS
    values = values.loc[:, enough & (values.nunique() > 1)]
    with np.errstate(divide="ignore", invalid="ignore"):
        by_rank = values.rank().corrwith(y.rank()).abs()
        correlation = np.fmax(values.corrwith(y).abs(), by_rank)
    if isinstance(data.config, TrajectoryConfig):
        # Time is no copy, and nor is a baseline, however little the outcome moves away from it.
        correlation = correlation[~_is_steady(values, data) & (values.columns != data.table.find(data.config.time))]
    if correlation.max() >= least:
        raise _refusal([correlation.idxmax()], data, f"its correlation is {correlation.max():.3f}")
    _check_no_exact_sum(data, values, y)


def check_no_copy_of_classes(data: Dataset, codes: np.ndarray) -> None:
    """Refuse a predictor whose few values are the classes under other names."""
    for name, values in _candidates(data).items():
        known = values.notna().to_numpy()
        if known.sum() < _LEAST_ROWS or values.nunique() != codes.max() + 1:
            continue
        counts = pd.crosstab(values[known].to_numpy(), codes[known]).to_numpy()
        agreement = counts.max(axis=1).sum() / counts.sum()
        by_chance = counts.sum(axis=1) @ counts.sum(axis=0)[counts.argmax(axis=1)] / counts.sum() ** 2
        if by_chance < 1 and (agreement - by_chance) / (1 - by_chance) >= _COPY_KAPPA:
            raise _refusal([str(name)], data, f"it agrees in {agreement:.0%} of the rows")


def own_baseline_rows(data: Dataset, time: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """The visits whose outcome is among their own predictors, as the eye's baseline.

    A baseline is known by its values, so it may have any name: it is steady, and equals the outcome at the start.
    """
    values, given_away = data.values(np.arange(len(data.y))), np.zeros(len(data.y), bool)
    for name in values.columns[_is_steady(values, data)]:
        baseline = values[name].to_numpy()
        for visit in (is_first, time == 0, time == time.min()):
            rows = visit & np.isfinite(baseline)
            is_equal = rows & np.isclose(baseline, data.y, atol=1e-6)
            if is_equal.sum() >= 0.8 * rows.sum():
                given_away |= is_equal
            elif rows.sum() >= _LEAST_ROWS and _is_rescaled(baseline[rows], data.y[rows]):
                given_away |= rows
    return given_away


def _is_rescaled(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether they are one measurement on two scales."""
    return bool(np.ptp(first) and np.ptp(second) and abs(pd.Series(first).corr(pd.Series(second), "spearman")) > 0.998)


def _is_steady(values: pd.DataFrame, data: Dataset) -> pd.Series:
    """For each column, whether it stays the same over an eye's visits."""
    return (values.groupby(data.eyes).nunique() > 1).mean() < 0.1


def _candidates(data: Dataset) -> pd.DataFrame:
    allowed = [data.table.find(name) for name in data.config.allow_near_copies]
    values = data.values(np.arange(len(data.y)))
    return values[[] if data.table.trained else [name for name in values if name not in allowed]]


def _check_no_exact_sum(data: Dataset, values: pd.DataFrame, y: pd.Series) -> None:
    """As when the outcome is `va_before` plus `va_change`."""
    values = values.loc[:, values.notna().mean() > 0.9]
    rows = values.notna().all(axis=1) & y.notna()
    # With few patients for the columns, any outcome is some sum of them.
    if values.empty or len(set(data.groups[rows])) < 2 * values.shape[1] + _LEAST_ROWS:
        return
    x, outcome = (part[rows] - part[rows].mean() for part in (values, y))
    weights = np.linalg.lstsq(x.to_numpy(), outcome.to_numpy(), rcond=None)[0]
    if (outcome - x @ weights).var() < (1 - _COPY_R2) * outcome.var():
        shares = (x.std() * np.abs(weights)).sort_values(ascending=False)
        raise _refusal(list(shares.index[shares > 0.05 * outcome.std()]), data, "a weighted sum gives it exactly")


def _refusal(names: list[str], data: Dataset, evidence: str) -> InputError:
    subject = f"{names[0]} is nearly a copy" if len(names) == 1 else f"{listed(names)} together are nearly a copy"
    return InputError(
        f"{data.table.name}: {subject} of the outcome ({evidence}); exclude what was made from the outcome, or, if "
        f'it is truly known beforehand, set allow_near_copies = ["{names[0]}"]'
    )
