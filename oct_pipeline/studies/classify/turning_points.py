"""How a predictor's effect changes along its range, and where it turns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from oct_pipeline.studies.classify.classifier import Classifier
from oct_pipeline.studies.data.folds import resampled_weights

_POINTS, _SPAN, _RESAMPLES, _ROWS_AVERAGED = 61, 0.4, 200, 200
# A U needs each arm to rise by this share of the curve's height; a bend must explain this much more than a line.
_LEAST_ARM, _LEAST_BEND = 0.15, 0.02
# Either must also show in this share of the resamples.
_SURE = 0.975


class Dependence:
    """The SHAP `shares` of one predictor against its `values`, smoothed by local linear regression (LOESS).

    The intervals resample patients and the `splits` whose models gave the shares. Those models share most of their
    training rows, so the intervals understate what new data would show.
    """

    def __init__(
        self, values: np.ndarray, shares: np.ndarray, groups: np.ndarray, splits: np.ndarray, *, seed: int
    ) -> None:
        self.values, self.shares = values, shares
        self.grid = np.linspace(np.percentile(values, 2.5), np.percentile(values, 97.5), _POINTS)
        self._offsets = (values - self.grid[:, None]) / np.ptp(self.grid)
        distances = np.abs(self._offsets)
        reach = np.maximum(np.quantile(distances, _SPAN, axis=1, keepdims=True), 0.1)
        self._kernel = (1 - (distances / reach).clip(max=1) ** 3) ** 3 + 1e-9
        by_patient = np.array(list(resampled_weights(groups, seed=seed, count=_RESAMPLES)))
        by_split = np.array(list(resampled_weights(splits, seed=seed + 1, count=_RESAMPLES)))
        self._weights = np.vstack([np.ones(len(values)), by_patient * by_split + 1e-9])
        self._curves, self._slopes = self._local_lines()
        self.curve = self._curves[0]
        self.band = np.percentile(self._curves[1:], [2.5, 97.5], axis=0)

    def turning_points(self) -> Iterator[dict[str, Any]]:
        """The shape, with its steepest point as in the cataract paper, and its bend or the turn of its U."""
        curve = self.curve
        height = np.ptp(curve)
        if height < 1e-6:
            yield {"shape": "flat"}
            return
        for shape, point, sign in (("U", "minimum", 1), ("inverted U", "maximum", -1)):
            turned = sign * self._curves
            has_arms = turned[:, [0, -1]].min(axis=1) - turned.min(axis=1) > _LEAST_ARM * height
            if has_arms[0] and has_arms.mean() >= _SURE:
                yield self._point(shape, point, turned.argmin(axis=1))
                return
        shape = "rising" if curve[-1] > curve[0] else "falling"
        bends = self._bends()
        best = bends[:, np.abs(bends[0]).argmax()]
        if best[0] ** 2 < _LEAST_BEND * self.shares.var() or (best * best[0] > 0).mean() < _SURE:
            yield {"shape": f"{shape}, with no clear turn"}
            return
        yield self._point(shape, "bend", np.abs(bends).argmax(axis=1))
        yield self._point(shape, "steepest", np.abs(self._slopes).argmax(axis=1))

    def _point(self, shape: str, point: str, places: np.ndarray) -> dict[str, Any]:
        low, high = np.percentile(self.grid[places[1:]], [2.5, 97.5])
        return {"shape": shape, "point": point, "value": self.grid[places[0]], "value_low": low, "value_high": high}

    def _local_lines(self) -> tuple[np.ndarray, np.ndarray]:
        """The height and slope of each grid point's weighted line, (resample, point)."""
        terms = (1, self._offsets, self._offsets**2, self.shares, self._offsets * self.shares)
        s0, s1, s2, t0, t1 = (self._weights @ (self._kernel * term).T for term in terms)
        slope = (s0 * t1 - s1 * t0) / (s0 * s2 - s1**2 + 1e-6 * s0**2)
        return (t0 - slope * s1) / s0, slope

    def _bends(self) -> np.ndarray:
        """The signed root of the variance that a bend at each grid point adds to a line, (resample, point)."""
        weights = self._weights / self._weights.sum(axis=1, keepdims=True)
        line = self._offsets[:1]
        hinges = self._offsets.clip(0)

        def covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return weights @ (a * b).T - (weights @ a.T) * (weights @ b.T)

        shares = self.shares[None]
        along = covariance(hinges, line) / covariance(line, line)
        left = covariance(hinges, hinges) - along * covariance(hinges, line)
        return (covariance(hinges, shares) - along * covariance(line, shares)) / np.sqrt(left.clip(1e-9))


def partial_dependence(model: Classifier, x: np.ndarray, column: int, grid: np.ndarray) -> np.ndarray:
    """The last class's mean probability with the column set to each value of `grid` in some rows of `x`."""
    z = model.preparation.transform(x[:: 1 + len(x) // _ROWS_AVERAGED])
    changed = np.tile(z, (len(grid), 1, 1))
    changed[:, :, column] = model.preparation.scaler.transform(np.tile(grid[:, None], x.shape[1]))[:, [column]]
    return model.proba_of_scaled(changed.reshape(-1, z.shape[1]))[:, -1].reshape(len(grid), -1).mean(axis=1)
