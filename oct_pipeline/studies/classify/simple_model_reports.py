"""The simple learners, opened up: a tree's rules, an SVM's weights, naive Bayes's curves, a regression's table."""

import copy
from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.tree import export_text, plot_tree

from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Item, Listing, Table
from oct_pipeline.studies.classify.classifier import Classifier
from oct_pipeline.studies.classify.odds_ratios import coefficient_table
from oct_pipeline.studies.classify.targets import Classes
from oct_pipeline.studies.data.dataset import Dataset

_MOST_TERMS = 100


def describe(
    models: Mapping[str, Classifier], data: Dataset, classes: Classes, train: np.ndarray
) -> tuple[list[Item], dict[str, pd.DataFrame]]:
    """The report's items, and the tables among them by file name."""
    items: list[Item] = []
    tables = {}
    for name, model in models.items():
        scaler, columns = model.preparation.scaler, model.columns
        names, centre, unit = (
            list(np.array(data.column_names)[columns]),
            scaler.mean_[columns],
            1 / scaler.slope_[columns],
        )
        if name == "tree":
            items += _tree(model, names, centre, unit, classes)
        elif name == "linear_svm":
            weights = pd.DataFrame(model.estimator.coef_.T, names, classes.meanings[-len(model.estimator.coef_) :])
            tables["svm_weights.csv"] = weights.add_prefix("weight for ").reset_index(names="term")
            items.append(Table(tables["svm_weights.csv"], "The linear SVM's weights, for one standard deviation."))
        elif name == "naive_bayes":
            moments = {"mean": centre + unit * model.estimator.theta_, "sd": unit * np.sqrt(model.estimator.var_)}
            cells = {
                f"{kind}, {meaning}": values[k]
                for k, meaning in enumerate(classes.meanings)
                for kind, values in moments.items()
            }
            tables["naive_bayes.csv"] = pd.DataFrame({"term": names} | cells)
            items.append(Table(tables["naive_bayes.csv"], "Naive Bayes: each predictor's normal curve in each class."))
        elif name == "logistic" and len(classes.names) == 2 and len(columns) <= min(len(train) / 3, _MOST_TERMS):
            imputer = model.preparation.imputer
            filled = scaler.fill(imputer.transform(data.x[train]) if imputer else data.x[train])[:, columns]
            tables["coefficients.csv"] = table = coefficient_table(
                filled, classes.codes[train], data.groups[train], names
            )
            caption = "Logistic regression without a penalty, on the training rows with their gaps filled once."
            if table["method"][0] == "Firth":
                caption += (
                    " The predictors separate the classes, so ordinary estimates would be infinite; these are Firth's."
                )
            items.append(
                Table(table, caption + ("p_by_patient" in table) * " Patients have several rows: use the p by patient.")
            )
    return items, tables


def _tree(model: Classifier, names: list[str], centre: np.ndarray, unit: np.ndarray, classes: Classes) -> list[Item]:
    tree = copy.deepcopy(model.estimator)
    splits = tree.tree_.feature >= 0
    used = tree.tree_.feature[splits]
    tree.tree_.threshold[splits] = centre[used] + unit[used] * tree.tree_.threshold[splits]
    caption = (
        "The entropy tree; yes goes left. A leaf names its commonest class, and the model's call also heeds the"
        " threshold."
    )
    with charts.drawing(caption, size=(min(2.0 * tree.get_n_leaves() + 1, 24), 1.1 * tree.get_depth() + 1.2)) as plot:
        labels = {"feature_names": [charts.short(name, 24) for name in names], "class_names": classes.meanings}
        plot_tree(tree, ax=plot.axes[0], filled=True, impurity=False, fontsize=8, **labels)
    return [plot.picture, Listing(export_text(tree, feature_names=names, class_names=classes.meanings, decimals=3))]
