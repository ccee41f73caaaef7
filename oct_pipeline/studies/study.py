"""`study`: from a config and a table to a report, tables and a saved model."""

import contextlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.reading import TableSource, read_clinic_table
from oct_pipeline.errors import InputError
from oct_pipeline.files import replacing, write_csv, write_file
from oct_pipeline.reports import notebook
from oct_pipeline.reports.study_page import figure_files, study_page
from oct_pipeline.studies import shared_sections
from oct_pipeline.studies.config import load_config
from oct_pipeline.studies.data import derived
from oct_pipeline.studies.data.dataset import feature_method
from oct_pipeline.studies.data.simulated import SIMULATED_COLUMN, simulated_table
from oct_pipeline.studies.data.training_range import TrainingRange
from oct_pipeline.studies.findings import Findings
from oct_pipeline.studies.kinds import study_kind
from oct_pipeline.studies.saved import MODEL_FILE, SavedStudy, saved_bytes
from oct_pipeline.studies.work import Work
from oct_pipeline.workers import check_workers

INDEX_FILE, SIMULATED_FILE = "study.json", "simulated_table.csv"


@dataclass(frozen=True, eq=False)
class StudyResult:
    """`tables` holds every table that was written into `out`, by its file's name without the ending."""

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

    @property
    def importance(self) -> pd.DataFrame:
        return self.tables["importance"]

    def _repr_html_(self) -> str:
        return notebook.summary(self.summary, self.metrics.iloc[:, :8])


def study(
    config: str | Path | Mapping[str, Any],
    *,
    table: TableSource | None = None,
    out: str | Path,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> StudyResult:
    """Run the study that `config` describes (a preset's name, a TOML file or a mapping) and write it into `out`.

    Without a `table`, a preset runs on a simulated one. A stopped study resumes. The work is shared among `workers`
    processes (by default one for each core) or sent to the Dask `scheduler`; the result is the same.
    """
    settings, out = load_config(config), Path(out)
    check_workers(workers, scheduler)
    if (out / "features.parquet").exists() or (out / "model.safetensors").exists():
        raise InputError(
            f"{out} holds the output of another command, whose report would be lost; choose another folder"
        )
    if table is None:
        table = out / SIMULATED_FILE
        write_csv(table, simulated_table(settings.preset or str(config)))
    keys = [settings.columns.get(name, name) for name in (settings.patient, settings.target)]
    read = read_clinic_table(table, keys=keys, conventions=settings.conventions)
    read = derived.lengthened(derived.renamed(read, settings, strict=True), settings)
    kind = study_kind(settings.kind)
    data = kind.dataset(read, settings)
    method = feature_method(data.table, settings, [settings.target, *data.names])
    for name, used in method.items():
        if len(used) > 1 and not settings.allow_mixed_features:
            raise InputError(
                f"{read.name} mixes features of the {name} {' and '.join(used)}, which a model would take for "
                "differences between eyes; process all scans alike, or set allow_mixed_features"
            )

    (out / "progress").mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(out / "progress" / "lock").acquire(timeout=0))
        except filelock.Timeout as error:
            raise InputError(f"another study is writing to {out}; wait for it, or choose another folder") from error
        work = Work(out / "progress" / "tasks", workers=workers, scheduler=scheduler, progress=progress)
        findings = kind.analyse(data, settings, stack.enter_context(contextlib.closing(work)))
        written = _write(out, findings, method, simulated=is_simulated(read), source=table)
        shutil.rmtree(out / "progress" / "tasks", ignore_errors=True)
    tables = {Path(name).stem: content for name, content in written.items()}
    return StudyResult(tables, findings.summary, read.notes, out, findings.warnings)


def is_simulated(table: ClinicTable) -> bool:
    column = table.find(SIMULATED_COLUMN)
    return bool(column and table.is_answer(column) and (table.answers(column) == 1).any())


def _write(
    out: Path, findings: Findings, method: dict[str, list[str]], *, simulated: bool, source: object
) -> dict[str, pd.DataFrame]:
    """Writes the study's files, and gives the tables among them by file name."""
    data, config = findings.data, findings.config
    saved = SavedStudy(
        config, data.predictors, TrainingRange.of(data.x), method, simulated, findings.models, findings.baseline
    )
    model = saved_bytes(saved)
    tables = findings.tables | shared_sections.cohort_tables(data)
    sections = [*findings.sections, shared_sections.cohort(data, tables), shared_sections.methods(findings, method)]
    figures = figure_files(sections, simulated=simulated)
    page = study_page(
        config.title or f"{config.kind.capitalize()} study of {config.target}",
        findings.summary,
        sections,
        simulated=simulated,
        files=[*tables, *figures, *(f"{name}/report.html" for name in findings.companions)],
        warnings=findings.warnings,
    )
    if isinstance(source, str | Path) and Path(source).resolve() in [(out / name).resolve() for name in tables]:
        raise InputError(f"{source} would be overwritten by the study's own table of that name; choose another folder")
    _clear(out, spare=Path(source) if isinstance(source, str | Path) else None)
    index = {"files": [*tables, *figures, *(f"{name}/{INDEX_FILE}" for name in findings.companions)]}
    write_file(out / INDEX_FILE, json.dumps(index | {"config": config.model_dump(mode="json")}, indent=1))
    for name, table in tables.items():
        table = table.assign(**{SIMULATED_COLUMN: True}) if simulated else table
        if name.endswith(".parquet"):
            with replacing(out / name) as partial:
                table.to_parquet(partial, index=False, compression="zstd")
        else:
            write_csv(out / name, table, digits=10)
    for name, content in figures.items():
        write_file(out / name, content)
    for name, companion in findings.companions.items():
        _write(out / name, companion, method, simulated=simulated, source=source)
    write_file(out / MODEL_FILE, model)
    write_file(out / "report.html", page)
    return tables


def _clear(out: Path, *, spare: Path | None) -> None:
    """Remove an earlier study's files, so that none of them is taken for this one's."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        for name in [*json.loads((out / INDEX_FILE).read_bytes())["files"], MODEL_FILE, "report.html"]:
            path = (out / name).resolve()
            if path.is_relative_to(out.resolve()) and not (spare and path == spare.resolve()):
                if path.name == INDEX_FILE and path.parent != out.resolve():
                    _clear(path.parent, spare=spare)
                path.unlink(missing_ok=True)
