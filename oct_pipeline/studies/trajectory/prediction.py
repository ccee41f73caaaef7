"""What `predict` gives for a trajectory study."""

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.key_columns import read_eyes
from oct_pipeline.errors import InputError
from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Section
from oct_pipeline.studies.config import StudyConfig, TrajectoryConfig
from oct_pipeline.studies.data.derived import read_numbers
from oct_pipeline.studies.data.encoding import by_predictor, owners
from oct_pipeline.studies.data.patients import eye_numbers, patients_of
from oct_pipeline.studies.data.visits import with_baselines, with_time
from oct_pipeline.studies.saved import SavedStudy
from oct_pipeline.studies.trajectory.cross_validation import with_limits
from oct_pipeline.studies.trajectory.fitted_trajectory import FittedTrajectory
from oct_pipeline.tables.headers import plain

_MOST_PANELS = 12


def sides(table: ClinicTable, config: TrajectoryConfig) -> np.ndarray:
    """The key of each row's model: its eye, or "" where one model serves both."""
    return read_eyes(table, table.require(config.by_eye)) if config.by_eye else np.full(len(table), "", object)


def bounds_of(config: TrajectoryConfig) -> tuple[float, float]:
    """The outcome's, if the config gives them."""
    return {plain(name): ends for name, ends in config.bounds.items()}.get(plain(config.target), (-np.inf, np.inf))


def prepare(table: ClinicTable, saved: SavedStudy) -> ClinicTable:
    config = saved.config
    assert isinstance(config, TrajectoryConfig)
    return with_baselines(with_time(table, config), config, [predictor.name for predictor in saved.predictors])[0]


def predict(
    model: dict[str, FittedTrajectory], x: np.ndarray, table: ClinicTable, saved: SavedStudy, *, explain: bool
) -> pd.DataFrame:
    """A row without a time, or of an eye that has no model, is empty."""
    config = saved.config
    assert isinstance(config, TrajectoryConfig)
    time, side = table.numbers(table.require(config.time)), sides(table, config)
    groups, eyes, y = _history(table, config)
    if "" in model and not model[""].line_for_each_eye and len(set(eyes)) > len(set(groups)) and np.isfinite(y).any():
        table.notes.append(
            "This study was saved by release 0.3.0 or earlier, which gives a patient's two eyes one line, so each eye's"
            " prediction is drawn towards its fellow's. Run the study again to give each eye its own."
        )
    parts = []
    for eye, trajectory in model.items():
        rows = np.flatnonzero((side == eye) & np.isfinite(time))
        if len(rows):
            found = trajectory.predict(x[rows], time[rows], groups[rows], eyes[rows], y[rows])
            columns = with_limits(found["mean"].to_numpy(), found["sd"].to_numpy(), bounds_of(config))
            columns["earlier_visits"] = found["earlier_visits"].to_numpy()
            if explain:
                shares = (trajectory.design(x[rows])[0][:, 1:] - trajectory.predictors.centre) * trajectory.beta[1:]
                names = [f"shap_{predictor.name}" for predictor in saved.predictors]
                columns |= dict(zip(names, by_predictor(shares, owners(saved.predictors)).T, strict=True))
            parts.append(pd.DataFrame(columns, rows))
    if not parts:
        needed = f"a {config.time} and an eye with a model" if config.by_eye else f"a {config.time}"
        raise InputError(f"no row of {table.name} has {needed}")
    return pd.concat(parts).reindex(range(len(x)))


def draw(
    model: dict[str, FittedTrajectory],
    x: np.ndarray,
    table: ClinicTable,
    saved: SavedStudy,
    *,
    rows: np.ndarray,
    captions: list[str],
) -> Section:
    config = saved.config
    assert isinstance(config, TrajectoryConfig)
    _, eyes, y = _history(table, config)
    found = predict(model, x, table, saved, explain=False).assign(time=table.numbers(table.require(config.time)), y=y)
    by_eye = list(found.iloc[rows].groupby(eyes[rows], sort=False))[:_MOST_PANELS]
    caption = "The prediction for each visit from those before it, with its 80 % interval; dots are what was measured."
    with charts.drawing(caption, max(len(by_eye), 1), columns=3, size=(3.6, 2.5), sharey=True) as plot:
        for axes, (_, own) in zip(plot.axes, by_eye, strict=False):
            axes.set(
                title=charts.short(captions[int(np.searchsorted(rows, own.index[0]))]),
                xlabel=charts.label(config.time),
                ylabel=charts.label(config.target, 30),
            )
            own = own.sort_values("time")
            axes.errorbar(
                own["time"], own["mean"], [own["mean"] - own["lower_80"], own["upper_80"] - own["mean"]], marker="_"
            )
            axes.plot(own["time"], own["y"], "o")
    return Section("Trajectories", [plot.picture])


def _history(table: ClinicTable, config: StudyConfig) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's patient and eye as numbers, and its outcome if the table has it."""
    target = table.find(config.target)
    y = read_numbers(table, target, config) if target else np.full(len(table), np.nan)
    return patients_of(table, config), eye_numbers(table, config), y
