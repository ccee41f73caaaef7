"""What the selected models of all splits say about the predictors, on rows that they had not seen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Item, Table, with_intervals
from oct_pipeline.studies.classify.classifier import Classifier
from oct_pipeline.studies.classify.cross_validation import gathered
from oct_pipeline.studies.classify.prediction import class_words
from oct_pipeline.studies.classify.targets import Classes
from oct_pipeline.studies.classify.turning_points import Dependence, partial_dependence
from oct_pipeline.studies.config import ClassifyConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.task_runner import Arrays

_MOST_CURVES, _LEAST_VALUES, _MOST_PAIRED = 6, 8, 10


def explain(
    data: Dataset,
    classes: Classes,
    splits: Sequence[Arrays],
    model: Classifier,
    train: np.ndarray,
    config: ClassifyConfig,
) -> tuple[list[Item], dict[str, pd.DataFrame]]:
    """The report's items, and the tables among them by file name."""
    if not all("shap" in found for found in splits):
        return [], {"importance.csv": pd.DataFrame({"predictor": data.names, "importance": np.nan})}
    rows, every_class = gathered(splits, "explained"), gathered(splits, "shap")
    split = np.repeat(np.arange(len(splits)), [len(found["explained"]) for found in splits])
    sizes = pd.DataFrame(np.abs(every_class).mean(axis=2).round(12), columns=data.names)
    ranks = sizes.groupby(split).mean().rank(axis=1, ascending=False)
    stability = {"rank_median": ranks.median(), "rank_best": ranks.min(), "rank_worst": ranks.max()}
    importance = pd.DataFrame(
        {"importance": sizes.mean(), **stability, "share_of_splits": (sizes.groupby(split).max() > 1e-9).mean()}
    )
    importance = importance.sort_values("importance", ascending=False, kind="stable")
    shares = pd.DataFrame(every_class[..., -1], columns=data.names)
    values = data.values(rows).reset_index(drop=True)
    label = f"share in the log odds of {class_words(classes.names, config)[-1]}"
    agreement = ranks.T.corr().to_numpy()[np.triu_indices(len(splits), 1)].mean()
    leading = importance.index[: np.clip((importance["importance"] > 1e-9).sum(), 1, 15)]
    with charts.drawing(
        f"Importance, and its rank in each of the {len(splits)} splits; their mean rank correlation is"
        f" {agreement:.2f}.",
        2,
        size=(5.3, 0.9 + charts.row_height(leading) * len(leading)),
    ) as plot:
        charts.bars(plot.axes[0], importance["importance"][leading], "mean absolute SHAP value")
        charts.boxes(plot.axes[1], ranks[leading], "rank")
    caption = "SHAP values of each split's chosen model on its held-out rows. They describe the model, not causes."
    levels = {predictor.name: predictor.levels for predictor in data.predictors}
    items: list[Item] = [plot.picture, charts.beeswarm(shares[leading], values, levels, unit=label, caption=caption)]
    tables = {"importance.csv": importance.reset_index(names="predictor")}

    graded = {one.name for one in data.predictors if not one.levels and _is_graded(values[one.name].dropna())}
    curves = {}
    for name in [name for name in importance.index[importance["importance"] > 1e-9] if name in graded][:_MOST_CURVES]:
        known = values[name].notna().to_numpy()
        own = (values[name].to_numpy()[known], shares[name].to_numpy()[known], data.groups[rows[known]], split[known])
        curves[name] = Dependence(*own, seed=config.seed)
    if curves:
        turns = pd.DataFrame(
            [{"predictor": name} | point for name, curve in curves.items() for point in curve.turning_points()]
        )
        tables["turning_points.csv"] = turns = turns.reindex(
            columns=["predictor", "shape", "point", "value", "value_low", "value_high"]
        )
        items += _curves(curves, turns, model, data, train, label)
    paired = [name for name in importance.index if name in graded][:_MOST_PAIRED]
    if len(paired) > 1:
        items.append(
            charts.pairs(data.values(train)[paired], classes.codes[train], classes.meanings, "The training rows.")
        )
    return items, tables


def _is_graded(values: pd.Series) -> bool:
    return values.nunique() >= _LEAST_VALUES and values.quantile(0.025) < values.quantile(0.975)


def _curves(
    curves: dict[str, Dependence], turns: pd.DataFrame, model: Classifier, data: Dataset, train: np.ndarray, label: str
) -> list[Item]:
    caption = f"Each row's {label}, smoothed, with a 95 % band. Vertical lines are the turning points."
    with charts.drawing(caption, len(curves), columns=3, size=(3.5, 2.5)) as dependence:
        for axes, (name, curve) in zip(dependence.axes, curves.items(), strict=True):
            shown = (curve.values >= curve.grid[0]) & (curve.values <= curve.grid[-1])
            charts.points(axes, curve.values[shown], curve.shares[shown])
            axes.plot(curve.grid, curve.curve, color=charts.COLORS[1])
            axes.fill_between(curve.grid, *curve.band, color=charts.COLORS[1], alpha=0.25, linewidth=0)
            for value in turns["value"][turns["predictor"] == name].dropna():
                axes.axvline(value, **charts.GUIDE)
            axes.set(xlabel=charts.label(name), ylabel="SHAP value")
    with charts.drawing(
        "Partial dependence of the saved model.", len(curves), columns=3, size=(3.5, 2.1), sharey=True
    ) as partial:
        for axes, (name, curve) in zip(partial.axes, curves.items(), strict=True):
            grid = curve.grid[::2]
            axes.plot(grid, partial_dependence(model, data.x[train], data.column_names.index(name), grid))
            axes.set(xlabel=charts.label(name), ylabel="mean probability")
    caption = "The intervals resample patients and splits. The splits share most training rows, so they are too narrow."
    return [dependence.picture, Table(with_intervals(turns), caption), partial.picture]
