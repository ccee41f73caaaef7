"""A saved model on another cohort: how that cohort differs from training, and how the model does in its subgroups."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from oct_pipeline.cohort.column_values import read_values
from oct_pipeline.cohort.description import listed
from oct_pipeline.errors import InputError
from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Item, Section, Table, cell, in_words, with_intervals
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.derived import describe_column
from oct_pipeline.studies.data.encoding import read_matrix
from oct_pipeline.studies.data.training_summary import TrainingSummary, summarise
from oct_pipeline.studies.kinds import study_kind
from oct_pipeline.studies.saved import SavedStudy
from oct_pipeline.tables.headers import plain
from oct_pipeline.tables.units import without_unit

_USUAL_SUBGROUPS = r"sex|gender|age.*|ethnic.*|race|site|cent(re|er)|hospital|device"
_MOST_SUBGROUP_COLUMNS, _MOST_LEVELS, _MOST_DRAWN = 6, 8, 20
# Of a smaller subgroup only the size is given.
_LEAST_PATIENTS = 10
_LARGE_DIFFERENCE = 0.5
_SUBGROUP_METRICS = r"(mae|auc|mae_gain|calibration_intercept|calibration_slope)(_low|_high)?"


def subgroup_labels(data: Dataset, columns: Sequence[str]) -> dict[str, pd.Series]:
    """Each row's subgroup by each of `columns`, or else by the usual ones and the categorical predictors."""
    table = data.table
    if columns:
        return {column: _subgroups(data, column) for column in map(table.require, columns)}
    usual = [column for column in table.columns if re.fullmatch(_USUAL_SUBGROUPS, plain(without_unit(column)))]
    categories = [name for name in data.names if table.descriptions[name].type in ("category", "yes/no")]
    found: dict[str, pd.Series] = {}
    for column in dict.fromkeys([*usual, *categories]):
        try:
            labels = _subgroups(data, column)
        except InputError as error:
            table.notes.append(f"No subgroups of {column}: {error}")
            continue
        if 1 < labels.nunique() <= _MOST_LEVELS and len(found) < _MOST_SUBGROUP_COLUMNS:
            found[column] = labels
    return found


def subgroup_metrics(saved: SavedStudy, data: Dataset, labels: dict[str, pd.Series], model: str | None) -> pd.DataFrame:
    rows = []
    for column, subgroups in labels.items():
        for subgroup, members in subgroups.groupby(subgroups, observed=True).indices.items():
            part = data.subset(np.isin(np.arange(len(data.y)), members), str(subgroup))
            row = {"variable": column, "subgroup": subgroup, "rows": len(part.y), "patients": len(set(part.groups))}
            if len(set(part.groups)) >= _LEAST_PATIENTS:
                metrics = study_kind(saved.config.kind).score(saved, part, model=model).metrics.iloc[0]
                row |= {name: value for name, value in metrics.items() if re.fullmatch(_SUBGROUP_METRICS, str(name))}
            rows.append(row)
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["variable", "subgroup", "rows", "patients"])


def subgroup_section(metrics: pd.DataFrame) -> Section:
    if metrics.empty:
        return Section("Subgroups", ["The table has none of the usual columns for subgroups; name yours with --by."])
    caption = (
        f"The model in each subgroup of at least {_LEAST_PATIENTS} patients, with 95 % intervals by patient."
        " Among many subgroups, some stand out by chance."
    )
    items: list[Item] = [Table(in_words(with_intervals(metrics)), caption)]
    for name, words in {"auc": "AUC", "mae": "mean absolute error"}.items():
        if name in metrics:
            items.append(_forest_plot(metrics.dropna(subset=name), {name: words, "calibration_intercept": ""}))
    return Section("Subgroups", items)


def differences(training: TrainingSummary, data: Dataset) -> pd.DataFrame:
    """Each variable in both cohorts, and the difference of the means in units of their pooled standard deviation."""
    keys = ["variable", "level"]
    earlier = pd.DataFrame(training.variables).set_index(keys)
    later = summarise(data).set_index(keys).reindex(earlier.index)
    # A class that the new table lacks.
    later = later.fillna({"mean": 0.0, "sd": 0.0, "missing": 0.0}).where(later["missing"].isna(), later, axis=0)
    pooled = np.sqrt((earlier["sd"] ** 2 + later["sd"] ** 2) / 2)
    both = pd.concat([earlier.add_prefix("training_"), later.add_prefix("new_")], axis=1)
    return both.assign(
        standardised_difference=(later["mean"] - earlier["mean"]) / pooled.where(pooled > 0)
    ).reset_index()


