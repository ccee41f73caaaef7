"""Writing the folder of `study` or `validate`: the page, its tables and figures, and an index of them."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.description import description_table, how_it_was_read
from oct_pipeline.files import replacing, write_csv, write_file
from oct_pipeline.reports import notebook
from oct_pipeline.reports.study_page import Listing, Section, figure_files, study_page
from oct_pipeline.studies.data.simulated import SIMULATED_COLUMN
from oct_pipeline.studies.saved import MODEL_FILE

PAGE_FILE = "report.html"


@dataclass(frozen=True, eq=False)
class Report:
    title: str
    summary: str
    warnings: Sequence[str]
    sections: Sequence[Section]
    tables: Mapping[str, pd.DataFrame]
    """By file name."""
    simulated: bool
    companions: Sequence[str] = ()
    """Subfolders with reports of their own."""

    @property
    def tables_by_name(self) -> dict[str, pd.DataFrame]:
        return {Path(name).stem: table for name, table in self.tables.items()}


@dataclass(frozen=True, eq=False)
class WrittenReport:
    """What the results of `study` and `validate` share. Each of them explains the fields."""

    tables: dict[str, pd.DataFrame]
    summary: str
    notes: list[str]
    out: Path
    warnings: list[str]

    @property
    def metrics(self) -> pd.DataFrame:
        return self.tables["metrics"]

    @property
    def predictions(self) -> pd.DataFrame:
        return self.tables["predictions"]

    def _repr_html_(self) -> str:
        return notebook.summary(self.summary, self.metrics.iloc[:, :8])


def reading_section(table: ClinicTable) -> Section:
    account = how_it_was_read(Path(table.name).name, len(table), table.all_descriptions)
    return Section("How the table was read", [Listing(account), "columns.csv has every column that was used."])


def reading_table(table: ClinicTable) -> dict[str, pd.DataFrame]:
    return {"columns.csv": description_table(table.all_descriptions)}


def write(out: Path, report: Report, *, index_file: str, about: Mapping[str, Any]) -> None:
    """Replace the files that an earlier `index_file` lists. The new one lists the new files, and holds `about`."""
    figures = figure_files(report.sections, simulated=report.simulated)
    files = [*report.tables, *figures]
    links = [*files, *(f"{name}/{PAGE_FILE}" for name in report.companions)]
    page = study_page(
        report.title, report.summary, report.sections, simulated=report.simulated, files=links, warnings=report.warnings
    )
    _remove_listed_files(out, index_file)
    index = {"files": [*files, *(f"{name}/{index_file}" for name in report.companions)], **about}
    write_file(out / index_file, json.dumps(index, indent=1))
    for name, table in report.tables.items():
        table = table.assign(**{SIMULATED_COLUMN: True}) if report.simulated else table
        if name.endswith(".parquet"):
            with replacing(out / name) as partial:
                table.to_parquet(partial, index=False, compression="zstd")
        else:
            write_csv(out / name, table, digits=10)
    for name, content in figures.items():
        write_file(out / name, content)
    write_file(out / PAGE_FILE, page)


def _remove_listed_files(out: Path, index_file: str) -> None:
    """So that no file of an earlier report is taken for this one's. Nothing outside `out` is touched."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        for name in [*json.loads((out / index_file).read_bytes())["files"], MODEL_FILE, PAGE_FILE]:
            path = (out / name).resolve()
            if path.is_relative_to(out.resolve()):
                if path.name == index_file and path.parent != out.resolve():
                    _remove_listed_files(path.parent, index_file)
                path.unlink(missing_ok=True)
