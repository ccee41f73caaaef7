"""How far values lie from those of healthy controls, as z-scores that allow for the number of controls."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

MIN_CONTROLS = 20
# From this many on, two controls lie beyond the limits, and so show where these are.
_MANY_CONTROLS = 40
# With less spread in age than this standard deviation, the controls say nothing about ageing.
MIN_AGE_SD_YEARS = 2.0
_MOST_ZEROS = 0.1


def without_lesions(controls: pd.DataFrame) -> pd.DataFrame:
    """The controls' features, with those emptied that many have at exactly zero: they have no spread to speak of."""
    return controls.loc[:, (controls == 0).sum() <= _MOST_ZEROS * controls.count()].reindex(columns=controls.columns)


def for_scoring(values: np.ndarray, features: Iterable[str]) -> np.ndarray:
    """Values (..., feature) on the scale on which they are scored. A standard deviation is skewed; its log is not."""
    return np.where([name.endswith("_sd") for name in features], np.log(np.maximum(values, 1e-3)), values)


@dataclass(frozen=True, eq=False)
class ControlSums:
    """The sums from which a mean, a line on age and their spread follow, for each of many values.

    They can be added up control by control, and a patient who is also a control can be taken out again.
    """

    sums: np.ndarray
    """Shape (6, ...): the sums of 1, age, age squared, value, value times age, and value squared."""

    @classmethod
    def of(cls, values: np.ndarray, age: float = 0.0) -> "ControlSums":
        """One control's share. It has none where its value, or its age, is missing."""
        known = np.isfinite(values + age)
        value, years = np.where(known, values, 0).astype(float), np.where(known, age, 0)
        return cls(np.stack([known, years, years**2, value, value * years, value**2]))

    def __add__(self, other: "ControlSums") -> "ControlSums":
        return ControlSums(self.sums + other.sums)

    def __sub__(self, other: "ControlSums") -> "ControlSums":
        return ControlSums(self.sums - other.sums)

    def z_scores(self, values: np.ndarray, age: float | None = None, *, least: int = MIN_CONTROLS) -> np.ndarray:
        """The z-scores of a new eye's values, adjusted for its `age` if that is given.

        A new eye's distance from an estimated mean, in estimated standard deviations, follows Student's t. The z-score
        is the normal deviate of the same probability, so 5 % of healthy eyes lie beyond 1.96 however few the controls.
        It is NaN with under `least` controls, and where they do not vary.
        """
        count, ages, ages_squared, total, products, squares = self.sums
        with np.errstate(all="ignore"):
            expected = total / count
            residual = squares - total * expected
            leverage, freedom = 1 / count, count - 1
            usable = count >= least
            if age is not None:
                age_spread = ages_squared - ages**2 / count
                slope = (products - ages * expected) / age_spread
                years = age - ages / count
                expected = expected + slope * years
                residual = residual - slope**2 * age_spread
                leverage, freedom = leverage + years**2 / age_spread, count - 2
            usable &= residual > 1e-10 * squares
            t = np.where(usable, (values - expected) / np.sqrt(residual / freedom * (1 + leverage)), np.nan)
            z = -special.ndtri(stats.t.sf(np.abs(t), freedom))
        # Beyond about 37 the probability is too small for a float.
        return np.sign(t) * np.minimum(z, np.abs(t))


def tail_factors(values: np.ndarray, ages: np.ndarray | None = None) -> np.ndarray:
    """For the controls' values (control, feature), what to multiply each feature's z-scores by.

    Few features are quite normal. Where there are enough controls to show it, the factor puts 1.96 at the 95th
    percentile of their own scores, each taken against the others. Elsewhere it is 1.
    """
    years = [None] * len(values) if ages is None else ages.tolist()
    shares = [ControlSums.of(row, age or 0.0) for row, age in zip(values, years, strict=True)]
    total = sum(shares[1:], shares[0])
    sizes = np.abs([(total - own).z_scores(row, age) for own, row, age in zip(shares, values, years, strict=True)])
    factors = np.ones(values.shape[1])
    has_enough = np.isfinite(sizes).sum(axis=0) >= _MANY_CONTROLS
    if has_enough.any():
        limits = np.nanquantile(sizes[:, has_enough], 0.95, axis=0, method="weibull")
        factors[has_enough] = special.ndtri(0.975) / limits.clip(1, 4)
    return factors
