"""The errors of a trajectory: on unseen patients, on later visits given the earlier ones, and in the sample."""

import numpy as np
import pandas as pd

from oct_pipeline.clinic_words import unit_words
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import TrajectoryConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.error_metrics import error_metrics
from oct_pipeline.studies.findings import BASELINE, Scorecard
from oct_pipeline.studies.saved import SavedStudy
from oct_pipeline.studies.trajectory.cross_validation import MODEL, prediction_columns, unseen_and_later
from oct_pipeline.studies.trajectory.prediction import bounds_of, sides
from oct_pipeline.studies.verdict import error_verdict, too_few_to_validate

# Each setting's prefix in metrics.csv, and its columns of predictions: the model's and the baseline's.
_SETTINGS = {
    "unseen patients": ("", "mean", "baseline"),
    "later visits": ("later_", "later_mean", "later_baseline"),
    "in sample": ("in_sample_", "fitted", None),
}


def score(saved: SavedStudy, data: Dataset, *, model: str | None = None) -> Scorecard:
    """Rows of an eye that has no model get no prediction, and are not scored."""
    config = saved.config
    assert isinstance(config, TrajectoryConfig)
    time = data.table.numbers(data.table.require(config.time))
    side = sides(data.table, config)
    parts = []
    for eye, trajectory in saved.models[model or MODEL].items():
        rows = np.flatnonzero(side == eye)
        if len(rows):
            (mean,) = saved.baseline.get(eye, [data.y[rows].mean()])
            visits = (data.x[rows], time[rows], data.groups[rows], data.eyes[rows], data.y[rows])
            columns = prediction_columns(unseen_and_later(trajectory, *visits, mean), bounds_of(config))
            parts.append(data.identity(rows).assign(time=time[rows], observed=data.y[rows], **columns).set_axis(rows))
    if not parts:
        raise InputError(f"no row of {data.table.name} is of an eye that has a model")
    predictions = pd.concat(parts).sort_index()
    metrics = metric_table(error_table(predictions, data.groups[predictions.index], seed=config.seed))
    words = "the training mean" if saved.baseline else "this table's own mean"
    return Scorecard(
        metrics,
        predictions.reset_index(drop=True),
        verdict(metrics, data, "On these patients", baseline_words=words),
        too_few_to_validate(data.groups.max() + 1),
    )


def verdict(metrics: pd.DataFrame, data: Dataset, setting: str, *, baseline_words: str = "the training mean") -> str:
    model, baseline = metrics.iloc[0], metrics.iloc[1]
    target = data.table.descriptions.get(data.table.require(data.config.target))
    unit = unit_words(target.unit) if target else ""
    text = error_verdict(model, baseline, setting=setting, baseline_words=f"always {baseline_words}", unit=unit)
    if np.isnan(model["later_mae"]):
        return text
    later = error_verdict(
        model,
        baseline,
        setting="Once an eye's earlier visits are known",
        baseline_words="its last value carried forward",
        prefix="later_",
    )
    return f"{text} {later}"


def error_table(predictions: pd.DataFrame, patients: np.ndarray, *, seed: int) -> pd.DataFrame:
    """A row for each setting and model. An error is the observed value less the predicted."""
    rows = []
    for setting, (prefix, column, baseline_column) in _SETTINGS.items():
        if column not in predictions:
            continue
        known = predictions[column].notna().to_numpy()
        own = predictions[known]
        y = own["observed"]
        baseline = own[baseline_column or column].to_numpy()
        row = {"setting": setting, "model": MODEL} | _errors(y, own[column], patients[known], baseline, seed)
        if not baseline_column:
            rows.append(
                {name: value for name, value in row.items() if not name.startswith(("mae_gain", "calibration"))}
            )
            continue
        rows.append(row | {"coverage_80": y.between(own[f"{prefix}lower_80"], own[f"{prefix}upper_80"]).mean()})
        rows.append(
            {"setting": setting, "model": BASELINE} | _errors(y, own[baseline_column], patients[known], None, seed)
        )
    # The acuity paper calls the mean absolute error MAD.
    return pd.DataFrame(rows).rename(columns={"mae": "mad", "mae_low": "mad_low", "mae_high": "mad_high"})


def metric_table(errors: pd.DataFrame) -> pd.DataFrame:
    """A row for the model and one for the baseline. Columns without a prefix are on unseen patients."""
    errors = errors.rename(columns=lambda name: name.replace("mad", "mae")).drop(columns=["rows", "zeros_skipped"])
    parts = []
    for setting, own in errors.groupby("setting", sort=False):
        part = own.drop(columns="setting").set_index("model")
        if setting == "in sample":
            part = part.dropna(axis=1, how="all")
        parts.append(part.add_prefix(_SETTINGS[setting][0]))
    table = pd.concat(parts, axis=1).reset_index()
    table.insert(1, "chosen", table["model"] == MODEL)
    return table


def _errors(
    y: pd.Series, predicted: pd.Series, patients: np.ndarray, baseline: np.ndarray | None, seed: int
) -> dict[str, float]:
    errors = y - predicted
    percentages = 100 * errors[y != 0] / y[y != 0]
    return {
        "rows": len(y),
        "me": errors.mean(),
        **error_metrics(y.to_numpy(), predicted.to_numpy(), patients, baseline=baseline, seed=seed),
        "rmse": np.sqrt((errors**2).mean()),
        "mpe": percentages.mean(),
        "mape": percentages.abs().mean(),
        "zeros_skipped": int((y == 0).sum()),
    }
