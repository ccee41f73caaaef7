"""The coefficient table of a plain logistic regression, with Firth's estimates where the classes are separated."""

import warnings

import numpy as np
import pandas as pd
from scipy import optimize, stats
from scipy.special import expit


def coefficient_table(x: np.ndarray, y: np.ndarray, groups: np.ndarray, names: list[str]) -> pd.DataFrame:
    """In the predictors' own units. `x` has no gaps; a column that earlier ones make up is left out.

    Where patients have several rows, `se_by_patient` and `p_by_patient` allow for that.
    """
    from statsmodels.discrete.discrete_model import Logit

    scales = np.r_[1, np.where(x.std(axis=0) > 0, x.std(axis=0), 1)]
    design = np.column_stack([np.ones(len(y)), x - x.mean(axis=0)]) / scales
    kept = _independent(design)
    design, to_units = design[:, kept], np.diag(1 / scales[kept])
    to_units[0, 1:] = -(np.r_[0, x.mean(axis=0)] / scales)[kept[1:]]
    separated = is_separated(design, y)
    if separated:
        beta, best = firth(design, y)
    else:
        with warnings.catch_warnings(action="ignore"):
            beta = Logit(y, design).fit(disp=False, maxiter=200).params
    fitted = expit(design @ beta)
    covariance = to_units @ np.linalg.inv((design.T * fitted * (1 - fitted)) @ design)
    estimate, se = to_units @ beta, np.sqrt(np.diag(covariance @ to_units.T))
    table = pd.DataFrame({"term": np.array(["(Intercept)", *names])[kept], "estimate": estimate, "se": se})
    table = table.assign(per_sd=np.r_[np.nan, beta[1:]], z=estimate / se, p=2 * stats.norm.sf(np.abs(estimate / se)))
    if separated:
        # Wald's test fails near separation, so the slopes get penalised likelihood-ratio tests.
        ratios = [2 * (best - firth(design, y, without=column)[1]) for column in range(1, len(kept))]
        table.loc[1:, "p"] = stats.chi2.sf(ratios, 1)
    elif (patients := len(set(groups))) < len(y):
        pulls = pd.DataFrame(design * (y - fitted)[:, None]).groupby(groups).sum().to_numpy() @ covariance.T
        robust = np.sqrt((pulls**2).sum(axis=0) * patients / (patients - 1) * (len(y) - 1) / (len(y) - len(kept)))
        table = table.assign(se_by_patient=robust, p_by_patient=2 * stats.norm.sf(np.abs(estimate / robust)))
    return table.assign(odds_ratio=np.exp(estimate.clip(-700, 700)), method="Firth" if separated else "ML")


def is_separated(design: np.ndarray, y: np.ndarray) -> bool:
    """Whether some direction puts no row on the wrong side and some on the right, so that no ML estimate exists."""
    signed = design * (2 * y - 1)[:, None]
    # Rows that already rule every direction out settle it for all; trying a few first is much quicker.
    for rows in (signed[:: 1 + len(y) // (20 * design.shape[1])], signed):
        best = optimize.linprog(-rows.sum(axis=0), -rows, np.zeros(len(rows)), bounds=(-1, 1))
        if best.success and best.fun > -1e-6 and np.linalg.matrix_rank(rows) == design.shape[1]:
            return False
    return True


def firth(design: np.ndarray, y: np.ndarray, *, without: int | None = None) -> tuple[np.ndarray, float]:
    """The coefficients that maximise the likelihood with Jeffreys's penalty, and that maximum; one may be held at 0."""
    free = np.arange(design.shape[1]) != without

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        predictor = design[:, free] @ values
        fitted = expit(predictor)
        weighted = design.T * (fitted * expit(-predictor) + 1e-300)
        information = weighted @ design
        leverage = (np.linalg.pinv(information, hermitian=True) @ weighted * design.T).sum(axis=0)
        value = (y * predictor - np.logaddexp(0, predictor)).sum() + np.linalg.slogdet(information)[1] / 2
        return -value, -design[:, free].T @ (y - fitted + leverage * (0.5 - fitted))

    best, beta = (
        optimize.minimize(loss, np.zeros(free.sum()), jac=True, method="L-BFGS-B", tol=1e-13),
        np.zeros(len(free)),
    )
    beta[free] = best.x
    return beta, -best.fun


def _independent(design: np.ndarray) -> np.ndarray:
    """The columns that add something to those before them."""
    left, kept = design.T @ design / len(design), []
    for column in range(len(left)):
        if left[column, column] > 1e-9:
            kept.append(column)
            left = left - np.outer(left[column], left[column]) / left[column, column]
    return np.array(kept)
