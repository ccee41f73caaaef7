"""Ranks the predictors of one mixed model: imputes, fits every subset, chooses one, and checks it."""

import dataclasses
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from oct_pipeline.studies.config import TrajectoryConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.folds import patient_folds
from oct_pipeline.studies.task_runner import Arrays, TaskRunner
from oct_pipeline.studies.trajectory import cross_validation, influence, optimiser, subsets
from oct_pipeline.studies.trajectory.fitted_trajectory import FittedTrajectory
from oct_pipeline.studies.trajectory.mixed_model import Fit, fit
from oct_pipeline.studies.trajectory.pooling import patients_df, pooled, pooled_fits
from oct_pipeline.studies.trajectory.visit_data import VisitData

INTERCEPT = "(Intercept)"
_FLAGS = {"singular": optimiser.SINGULAR, "collinear": optimiser.COLLINEAR, "unconverged": optimiser.UNCONVERGED}


@dataclass(frozen=True, eq=False)
class Ranking:
    """`tables` are named as their files are, without the ending."""

    tables: dict[str, pd.DataFrame]
    trajectory: FittedTrajectory


def rank(
    data: Dataset, visits: VisitData, config: TrajectoryConfig, bounds: tuple[float, float], runner: TaskRunner
) -> Ranking:
    splits = patient_folds(visits.groups, config.folds, seed=config.seed)
    tasks = [partial(cross_validation.held_out, visits, split, config.rule) for split in splits]
    found = runner.run("Folds", tasks + [partial(_completed, visits, number) for number in range(visits.copies)])
    folds, copies = found[: len(splits)], [each["x"] for each in found[len(splits) :]]

    searches = [visits.search([x]) for x in copies] + [visits.search(copies)] * (len(copies) > 1)
    plans = [search.tasks() for search in searches]
    parts = iter(runner.run("Subsets", [task for plan in plans for task in plan]))
    searched = [
        subsets.SubsetFits(search, [next(parts) for _ in plan]) for search, plan in zip(searches, plans, strict=True)
    ]
    each, stacked = searched[: len(copies)], searched[len(copies) :]
    mask = subsets.by_rule([one.best() for one in each], config.rule)

    columns, fits = visits.columns(mask), visits.fits(copies, mask, reml=True)
    own = [x[:, columns] for x in copies]
    refits = runner.run("Influence", influence.influence_tasks(own, visits, reml=True))
    terms = [INTERCEPT, *np.array(data.column_names)[columns]]
    influences = influence.influence_table(refits, fits, terms, df=patients_df(own[0], visits.groups))
    influences.insert(0, "patient", data.patients[np.unique(visits.groups, return_index=True)[1]])
    coefficients, summaries = _models(data, visits, copies, mask, stacked)
    tables = {
        "importance": _importance(data, each, stacked, mask),
        "selection": _selection(data, each, stacked),
        "coefficients": pd.concat([coefficients, _averaged(data, visits, each)], ignore_index=True),
        "models": summaries,
        "influence": influences,
        "predictions": _predictions(data, visits, folds, fits, own, bounds),
        "subsets": _subset_table(data, each),
    }
    return Ranking(tables, FittedTrajectory(fits, columns, copies))


def _completed(visits: VisitData, number: int) -> Arrays:
    return {"x": visits.completed(number)}


def _importance(
    data: Dataset, each: list[subsets.SubsetFits], stacked: list[subsets.SubsetFits], mask: int
) -> pd.DataFrame:
    values = np.array([one.importance() for one in each])
    within = np.mean([one.importance(within=mask) for one in each], axis=0)
    columns = {"predictor": data.names, "importance": values.mean(axis=0)}
    columns["importance_in_chosen"] = np.where(subsets.included(each[0].search.bits, mask), within, np.nan)
    columns |= {
        f"importance_{name}": np.mean([one.importance(name) for one in each], axis=0) for name in ("aic", "bic")
    }
    for one in stacked:
        columns |= {"importance_stacked": one.importance()} | {
            f"imputation_{k}": row for k, row in enumerate(values, 1)
        }
    return pd.DataFrame(columns)


def _selection(data: Dataset, each: list[subsets.SubsetFits], stacked: list[subsets.SubsetFits]) -> pd.DataFrame:
    """The best subset by each criterion in each imputation, by each rule across them, and in their stack."""
    rows = []
    for criterion in ("aic", "bic"):
        masks = {f"imputation {k}": one.best(criterion) for k, one in enumerate(each, 1)}
        if stacked:
            masks |= {f"in {rule}": subsets.by_rule(list(masks.values()), rule) for rule in ("any", "half", "all")}
            masks["stacked"] = stacked[0].best(criterion)
        for name, mask in masks.items():
            terms = "+".join(np.array(data.names)[subsets.included(each[0].search.bits, mask)])
            rows.append({"criterion": criterion, "best": name if stacked else "of all subsets", "terms": terms})
    return pd.DataFrame(rows)


