"""The simple learners, opened up: a tree's rules, an SVM's weights, naive Bayes's curves, a regression's table."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline.clinic_words import predictor_words
from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Item, Picture, Table, with_intervals
from oct_pipeline.studies.classify.classifier import Classifier
from oct_pipeline.studies.classify.odds_ratios import coefficient_table
from oct_pipeline.studies.classify.targets import Classes
from oct_pipeline.studies.data.dataset import Dataset

_MOST_TERMS = 100
# More lines than this would not fit a printed page.
_LINES_PER_PICTURE = 40


def describe(
    models: Mapping[str, Classifier], data: Dataset, classes: Classes, train: np.ndarray
) -> tuple[list[Item], dict[str, pd.DataFrame]]:
    """The report's items, and the tables among them by file name."""
    items: list[Item] = []
    tables = {}
    for name, model in models.items():
        terms = list(np.array(data.column_names)[model.columns])
        if name == "tree":
            tables["tree.csv"] = table = _tree_table(model, data, classes, train)
            starts = range(0, len(table), _LINES_PER_PICTURE)
            items += [_tree_picture(table[start : start + _LINES_PER_PICTURE], classes) for start in starts]
        elif name == "linear_svm":
            weights = pd.DataFrame(model.estimator.coef_.T, terms, classes.meanings[-len(model.estimator.coef_) :])
            tables["svm_weights.csv"] = table = weights.add_prefix("weight for ").reset_index(names="term")
            items.append(Table(table, "The linear support vector machine's weights, for one standard deviation."))
        elif name == "naive_bayes":
            tables["naive_bayes.csv"] = table = _normal_curves(model, terms, classes)
            items.append(Table(table, "Naive Bayes: each predictor's normal curve in each class."))
        elif name == "logistic" and len(classes.names) == 2 and len(terms) <= min(len(train) / 3, _MOST_TERMS):
            imputer, scaler = model.preparation.imputer, model.preparation.scaler
            filled = scaler.fill(imputer.transform(data.x[train]) if imputer else data.x[train])[:, model.columns]
            tables["coefficients.csv"] = coefficient_table(filled, classes.codes[train], data.groups[train], terms)
            items.append(_odds_ratios(tables["coefficients.csv"]))
    return items, tables


def _centres_and_units(model: Classifier) -> tuple[np.ndarray, np.ndarray]:
    """What turns the z-scores of the model's columns back into their own units."""
    scaler = model.preparation.scaler
    return scaler.mean_[model.columns], 1 / scaler.slope_[model.columns]


def _normal_curves(model: Classifier, terms: list[str], classes: Classes) -> pd.DataFrame:
    centre, unit = _centres_and_units(model)
    table = pd.DataFrame({"term": terms})
    for meaning, mean, variance in zip(classes.meanings, model.estimator.theta_, model.estimator.var_, strict=True):
        table[f"mean, {meaning}"] = centre + unit * mean
        table[f"sd, {meaning}"] = unit * np.sqrt(variance)
    return table


def _odds_ratios(table: pd.DataFrame) -> Table:
    caption = (
        "Logistic regression without a penalty, on the training rows with their gaps filled once. An odds ratio is for"
        " one unit of the predictor, with its 95 % interval."
    )
    if table["method"][0] == "Firth":
        caption += " The predictors separate the classes, so ordinary estimates would be infinite; these are Firth's."
    if "p_by_patient" in table:
        table = table.assign(se=table["se_by_patient"], p=table["p_by_patient"])
        caption += " Errors, intervals and p allow for patients having several rows."
    return Table(with_intervals(table)[["term", "odds_ratio", "p", "estimate", "se", "per_sd"]], caption)


def _tree_table(model: Classifier, data: Dataset, classes: Classes, train: np.ndarray) -> pd.DataFrame:
    """A row for each node, parents first: the condition that leads to it, and its training rows of each class."""
    tree = model.estimator.tree_
    centre, unit = _centres_and_units(model)
    z = model.preparation.transform(data.x[train])[:, model.columns]
    counts = model.estimator.decision_path(z).T @ np.eye(len(classes.names), dtype=int)[classes.codes[train]]
    columns = [(one.name, level) for one in data.predictors for level in (one.levels[1:] if one.levels else [None])]

    def walk(node: int, depth: int, condition: str) -> Iterator[dict[str, Any]]:
        place = tree.feature[node]
        by_class = {f"class {meaning}": count for meaning, count in zip(classes.meanings, counts[node], strict=True)}
        yield {"depth": depth, "condition": condition, "leaf": place < 0} | by_class
        if place < 0:
            return
        name, level = columns[model.columns[place]]
        threshold = centre[place] + unit[place] * tree.threshold[node]
        left, right = (f"is not {level}", f"is {level}") if level else (f"≤ {threshold:.4g}", f"> {threshold:.4g}")
        yield from walk(tree.children_left[node], depth + 1, f"{predictor_words(name)} {left}")
        yield from walk(tree.children_right[node], depth + 1, f"{predictor_words(name)} {right}")

    return pd.DataFrame(walk(0, 0, "All training rows"))


def _tree_picture(nodes: pd.DataFrame, classes: Classes) -> Picture:
    caption = (
        "The decision tree, read from the top: each indented condition divides the rows of the line that it lies under,"
        " and leaves are in bold. The bars are the classes' shares of the training rows."
    )
    counts = nodes.filter(regex="^class ").to_numpy()
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    lines = np.arange(len(nodes))
    with charts.drawing(caption, 2, size=(4.4, 0.7 + 0.22 * len(nodes)), sharey=True, width_ratios=[3, 1]) as plot:
        conditions, bars = plot.axes
        for line, node in enumerate(nodes.itertuples()):
            text = charts.short(node.condition, 90)
            conditions.text(0.035 * node.depth, line, text, va="center", weight="bold" if node.leaf else "normal")
            conditions.axhline(line + 0.5, color="#dfe3ea", linewidth=0.5)
            bars.text(1.03, line, f"{counts[line].sum()} rows", va="center", fontsize=8)
        for code, meaning in enumerate(classes.meanings):
            bars.barh(lines, shares[:, code], left=shares[:, :code].sum(axis=1), label=charts.short(meaning))
        conditions.set_axis_off()
        bars.set(xlim=(0, 1), ylim=(len(nodes) - 0.5, -0.5), yticks=[])
        bars.figure.legend(loc="outside upper right", ncols=min(len(classes.names), 5))
    return plot.picture
