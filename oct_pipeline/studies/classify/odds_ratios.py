"""The coefficient table of a plain logistic regression, with Firth's estimates where the classes are separated."""

import warnings

import numpy as np
import pandas as pd
from scipy import optimize, stats
from scipy.special import expit

_Z_95 = stats.norm.ppf(0.975)
# Rows times squared columns, up to which Firth's intervals are profiled. Beyond it they are Wald's.
_MOST_PROFILED = 500_000


def coefficient_table(x: np.ndarray, y: np.ndarray, groups: np.ndarray, names: list[str]) -> pd.DataFrame:
    """In the predictors' own units. `x` has no gaps; a column that earlier ones make up is left out.

    Where patients have several rows, `se_by_patient`, `p_by_patient` and the odds ratio's 95 % interval allow for that.
    """
    from statsmodels.discrete.discrete_model import Logit

    scales = np.r_[1, np.where(x.std(axis=0) > 0, x.std(axis=0), 1)]
    design = np.column_stack([np.ones(len(y)), x - x.mean(axis=0)]) / scales
    kept = _independent(design)
    design = design[:, kept]
    to_units = np.diag(1 / scales[kept])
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
    patients = len(set(groups))
    wider_se = se
    if patients < len(y):
        pulls = pd.DataFrame(design * (y - fitted)[:, None]).groupby(groups).sum().to_numpy() @ covariance.T
        wider_se = np.sqrt((pulls**2).sum(axis=0) * patients / (patients - 1) * (len(y) - 1) / (len(y) - len(kept)))
        if separated:
            # Separated rows leave almost no residuals to learn from, so each patient counts as one row.
            wider_se = se * np.sqrt(len(y) / patients)
        table = table.assign(se_by_patient=wider_se, p_by_patient=2 * stats.norm.sf(np.abs(estimate / wider_se)))
    ends = estimate[:, None] + np.outer(wider_se, [-_Z_95, _Z_95])
    if separated:
        # Wald's test and interval fail near separation, so the slopes get penalised likelihood ratios.
        slopes = range(1, len(kept))
        ratios = np.array([2 * (best - firth(design, y, held=(column, 0))[1]) for column in slopes])
        table.loc[1:, "p"] = stats.chi2.sf(ratios, 1)
        if patients < len(y):
            table.loc[1:, "p_by_patient"] = stats.chi2.sf(ratios * patients / len(y), 1)
        if len(y) * len(kept) ** 2 <= _MOST_PROFILED:
            floor = best - _Z_95**2 / 2 * len(y) / patients
            for column in slopes:
                ends[column] = _profile_interval(design, y, beta, column, floor) * to_units[column, column]
    odds = np.exp(np.c_[estimate, ends].clip(-700, 700))
    table[["odds_ratio", "odds_ratio_low", "odds_ratio_high"]] = odds
    return table.assign(method="Firth" if separated else "ML")


def _profile_interval(design: np.ndarray, y: np.ndarray, beta: np.ndarray, column: int, floor: float) -> np.ndarray:
    """The two values of a coefficient at which the best penalised log-likelihood falls to `floor`."""

    def above_floor(value: float) -> float:
        return firth(design, y, held=(column, value), start=beta)[1] - floor

    ends = []
    for step in (-1.0, 1.0):
        while (inside := above_floor(beta[column] + step) > 0) and abs(step) < 1000:
            step *= 2
        ends.append(
            step * np.inf if inside else optimize.brentq(above_floor, beta[column], beta[column] + step, xtol=1e-3)
        )
    return np.array(ends)


def is_separated(design: np.ndarray, y: np.ndarray) -> bool:
    """Whether some direction puts no row on the wrong side and some on the right, so that no ML estimate exists."""
    signed = design * (2 * y - 1)[:, None]
    # Rows that already rule every direction out settle it for all; trying a few first is much quicker.
    for rows in (signed[:: 1 + len(y) // (20 * design.shape[1])], signed):
        best = optimize.linprog(-rows.sum(axis=0), -rows, np.zeros(len(rows)), bounds=(-1, 1))
        if best.success and best.fun > -1e-6 and np.linalg.matrix_rank(rows) == design.shape[1]:
            return False
    return True


def firth(
    design: np.ndarray, y: np.ndarray, *, held: tuple[int, float] | None = None, start: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """The coefficients that maximise the likelihood with Jeffreys's penalty, and that maximum.

    `held` is a column and the value at which its coefficient is kept.
    """
    beta = np.zeros(design.shape[1]) if start is None else start.copy()
    free = np.ones(len(beta), bool)
    if held:
        column, value = held
        free[column] = False
        beta[column] = value
    offset = design[:, ~free] @ beta[~free]

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        predictor = offset + design[:, free] @ values
        fitted = expit(predictor)
        weighted = design.T * (fitted * expit(-predictor) + 1e-300)
        information = weighted @ design
        leverage = (np.linalg.pinv(information, hermitian=True) @ weighted * design.T).sum(axis=0)
        value = (y * predictor - np.logaddexp(0, predictor)).sum() + np.linalg.slogdet(information)[1] / 2
        return -value, -design[:, free].T @ (y - fitted + leverage * (0.5 - fitted))

    best = optimize.minimize(loss, beta[free], jac=True, method="L-BFGS-B", tol=1e-13)
    beta[free] = best.x
    return beta, -best.fun


def _independent(design: np.ndarray) -> np.ndarray:
    """The columns that add something to those before them."""
    left = design.T @ design / len(design)
    kept = []
    for column in range(len(left)):
        if left[column, column] > 1e-9:
            kept.append(column)
            left = left - np.outer(left[column], left[column]) / left[column, column]
    return np.array(kept)
