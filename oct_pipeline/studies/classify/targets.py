"""A table's classes: as labelled, cut from a measurement, or from acuity before and after."""

import itertools
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oct_pipeline.cohort import acuity
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.key_columns import read_patients
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import ClassifyConfig, Improvement
from oct_pipeline.studies.data.dataset import Dataset, build_dataset
from oct_pipeline.studies.data.derived import read_numbers, with_derived
from oct_pipeline.tables.words import ANSWERS

MAX_CLASSES, MIN_PATIENTS_PER_CLASS = 10, 5


@dataclass(frozen=True, eq=False)
class Classes:
    """`codes` number each row's class. Of two classes, the second is the positive one."""

    codes: np.ndarray
    names: list[str]
    meanings: list[str]


def dataset(table: ClinicTable, config: ClassifyConfig) -> Dataset:
    """Its `y` is the measurement if there are cuts, and otherwise the class's label."""
    outcome = list(map(table.require, (*config.human, *config.other_human)))
    if improved := config.improved:
        table, y = _improvement(table, config, improved)
        outcome += [] if improved.visit else [improved.after]
    else:
        table = with_derived(table, config, [config.target])
        column = table.require(config.target)
        y = read_numbers(table, column, config) if config.cuts else read_labels(table, column)
    data = build_dataset(table, config, y, outcome=outcome)
    for cuts in (config.cuts, config.other_cuts) if config.other_cuts else (config.cuts,):
        classes_of(data, config, cuts)
    return data


def read_labels(table: ClinicTable, column: str) -> np.ndarray:
    """1 and 1.0 are one class, and so are Y and yes."""
    if table.is_numeric(column):
        return np.array([None if np.isnan(value) else f"{value:g}" for value in table.numbers(column)], object)
    labels = pd.Series(table.labels(column), dtype=object)
    if table.is_answer(column):
        usual = {ANSWERS[label.lower()]: label for label in labels.value_counts(ascending=True).index}
        return table.mapped(column, lambda text: usual[ANSWERS[text.lower()]], None)
    return labels.to_numpy()


def classes_of(data: Dataset, config: ClassifyConfig, cuts: tuple[float, ...]) -> Classes:
    if cuts:
        meanings = cut_meanings(cuts)
        classes = Classes(np.digitize(data.y, cuts), list(map(str, range(len(meanings)))), meanings)
    else:
        names = _ordered(pd.Series(data.y).value_counts(), config)
        meanings = ["not improved", "improved"] if config.improved else names
        classes = Classes(pd.Index(names).get_indexer(data.y), names, meanings)
    least = max(MIN_PATIENTS_PER_CLASS, config.folds)
    for code, meaning in enumerate(classes.meanings):
        if (count := len(set(data.groups[classes.codes == code]))) < least:
            raise InputError(
                f'only {count} patients have {config.target} "{meaning}", and {config.folds} folds need {least} in each'
                " class; use fewer folds, or join the class to another"
            )
    return classes


def cut_meanings(cuts: tuple[float, ...]) -> list[str]:
    spans = [f"from {low:g} to under {high:g}" for low, high in itertools.pairwise(cuts)]
    return [f"under {cuts[0]:g}", *spans, f"{cuts[-1]:g} or more"]


def _ordered(counts: pd.Series, config: ClassifyConfig) -> list[str]:
    """Numbers rise and no comes before yes. Of two other labels, the rarer is the positive one."""
    names = sorted(counts.index, key=str.casefold)
    if len(names) == 1:
        raise InputError(f'{config.target} is "{names[0]}" in every row, so there is only one class')
    if len(names) > MAX_CLASSES:
        raise InputError(f"{config.target} has {len(names)} values, over the limit of {MAX_CLASSES} classes; give cuts")
    if all(re.fullmatch(r"-?[\d.]+", name) for name in names):
        names.sort(key=float)
    elif all(name.lower() in ANSWERS for name in names):
        names.sort(key=lambda name: ANSWERS[name.lower()])
    elif len(names) == 2:
        names.sort(key=lambda name: -counts[name])
    if config.positive is not None:
        if (positive := str(config.positive).casefold()) not in map(str.casefold, names):
            raise InputError(f'positive is "{config.positive}", but the classes are {", ".join(names)}')
        names.sort(key=lambda name: name.casefold() == positive)
    return names


def _improvement(table: ClinicTable, config: ClassifyConfig, improved: Improvement) -> tuple[ClinicTable, np.ndarray]:
    """A row for each eye, labelled 1 if it sees better afterwards by more than so many letters."""
    before, after = (_logmar(table, name, config) for name in (improved.before, improved.after))
    if improved.visit:
        keys = [read_patients(table, table.require(config.patient), fill_down=False)]
        keys += [table.labels(table.require(improved.eye))] if improved.eye else []
        visits = pd.DataFrame({"order": _visit_order(table, table.require(improved.visit)), "after": after})
        if visits.dropna().groupby([*(key[visits.notna().all(axis=1)] for key in keys), "order"]).size().max() > 1:
            raise InputError(
                f"{table.name} has two rows for one patient and {improved.visit}; name the eye in improved"
            )
        by_eye = visits.dropna(subset="order").sort_values("order").groupby([pd.Series(key) for key in keys])
        first = by_eye.head(1).index.sort_values()
        later = visits["after"].mask(visits.index.isin(first))[by_eye.obj.index]
        after = later.groupby([pd.Series(key) for key in keys]).transform("last")[first].to_numpy()
        table, before = table.with_cells(table.cells.iloc[first]), before[first]
        table.notes.append("Each eye's first visit gives the predictors, and its last the acuity afterwards.")
    elif improved.before == improved.after:
        raise InputError("improved has one column for before and after, so it needs the visit's column too")
    # A lower logMAR is better.
    gain = 50 * (before - after)
    return table, np.where(np.isnan(gain), None, np.where(gain > improved.letters + 1e-6, "1", "0"))  # type: ignore[call-overload]


def _logmar(table: ClinicTable, name: str, config: ClassifyConfig) -> np.ndarray:
    column = table.require(name)
    stated = {table.find(given): scale for given, scale in config.acuity.items()}.get(column)
    # The user's own heading, not the preset's, may say what the scale is.
    own = config.columns.get(name, column)
    alone = table.with_cells(table.cells[[column]].set_axis([own], axis=1))
    return acuity.read_logmar(alone, own, stated or acuity.find_scale(alone, own))


def _visit_order(table: ClinicTable, column: str) -> np.ndarray:
    """From numbers, labels such as V2 or W104, or dates."""
    if table.is_numeric(column):
        return table.numbers(column)
    if all(re.fullmatch(r"\D+\d+", text) for text in table.distinct(column)):
        return table.mapped(column, lambda text: float(re.sub(r"\D", "", text)))
    return (table.dates(column) - np.datetime64(0, "D")) / np.timedelta64(1, "D")
