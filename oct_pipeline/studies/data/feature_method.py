"""Keeping OCT features that were made in different ways out of one study."""

import re
from collections.abc import Collection

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.scan_rows import METHOD_COLUMNS
from oct_pipeline.columns import FEATURES
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import StudyConfig
from oct_pipeline.studies.data.derived import sources

Method = dict[str, list[str]]
"""For each of the columns that say how features were made, the values that it has."""


def feature_method(table: ClinicTable, config: StudyConfig, predictors: Collection[str]) -> Method:
    """Empty unless the table says, and the target or one of the `predictors` is an OCT feature."""
    used = {source for name in (config.target, *predictors) for source in sources(config, name)}
    used |= {table.heading(name) for name in used}
    if not any(map(is_feature, used)):
        return {}
    # In a table without the segmenter, a column called method is the clinic's own.
    names = METHOD_COLUMNS if table.find("segmenter") else ("reflectivity",)
    return {name: sorted(table.distinct(column)) for name in names if (column := table.find(name))}


def is_feature(name: str) -> bool:
    """Whether `run` or `cohort` made the column from a scan. A user's own lesions have volumes too."""
    name = name.removesuffix("_baseline")
    return name in FEATURES or bool(re.fullmatch(r"choroid_subfoveal.*|.+_nl_[136]mm", name))


def check_one_method(table: ClinicTable, method: Method) -> None:
    for name, used in method.items():
        if len(used) > 1:
            raise InputError(
                f'{table.name} mixes features of the {name} "{used[0]}" and "{used[1]}", which a model would take for '
                "differences between eyes; process all scans alike, or set allow_mixed_features"
            )


def check_same_method(table: ClinicTable, method: Method, trained: Method) -> None:
    for name, used in method.items():
        if trained.get(name) and (other := sorted(set(used) - set(trained[name]))):
            raise InputError(
                f'{table.name} has features of the {name} "{other[0]}", but the model learnt from '
                f'"{" and ".join(trained[name])}"; process the scans alike, or pass --allow-other-features'
            )
