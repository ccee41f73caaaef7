"""The likelihood of `y ~ x + (1 | patient) + (time | patient:eye)` and its derivatives, from each eye's 2 x 2 sums.

With Z = [1, time] and an eye's random effects of covariance σ² D, an eye enters only through A = Z'Z and B = Z'[X y]:

    det = |I + D A| = 1 + tr(D A) + |D| |A|        M = (D + |D| adj A) / det        T = I - A M        P = T A

A patient's intercept, of variance σ² τ, adds a correction of rank one. With s = Σ P[0, 0] and H = Σ (T B)[0] over the
patient's eyes, c = 1 / (1 + τ s) and k = τ c:

    S = [X y]'[X y] - Σ B' M B - Σ k H' H

The last pivot Q of S's Cholesky factor is the weighted residual sum of squares. With the coefficients and σ² profiled
out, the deviance is Σ log det - Σ log c + n log Q plus a constant. The parameters are θ, where D = Λ Λ' with
Λ = [[θ0, 0], [θ1, θ2]], and τ = θ3². So a singular D, or a τ of zero, is an ordinary point.

Arrays have eyes last, to be worked on several at a time: `a` is (3, eye) for A11, A12 and A22, and `b` is
(column, 2 x eye) with the sums against 1 before those against time. `patient` numbers each eye's patient. It is empty
when no patient has two eyes: τ then cannot be told from D, and the model is `y ~ x + (time | patient)`.
"""

import numba
import numpy as np

compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})
# A column with less than this share of its own left over is a combination of earlier ones.
_ALIASED = 1e-9

# The rows of the scratch array `work`, (row, 2 x eye). A row with two names holds one in each half.
_M11_M12, _M22_DET, _PRODUCT, _T11_T12, _T21_T22, _V1_V2, _P11_P12, _K_OF_EYE = range(8)
# Four rows, one for each variance parameter.
_PULLS = 8
# These rows have a value for each patient. The last two begin three rows each.
_C, _S, _TOTAL, _PEP, _PEV = 12, 13, 14, 15, 18
_WORK_ROWS = 21


@compiled
def scratch(b: np.ndarray) -> np.ndarray:
    """The array `work`, through which `deviance_at` hands its intermediate results to `derivatives`."""
    return np.zeros((_WORK_ROWS, b.shape[1]))


