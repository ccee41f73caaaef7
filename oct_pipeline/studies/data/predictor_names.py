"""Which columns a config's `predictors` and `exclude` stand for."""

import fnmatch
import re
from collections.abc import Collection

from oct_pipeline.cohort.acuity import LETTERS_ENDING
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.scan_rows import is_bookkeeping
from oct_pipeline.columns import OCT270
from oct_pipeline.endpoint_columns import TRIAL_ENDPOINTS
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import StudyConfig
from oct_pipeline.studies.data.derived import sources
from oct_pipeline.tables.headers import plain

_GROUPS = {"@oct270": OCT270, "@endpoints": TRIAL_ENDPOINTS}


def chosen_predictors(table: ClinicTable, config: StudyConfig, *, outcome: Collection[str]) -> list[str]:
    """The predictors' names. A glob passes over the patient, the `outcome`, the test column and the bookkeeping."""

    def stem(name: str) -> str:
        """The same for an acuity and for `cohort`'s copy of it in letters."""
        return plain((table.find(name) or name).removesuffix(LETTERS_ENDING))

    given_away = {table.find(name) or name for given in (config.patient, *outcome) for name in sources(config, given)}
    barred = {stem(spelling) for name in given_away for spelling in (name, table.heading(name))}
    names = [*table.columns, *(name for name in config.derived if not table.find(name))]
    test_column = table.find(config.test.column) if config.test else None

    def is_barred(name: str) -> bool:
        return any(stem(source) in barred for source in sources(config, name))

    def matching(pattern: str) -> list[str]:
        if pattern in _GROUPS:
            return [table.require(name) for name in _GROUPS[pattern]]
        if pattern in config.derived and not table.find(pattern):
            return [pattern]
        if pattern in table.columns or not re.search(r"[*?[]", pattern):
            return [table.require(pattern)]
        matches = [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())]
        free = [name for name in matches if not is_barred(name) and name != test_column]
        free = [name for name in free if not is_bookkeeping(name, has_scans="segmenter" in table.columns)]
        if not free:
            raise InputError(f'no column of {table.name} that could be a predictor matches "{pattern}"')
        return free

    excluded = {name for pattern in config.exclude for name in matching(pattern)}
    # Excluding an acuity excludes its copy too, unless the copy is asked for by name.
    excluded |= {table.heading(name) + LETTERS_ENDING for name in excluded} - set(config.predictors)
    chosen = [name for pattern in config.predictors for name in matching(pattern) if name not in excluded]
    if leaks := list(filter(is_barred, chosen)):
        raise InputError(
            f"{leaks[0]} cannot be a predictor: it is the patient's id or the outcome, or is made from one"
        )
    return list(dict.fromkeys(chosen))
