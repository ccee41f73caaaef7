"""`validate`: a saved study on a new labelled table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import pandas as pd

from oct_pipeline.cohort.conventions import MissingValues
from oct_pipeline.cohort.description import how_it_was_read, listed
from oct_pipeline.cohort.reading import TableSource
from oct_pipeline.errors import InputError
from oct_pipeline.outputs import check_output_folder, claim_output_folder
from oct_pipeline.reports.study_page import Section, Table
from oct_pipeline.studies import cohort_comparison, report_folder
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.feature_method import check_same_method, feature_method
from oct_pipeline.studies.data.simulated import is_simulated
from oct_pipeline.studies.kinds import study_kind
from oct_pipeline.studies.new_rows import TableOptions, check_model_name, labelled_rows, read_for
from oct_pipeline.studies.saved import SavedStudy, load_study
from oct_pipeline.tables.dates import DateOrder


@dataclass(frozen=True, eq=False)
class ValidationResult(report_folder.WrittenReport):
    """What `validate` returns.

    Attributes:
        tables: Every table that was written into `out`, by its file's name without the ending.
        summary: The verdict in words.
        notes: What was left out of the table, and why.
        out: The folder.
        warnings: Reasons to read the figures with care.

    Example:
        >>> from oct_pipeline import simulated_table, study
        >>> config = {"preset": "pterygium-bcva", "models": ["logistic"], "folds": 3}
        >>> trained = study(config, out="trained", workers=1)
        >>> new = simulated_table("pterygium-bcva", seed=1)
        >>> validate(trained.out, new, out="validated").metrics["model"].tolist()
        ['logistic', 'baseline']
    """

    @property
    def subgroups(self) -> pd.DataFrame:
        return self.tables["subgroups"]


def validate(
    study: str | Path,
    table: TableSource,
    *,
    out: str | Path,
    model: str | None = None,
    by: Sequence[str] = (),
    different_patients: bool = False,
    allow_other_features: bool = False,
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    recode: Mapping[str, Mapping[str, str]] | None = None,
    missing_values: MissingValues = (),
    date_order: DateOrder | None = None,
    decimal: Literal[".", ","] | None = None,
    right_eye: str | None = None,
    show: Callable[[str], object] | None = None,
) -> ValidationResult:
    """Score a saved study on patients that it has not seen, and write a report. Nothing is fitted again.

    Args:
        study: The folder that `study` wrote.
        table: A file or data frame with the patient, the target and the predictors.
        out: The folder for the report and its tables.
        model: Another of the study's models than the chosen one.
        by: The columns to make subgroups of. A number is cut into thirds.
        different_patients: Ids that were in training belong to other people here, as when two sites both count from 1.
        allow_other_features: Accept OCT features that were made with another segmenter or other settings.
        columns, units, recode, missing_values, date_order, decimal, right_eye, show: As for `predict`.

    Example:
        >>> from oct_pipeline import simulated_table, study
        >>> config = {"preset": "pterygium-bcva", "models": ["logistic"], "folds": 3}
        >>> trained = study(config, out="trained", workers=1)
        >>> found = validate(trained.out, simulated_table("pterygium-bcva", seed=1), out="validated")
        >>> bool(found.metrics.loc[0, "auc_low"] > 0.5)
        True
    """
    out, saved = Path(out), load_study(study)
    check_model_name(saved, model)
    check_output_folder(out, "validate", inputs=[study, table])
    options = TableOptions(columns, units, recode, missing_values, date_order, decimal, right_eye)
    read, saved = read_for(saved, table, options, labelled=True)
    config, kind = saved.config, study_kind(saved.config.kind)
    data = labelled_rows(read, config, [predictor.name for predictor in saved.predictors])
    if not allow_other_features:
        check_same_method(read, feature_method(data.table, config, data.names), saved.method)
    independence, warnings = _check_unseen(saved, data, different_patients=different_patients)
    subgroups = cohort_comparison.subgroup_labels(data, [by] if isinstance(by, str) else by)
    if show:
        show(how_it_was_read(read.name, len(read), read.all_descriptions))

    scorecard = kind.score(saved, data, model=model)
    differences = cohort_comparison.differences(saved.training, data) if saved.training else None
    tables = {
        "metrics.csv": scorecard.metrics,
        "predictions.csv": _with_remarks(scorecard.predictions, saved, data),
        "subgroups.csv": cohort_comparison.subgroup_metrics(saved, data, subgroups, model),
    }
    if differences is not None:
        tables["cohort_differences.csv"] = differences
    summary = f"{scorecard.verdict} {_calibration_words(scorecard.metrics.iloc[0], config.kind)}".strip()
    warnings += [*scorecard.warnings, *cohort_comparison.difference_warnings(saved, data, differences)]
    flow = Table(pd.DataFrame(data.flow, columns=["rows", "count", "patients"]), "The flow of the cohort.")
    sections = [
        *kind.score_sections(scorecard, saved),
        cohort_comparison.subgroup_section(tables["subgroups.csv"]),
        cohort_comparison.difference_section(saved, data, differences),
        Section("Cohort", [flow, *read.notes]),
        report_folder.reading_section(read),
        _methods(saved, data, str(scorecard.metrics["model"].iloc[0]), independence),
    ]
    report = report_folder.Report(
        f"Validation: {config.title or config.target}",
        summary,
        warnings,
        sections,
        tables | report_folder.reading_table(read),
        simulated=saved.simulated or is_simulated(read),
    )
    claim_output_folder(out, "validate", inputs=[study, table])
    report_folder.write(out, report, index_file="validation.json", about={"config": config.model_dump(mode="json")})
    return ValidationResult(report.tables_by_name, summary, read.notes, out, warnings)


def _check_unseen(saved: SavedStudy, data: Dataset, *, different_patients: bool) -> tuple[str, list[str]]:
    """Refuses patients who were in training. Gives a sentence for the methods, and any warnings."""
    if not saved.training:
        sentence = "The study was saved without marks of its patients, so whether these were in training is not known."
        return sentence, [f"{sentence} Make sure that none was, or run the study again."]
    name, lines = data.table.name, data.table.cells.index
    same_ids = saved.training.has_id(data)
    if same_ids.any() and not different_patients:
        patients = list(dict.fromkeys(data.patients[same_ids]))
        raise InputError(
            f"{name}: {len(patients)} of its {len(set(data.patients))} patients were in training "
            f"({listed(patients, 5)}), which would flatter the model; remove them, or, if these ids belong to other "
            "people here, pass --different-patients"
        )
    if (same_values := saved.training.has_values(data)).any():
        raise InputError(
            f"{name}: {same_values.sum()} rows, first on line {lines[same_values][0]}, have exactly the values of rows "
            "that were in training, so they are the same patients whatever their ids; remove them"
        )
    if same_ids.any():
        count = len(set(data.patients[same_ids]))
        return f"{count} ids also occur in training; the user stated that they belong to other people.", []
    return "None of their ids occurs in training.", []


def _with_remarks(predictions: pd.DataFrame, saved: SavedStudy, data: Dataset) -> pd.DataFrame:
    """The rows that a wide table makes of one line share that line's remarks."""
    remarks = pd.Series(cohort_comparison.unusual_rows(saved, data), data.table.cells.index)
    by_line = remarks[remarks != ""].groupby(level=0).agg(lambda texts: "; ".join(dict.fromkeys(texts)))
    return predictions.assign(unusual=[by_line.get(line, "") for line in predictions["line"]])


