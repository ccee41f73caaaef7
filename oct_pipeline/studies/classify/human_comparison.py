"""A classifier against people who called the same rows."""

import numpy as np
import pandas as pd
from scipy import stats

from oct_pipeline.errors import InputError
from oct_pipeline.studies.classify.metrics import call_metrics, denominators, macro_auc
from oct_pipeline.studies.classify.targets import Classes, read_labels
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.folds import resampled_weights


def human_calls(data: Dataset, column: str, classes: Classes) -> np.ndarray:
    """The number of the class that each cell names, or -1."""
    labels = read_labels(data.table, data.table.require(column))
    codes = {text.casefold(): code for texts in (classes.meanings, classes.names) for code, text in enumerate(texts)}
    if wrong := {label for label in labels if label and label.casefold() not in codes}:
        raise InputError(f'{column} has "{min(wrong)}", which is none of the classes {", ".join(classes.names)}')
    return np.array([codes[label.casefold()] if label else -1 for label in labels])


def against_human(
    y: np.ndarray, probabilities: np.ndarray, calls: np.ndarray, human: np.ndarray, patients: np.ndarray, *, seed: int
) -> pd.DataFrame:
    """A row for each metric, on the rows that the person called. A person's AUC is that of their calls.

    The difference has a 95 % interval from resampling patients. `p` is the test of two proportions, which the
    axial-length paper uses; since both sides call the same rows, `p_mcnemar` is the better test. Both take rows as
    independent.
    """
    y, probabilities, calls, patients, human = (each[human >= 0] for each in (y, probabilities, calls, patients, human))
    classes = probabilities.shape[1]
    sides = [(calls, macro_auc(y, probabilities)), (human, macro_auc(y, np.eye(classes)[human]))]

    def both(weights: np.ndarray) -> list[dict[str, float]]:
        return [call_metrics(y, called, classes, weights) | {"auc": auc(weights)} for called, auc in sides]

    resampled_ours, resampled_theirs = zip(*map(both, resampled_weights(patients, seed=seed)), strict=True)
    differences = pd.DataFrame(resampled_ours) - pd.DataFrame(resampled_theirs)
    ours, theirs = both(np.ones(len(y)))
    rows = []
    for name in ours:
        row = {"metric": name, "model": ours[name], "human": theirs[name], "difference": ours[name] - theirs[name]}
        row["difference_low"], row["difference_high"] = differences[name].quantile([0.025, 0.975])
        row["p_difference"] = _resampled_p(differences[name].dropna())
        if name == "accuracy" or (classes == 2 and name in denominators(y, calls)):
            right = [(called == y)[denominators(y, called)[name]] for called in (calls, human)]
            row |= _tests_of_shares(*right, paired=name not in ("ppv", "npv"))
        rows.append(row)
    return pd.DataFrame(rows)


def _resampled_p(differences: pd.Series) -> float:
    """Twice the share of the resamples on the rarer side of zero."""
    rarer = min((differences <= 0).sum(), (differences >= 0).sum())
    return min(2 * (rarer + 1) / (len(differences) + 1), 1.0) if len(differences) else np.nan


def _tests_of_shares(ours: np.ndarray, theirs: np.ndarray, *, paired: bool) -> dict[str, float]:
    """From whether each call of the two sides was right."""
    from statsmodels.stats.proportion import proportions_ztest

    with np.errstate(divide="ignore", invalid="ignore"):
        found = {"p": proportions_ztest(np.array([ours.sum(), theirs.sum()]), np.array([len(ours), len(theirs)]))[1]}
    if paired and (differing := int((ours != theirs).sum())):
        found["p_mcnemar"] = stats.binomtest(int((ours & ~theirs).sum()), differing).pvalue
    return found
