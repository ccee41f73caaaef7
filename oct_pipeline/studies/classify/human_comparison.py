"""Tests between groups of rows, and between a classifier's calls and people's."""

import numpy as np
import pandas as pd
from scipy import stats

from oct_pipeline.errors import InputError
from oct_pipeline.studies.classify.metrics import call_metrics
from oct_pipeline.studies.classify.targets import Classes, read_labels
from oct_pipeline.studies.data.dataset import Dataset


def characteristics(data: Dataset, sides: np.ndarray, names: list[str]) -> pd.DataFrame:
    """Each predictor in the groups that `sides` numbers, with Welch's test or the chi-square test."""
    rows = []
    for predictor, (_, values) in zip(data.predictors, data.values(np.arange(len(sides))).items(), strict=True):
        parts = [values[sides == side].dropna() for side in range(len(names))]
        head = {"predictor": predictor.name, "missing": int(values.isna().sum())}
        if predictor.levels or values.dropna().isin([0, 1]).all():
            levels = predictor.levels or ("0", "1")
            counts = np.array([np.bincount(part.astype(int), minlength=len(levels)) for part in parts])
            seen = counts[counts.any(axis=1)][:, counts.any(axis=0)]
            test = {"test": "chi-square", "p": stats.chi2_contingency(seen).pvalue}
            for level in range(len(levels) == 2, len(levels)):
                cells = [f"{own[level]} ({own[level] / max(own.sum(), 1):.1%})" for own in counts]
                rows.append(head | {"level": levels[level]} | dict(zip(names, cells, strict=True)) | test)
                test = {}
        else:
            usable = all(len(part) > 1 and part.std() > 0 for part in parts)
            test = {"test": "Welch", "p": stats.f_oneway(*parts, equal_var=False).pvalue if usable else np.nan}
            cells = [f"{part.mean():.4g} ± {part.std():.3g}" for part in parts]
            rows.append(head | {"level": ""} | dict(zip(names, cells, strict=True)) | test)
    return pd.DataFrame(rows)


def human_calls(data: Dataset, column: str, classes: Classes) -> np.ndarray:
    """The number of the class that each cell names, or -1."""
    labels = read_labels(data.table, data.table.require(column))
    codes = {text.casefold(): code for texts in (classes.meanings, classes.names) for code, text in enumerate(texts)}
    if wrong := {label for label in labels if label and label.casefold() not in codes}:
        raise InputError(f'{column} has "{min(wrong)}", which is none of the classes {", ".join(classes.names)}')
    return np.array([codes[label.casefold()] if label else -1 for label in labels])


def against_human(y: np.ndarray, model: np.ndarray, human: np.ndarray, classes: int) -> pd.DataFrame:
    """Both on the rows that the person called. `p` is the paper's test of two proportions.

    Where both are judged on the same rows, McNemar's exact test is the better one.
    """
    from statsmodels.stats.proportion import proportions_ztest

    y, model, human = (values[human >= 0] for values in (y, model, human))
    over = {"accuracy": lambda calls: y >= 0}
    if classes == 2:
        over |= {"recall": lambda calls: y == 1, "specificity": lambda calls: y == 0}
        over |= {"ppv": lambda calls: calls == 1, "npv": lambda calls: calls == 0}
    ours, theirs, rows = call_metrics(y, model, classes), call_metrics(y, human, classes), []
    for name in ours:
        row = {"metric": name, "model": ours[name], "human": theirs[name]}
        if name in over:
            right = [(calls == y)[over[name](calls)] for calls in (model, human)]
            with np.errstate(divide="ignore", invalid="ignore"):
                row["p"] = proportions_ztest(np.array([each.sum() for each in right]), np.array(list(map(len, right))))[
                    1
                ]
            if name not in ("ppv", "npv") and (differing := int((right[0] != right[1]).sum())):
                row["p_mcnemar"] = stats.binomtest(int((right[0] & ~right[1]).sum()), differing).pvalue
        rows.append(row)
    return pd.DataFrame(rows)
