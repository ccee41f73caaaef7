"""The curve of the eye, and carrying Bruch's membrane (BM) along it where lesions hide it."""

import numpy as np
from scipy.linalg import solveh_banded

# In cells: the length over which BM is averaged where it is plain to see, and where it is hidden.
_SHORTEST, _LONGEST = 2.5, 16.0
# An RPE more than this many cells above BM is lifted.
_LIFTED = 9.0


def fit_bowl(rows: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """A parabola through each image's `rows` (image, column) that gives little weight to rows far from it."""
    basis = np.vander(np.linspace(-1, 1, rows.shape[1]), 3)
    trust = trust + 1e-6
    weights = trust
    for _ in range(4):
        weighted = basis.T * weights[:, None]
        fit = (basis @ np.linalg.solve(weighted @ basis, weighted @ rows[..., None]))[..., 0]
        weights = trust / (1 + ((rows - fit) / 4) ** 2)
    return fit


def stiffen(bm: np.ndarray, rpe: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """BM (image, column) as a smoothing spline that bends freely only under a flat RPE, and where the model is sure.

    Under a lesion a network wavers between sheets of tissue and choroidal vessels, whereas the membrane is smooth.
    """
    lift = np.nan_to_num(bm - rpe - _LIFTED).clip(0, 30)
    weights = (confidence**2 + 0.05) * (np.exp(-2 * lift) / _SHORTEST**4 + 1 / _LONGEST**4)
    bowl = fit_bowl(bm, confidence)
    # The penalty on second differences as a banded matrix; the B-scans lie end to end with nothing to join them.
    bands = np.zeros((3, *bm.shape))
    for offset, (own, next_to) in enumerate(((1, -2), (4, -2), (1, 0))):
        bands[0, :, offset : bm.shape[1] - 2 + offset] += own
        bands[1, :, offset : bm.shape[1] - 2 + offset] += next_to
    bands[2, :, :-2] = 1
    bands[0] += weights
    smooth = solveh_banded(bands.reshape(3, -1), (weights * (bm - bowl)).ravel(), lower=True, check_finite=False)
    return bowl + smooth.reshape(bm.shape)