@compiled
def dot(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@compiled
def _log_of_product(values: np.ndarray) -> float:
    """Of values that are at least 1. It takes far fewer logarithms than their sum would."""
    logs, running = 0.0, 1.0
    for value in values:
        running *= value
        if running > 1e150:
            logs, running = logs + np.log(running), 1.0
    return logs + np.log(running)


@compiled
def deviance_at(
    theta: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    patient: np.ndarray,
    rows: int,
    columns: np.ndarray,
    reml: bool,
    work: np.ndarray,
    factor: np.ndarray,
) -> tuple[float, int]:
    """The deviance and the rank. `factor` becomes S's Cholesky factor, with zeros for an aliased column."""
    size, width = a.shape[1], len(columns)
    d11, d12, d22 = theta[0] ** 2, theta[0] * theta[1], theta[1] ** 2 + theta[2] ** 2
    det_d = (theta[0] * theta[2]) ** 2
    a11, a12, a22 = a[0], a[1], a[2]
    m11, m12 = work[_M11_M12, :size], work[_M11_M12, size:]
    m22, det = work[_M22_DET, :size], work[_M22_DET, size:]
    for i in range(size):
        det[i] = 1 + d11 * a11[i] + 2 * d12 * a12[i] + d22 * a22[i] + det_d * max(a11[i] * a22[i] - a12[i] ** 2, 0.0)
    for i in range(size):
        inverse = 1 / det[i]
        m11[i] = (d11 + det_d * a22[i]) * inverse
        m12[i] = (d12 - det_d * a12[i]) * inverse
        m22[i] = (d22 + det_d * a11[i]) * inverse
    t11, t12 = work[_T11_T12, :size], work[_T11_T12, size:]
    for i in range(size):
        t11[i] = 1 - a11[i] * m11[i] - a12[i] * m12[i]
        t12[i] = -a11[i] * m12[i] - a12[i] * m22[i]
    logs = _log_of_product(det)
    if len(patient):
        logs += _patient_weights(theta[3] ** 2, a, patient, work)

    rank = 0
    product, k_of_eye, total = work[_PRODUCT], work[_K_OF_EYE], work[_TOTAL]
    upper, lower = product[:size], product[size:]
    for j in range(width):
        first, second = b[columns[j], :size], b[columns[j], size:]
        for i in range(size):
            upper[i] = m11[i] * first[i] + m12[i] * second[i]
            lower[i] = m12[i] * first[i] + m22[i] * second[i]
        if len(patient):
            total[:size] = 0.0
            for i in range(size):
                total[patient[i]] += t11[i] * first[i] + t12[i] * second[i]
            for i in range(size):
                shared = k_of_eye[i] * total[patient[i]]
                upper[i] += t11[i] * shared
                lower[i] += t12[i] * shared
        for k in range(j + 1):
            whole = c[columns[j], columns[k]] - dot(product, b[columns[k]])
            left = whole
            for done in range(k):
                left -= factor[j, done] * factor[k, done]
            if k < j:
                factor[j, k] = left / factor[k, k] if factor[k, k] else 0.0
            elif j == width - 1:
                factor[j, j] = np.sqrt(max(left, 1e-300))
            elif left > _ALIASED * max(whole, 1e-3 * c[columns[j], columns[j]]) and whole > 0:
                factor[j, j] = np.sqrt(left)
                rank += 1
                logs += np.log(left) if reml else 0.0
            else:
                factor[j, : j + 1] = 0.0
    free = rows - rank if reml else rows
    return logs + free * (1 + np.log(2 * np.pi * factor[width - 1, width - 1] ** 2 / free)), rank


@compiled
def _patient_weights(tau: float, a: np.ndarray, patient: np.ndarray, work: np.ndarray) -> float:
    """Fills P's first column and k for each eye, and s and c for each patient. Gives -Σ log c."""
    size, patients = len(patient), np.int64(patient[-1]) + 1
    t11, t12 = work[_T11_T12, :size], work[_T11_T12, size:]
    p11, p12 = work[_P11_P12, :size], work[_P11_P12, size:]
    s, c = work[_S, :patients], work[_C, :patients]
    s[:] = 0.0
    for i in range(size):
        p11[i] = t11[i] * a[0, i] + t12[i] * a[1, i]
        p12[i] = t11[i] * a[1, i] + t12[i] * a[2, i]
        s[patient[i]] += p11[i]
    for p in range(patients):
        c[p] = 1 + tau * s[p]
    logs = _log_of_product(c)
    for p in range(patients):
        c[p] = 1 / c[p]
    for i in range(size):
        work[_K_OF_EYE, i] = tau * c[patient[i]]
    return logs


@compiled
def coefficients(factor: np.ndarray, count: int, beta: np.ndarray) -> None:
    """Fills `beta` for the first `count` columns of the Cholesky factor, whose next row is y's."""
    for j in range(count - 1, -1, -1):
        left = factor[count, j]
        for k in range(j + 1, count):
            left -= factor[k, j] * beta[k]
        beta[j] = left / factor[j, j] if factor[j, j] else 0.0


@compiled
def _weigh(sums: np.ndarray, patient: np.ndarray, work: np.ndarray) -> None:
    """From `sums` = Z'r of any r, fills v = Z'V⁻¹r for each eye, and the total 1'V⁻¹r for each patient."""
    size = len(sums) // 2
    first, second = sums[:size], sums[size:]
    for row, v in ((_T11_T12, work[_V1_V2, :size]), (_T21_T22, work[_V1_V2, size:])):
        left, right = work[row, :size], work[row, size:]
        for i in range(size):
            v[i] = left[i] * first[i] + right[i] * second[i]
    if len(patient):
        v, p, total = work[_V1_V2], work[_P11_P12], work[_TOTAL]
        total[:size] = 0.0
        for i in range(size):
            total[patient[i]] += v[i]
        for i in range(size):
            shared = work[_K_OF_EYE, i] * total[patient[i]]
            v[i] -= p[i] * shared
            v[size + i] -= p[size + i] * shared
        for i in range(size):
            total[i] *= work[_C, i]


@compiled
def derivatives(
    a: np.ndarray,
    b: np.ndarray,
    patient: np.ndarray,
    free: int,
    columns: np.ndarray,
    work: np.ndarray,
    factor: np.ndarray,
    small: np.ndarray,
    slope: np.ndarray,
    curve: np.ndarray,
) -> None:
    """Fills the ML deviance's gradient and Hessian in (D11, D12, D22, τ), where `deviance_at` was last called.

    With v = Z'V⁻¹r and E the three symmetric unit matrices, an eye alone has ∂ log det = tr(P E), ∂Q = -v'E v and
    ∂²Q = 2 v'E P E v, less what the coefficients make up for. `small` is scratch space, (6, at least 4 or the columns).
    """
    size, count = a.shape[1], len(columns) - 1
    a11, a12, a22 = a[0], a[1], a[2]
    m11, m12, m22 = work[_M11_M12, :size], work[_M11_M12, size:], work[_M22_DET, :size]
    t11, t12 = work[_T11_T12, :size], work[_T11_T12, size:]
    t21, t22 = work[_T21_T22, :size], work[_T21_T22, size:]
    for i in range(size):
        t21[i] = -a12[i] * m11[i] - a22[i] * m12[i]
        t22[i] = 1 - a12[i] * m12[i] - a22[i] * m22[i]

    residual, beta, falls = work[_PRODUCT], small[4], small[5]
    coefficients(factor, count, beta)
    outcome = b[columns[count]]
    for i in range(2 * size):
        residual[i] = outcome[i]
    for j in range(count):
        column, weight = b[columns[j]], beta[j]
        for i in range(2 * size):
            residual[i] -= weight * column[i]
    _weigh(residual, patient, work)
    v1, v2 = work[_V1_V2, :size], work[_V1_V2, size:]
    # T'E v for each E: how a change of that parameter pulls at the coefficients.
    for half in range(2):
        above, below = (t11, t21) if half == 0 else (t12, t22)
        e1, e2, e3 = work[_PULLS, half * size :], work[_PULLS + 1, half * size :], work[_PULLS + 2, half * size :]
        for i in range(size):
            e1[i] = above[i] * v1[i]
            e2[i] = above[i] * v2[i] + below[i] * v1[i]
            e3[i] = below[i] * v2[i]

    share = free / factor[count, count] ** 2
    k_of_eye = work[_K_OF_EYE]
    g1 = g2 = g3 = q1 = q2 = q3 = h11 = h12 = h13 = h22 = h23 = h33 = 0.0
    for i in range(size):
        p11 = t11[i] * a11[i] + t12[i] * a12[i]
        p12 = t11[i] * a12[i] + t12[i] * a22[i]
        p22 = t21[i] * a12[i] + t22[i] * a22[i]
        w11, w12, w22 = share * v1[i] ** 2, share * v1[i] * v2[i], share * v2[i] ** 2
        q1, q2, q3 = q1 + w11, q2 + 2 * w12, q3 + w22
        # The patient's correction of P enters the sums below just as the residuals do.
        w11 += k_of_eye[i] * p11**2
        w12 += k_of_eye[i] * p11 * p12
        w22 += k_of_eye[i] * p12**2
        g1, g2, g3 = g1 + p11 - w11, g2 + 2 * (p12 - w12), g3 + p22 - w22
        h11 += p11 * (2 * w11 - p11)
        h12 += 2 * (p11 * w12 + p12 * w11 - p11 * p12)
        h13 += p12 * (2 * w12 - p12)
        h22 += 2 * (p11 * w22 + 2 * p12 * w12 + p22 * w11 - p12**2 - p11 * p22)
        h23 += 2 * (p12 * w22 + p22 * w12 - p12 * p22)
        h33 += p22 * (2 * w22 - p22)
    slope[0], slope[1], slope[2] = g1, g2, g3
    falls[0], falls[1], falls[2] = q1, q2, q3
    curve[0, 0], curve[1, 0], curve[2, 0], curve[1, 1], curve[2, 1], curve[2, 2] = h11, h12, h13, h22, h23, h33
    if len(patient):
        _add_patient_derivatives(patient, share, work, slope, falls, curve)

    for k in range(4 if len(patient) else 3):
        for j in range(count):
            left = dot(b[columns[j]], work[_PULLS + k])
            for done in range(j):
                left -= factor[j, done] * small[k, done]
            small[k, j] = left / factor[j, j] if factor[j, j] else 0.0
        for m in range(k + 1):
            curve[k, m] -= falls[k] * falls[m] / free + 2 * share * dot(small[k, :count], small[m, :count])
            curve[m, k] = curve[k, m]


@compiled
def _add_patient_derivatives(
    patient: np.ndarray, share: float, work: np.ndarray, slope: np.ndarray, falls: np.ndarray, curve: np.ndarray
) -> None:
    """The terms that join a patient's eyes, and those of τ. With p = P[:, 0], they need Σ p'E p and Σ p'E v."""
    size, patients = len(patient), np.int64(patient[-1]) + 1
    pep, pev = work[_PEP : _PEP + 3], work[_PEV : _PEV + 3]
    c, s, total = work[_C], work[_S], work[_TOTAL]
    pep[:, :patients] = 0.0
    pev[:, :patients] = 0.0
    for i in range(size):
        p = patient[i]
        p1, p2, v1, v2 = work[_P11_P12, i], work[_P11_P12, size + i], work[_V1_V2, i], work[_V1_V2, size + i]
        pep[0, p] += p1 * p1
        pep[1, p] += 2 * p1 * p2
        pep[2, p] += p2 * p2
        pev[0, p] += p1 * v1
        pev[1, p] += p1 * v2 + p2 * v1
        pev[2, p] += p2 * v2
    for i in range(size):
        p = patient[i]
        t11, t12 = work[_T11_T12, i], work[_T11_T12, size + i]
        for k in range(3):
            work[_PULLS + k, i] -= t11 * work[_K_OF_EYE, i] * pev[k, p]
            work[_PULLS + k, size + i] -= t12 * work[_K_OF_EYE, i] * pev[k, p]
        work[_PULLS + 3, i] = t11 * total[p] * c[p]
        work[_PULLS + 3, size + i] = t12 * total[p] * c[p]

    tau = work[_K_OF_EYE, 0] / c[0]
    for k in range(3):
        for m in range(k + 1):
            joined = 0.0
            for i in range(patients):
                joined += tau * c[i] * (tau * c[i] * pep[k, i] * pep[m, i] + 2 * share * pev[k, i] * pev[m, i])
            curve[k, m] -= joined
        with_tau = 0.0
        for i in range(patients):
            with_tau += c[i] * (2 * share * total[i] * pev[k, i] - c[i] * pep[k, i])
        curve[3, k] = with_tau
    trace = fall = bend = 0.0
    for i in range(patients):
        trace += c[i] * s[i]
        fall += share * total[i] ** 2
        bend += c[i] * s[i] * (2 * share * total[i] ** 2 - c[i] * s[i])
    slope[3], falls[3], curve[3, 3] = trace - fall, fall, bend


@compiled
def add_reml_slope(
    b: np.ndarray, patient: np.ndarray, columns: np.ndarray, work: np.ndarray, factor: np.ndarray, slope: np.ndarray
) -> None:
    """REML adds log |S| of the predictors. Its curvature is left out, which costs a few more steps."""
    size = b.shape[1] // 2
    solved = np.zeros((len(columns) - 1, b.shape[1]))
    v1, v2 = work[_V1_V2, :size], work[_V1_V2, size:]
    for j in range(len(solved)):
        if not factor[j, j]:
            continue
        for i in range(2 * size):
            left = b[columns[j], i]
            for done in range(j):
                left -= factor[j, done] * solved[done, i]
            solved[j, i] = left / factor[j, j]
        _weigh(solved[j], patient, work)
        slope[0] -= dot(v1, v1)
        slope[1] -= 2 * dot(v1, v2)
        slope[2] -= dot(v2, v2)
        if len(patient):
            slope[3] -= dot(work[_TOTAL, :size], work[_TOTAL, :size])
