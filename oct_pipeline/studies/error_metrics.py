"""The accuracy and calibration of predicted numbers, with intervals from resampling patients."""

import numpy as np
import pandas as pd

from oct_pipeline.studies.data.folds import resampled_weights

_NAMES = ("mae", "mae_gain", "calibration_intercept", "calibration_slope")


def error_metrics(
    observed: np.ndarray, predicted: np.ndarray, patients: np.ndarray, *, baseline: np.ndarray | None, seed: int
) -> dict[str, float]:
    """Each of these in the outcome's unit, with its 95 % interval as `<name>_low` and `<name>_high`:

    - `mae`, the mean absolute error;
    - `mae_gain`, by how much it is smaller than that of the `baseline` predictions on the same rows;
    - `calibration_intercept`, the mean of observed less predicted, ideally 0;
    - `calibration_slope`, of observed on predicted, ideally 1.

    Without a `baseline`, the predictions are the baseline's own, which has no gain or slope.
    """
    if not len(observed):
        return {name + end: np.nan for name in _NAMES for end in ("", "_low", "_high")}
    errors = observed - predicted
    centred = predicted - predicted.mean()
    terms = {
        "rows": np.ones(len(errors)),
        "error": errors,
        "absolute": np.abs(errors),
        "gain": np.abs(observed - (predicted if baseline is None else baseline)) - np.abs(errors),
        "centred": centred,
        "square": centred**2,
        "product": centred * errors,
    }
    # Every measure follows from sums, so a resample only has to weight each patient's sums.
    by_patient = pd.DataFrame(terms).groupby(patients).sum().to_numpy()
    resampled = [weights @ by_patient for weights in resampled_weights(np.arange(len(by_patient)), seed=seed)]
    sums = pd.DataFrame([by_patient.sum(axis=0), *resampled], columns=list(terms))
    means = sums.div(sums["rows"], axis=0)
    variance = means["square"] - means["centred"] ** 2
    slope = 1 + (means["product"] - means["centred"] * means["error"]) / variance.where(variance > 1e-12)
    measures = pd.DataFrame(dict(zip(_NAMES, (means["absolute"], means["gain"], means["error"], slope), strict=True)))
    if baseline is None:
        measures[["mae_gain", "calibration_slope"]] = np.nan

    found: dict[str, float] = {}
    for name, values in measures.items():
        low, high = values[1:].quantile([0.025, 0.975]) if len(by_patient) > 1 else (np.nan, np.nan)
        found |= {f"{name}": values[0], f"{name}_low": low, f"{name}_high": high}
    return found
