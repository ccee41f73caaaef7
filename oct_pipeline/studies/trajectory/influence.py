"""What each patient does to the coefficients, found by fitting the model again without them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from oct_pipeline.studies.task_runner import Arrays, Task
from oct_pipeline.studies.trajectory.mixed_model import Fit, fit
from oct_pipeline.studies.trajectory.pooling import pooled, pooled_fits, total_covariance
from oct_pipeline.studies.trajectory.visit_data import VisitData

ALPHA = 0.05
_PATIENTS_PER_TASK = 250


def influence_tasks(copies: Sequence[np.ndarray], visits: VisitData, *, reml: bool) -> list[Task]:
    """`copies` are the completed matrices of the model's columns. A patient is left out with both eyes."""
    starts = range(0, visits.groups.max() + 1, _PATIENTS_PER_TASK)
    return [partial(_refits, copies, visits, reml, start) for start in starts]


def _refits(copies: Sequence[np.ndarray], visits: VisitData, reml: bool, start: int) -> Arrays:
    y, groups = visits.y, visits.groups
    sums = [visits.sums(x) for x in copies]
    whole = [fit(each, reml=reml) for each in sums]
    estimate = np.mean([each.beta for each in whole], axis=0)
    found = []
    for patient in range(start, min(start + _PATIENTS_PER_TASK, groups.max() + 1)):
        rows = np.flatnonzero(groups == patient)
        fits = [
            fit(each.without(patient, x[rows], y[rows]), reml=reml, start=full.theta)
            for x, each, full in zip(copies, sums, whole, strict=True)
        ]
        betas = np.array([each.beta for each in fits])
        change = estimate - betas.mean(axis=0)
        known = np.flatnonzero(np.isfinite(change))
        distance = change[known] @ np.linalg.solve(total_covariance(fits)[np.ix_(known, known)], change[known])
        found.append((betas, [np.diag(each.covariance) for each in fits], distance / len(known)))
    return dict(zip(("betas", "variances", "cooks_d"), map(np.array, zip(*found, strict=True)), strict=True))


def influence_table(parts: Sequence[Arrays], fits: Sequence[Fit], terms: Sequence[str], *, df: float) -> pd.DataFrame:
    """A row for each patient. DFBETAS is the estimate less that without the patient, over the latter's error."""
    betas, variances, cooks_d = (np.concatenate([part[name] for part in parts]) for name in parts[0])
    whole, without = pooled_fits(fits, df), pooled(betas.swapaxes(0, 1), variances.swapaxes(0, 1), max(df - 1, 1))
    dfbetas = (whole["estimate"] - without["estimate"]) / without["se"]
    influential = (cooks_d > 4 / len(cooks_d)) | (np.abs(dfbetas) > 2 / np.sqrt(len(cooks_d))).any(axis=1)
    flips = ((without["p"] < ALPHA) != (whole["p"] < ALPHA)) & influential[:, None]
    changed = [", ".join(np.array(terms)[1:][row[1:]]) for row in flips]
    table = pd.DataFrame({"cooks_d": cooks_d, "influential": influential, "changes_conclusion_on": changed})
    return pd.concat([table, pd.DataFrame(dfbetas, columns=[f"dfbetas_{term}" for term in terms])], axis=1)
