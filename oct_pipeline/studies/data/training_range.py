"""Telling when a row is unlike those that a model learnt from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oct_pipeline.cohort.description import listed
from oct_pipeline.studies.data.encoding import Predictor, by_predictor, owners

_LEAST_MARGIN, _MOST_NAMED = 0.1, 3


@dataclass(frozen=True)
class TrainingRange:
    """The range of each column in training, and how far past it a new row may lie, as a share of that range."""

    low: Sequence[float]
    high: Sequence[float]
    margin: float
    had_gaps: Sequence[bool]

    @classmethod
    def of(cls, x: np.ndarray) -> TrainingRange:
        """With many predictors most rows are extreme in one, so the margin is what 19 in 20 training rows need."""
        # The two lowest and the two highest values of each column. NaN sorts last.
        lowest = np.sort(x, axis=0)[:2]
        highest = -np.sort(-x, axis=0)[:2]
        # How far each training row lies outside the range of the others.
        beyond = np.nan_to_num(_excess(x, lowest[1], highest[1]), posinf=0).max(axis=1)
        margin = max(_LEAST_MARGIN, float(np.quantile(beyond, 0.95)))
        low, high = np.nan_to_num([lowest[0], highest[0]]).tolist()
        return cls(low, high, margin, np.isnan(x).any(axis=0).tolist())

    def remarks(self, x: np.ndarray, unseen: np.ndarray, predictors: Sequence[Predictor]) -> list[str]:
        """For each row, why it is unusual; empty if it is not."""
        owner = owners(predictors)
        names = np.array([predictor.name for predictor in predictors])
        is_outside = _excess(x, np.array(self.low), np.array(self.high)) > self.margin
        gaps = (by_predictor(np.isnan(x), owner) > 0) & ~unseen
        was_complete = ~by_predictor(np.array(self.had_gaps), owner)
        is_mostly_gaps = gaps.mean(axis=1, keepdims=True) > 0.5
        faults = {
            "outside the training range": by_predictor(is_outside, owner),
            "unseen category": unseen,
            "missing": gaps & (was_complete | is_mostly_gaps),
        }
        remarks = [""] * len(x)
        for row in np.flatnonzero(np.any([found.any(axis=1) for found in faults.values()], axis=0)):
            named = {fault: names[found[row]].tolist() for fault, found in faults.items() if found[row].any()}
            remarks[row] = "; ".join(f"{fault}: {listed(own, _MOST_NAMED)}" for fault, own in named.items())
        return remarks


def _excess(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How far each value lies outside `low` to `high`, as a share of that range. Negative inside it."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.maximum(x - high, low - x) / np.abs(high - low)