def unusual_rows(saved: SavedStudy, data: Dataset) -> list[str]:
    """For each row, why it is unlike the training data; empty if it is not."""
    return saved.training_range.remarks(*read_matrix(data.table, saved.predictors), saved.predictors)


def difference_warnings(saved: SavedStudy, data: Dataset, found: pd.DataFrame | None) -> list[str]:
    warnings = []
    x, unseen = read_matrix(data.table, saved.predictors)
    for place, predictor in enumerate(saved.predictors):
        if (share := unseen[:, place].mean()) > 0.1:
            warnings.append(f"{share:.0%} of the rows have an unseen {predictor.name}, taken as missing.")
    if empty := list(dict.fromkeys(np.array(data.names)[data.owner[np.isnan(x).all(axis=0)]].tolist())):
        warnings.append(f"The model had to do without {listed(empty)}, for which no row has a usable value.")
    outside = sum("outside the training range" in remark for remark in unusual_rows(saved, data))
    if outside > 0.1 * len(x):
        warnings.append(f"{outside} of {len(x)} rows have a value outside the training range.")
    if found is not None:
        large = found[found["standardised_difference"].abs() > _LARGE_DIFFERENCE]
        if len(large):
            names = listed(list(dict.fromkeys(large["variable"])))
            warnings.append(f"The cohorts differ by over half a standard deviation in {names}.")
    return warnings


def difference_section(saved: SavedStudy, data: Dataset, found: pd.DataFrame | None) -> Section:
    unusual = np.mean([bool(remark) for remark in unusual_rows(saved, data)])
    items: list[Item] = [f"{unusual:.1%} of the rows have a value that is unlike the training data."]
    if found is None or saved.training is None:
        return Section("How the cohorts differ", [*items, "This study was saved without a summary of its cohort."])
    ranked = found.sort_values("standardised_difference", key=np.abs, ascending=False, kind="stable")
    shown = pd.DataFrame(
        {
            "predictor": ranked["variable"],
            "level": ranked["level"],
            "training": [_summary_cell(row, "training") for _, row in ranked.iterrows()],
            "this table": [_summary_cell(row, "new") for _, row in ranked.iterrows()],
            "standardised difference": ranked["standardised_difference"],
        }
    )
    caption = (
        f"Training had {saved.training.rows} rows of {saved.training.patients} patients; this table has"
        f" {len(data.y)} of {len(set(data.groups))}. Mean ± standard deviation, or share, largest differences first."
    )
    items.append(Table(in_words(shown).rename(columns={"Predictor": "Variable", "predictor": "variable"}), caption))
    return Section("How the cohorts differ", items)


def _subgroups(data: Dataset, column: str) -> pd.Series:
    """A category's levels, or thirds of a number."""
    description = describe_column(data.table, column, data.config)
    values = pd.Series(read_values(data.table, description))
    if description.type == "category":
        return values
    if description.type == "yes/no":
        return values.map({0: "no", 1: "yes"})
    if values.nunique() <= _MOST_LEVELS:
        return values.map("{:g}".format, na_action="ignore")
    thirds = pd.qcut(values, 3, duplicates="drop")
    spans = values.groupby(thirds, observed=True).agg(lambda part: f"{part.min():g} to {part.max():g}")
    return thirds.cat.remove_unused_categories().cat.rename_categories(spans.to_dict())


def _summary_cell(row: pd.Series, cohort: str) -> str:
    mean, sd, missing = (float(row[f"{cohort}_{name}"]) for name in ("mean", "sd", "missing"))
    text = f"{mean:.1%}" if row["level"] and not np.isnan(mean) else f"{cell(mean)} ± {cell(sd)}"
    return f"{text}, {missing:.0%} missing" if missing >= 0.005 else text


def _forest_plot(metrics: pd.DataFrame, panels: dict[str, str]) -> Item:
    metrics = metrics.head(_MOST_DRAWN)
    places = np.arange(len(metrics))
    caption = "Each subgroup with its 95 % interval. The calibration intercept is ideally 0."
    with charts.drawing(caption, len(panels), size=(4.4, 0.9 + 0.24 * len(metrics)), sharey=True) as plot:
        for axes, (name, words) in zip(plot.axes, panels.items(), strict=True):
            axes.hlines(places, metrics[f"{name}_low"], metrics[f"{name}_high"], color=charts.COLORS[0])
            axes.plot(metrics[name], places, "o", color=charts.COLORS[0])
            axes.set_xlabel(words or name.replace("_", " "))
        plot.axes[-1].axvline(0, **charts.GUIDE)
        names = [charts.short(f"{column}: {subgroup}") for column, subgroup in metrics[["variable", "subgroup"]].values]
        plot.axes[0].set(yticks=places, yticklabels=names, ylim=(len(metrics) - 0.5, -0.5))
    return plot.picture
