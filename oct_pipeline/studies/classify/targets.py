"""A table's classes: as labelled, cut from a measurement, or from acuity before and after."""

import dataclasses
import itertools
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oct_pipeline.cohort import acuity
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.column_values import read_values
from oct_pipeline.cohort.date_columns import holds_dates, read_dates
from oct_pipeline.cohort.describe import answer_codes, record
from oct_pipeline.cohort.description import ColumnDescription
from oct_pipeline.cohort.new_table import check_same_legend
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import ClassifyConfig, Improvement
from oct_pipeline.studies.data import leaks
from oct_pipeline.studies.data.dataset import Dataset, build_dataset
from oct_pipeline.studies.data.derived import describe_column, read_numbers, with_derived
from oct_pipeline.studies.data.patients import eye_numbers
from oct_pipeline.tables.categories import spellings
from oct_pipeline.tables.words import ANSWERS, MISSING_NUMBERS

MAX_CLASSES, MIN_PATIENTS_PER_CLASS = 10, 5
# Converting between scales leaves less than this: 6/12 is logMAR 0.301, and 69.95 letters.
_ROUNDING_LETTERS = 0.3
_GAIN = "letters gained (outcome)"


@dataclass(frozen=True, eq=False)
class Classes:
    """`codes` number each row's class. Of two classes, the second is the positive one."""

    codes: np.ndarray
    names: list[str]
    meanings: list[str]


def dataset(table: ClinicTable, config: ClassifyConfig) -> Dataset:
    """Its `y` is the measurement if there are cuts, and otherwise the class's label."""
    outcome = list(map(table.require, (*config.human, *config.other_human)))
    if config.improved:
        data = _improvement_dataset(table, config, config.improved, outcome)
    else:
        table = with_derived(table, config, [config.target])
        column = table.require(config.target)
        y = _measurement(table, column, config) if config.cuts else _target_labels(table, column, config)
        data = build_dataset(table, config, y, outcome=outcome)
    if table.trained:
        return data
    classes = classes_of(data, config, config.cuts)
    leaks.check_no_copy_of_classes(data, classes.codes)
    if config.other_cuts:
        classes_of(data, config, config.other_cuts)
    if target := table.find(config.target):
        positive = f'the positive class is "{classes.meanings[1]}"' if len(classes.names) == 2 else ""
        remark = ", ".join(filter(None, [table.descriptions[target].remark, positive]))
        table.descriptions[target] = dataclasses.replace(table.descriptions[target], remark=remark)
    return data


def read_labels(table: ClinicTable, column: str) -> np.ndarray:
    """1 and 1.0 are one class, and so are Y and yes."""
    if table.is_numeric(column):
        return np.array([None if np.isnan(value) else f"{value:g}" for value in table.numbers(column)], object)
    return table.labels(column)


def _target_labels(table: ClinicTable, column: str, config: ClassifyConfig) -> np.ndarray:
    if trained := table.trained_description(column):
        return _labels_like(table, column, trained)
    description = describe_column(table, column, config)
    table = table.with_missing(column, description.missing_codes)
    if table.is_numeric(column):
        labels = read_labels(table, column)
    else:
        # Among yes and no, "unknown" is no third class.
        words = [text for text in table.distinct(column) if text.lower() not in MISSING_NUMBERS]
        if all(text.lower() in ANSWERS for text in words):
            table = table.with_missing(column, [*description.missing_codes, *set(table.distinct(column)) - set(words)])
        labels = table.labels(column)
    levels = sorted(set(labels) - {None}, key=str.casefold)
    as_classes = dataclasses.replace(description, type="category", levels=levels, unit="", written_in="")
    record(table, dataclasses.replace(as_classes, low=None, high=None, usual_low=None))
    return labels


def _labels_like(table: ClinicTable, column: str, trained: ColumnDescription) -> np.ndarray:
    """The labels of a new table in the spelling of training. Refuses a class that the study does not have."""
    check_same_legend(table, column, trained)
    table = table.with_missing(column, [*trained.missing_codes, *(table.stated_missing(column) or ())])
    # Classes that a heading explains are compared by their meaning.
    by_meaning = {trained.codes.get(level, level): level for level in trained.levels}
    own_codes = answer_codes(table, column) or (trained.codes if table.is_numeric(column) else {})
    meanings = {text: own_codes.get(text.removesuffix(".0"), text) for text in table.distinct(column)}
    spelt = spellings(dict.fromkeys(meanings.values(), 1), list(by_meaning))

    def label(text: str) -> str | None:
        if (level := by_meaning.get(spelt[meanings[text]])) or text.lower() in MISSING_NUMBERS:
            return level
        option = table.conventions.option
        raise InputError(
            f'"{text}" is none of the classes {", ".join(trained.levels)}; say which it is, as in '
            f"{option('recode', column, text)}, or declare it missing with {option('missing', column, text)}"
        )

    record(table, dataclasses.replace(trained, heading=table.heading(column), codes=own_codes, remark=""))
    return table.mapped(column, label, None)


def _measurement(table: ClinicTable, column: str, config: ClassifyConfig) -> np.ndarray:
    values = read_numbers(table, column, config)
    description = table.descriptions[column]
    if description.unit == "letters" != description.written_in and max(config.cuts) <= 3:
        raise InputError(
            f"{column} is turned into letters, so its cuts must be in letters too; to keep a scale such as logMAR, "
            f"state it with {table.conventions.option('unit', column, 'logmar')} and not with acuity"
        )
    is_converted = description.written_in != description.unit or acuity.has_notation(table, column)
    if description.type == "acuity" and is_converted:
        logmar = acuity.to_logmar(values, description.unit)
        for cut in (*config.cuts, *config.other_cuts):
            is_on_cut = 50 * np.abs(logmar - acuity.to_logmar(cut, description.unit)) < _ROUNDING_LETTERS
            values = np.where(is_on_cut, cut, values)
    return values


