"""Splitting and resampling by patient."""

from collections.abc import Callable, Iterator

import numpy as np

Split = tuple[np.ndarray, np.ndarray]
"""The training rows and the held-out rows."""
RESAMPLES = 500


def patient_folds(groups: np.ndarray, folds: int, *, seed: int, classes: np.ndarray | None = None) -> list[Split]:
    """Patients dealt at random into folds, evenly within each class."""
    order, patient = _dealing_order(groups, seed, classes)
    fold = (order % min(folds, len(order)))[patient]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(fold.max() + 1)]


def patient_split(groups: np.ndarray, share: float, *, seed: int, classes: np.ndarray) -> Split:
    """This share of the patients held out, evenly within each class."""
    order, patient = _dealing_order(groups, seed, classes)
    # A patient is held out whenever the rounded number to hold out so far goes up by one.
    is_held_out = np.floor((order + 1) * share + 0.5) > np.floor(order * share + 0.5)
    held = is_held_out[patient]
    return np.flatnonzero(~held), np.flatnonzero(held)


def _dealing_order(groups: np.ndarray, seed: int, classes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each patient's place in the order of dealing, and each row's patient.

    A patient with eyes of two classes goes with the rarer.
    """
    patient = np.unique(groups, return_inverse=True)[1]
    stratum = np.zeros(patient.max() + 1, int)
    if classes is not None:
        commonest_first = np.argsort(-np.bincount(classes), kind="stable")
        rarity = np.argsort(commonest_first)
        np.maximum.at(stratum, patient, rarity[classes])
    shuffled = np.random.default_rng(seed).permutation(len(stratum))
    return np.argsort(np.lexsort([shuffled, -stratum])), patient


def resampled_weights(groups: np.ndarray, *, seed: int, count: int = RESAMPLES) -> Iterator[np.ndarray]:
    """How often each row is drawn when patients are drawn with replacement, `count` times over."""
    patient = np.unique(groups, return_inverse=True)[1]
    rng = np.random.default_rng(seed)
    size = patient.max() + 1
    for _ in range(count):
        yield np.bincount(rng.integers(size, size=size), minlength=size)[patient].astype(float)


def with_interval(
    name: str, statistic: Callable[[np.ndarray], float], groups: np.ndarray, *, seed: int
) -> dict[str, float]:
    """A statistic of row weights, and its 95 % interval as `<name>_low` and `<name>_high`."""
    values = np.array([statistic(weights) for weights in resampled_weights(groups, seed=seed)])
    low, high = np.nanpercentile(values, [2.5, 97.5]) if np.isfinite(values).any() else (np.nan, np.nan)
    return {name: statistic(np.ones(len(groups))), f"{name}_low": low, f"{name}_high": high}


def mean_with_interval(name: str, values: np.ndarray, groups: np.ndarray, *, seed: int) -> dict[str, float]:
    return with_interval(name, lambda weights: float(weights @ values / weights.sum()), groups, seed=seed)


def auc_statistic(truth: np.ndarray, scores: np.ndarray) -> Callable[[np.ndarray], float]:
    """The AUC as a function of row weights, sorting only once; NaN without both classes."""
    rank = np.unique(scores, return_inverse=True)[1]

    def auc(weights: np.ndarray) -> float:
        cases, controls = np.bincount(rank, weights * truth), np.bincount(rank, weights * ~truth)
        pairs = cases.sum() * controls.sum()
        return float(cases @ (controls.cumsum() - controls / 2) / pairs) if pairs else np.nan

    return auc