def _models(
    data: Dataset, visits: VisitData, copies: list[np.ndarray], chosen: int, stacked: list[subsets.SubsetFits]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The coefficients and the summaries of the chosen and the full model, by REML and ML, and of the stack's best."""
    coefficients, summaries = [], []

    def add(model: str, method: str, mask: int, fits: list[Fit], weight: float = 1) -> None:
        columns = visits.columns(mask)
        estimates = pooled_fits(fits, patients_df(copies[0][:, columns], visits.groups))
        terms = [INTERCEPT, *np.array(data.column_names)[columns]]
        coefficients.append(pd.DataFrame({"model": model, "method": method, "term": terms, **estimates}))
        means = (
            pd.DataFrame(
                _summary(one, x[:, columns], visits.time, weight) for one, x in zip(fits, copies, strict=False)
            )
            .mean()
            .to_dict()
        )
        criteria = {
            name: -2 * means["loglik"] + means["df"] * cost for name, cost in (("aic", 2), ("bic", np.log(len(data.y))))
        }
        flags = {name: any(one.flags & bit for one in fits) for name, bit in _FLAGS.items()}
        summaries.append({"model": model, "method": method} | means | criteria | flags)

    for model, mask in (("chosen", chosen), ("full", int(visits.bits.sum()))):
        for method in ("REML", "ML"):
            add(model, method, mask, visits.fits(copies, mask, reml=method == "REML"))
    for one in stacked:
        search = visits.search(copies, visits.columns(one.best()))
        found = fit(search.sums, reml=False)
        add(
            "stacked",
            "ML",
            one.best(),
            [dataclasses.replace(found, covariance=found.covariance / search.weight)],
            search.weight,
        )
    return pd.concat(coefficients), pd.DataFrame(summaries)


def _summary(one: Fit, x: np.ndarray, time: np.ndarray, weight: float) -> dict[str, float]:
    marginal, conditional = one.r2(x, time)
    return {
        "loglik": weight * one.loglik,
        "df": one.df,
        "var_patient": one.patient_variance if len(one.theta) == 4 else np.nan,
        "var_intercept": one.random[0, 0],
        "var_slope": one.random[1, 1],
        "cov_intercept_slope": one.random[0, 1],
        "var_residual": one.residual,
        "r2_marginal": marginal,
        "r2_conditional": conditional,
    }


def _averaged(data: Dataset, visits: VisitData, each: list[subsets.SubsetFits]) -> pd.DataFrame:
    """Model-averaged coefficients, with 0 for a subset that lacks the term, and over the subsets that have it."""
    means, variances, weights = np.swapaxes([one.averaged() for one in each], 0, 1)
    estimates = pooled(means, variances, patients_df(visits.x, visits.groups))
    present = (means / np.where(weights > 0, weights, np.nan)).mean(axis=0)
    return pd.DataFrame(
        {"model": "averaged", "method": "ML", "term": data.column_names, **estimates, "where_present": present}
    )


def _predictions(
    data: Dataset,
    visits: VisitData,
    folds: list[Arrays],
    fits: list[Fit],
    own: list[np.ndarray],
    bounds: tuple[float, float],
) -> pd.DataFrame:
    held = pd.concat([pd.DataFrame(fold).assign(fold=k) for k, fold in enumerate(folds, 1)]).sort_values("rows")
    fitted = []
    for one, x in zip(fits, own, strict=True):
        _, lines = one.effects(x, visits.y, visits.time, visits.groups, visits.eyes)
        fitted.append(one.fixed(x) + lines[:, 0] + lines[:, 1] * visits.time)
    return data.identity().assign(
        time=visits.time,
        fold=held["fold"].to_numpy(),
        observed=visits.y,
        **cross_validation.prediction_columns({name: held[name].to_numpy() for name in held}, bounds),
        fitted=np.mean(fitted, axis=0),
    )


def _subset_table(data: Dataset, each: list[subsets.SubsetFits]) -> pd.DataFrame:
    # The imputations share one array of names, which is most of the table's size.
    terms = pa.chunked_array([subsets.term_names(data.names, each[0].search.bits)] * len(each))
    flags = np.concatenate([one.flags for one in each])
    columns = {
        "terms": pd.array(terms, pd.StringDtype("pyarrow")),
        "loglik": np.concatenate([one.loglik for one in each]),
        **{name: np.concatenate([one.scores(name) for one in each]) for name in ("aic", "bic")},
        "imputation": np.arange(1, len(each) + 1, dtype=np.int16).repeat(len(each[0].loglik)),
        "df": np.concatenate([one.df for one in each]),
    }
    return pd.DataFrame(columns | {name: flags & bit > 0 for name, bit in _FLAGS.items()}, copy=False)