def classes_of(data: Dataset, config: ClassifyConfig, cuts: tuple[float, ...]) -> Classes:
    if cuts:
        meanings = cut_meanings(cuts)
        classes = Classes(np.digitize(data.y, cuts), list(map(str, range(len(meanings)))), meanings)
    else:
        target = data.table.descriptions.get(data.table.find(config.target) or "")
        names = _ordered(pd.Series(data.y).value_counts(), config, target.codes if target else {})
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


def _ordered(counts: pd.Series, config: ClassifyConfig, codes: dict[str, str]) -> list[str]:
    """Numbers rise. Of two classes the positive one is last: yes, or else 1, or the higher number, or the rarer label.

    `codes` are those that the target's heading explains.
    """
    names = sorted(counts.index, key=str.casefold)
    if len(names) == 1:
        raise InputError(f'{config.target} is "{names[0]}" in every row, so there is only one class')
    if len(names) > MAX_CLASSES:
        raise InputError(f"{config.target} has {len(names)} values, over the limit of {MAX_CLASSES} classes; give cuts")
    if set(names) <= codes.keys():
        names.sort(key=lambda name: ANSWERS[codes[name]])
    elif all(re.fullmatch(r"-?[\d.]+", name) for name in names):
        names.sort(key=float)
        if len(names) == 2:
            names.sort(key=lambda name: name == "1")
    elif all(name.lower() in ANSWERS for name in names):
        names.sort(key=lambda name: ANSWERS[name.lower()])
    elif len(names) == 2:
        names.sort(key=lambda name: -counts[name])
    if config.positive is not None:
        if (positive := str(config.positive).casefold()) not in map(str.casefold, names):
            raise InputError(f'positive is "{config.positive}", but the classes are {", ".join(names)}')
        names.sort(key=lambda name: name.casefold() == positive)
    return names


def _improvement_dataset(
    table: ClinicTable, config: ClassifyConfig, improved: Improvement, outcome: list[str]
) -> Dataset:
    """A row for each eye, labelled 1 if it sees better afterwards by more than so many letters."""
    before, after = _logmar(table, improved.before, config), _logmar(table, improved.after, config)
    if improved.visit:
        first, after = _first_and_last_visits(table, config, improved, after)
        table, before = table.with_cells(table.cells.iloc[first]), before[first]
        table.notes.append("Each eye's first visit gives the predictors, and its last the acuity afterwards.")
    elif improved.before == improved.after:
        raise InputError("improved has one column for before and after, so it needs the visit's column too")
    else:
        outcome = [*outcome, improved.after]
    # A lower logMAR is better.
    gain = 50 * (before - after)
    labels = np.where(gain > improved.letters + _ROUNDING_LETTERS, "1", "0").astype(object)
    labels[np.isnan(gain)] = None
    # The table's own lines may repeat, so the gain travels as a column to find out which rows were kept.
    with_gain = table.with_cells(table.cells.assign(**{_GAIN: gain}))
    data = build_dataset(with_gain, config, labels, outcome=[*outcome, _GAIN])
    leaks.check_no_copy_of_numbers(data, data.table.numbers(_GAIN))
    return data


def _first_and_last_visits(
    table: ClinicTable, config: ClassifyConfig, improved: Improvement, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each eye's first row, and its last measured acuity after that."""
    eyes = eye_numbers(table, config.model_copy(update={"eye": improved.eye or config.eye}))
    order = _visit_order(table, table.require(str(improved.visit)), eyes)
    visits = pd.DataFrame({"eye": eyes, "order": order, "after": after})
    if visits.dropna().drop_duplicates().duplicated(["eye", "order"]).any():
        raise InputError(f"{table.name} has two rows for one patient and {improved.visit}; name the eye in improved")
    visits = visits.dropna(subset="order").sort_values("order", kind="stable")
    first = visits.groupby("eye").head(1).sort_index()
    later = visits[visits["order"] > visits.groupby("eye")["order"].transform("min")]
    return first.index.to_numpy(), later.groupby("eye")["after"].last().reindex(first["eye"]).to_numpy()


def _logmar(table: ClinicTable, name: str, config: ClassifyConfig) -> np.ndarray:
    column = table.require(name)
    description = describe_column(table, column, config, wanted="acuity")
    if description.type != "acuity":
        raise acuity.scale_question(table, column)
    return read_values(table, dataclasses.replace(description, unit="logmar"))


def _visit_order(table: ClinicTable, column: str, eyes: np.ndarray) -> np.ndarray:
    """From dates, numbers, or labels such as V2 or W104 if each eye's are of one kind."""
    if holds_dates(table, column):
        return (read_dates(table, column, "visit") - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    if table.is_numeric(column):
        return table.numbers(column)
    texts = pd.Series(table.texts(column), dtype="string").str.lower()
    parts = texts.str.extract(r"^(\D+?)\W*(\d+)$")
    if (parts[1].isna() & texts.notna()).any() or (parts[0].groupby(eyes).nunique() > 1).any():
        raise InputError(f"{table.name}: the order of the visits in {column} is not clear; give numbers or dates")
    return parts[1].astype(float).to_numpy()
