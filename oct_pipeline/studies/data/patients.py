"""Which rows of a study's table are of one patient, and which of one eye."""

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.description import ColumnDescription
from oct_pipeline.cohort.key_columns import holds_eyes, read_eyes, read_patients, usual_columns
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import StudyConfig, TrajectoryConfig
from oct_pipeline.tables.ids import lookalike_key, split_key
from oct_pipeline.tables.words import EYES, MISSING_NUMBERS


def patient_numbers(ids: np.ndarray) -> np.ndarray:
    """A number from 0 for each row's patient. Ids that look alike share one; a row without an id has its own."""
    codes, distinct = pd.factorize(ids, sort=True)
    keys = np.array([split_key(patient) for patient in distinct], object)
    numbers = np.append(pd.factorize(keys)[0], -1)[codes]
    blank = codes < 0
    numbers[blank] = numbers.max(initial=-1) + 1 + np.arange(blank.sum())
    return numbers


def patient_ids(table: ClinicTable, config: StudyConfig) -> np.ndarray:
    """Each row's id; None where it is blank, or if the table lacks the column."""
    column = table.find(config.patient)
    return read_patients(table, column, may_be_blank=True) if column else np.full(len(table), None)


def patients_of(table: ClinicTable, config: StudyConfig) -> np.ndarray:
    return patient_numbers(patient_ids(table, config))


def eye_numbers(table: ClinicTable, config: StudyConfig) -> np.ndarray:
    """A number from 0 for each row's eye. Without a column of eyes, each id is one eye.

    Where a patient's rows name only one eye, those that name none are of that eye too.
    """
    ids = pd.Series(patient_ids(table, config), dtype=object)
    # P02_OD and P02_OS are one patient, but two eyes.
    keys = pd.DataFrame({"patient": patient_numbers(ids.to_numpy()), "id": ids.map(lookalike_key, na_action="ignore")})
    if column := eye_column(table, config):
        eyes = pd.Series(_eye_labels(table, column, config), dtype=object)
        of_patient = eyes.groupby(keys["patient"])
        keys["eye"] = eyes.fillna(of_patient.transform("first").where(of_patient.transform("nunique") == 1))
    return keys.groupby(list(keys), dropna=False).ngroup().to_numpy()


def eye_column(table: ClinicTable, config: StudyConfig) -> str | None:
    """The column that tells a patient's eyes apart, as the config names it or by a usual name.

    A trajectory depends on it, so there another column of eyes is asked about.
    """
    named = getattr(config, "by_eye", None) or config.eye
    if named == "":
        return None
    if named and (not table.trained or table.find(named)):
        return table.require(named)
    usual = [column for column in usual_columns(table, "eye") if column.lower() != "side" or holds_eyes(table, column)]
    usual = usual or list(filter(None, [table.find("eye_id")]))
    if len(usual) == 1:
        return usual[0]
    if isinstance(config, TrajectoryConfig) and table.find(config.patient):
        for column in usual or (column for column in table.columns if holds_eyes(table, column)):
            if _varies_within_patients(table, column, config):
                option = table.conventions.option
                raise InputError(
                    f'{table.name}: "{column}" holds eyes. If it is the eye of each row, say so with '
                    f"{option('eye', column)}; if each patient has one eye, say {option('no eye', column)}"
                )
    return None


def _varies_within_patients(table: ClinicTable, column: str, config: StudyConfig) -> bool:
    return bool((pd.Series(table.labels(column)).groupby(patients_of(table, config)).nunique() > 1).any())


def _eye_labels(table: ClinicTable, column: str, config: StudyConfig) -> np.ndarray:
    """OD and OS where the table says which is which. Other codes still tell two eyes apart.

    A slip among the words is refused only by a study that follows each eye over time.
    """
    follows_eyes = isinstance(config, TrajectoryConfig) or getattr(getattr(config, "improved", None), "visit", None)
    try:
        return read_eyes(table, column)
    except InputError:
        if follows_eyes and any(
            text.lower() in EYES and text.lower() not in MISSING_NUMBERS for text in table.distinct(column)
        ):
            raise
    remark = "its codes tell a patient's eyes apart"
    table.key_descriptions.setdefault(
        column, ColumnDescription(column, "eye", "eye", table.heading(column), remark=remark)
    )
    return table.labels(column)
