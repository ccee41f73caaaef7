"""`study`: from a config and a table to a report, tables and a saved model."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.description import how_it_was_read
from oct_pipeline.cohort.reading import TableSource
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_csv, write_file
from oct_pipeline.outputs import check_output_folder, claim_output_folder
from oct_pipeline.studies import cohort_comparison, report_folder, shared_sections
from oct_pipeline.studies.config import StudyConfig, load_config
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.feature_method import Method, check_one_method, feature_method
from oct_pipeline.studies.data.held_out import split_off_test
from oct_pipeline.studies.data.simulated import is_simulated, simulated_table
from oct_pipeline.studies.data.study_table import read_study_table
from oct_pipeline.studies.data.training_range import TrainingRange
from oct_pipeline.studies.data.training_summary import TrainingSummary
from oct_pipeline.studies.findings import Findings
from oct_pipeline.studies.kinds import study_kind
from oct_pipeline.studies.new_rows import labelled_rows
from oct_pipeline.studies.report_folder import Report, WrittenReport
from oct_pipeline.studies.saved import MODEL_FILE, SavedStudy, saved_bytes
from oct_pipeline.studies.task_runner import TaskRunner
from oct_pipeline.workers import check_workers

INDEX_FILE, SIMULATED_FILE = "study.json", "simulated_table.csv"


@dataclass(frozen=True, eq=False)
class StudyResult(WrittenReport):
    """What `study` returns.

    Attributes:
        tables: Every table that was written into `out`, by its file's name without the ending.
        summary: The verdict in words, and the main figures.
        notes: What was left out of the table, and why.
        out: The folder, which `predict` and `validate` take.
        warnings: Reasons to read the figures with care.

    Example:
        >>> found = study({"preset": "pterygium-bcva", "models": ["logistic"], "folds": 3}, out="trial", workers=1)
        >>> found.metrics["model"].tolist()
        ['logistic', 'baseline']
    """

    @property
    def importance(self) -> pd.DataFrame:
        return self.tables["importance"]


def study(
    config: str | Path | Mapping[str, Any],
    *,
    table: TableSource | None = None,
    out: str | Path,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    show: Callable[[str], object] | None = None,
) -> StudyResult:
    """Run a study, and write its report, tables and model. A stopped study resumes.

    Args:
        config: A preset's name, a TOML file, or a mapping of the same keys.
        table: A file or data frame. Without one, a preset runs on a simulated table.
        out: A new or empty folder, or an earlier study's.
        workers: How many processes share the work; by default one for each core. The result does not depend on it.
        scheduler: The address of a Dask scheduler to send the work to.
        progress: Show progress bars.
        show: Is given the account of how the table was read, before the work starts; `print` will do.

    Example:
        >>> found = study({"preset": "pterygium-bcva", "models": ["logistic"], "folds": 3}, out="trial", workers=1)
        >>> bool(found.metrics.loc[0, "auc"] > 0.8)
        True
    """
    settings, out = load_config(config), Path(out)
    check_workers(workers, scheduler)
    is_own_table = isinstance(table, str | Path) and Path(table).resolve() == (out / SIMULATED_FILE).resolve()
    inputs = [config] if is_own_table else [config, table]
    check_output_folder(out, "study", inputs=inputs)
    if table is None:
        simulated = simulated_table(settings.preset or str(config))
        claim_output_folder(out, "study", inputs=inputs)
        write_csv(table := out / SIMULATED_FILE, simulated)
    read = read_study_table(table, settings)
    data, test = _datasets(read, settings)
    method = _method(read, settings, [data, test] if test else [data])
    if show:
        show(how_it_was_read(read.name, len(read), read.all_descriptions))

    claim_output_folder(out, "study", inputs=inputs)
    with _locked(out):
        tasks = out / "progress" / "tasks"
        with contextlib.closing(TaskRunner(tasks, workers=workers, scheduler=scheduler, progress=progress)) as runner:
            findings = study_kind(settings.kind).analyse(data, settings, runner)
        report = _write(out, findings, read, method, test)
        shutil.rmtree(tasks, ignore_errors=True)
    return StudyResult(report.tables_by_name, report.summary, read.notes, out, list(report.warnings))


def _datasets(table: ClinicTable, config: StudyConfig) -> tuple[Dataset, Dataset | None]:
    """The training rows, and any test site or period. The test rows are read as a new table would be."""
    kind = study_kind(config.kind)
    if not config.test:
        return kind.dataset(table, config), None
    training, held = split_off_test(table, config, config.test)
    data = kind.dataset(training, config)
    test = labelled_rows(dataclasses.replace(held, trained=table.all_descriptions), config, data.names)
    table.notes.extend(f"In the test set: {note}" for note in held.notes)
    return data, test


def _method(table: ClinicTable, config: StudyConfig, parts: list[Dataset]) -> Method:
    """How the training rows' features were made. Refuses a mix, within or between the `parts`."""
    methods = [feature_method(part.table, config, part.names) for part in parts]
    if not config.allow_mixed_features:
        check_one_method(
            table, {name: sorted({used for each in methods for used in each[name]}) for name in methods[0]}
        )
    return methods[0]