def _calibration_words(metrics: pd.Series, kind: str) -> str:
    faults = []
    if metrics["calibration_intercept_low"] > 0 or metrics["calibration_intercept_high"] < 0:
        direction = "low" if metrics["calibration_intercept"] > 0 else "high"
        unit = " in log odds" if kind == "classify" else ""
        faults.append(f"too {direction} on average, by {abs(metrics['calibration_intercept']):.3g}{unit}")
    if metrics["calibration_slope_high"] < 1 or metrics["calibration_slope_low"] > 1:
        spread = "too extreme" if metrics["calibration_slope"] < 1 else "too cautious"
        faults.append(f"{spread} (calibration slope {metrics['calibration_slope']:.2f})")
    if faults:
        return f"Its predictions are {', and '.join(faults)}."
    if metrics[["calibration_intercept_low", "calibration_slope_low"]].isna().any():
        return ""
    return "Its calibration intercept and slope are compatible with the ideal 0 and 1."


def _methods(saved: SavedStudy, data: Dataset, model: str, independence: str) -> Section:
    developed = f", developed on {saved.training.patients} patients," if saved.training else ""
    text = (
        f"We applied the saved {model} model of {saved.config.target}{developed} to {len(data.y)} rows of"
        f" {len(set(data.groups))} patients, without fitting or recalibrating it. {independence} Missing predictors"
        " were filled in as the training data suggest. The 95 % intervals allow for several rows of one patient. The"
        f" software was oct-pipeline {version('oct-pipeline')}."
    )
    todo = (
        "TRIPOD+AI also asks for what only you know: the source and dates of the data, eligibility, how the outcome was"
        " assessed, how the setting differs from that of training, and ethics."
    )
    return Section("Methods", [text, todo])
