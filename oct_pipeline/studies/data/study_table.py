"""From the user's file to a table that has the columns a config speaks of: renamed, and long if it was wide."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from oct_pipeline.cohort import wide_tables
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.conventions import EVERY_COLUMN, Conventions
from oct_pipeline.cohort.description import ColumnDescription
from oct_pipeline.cohort.reading import TableSource, read_clinic_table, without_summary_rows
from oct_pipeline.errors import InputError
from oct_pipeline.studies.config import StudyConfig
from oct_pipeline.studies.data.derived import sources
from oct_pipeline.tables.headers import plain
from oct_pipeline.tables.units import bare_name


def read_study_table(source: TableSource, config: StudyConfig) -> ClinicTable:
    """The table that a study learns from."""
    keys = [config.columns.get(name, name) for name in (config.patient, config.target)]
    table = read_clinic_table(source, keys=keys, conventions=config.conventions)
    table = _renamed(table, {name: table.require(heading) for name, heading in config.columns.items()})
    table = _made_long(without_summary_rows(table, table.require(config.patient)), config)
    stated = [*config.categorical, *config.conventions.units, *config.conventions.missing_values, *config.recode]
    for name in set(stated) - {EVERY_COLUMN, *config.derived, *config.columns.values()}:
        table.require(name if table.find(name) else name.removesuffix("_baseline"))
    return table


def read_new_table(
    source: TableSource,
    config: StudyConfig,
    trained: Sequence[ColumnDescription],
    *,
    needed: Sequence[str],
    headings: Mapping[str, str],
    conventions: Conventions,
) -> ClinicTable:
    """A table for a saved study, whose columns will be read by the descriptions `trained` and bear their names.

    It must have the `needed` columns, in a long or a wide layout.
    `headings` and `conventions` are what the user says about this table.
    """
    names = [name for wanted in (*needed, config.patient) for name in sorted(sources(config, wanted))]
    keys = [*names, *config.columns.values(), *filter(None, headings.values())]
    table = read_clinic_table(source, keys=keys, conventions=_with_those_of(config, trained, conventions))
    columns = (*names, config.target, "eye", *(each.name for each in trained))
    known = {plain(spelling): name for name in columns for spelling in (bare_name(name), name)}
    if unknown := [name for name in headings if plain(name) not in known]:
        raise InputError(f'the study has no column "{unknown[0]}"; it has {", ".join(list(known.values())[:12])}')
    mapping = {name: column for name, heading in config.columns.items() if (column := table.find(heading))}
    mapping |= {known[plain(name)]: table.require(heading) for name, heading in headings.items() if heading}
    table = _renamed(table, mapping)
    if patient := table.find(config.patient):
        table = without_summary_rows(table, patient)
    if _is_wide(table, config, needed):
        table = _made_long(table, config)
    table = _renamed(table, {each.name: column for each in trained if (column := table.find(each.name))})
    for name in {*conventions.units, *conventions.missing_values, *conventions.recode} - {
        EVERY_COLUMN,
        *table.headings.values(),
    }:
        table.require(name)
    return dataclasses.replace(table, trained=trained)


def _is_wide(table: ClinicTable, config: StudyConfig, needed: Sequence[str]) -> bool:
    """A new table may be long although the study's own was wide."""
    names = {*needed, getattr(config, "time", needed[0])} - config.derived.keys()
    return not all(table.find(name) or table.find(name.removesuffix("_baseline")) for name in names)


def _with_those_of(config: StudyConfig, trained: Sequence[ColumnDescription], given: Conventions) -> Conventions:
    """The user's conventions for a new table, and the config's where the descriptions do not stand in for them."""
    own = config.conventions
    described = {plain(name) for each in trained for name in (each.name, each.heading)}
    units = {name: unit for name, unit in own.units.items() if plain(name) not in described}
    missing = {name: codes for name, codes in own.missing_values.items() if name == EVERY_COLUMN or not codes}
    for name, codes in given.missing_values.items():
        missing[name] = (*missing.get(name, ()), *codes)
    recode = {name: {**own.recode.get(name, {}), **given.recode.get(name, {})} for name in {*own.recode, *given.recode}}
    return dataclasses.replace(
        given,
        recode=recode,
        decimal=given.decimal or own.decimal,
        missing_values=missing,
        units=units | dict(given.units),
    )


def _renamed(table: ClinicTable, columns: Mapping[str, str]) -> ClinicTable:
    """The table with each of `columns` under its key, in place of any column that had such a name."""
    columns = {name: column for name, column in columns.items() if name != column}
    if not columns:
        return table
    names = set(map(plain, columns))
    displaced = [column for column in table.columns if column in columns.values() or plain(column) in names]
    table.headings.update({name: table.heading(column) for name, column in columns.items()})
    renamed = {name: table.cells[column] for name, column in columns.items()}
    return table.with_cells(table.cells.drop(columns=displaced).copy().assign(**renamed))


def _made_long(table: ClinicTable, config: StudyConfig) -> ClinicTable:
    if "eyes" in config.wide:
        table = wide_tables.by_eye(table)
    time = getattr(config, "time", None)
    has_wide_target = time and not table.find(config.target) and wide_tables.is_wide(table, config.target)
    if "visits" not in config.wide and not has_wide_target:
        return table
    table = wide_tables.by_visit(table, time)
    if times := getattr(config, "visit_times", ()):
        visits = table.cells[time].rank(method="dense").astype(int)
        if visits.max() != len(times):
            raise InputError(f"visit_times has {len(times)} values, but {table.name} has {visits.max()} visits")
        table.headings.pop(str(time), None)
        table = table.with_cells(table.cells.assign(**{str(time): np.array(times)[visits - 1]}))
    return table
