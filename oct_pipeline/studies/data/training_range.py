"""Telling when a row is unlike those that a model learnt from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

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
        lowest, highest = np.sort(x, axis=0)[:2], -np.sort(-x, axis=0)[:2]
        beyond = np.nan_to_num(_excess(x, lowest[1], highest[1]), posinf=0).max(axis=1)
        low, high = np.nan_to_num([lowest[0], highest[0]]).tolist()
        return cls(low, high, max(_LEAST_MARGIN, float(np.quantile(beyond, 0.95))), np.isnan(x).any(axis=0).tolist())

    def remarks(self, x: np.ndarray, unseen: np.ndarray, predictors: Sequence[Predictor]) -> list[str]:
        """For each row, why it is unusual; empty if it is not."""
        owner, names = owners(predictors), np.array([predictor.name for predictor in predictors])
        gaps = (by_predictor(np.isnan(x), owner) > 0) & ~unseen
        faults = {
            "outside the training range": by_predictor(
                _excess(x, *np.array([self.low, self.high])) > self.margin, owner
            ),
            "unseen category": unseen,
            "missing": gaps & (~by_predictor(np.array(self.had_gaps), owner) | (gaps.mean(axis=1) > 0.5)[:, None]),
        }
        remarks = [""] * len(x)
        for row in np.flatnonzero(np.any([found.any(axis=1) for found in faults.values()], axis=0)):
            remarks[row] = "; ".join(
                f"{fault}: {', '.join(named[:_MOST_NAMED])}" + ", …" * (len(named) > _MOST_NAMED)
                for fault, found in faults.items()
                if len(named := names[found[row]])
            )
        return remarks


def _excess(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.maximum(x - high, low - x) / np.abs(high - low)
