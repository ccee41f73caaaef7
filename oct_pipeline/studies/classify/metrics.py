"""How good a classifier's calls and probabilities are. Classes are numbered, and of two the second is positive."""

from collections.abc import Callable

import numpy as np
from scipy.special import logit

from oct_pipeline.studies.data.folds import auc_statistic

CALL_METRICS = ("accuracy", "recall", "specificity", "ppv", "npv", "f1", "g_mean")


def call_metrics(y: np.ndarray, calls: np.ndarray, classes: int) -> dict[str, float]:
    """With more than two classes, each against the rest: weighted by the classes' sizes, and plainly as `macro_`.

    With two, a share of nothing is NaN; with more it counts as 0, as in scikit-learn.
    """
    confusion = np.bincount(y * classes + calls, minlength=classes**2).reshape(classes, classes)
    hits, cases, called = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    clear = len(y) - cases - called + hits
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = {"recall": hits / cases, "specificity": clear / (len(y) - cases), "ppv": hits / called}
        shares |= {"npv": clear / (len(y) - called), "f1": 2 * hits / (cases + called)}
    overall = {"accuracy": hits.sum() / len(y)}
    balance = {"g_mean": float(np.prod(shares["recall"]) ** (1 / classes))}
    if classes == 2:
        return overall | {name: values[1] for name, values in shares.items()} | balance
    weighted = {name: np.nan_to_num(values) @ cases / len(y) for name, values in shares.items()}
    return (
        overall
        | weighted
        | balance
        | {f"macro_{name}": np.nan_to_num(values).mean() for name, values in shares.items()}
    )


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
