"""From a learner's scores to probabilities and calls, both learnt on held-out scores."""

import numpy as np
from scipy import optimize
from scipy.special import log_softmax

from oct_pipeline.studies.classify.metrics import call_metrics

# A slope may fall to nothing, but never turn a learner's ranking round.
_LEAST_SLOPE = 1e-3


class Calibration:
    """Platt scaling, with a slope and an offset for each class; a call is the class with most probability x weight."""

    def __init__(self, held_out: np.ndarray, y: np.ndarray, threshold: str | float) -> None:
        classes = held_out.shape[1]
        counts = np.bincount(y)
        self.spread = float(_centred(held_out).std()) or 1.0
        scores = _centred(held_out) / self.spread
        # Platt's targets stop short of certainty, which keeps separable classes from giving an infinite slope.
        doubt = 1 / (counts[y] + 2)[:, None]
        targets = np.where(np.eye(classes, dtype=bool)[y], 1 - doubt, doubt / (classes - 1))

        def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(scores * parameters[:classes] + parameters[classes:], axis=1)
            error = np.exp(logs) - targets
            return -(targets * logs).sum(), np.r_[(error * scores).sum(axis=0), error.sum(axis=0)]

        bounds = [(_LEAST_SLOPE, None)] * classes + [(None, None)] * classes
        best = optimize.minimize(loss, np.r_[np.ones(classes), np.zeros(classes)], jac=True, bounds=bounds)
        self.slopes, self.offsets = best.x[:classes], best.x[classes:]
        self.weights = decision_weights(np.exp(self.log_proba(held_out)), y, threshold)

    def log_proba(self, scores: np.ndarray) -> np.ndarray:
        return log_softmax(_centred(scores) / self.spread * self.slopes + self.offsets, axis=1)

    def calls(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities * self.weights).argmax(axis=1)


def _centred(scores: np.ndarray) -> np.ndarray:
    return scores - scores.mean(axis=1, keepdims=True)


def decision_weights(probabilities: np.ndarray, y: np.ndarray, threshold: str | float) -> np.ndarray:
    """For two classes, (t, 1 - t) for the threshold t that has the best Youden index or F1.

    With more, Youden's rule divides by each class's share, and F1 takes the best power of that share.
    """
    shares = np.bincount(y) / len(y)
    if len(shares) > 2:
        powers = {"youden": (1,), "f1": (0, 0.25, 0.5, 0.75, 1)}.get(str(threshold), (0,))
        options = [shares**-power for power in powers]
        return max(
            options, key=lambda weights: call_metrics(y, (probabilities * weights).argmax(axis=1), len(shares))["f1"]
        )
    if isinstance(threshold, str):
        levels, rank = np.unique(probabilities[:, 1], return_inverse=True)
        # The cases, and the others, at or above each level.
        hits, alarms = (np.bincount(rank, y == label)[::-1].cumsum()[::-1] for label in (1, 0))
        merit = hits / hits[0] - alarms / alarms[0] if threshold == "youden" else hits / (hits + alarms + hits[0])
        # Halfway between the best level and the one below it.
        threshold = float(np.r_[0, levels][merit.argmax() : merit.argmax() + 2].mean())
    return np.array([threshold, 1 - threshold])
