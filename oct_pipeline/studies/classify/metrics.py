"""How good a classifier's calls and probabilities are. Classes are numbered, and of two the second is positive."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import logit
from scipy.stats import norm

from oct_pipeline.studies.data.folds import auc_statistic, resampled_weights

CALL_METRICS = ("accuracy", "recall", "specificity", "ppv", "npv", "f1", "g_mean")
_Z_95 = norm.ppf(0.975)


def call_metrics(y: np.ndarray, calls: np.ndarray, classes: int, weights: np.ndarray | None = None) -> dict[str, float]:
    """With more than two classes, each against the rest: weighted by the classes' sizes, and plainly as `macro_`.

    With two, a share of nothing is NaN; with more it counts as 0, as in scikit-learn.
    """
    confusion = np.bincount(y * classes + calls, weights, minlength=classes**2).reshape(classes, classes)
    total = confusion.sum()
    hits = np.diag(confusion)
    cases = confusion.sum(axis=1)
    called = confusion.sum(axis=0)
    true_negatives = total - cases - called + hits
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = {
            "recall": hits / cases,
            "specificity": true_negatives / (total - cases),
            "ppv": hits / called,
            "npv": true_negatives / (total - called),
            "f1": 2 * hits / (cases + called),
        }
    overall = {"accuracy": hits.sum() / total}
    balance = {"g_mean": float(np.prod(shares["recall"]) ** (1 / classes))}
    if classes == 2:
        return overall | {name: values[1] for name, values in shares.items()} | balance
    weighted = {name: np.nan_to_num(values) @ cases / total for name, values in shares.items()}
    macro = {f"macro_{name}": np.nan_to_num(values).mean() for name, values in shares.items()}
    return overall | weighted | balance | macro


def denominators(y: np.ndarray, calls: np.ndarray) -> dict[str, np.ndarray]:
    """For two classes, the rows among which each of these metrics is the share of right calls."""
    return {"accuracy": y >= 0, "recall": y == 1, "specificity": y == 0, "ppv": calls == 1, "npv": calls == 0}


def call_intervals(
    y: np.ndarray, calls: np.ndarray, classes: int, patients: np.ndarray, *, seed: int
) -> dict[str, float]:
    """95 % intervals by patient, as `<name>_low` and `<name>_high`. Averages over several classes are resampled."""
    shares = denominators(y, calls)
    if classes == 2:
        ends = {name: share_interval((calls == y)[rows], patients[rows]) for name, rows in shares.items()}
    else:
        resampled = pd.DataFrame(
            call_metrics(y, calls, classes, each) for each in resampled_weights(patients, seed=seed)
        )
        ends = {name: tuple(resampled[name].quantile([0.025, 0.975])) for name in shares}
    return {f"{name}_{end}": value for name in ends for end, value in zip(("low", "high"), ends[name], strict=True)}


def share_interval(hits: np.ndarray, patients: np.ndarray) -> tuple[float, float]:
    """Wilson's 95 % interval, for the number of independent rows that would give the share's variance by patient.

    Unlike a resampled interval, it does not shrink to a point when every call is right.
    """
    if not len(hits):
        return np.nan, np.nan
    share = hits.mean()
    deviations = pd.Series(hits - share).groupby(patients).sum()
    variance = (deviations**2).sum() / len(hits) ** 2
    count = min(share * (1 - share) / variance, len(hits)) if variance > 1e-15 else len(deviations)
    half = _Z_95 * np.sqrt(count * share * (1 - share) + _Z_95**2 / 4)
    low, high = (count * share + _Z_95**2 / 2 + np.array([-half, half])) / (count + _Z_95**2)
    return max(low, 0.0), min(high, 1.0)


def calibration_metrics(
    truth: np.ndarray, probability: np.ndarray, patients: np.ndarray, *, slope: bool = True
) -> dict[str, float]:
    """Logistic regressions of the outcome on the predicted log odds, with 95 % intervals from errors by patient.

    `calibration_intercept` is fitted with the slope held at 1, so it is what must be added to the log odds; ideally 0.
    `calibration_slope` is ideally 1, and under 1 if the probabilities are too extreme. It is NaN if the probabilities
    separate the classes.
    """
    from statsmodels.api import GLM, families

    scores, ones = log_odds(probability), np.ones((len(truth), 1))
    models = {}
    if truth.any() and not truth.all() and len(set(patients)) > 2:
        models["calibration_intercept"] = GLM(truth.astype(float), ones, families.Binomial(), offset=scores)
        overlap = scores[truth].min() < scores[~truth].max() and scores[~truth].min() < scores[truth].max()
        if slope and overlap:
            models["calibration_slope"] = GLM(truth.astype(float), np.c_[ones, scores], families.Binomial())
    found: dict[str, float] = {}
    for name in ("calibration_intercept", "calibration_slope"):
        value = low = high = np.nan
        if name in models:
            with warnings.catch_warnings(action="ignore"):
                fit = models[name].fit(cov_type="cluster", cov_kwds={"groups": patients})
                value, (low, high) = fit.params[-1], fit.conf_int()[-1]
        found |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return found


def auc_of(y: np.ndarray, probabilities: np.ndarray, *, is_baseline: bool) -> Callable[[np.ndarray], float]:
    """`macro_auc`. The baseline differs between folds only by what was left out, which would rank rows backwards."""
    return macro_auc(y, np.zeros_like(probabilities) if is_baseline else probabilities)


def macro_auc(y: np.ndarray, probabilities: np.ndarray) -> Callable[[np.ndarray], float]:
    """The AUC as a function of row weights; for more than two classes, the mean of each against the rest."""
    labels = [1] if probabilities.shape[1] == 2 else np.unique(y)
    statistics = [auc_statistic(y == label, probabilities[:, label]) for label in labels]
    return lambda weights: float(np.mean([statistic(weights) for statistic in statistics]))


def probability_metrics(y: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    classes = probabilities.shape[1]
    truth = np.eye(classes)[y]
    found = {"brier": ((probabilities - truth) ** 2).sum(axis=1).mean() / (2 if classes == 2 else 1)}
    found["log_loss"] = -np.log(probabilities[np.arange(len(y)), y].clip(1e-15)).mean()
    if classes == 2:
        found["observed_over_expected"] = y.mean() / probabilities[:, 1].mean()
    else:
        aucs = [auc_statistic(y == label, probabilities[:, label])(np.ones(len(y))) for label in range(classes)]
        found["weighted_auc"] = np.nan_to_num(aucs) @ truth.mean(axis=0)
    return found


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.clip(1e-9, 1 - 1e-9))


def net_benefit(truth: np.ndarray, probability: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Vickers and Elkin's: true positives less false ones, weighted by each threshold's odds, per row."""
    treated = probability >= thresholds[:, None]
    return (treated & truth).mean(axis=1) - (treated & ~truth).mean(axis=1) * thresholds / (1 - thresholds)
