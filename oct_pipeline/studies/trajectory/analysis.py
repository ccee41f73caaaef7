"""The trajectory study from end to end."""

import time

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.key_columns import read_eyes
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import TrajectoryConfig
from oct_pipeline.studies.data.dataset import Dataset, build_dataset
from oct_pipeline.studies.data.derived import read_numbers, with_derived
from oct_pipeline.studies.data.visits import with_baselines, with_time
from oct_pipeline.studies.estimators.standardizer import Standardizer
from oct_pipeline.studies.findings import Findings
from oct_pipeline.studies.task_runner import TaskRunner
from oct_pipeline.studies.trajectory import cross_validation, report, scoring, subsets
from oct_pipeline.studies.trajectory.imputation import Imputer
from oct_pipeline.studies.trajectory.mixed_model import Sums, check_design
from oct_pipeline.studies.trajectory.prediction import bounds_of, sides
from oct_pipeline.studies.trajectory.predictor_ranking import rank
from oct_pipeline.studies.trajectory.visit_data import VisitData
from oct_pipeline.studies.verdict import too_few_to_train

MAX_COLUMNS = 200
_MOST_TIMED = 30
_UNITS = {"minutes": 1, "hours": 60, "days": 1440, "years": 525_960}


def dataset(table: ClinicTable, config: TrajectoryConfig) -> Dataset:
    table = with_derived(with_time(table, config), config, [config.target])
    table, given_away = with_baselines(table, config, config.predictors)
    needs = {
        f"with {config.time}": np.isfinite(table.numbers(table.require(config.time))),
        "after the baseline visit": ~given_away,
    }
    if config.by_eye:
        needs["of one eye"] = np.isin(read_eyes(table, table.require(config.by_eye)), ["OD", "OS"])
    data = build_dataset(table, config, read_numbers(table, table.require(config.target), config), needs=needs)
    for name in (*config.always, *config.bounds):
        if data.table.require(name) not in (*data.names, table.find(config.target)):
            raise InputError(f"{name} is in always or bounds, but is not a predictor that varies")
    _check_size(data, config)
    return data


def analyse(data: Dataset, config: TrajectoryConfig, runner: TaskRunner) -> Findings:
    side = sides(data.table, config)
    parts = {eye: data.subset(side == eye, eye) if eye else data for eye in sorted(set(side))}
    visit_sets = {eye: _visit_data(part, config) for eye, part in parts.items()}
    for eye, visits in visit_sets.items():
        if visits.groups.max() + 1 < 2 * config.folds:
            raise InputError(
                f"only {visits.groups.max() + 1} patients have an {eye}; that is too few for a model of its own"
            )
        check_design(Standardizer().fit_transform(visits.x), visits.y, visits.time, visits.groups, visits.eyes)
    bounds = bounds_of(config)
    rankings = {eye: rank(parts[eye], visits, config, bounds, runner) for eye, visits in visit_sets.items()}

    tables = next(iter(rankings.values())).tables
    if config.by_eye:
        tables = {
            name: pd.concat({eye: each.tables[name] for eye, each in rankings.items()}, names=["eye"])
            .reset_index("eye")
            .reset_index(drop=True)
            for name in tables
        }
        by_eye = (
            tables["importance"].pivot(index="predictor", columns="eye", values="importance").add_prefix("importance_")
        )
        averaged = tables["importance"].groupby("predictor", sort=False).mean(numeric_only=True)
        tables["importance"] = averaged.join(by_eye).reset_index()
        tables["predictions"] = tables["predictions"].set_axis(np.argsort(side, kind="stable")).sort_index()
    importance = tables["importance"].sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    importance.insert(2, "w_minus", 1 - importance["importance"])
    importance.insert(3, "band", importance["importance"].map(subsets.band))
    errors = scoring.error_table(tables["predictions"], data.groups, seed=config.seed)
    tables = {"metrics": scoring.metric_table(errors), **tables, "importance": importance, "errors": errors}
    fewest_patients = min(visits.groups.max() + 1 for visits in visit_sets.values())
    return Findings(
        data=data,
        config=config,
        tables={name + (".parquet" if name == "subsets" else ".csv"): table for name, table in tables.items()},
        models={cross_validation.MODEL: {eye: each.trajectory for eye, each in rankings.items()}},
        baseline={eye: [float(visits.y.mean())] for eye, visits in visit_sets.items()},
        summary=report.summary(tables, data),
        warnings=too_few_to_train(fewest_patients, data.x.shape[1]),
        sections=report.sections(tables, config),
        methods=report.methods(
            tables, config, exhaustive=all(map(cross_validation.is_exhaustive, visit_sets.values()))
        ),
        departures=report.departures(tables, config),
    )


def _visit_data(data: Dataset, config: TrajectoryConfig) -> VisitData:
    limits = {data.table.find(name): ends for name, ends in config.bounds.items()}
    bounds = np.array([limits.get(name, (-np.inf, np.inf)) for name in data.names], float)[data.owner].T
    nominal = (np.isin(data.x, (0, 1)) | np.isnan(data.x)).all(axis=0)
    return VisitData(
        data.x,
        data.y,
        data.table.numbers(data.table.require(config.time)),
        data.groups,
        data.eyes,
        subsets.predictor_bits(_always(data, config)),
        Imputer(data.owner, nominal, bounds, config.impute_by_patient),
        config.imputations,
        config.criterion,
        config.seed,
    )


def _always(data: Dataset, config: TrajectoryConfig) -> list[bool]:
    return [name in map(data.table.find, config.always) for name in data.names]


def _check_size(data: Dataset, config: TrajectoryConfig) -> None:
    """Refuse too many predictors, saying how long their search would take."""
    free = _always(data, config).count(False)
    if free <= subsets.MAX_PREDICTORS:
        if data.x.shape[1] > MAX_COLUMNS:
            raise InputError(f"the predictors make {data.x.shape[1]} columns, over the limit of {MAX_COLUMNS}")
        return
    # A few fits on this table and machine give the rate.
    x = Standardizer().fit_transform(data.x[:, :_MOST_TIMED])
    times = data.table.numbers(data.table.require(config.time))
    bits = 1 << np.arange(x.shape[1])
    search = subsets.SubsetSearch(
        Sums.of(x, data.y, times, data.groups, data.eyes), np.arange(len(bits)), bits, "aic", len(x)
    )
    search.fit_range(0, 1)
    middle = search.size // 5
    start = time.perf_counter()
    search.fit_range(middle, middle + 64)
    copies = 2 * config.imputations if np.isnan(data.x).any() else 1
    log_minutes = np.log10((time.perf_counter() - start) / 64 * copies / 60) + free * np.log10(2)
    unit, minutes = [pair for pair in _UNITS.items() if log_minutes >= np.log10(2 * pair[1]) or pair[1] == 1][-1]
    amount = log_minutes - np.log10(minutes)
    raise InputError(
        f"{free} predictors have 2^{free} subsets, which would take about "
        f"{f'{10**amount:.0f}' if amount < 6 else f'10^{amount:.0f}'} {unit} of one core; the limit is "
        f"{subsets.MAX_PREDICTORS}. Leave some out, or list those that every model needs under always"
    )
