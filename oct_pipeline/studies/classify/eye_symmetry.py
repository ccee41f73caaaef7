"""How alike a patient's two eyes are in each measured predictor."""

import numpy as np
import pandas as pd
from scipy import stats

from oct_pipeline.studies.data.dataset import Dataset

_LEAST_PAIRS = 10


def eye_symmetry(data: Dataset) -> pd.DataFrame:
    """Pearson's r between the two eyes, for each number that differs between them. Empty without enough pairs.

    Each pair is entered both ways round, so it does not matter which eye is the right one.
    """
    numbers = [predictor.name for predictor in data.predictors if not predictor.levels]
    by_eye = data.values(np.arange(len(data.y)))[numbers].groupby([data.groups, data.eyes]).mean()
    by_patient = by_eye.groupby(level=0)
    first, second = (by_patient.nth(place).droplevel(1) for place in (0, 1))
    rows = []
    for name in numbers:
        pairs = pd.concat([first[name], second[name]], axis=1).dropna().to_numpy()
        if len(pairs) < _LEAST_PAIRS or np.array_equal(*pairs.T):
            continue
        r = stats.pearsonr(pairs.ravel(), pairs[:, ::-1].ravel()).statistic
        with np.errstate(divide="ignore"):
            low, high = np.tanh(np.arctanh(r) + np.array([-1.96, 1.96]) / np.sqrt(len(pairs) - 1.5))
        rows.append(
            {"predictor": name, "patients": len(pairs), "pearson_r": r, "pearson_r_low": low, "pearson_r_high": high}
        )
    return pd.DataFrame(rows)
