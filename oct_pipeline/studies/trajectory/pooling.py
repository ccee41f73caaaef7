"""Pooling the fits of several imputations by Rubin's rules."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from oct_pipeline.studies.trajectory.mixed_model import Fit


def pooled(betas: np.ndarray, variances: np.ndarray, df: float) -> dict[str, np.ndarray]:
    """From estimates and variances with imputations first; `df` is that of complete data (Barnard and Rubin 1999)."""
    count, estimate = len(betas), betas.mean(axis=0)
    between = (1 + 1 / count) * betas.var(axis=0, ddof=1) if count > 1 else np.zeros_like(estimate)
    total = variances.mean(axis=0) + between
    with np.errstate(divide="ignore", invalid="ignore"):
        missing = between / total
        observed = (df + 1) / (df + 3) * df * (1 - missing)
        freedom = 1 / (missing**2 / (count - 1) + 1 / observed) if count > 1 else np.full_like(estimate, df)
        p = 2 * stats.t.sf(np.abs(estimate) / np.sqrt(total), freedom)
    half = stats.t.ppf(0.975, freedom) * np.sqrt(total)
    return {
        "estimate": estimate,
        "estimate_low": estimate - half,
        "estimate_high": estimate + half,
        "se": np.sqrt(total),
        "df": freedom,
        "p": p,
        "variance_from_gaps": missing,
    }


def patients_df(x: np.ndarray, groups: np.ndarray) -> int:
    """The patients, less a degree for the intercept and for each column that never changes within one."""
    visits = pd.DataFrame(x).groupby(groups)
    return max(visits.ngroups - 1 - int((visits.max() == visits.min()).all().sum()), 2)


def pooled_fits(fits: Sequence[Fit], df: float) -> dict[str, np.ndarray]:
    return pooled(np.array([fit.beta for fit in fits]), np.array([np.diag(fit.covariance) for fit in fits]), df)


def total_covariance(fits: Sequence[Fit]) -> np.ndarray:
    within = np.mean([fit.covariance for fit in fits], axis=0)
    return within + (1 + 1 / len(fits)) * np.cov([fit.beta for fit in fits], rowvar=False) if len(fits) > 1 else within
