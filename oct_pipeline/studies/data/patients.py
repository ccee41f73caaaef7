"""Which rows of a study's table are of one patient, and which of one eye."""

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.studies.config import StudyConfig
from oct_pipeline.tables.ids import lookalike_key, split_key
from oct_pipeline.tables.words import EYES


def patient_numbers(ids: np.ndarray) -> np.ndarray:
    """A number from 0 for each row's patient. Ids that look alike share one; a row without an id has its own."""
    codes, distinct = pd.factorize(ids, sort=True)
    numbers = np.append(pd.factorize(np.array([split_key(patient) for patient in distinct], object))[0], -1)[codes]
    blank = codes < 0
    numbers[blank] = numbers.max() + 1 + np.arange(blank.sum())
    return numbers


def patients_of(table: ClinicTable, config: StudyConfig) -> np.ndarray:
    """`patient_numbers` of a table, which may lack the column."""
    column = table.find(config.patient)
    return patient_numbers(table.texts(column)) if column else np.arange(len(table))


def eye_numbers(table: ClinicTable, config: StudyConfig) -> np.ndarray:
    """A number from 0 for each row's eye. Without a column of eyes, each id is one eye."""
    keys = {"patient": patients_of(table, config)}
    if column := table.find(config.patient):
        keys["id"] = table.mapped(column, lookalike_key, None)
    if column := table.find(getattr(config, "by_eye", None) or "eye"):
        keys["eye"] = table.mapped(column, lambda text: EYES.get(text.lower(), text.lower()), None)
    return pd.DataFrame(keys).groupby(list(keys), dropna=False).ngroup().to_numpy()
