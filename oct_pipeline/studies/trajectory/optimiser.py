"""Newton's method on the mixed model's deviance, for one model or a run of subsets. `likelihood` has the notation."""

import numpy as np

from oct_pipeline.studies.trajectory.likelihood import (
    add_reml_slope,
    coefficients,
    compiled,
    derivatives,
    deviance_at,
    dot,
    scratch,
)

START = (1.0, 0.0, 0.5, 0.7)
SINGULAR, COLLINEAR, UNCONVERGED = 1, 2, 4
# lme4 calls a fit singular when a diagonal element of Λ is this small; its square is what the likelihood sees.
_SINGULAR_SD = 2e-3
_MOST_STEPS = 300
_SEARCH_TOLERANCE = 1e-6


@compiled
def _newton_step(theta: np.ndarray, slope: np.ndarray, curve: np.ndarray, step: np.ndarray, spare: np.ndarray) -> float:
    """Fills `step` in θ, damping a Hessian that is not positive, and gives the fall in deviance that it promises.

    `spare` is scratch space, (13, 4).
    """
    count = len(theta)
    jacobian, hessian, lower, gradient = spare[:4], spare[4:8], spare[8:12], spare[12]
    jacobian[0, 0], jacobian[0, 1] = 2 * theta[0], theta[1]
    jacobian[1, 1], jacobian[1, 2] = theta[0], 2 * theta[1]
    jacobian[2, 2] = 2 * theta[2]
    if count == 4:
        jacobian[3, 3] = 2 * theta[3]
    for i in range(count):
        gradient[i] = 0.0
        for k in range(count):
            gradient[i] += jacobian[i, k] * slope[k]
        for j in range(i + 1):
            total = 0.0
            for k in range(i, count):
                for m in range(j, count):
                    total += jacobian[i, k] * curve[k, m] * jacobian[j, m]
            hessian[i, j] = total
    # The variances are quadratic in θ, so their slopes bend the deviance too.
    hessian[0, 0] += 2 * slope[0]
    hessian[1, 0] += slope[1]
    hessian[1, 1] += 2 * slope[2]
    hessian[2, 2] += 2 * slope[2]
    if count == 4:
        hessian[3, 3] += 2 * slope[3]

    damping = 1e-12
    for _ in range(60):
        if _factorise(hessian, count, damping, lower):
            break
        damping = max(4 * damping, 1e-6 * (abs(hessian[0, 0]) + abs(hessian[1, 1]) + abs(hessian[2, 2])))
    for i in range(count):
        step[i] = -gradient[i]
        for j in range(i):
            step[i] -= lower[i, j] * step[j]
    for i in range(count - 1, -1, -1):
        step[i] /= lower[i, i]
        for j in range(i + 1, count):
            step[i] -= lower[j, i] * step[j]
    return -dot(step, gradient) / 2


@compiled
def _factorise(matrix: np.ndarray, count: int, damping: float, lower: np.ndarray) -> bool:
    """L D L' of the matrix with `damping` added to its diagonal, with D on `lower`'s. False if it is not positive."""
    for i in range(count):
        for j in range(i + 1):
            left = matrix[i, j]
            for k in range(j):
                left -= lower[i, k] * lower[j, k] * lower[k, k]
            lower[i, j] = left + damping if j == i else left / lower[j, j]
        if not lower[i, i] > 0.3 * damping:
            return False
    return True


@compiled
def _way_off_the_edge(theta: np.ndarray, slope: np.ndarray, curve: np.ndarray, change: np.ndarray) -> float:
    """θ can rest on a singular D, or a τ of zero, that more variance would improve.

    Fills that `change` in (D11, D12, D22, τ), and gives the fall in deviance that it promises.
    """
    change[:] = 0.0
    steepest = (slope[0] + slope[2]) / 2 - np.hypot(slope[0] - slope[2], slope[1]) / 2
    if len(theta) == 4 and slope[3] < steepest:
        steepest = slope[3]
        change[3] = 1.0
    elif steepest < 0:
        angle = np.arctan2(-slope[1], slope[2] - slope[0]) / 2
        change[0], change[1], change[2] = np.cos(angle) ** 2, np.cos(angle) * np.sin(angle), np.sin(angle) ** 2
    if steepest >= 0:
        return 0.0
    bend = 1e-12
    for k in range(len(theta)):
        bend += change[k] * dot(change, curve[k])
    length = min(-steepest / abs(bend), 1 + dot(theta, theta))
    change *= length
    return -steepest * length / 2