@contextlib.contextmanager
def _locked(out: Path) -> Iterator[None]:
    (out / "progress").mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(out / "progress" / "lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError(f"another study is writing to {out}; wait for it, or choose another folder") from error
    with lock:
        yield


def _write(out: Path, findings: Findings, table: ClinicTable, method: Method, test: Dataset | None) -> Report:
    data, config = findings.data, findings.config
    saved = SavedStudy(
        config,
        data.predictors,
        TrainingRange.of(data.x),
        method,
        is_simulated(table),
        findings.models,
        findings.baseline,
        table.all_descriptions,
        TrainingSummary.of(data),
    )
    model = saved_bytes(saved)
    if test:
        findings = _with_test_set(findings, saved, test)
    tables = findings.tables | shared_sections.cohort_tables(data)
    report = Report(
        config.title or f"{config.kind.capitalize()} study of {config.target}",
        findings.summary,
        findings.warnings,
        [
            *findings.sections,
            shared_sections.cohort(data, tables),
            report_folder.reading_section(table),
            shared_sections.methods(findings, method),
        ],
        tables | report_folder.reading_table(table),
        saved.simulated,
        list(findings.companions),
    )
    report_folder.write(out, report, index_file=INDEX_FILE, about={"config": config.model_dump(mode="json")})
    for name, companion in findings.companions.items():
        _write(out / name, companion, table, method, test)
    write_file(out / MODEL_FILE, model)
    return report


def _with_test_set(findings: Findings, saved: SavedStudy, test: Dataset) -> Findings:
    """The findings with every model's scores on the test site or period, and a report of the saved model's."""
    assert saved.config.test and saved.training
    kind = study_kind(saved.config.kind)
    scorecards = [kind.score(saved, test, model=name) for name in saved.models]
    scores = pd.concat([scorecard.metrics for scorecard in scorecards]).drop_duplicates("model").set_index("model")
    differences = cohort_comparison.differences(saved.training, test)
    tables = {
        "metrics.csv": findings.tables["metrics.csv"].join(scores.drop(columns="chosen").add_prefix("test_"), "model"),
        "test_predictions.csv": scorecards[0].predictions,
        "test_differences.csv": differences,
    }
    sections = [
        *kind.score_sections(scorecards[0], saved),
        cohort_comparison.difference_section(saved, test, differences),
    ]
    held_out = f"The test set was {saved.config.test.words}: {len(test.y)} rows of {len(set(test.groups))} patients."
    return dataclasses.replace(
        findings,
        tables=findings.tables | tables,
        summary=f"{findings.summary} {held_out} {scorecards[0].verdict}",
        warnings=[
            *findings.warnings,
            *scorecards[0].warnings,
            *cohort_comparison.difference_warnings(saved, test, None),
        ],
        sections=[
            *(dataclasses.replace(each, title=f"Test set: {each.title}") for each in sections),
            *findings.sections,
        ],
        methods=f"{findings.methods} {held_out} No step of the training saw them.",
    )