@compiled
def _with_more_variance(theta: np.ndarray, change: np.ndarray, moved: np.ndarray) -> None:
    """Fills `moved` with the θ of the variances plus `change`."""
    moved[0] = np.sqrt(theta[0] ** 2 + change[0] + 1e-30)
    moved[1] = (theta[0] * theta[1] + change[1]) / moved[0]
    moved[2] = np.sqrt(max(theta[1] ** 2 + theta[2] ** 2 + change[2] - moved[1] ** 2, 0.0))
    if len(theta) == 4:
        moved[3] = np.sqrt(theta[3] ** 2 + change[3])


@compiled
def minimise(
    theta: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    patient: np.ndarray,
    rows: int,
    columns: np.ndarray,
    reml: bool,
    tolerance: float,
    work: np.ndarray,
    factor: np.ndarray,
) -> tuple[float, int, int]:
    """Moves `theta` to the minimum for these `columns` (y last), and gives the deviance, the rank and the flags.

    `theta` has four values, or three if `patient` is empty. `factor` is left as S's Cholesky factor.
    """
    count = len(theta)
    small = np.empty((6, max(len(columns), 4)))
    spare = np.zeros((20, 4))
    slope, step, trial, curve = spare[13], spare[14, :count], spare[15, :count], spare[16:]
    deviance, rank = deviance_at(theta, a, b, c, patient, rows, columns, reml, work, factor)
    flags = UNCONVERGED
    for _ in range(_MOST_STEPS):
        derivatives(a, b, patient, rows - rank if reml else rows, columns, work, factor, small, slope, curve)
        if reml:
            add_reml_slope(b, patient, columns, work, factor, slope)
        promise = _newton_step(theta, slope, curve, step, spare)
        at_rest = promise < tolerance
        if at_rest:
            if _way_off_the_edge(theta, slope, curve, step) < 4 * tolerance:
                deviance -= promise
                flags = 0
                break
        else:
            step *= min(1.0, np.sqrt((1 + dot(theta, theta)) / dot(step, step)))
        tried = np.inf
        for _ in range(30):
            if at_rest:
                _with_more_variance(theta, step, trial)
            else:
                for k in range(count):
                    trial[k] = theta[k] + step[k]
            tried, rank = deviance_at(trial, a, b, c, patient, rows, columns, reml, work, factor)
            if tried < deviance:
                break
            step /= 2
        if not tried < deviance:
            # Rounding hides any further gain.
            deviance, rank = deviance_at(theta, a, b, c, patient, rows, columns, reml, work, factor)
            flags = UNCONVERGED if promise > 1e-4 else 0
            break
        deviance = tried
        for k in range(count):
            theta[k] = trial[k]
    least_sd = abs(theta[0] * theta[2]) / np.sqrt(dot(theta[:3], theta[:3]) + 1e-30)
    if least_sd < _SINGULAR_SD or (count == 4 and abs(theta[3]) < _SINGULAR_SD):
        flags += SINGULAR
    if rank < len(columns) - 1:
        flags += COLLINEAR
    return deviance, rank, flags


@compiled
def fit_subsets(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, patient: np.ndarray, rows: int, bits: np.ndarray, masks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """ML fits of the subsets in `masks`, each starting where the last ended.

    A column is in a subset if its entry in `bits` is 0 or is set in the mask. Gives the deviances, ranks and flags,
    and the coefficients and their variances (subset, column), which are 0 for a column that is left out.
    """
    width = len(bits)
    deviances = np.empty(len(masks))
    ranks = np.empty(len(masks), np.int16)
    flags = np.empty(len(masks), np.int8)
    betas = np.zeros((len(masks), width - 1))
    variances = np.zeros((len(masks), width - 1))
    start = np.array(START)[: 4 if len(patient) else 3]
    theta = start.copy()
    work = scratch(b)
    factor = np.zeros((width, width))
    columns = np.empty(width, np.int64)
    beta = np.empty(width)
    inverse = np.empty(width)
    # Always false. A literal would have numba compile `minimise` a second time.
    reml = rows < 0
    for place, mask in enumerate(masks):
        count = -1
        for column in range(width):
            if bits[column] == 0 or bits[column] & mask:
                count += 1
                columns[count] = column
        found = minimise(theta, a, b, c, patient, rows, columns[: count + 1], reml, _SEARCH_TOLERANCE, work, factor)
        deviances[place], ranks[place], flags[place] = found
        if flags[place] & UNCONVERGED:
            theta = start.copy()
        coefficients(factor, count, beta)
        for j in range(count):
            for k in range(j, count):
                left = (1.0 if k == j else 0.0) - dot(factor[k, j:k], inverse[j:k])
                inverse[k] = left / factor[k, k] if factor[k, k] else 0.0
            betas[place, columns[j]] = beta[j]
            variances[place, columns[j]] = dot(inverse[j:count], inverse[j:count]) * factor[count, count] ** 2 / rows
    return deviances, ranks, flags, betas, variances
