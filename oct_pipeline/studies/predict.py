"""`predict`: a saved study's answers for new rows."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.conventions import MissingValues
from oct_pipeline.cohort.description import how_it_was_read
from oct_pipeline.cohort.reading import TableSource
from oct_pipeline.files import write_file, write_table
from oct_pipeline.outputs import check_output_file, has_columns
from oct_pipeline.reports.study_page import study_page
from oct_pipeline.studies.config import StudyConfig
from oct_pipeline.studies.data.derived import with_derived
from oct_pipeline.studies.data.encoding import read_matrix
from oct_pipeline.studies.data.feature_method import check_same_method, feature_method
from oct_pipeline.studies.data.patients import eye_column
from oct_pipeline.studies.data.simulated import SIMULATED_COLUMN
from oct_pipeline.studies.kinds import study_kind
from oct_pipeline.studies.new_rows import TableOptions, check_model_name, read_for
from oct_pipeline.studies.saved import load_study
from oct_pipeline.tables.dates import DateOrder

_MOST_DRAWN = 50


def predict(
    study: str | Path,
    table: TableSource,
    *,
    out: str | Path | None = None,
    model: str | None = None,
    explain: bool = False,
    report: str | Path | None = None,
    allow_other_features: bool = False,
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    recode: Mapping[str, Mapping[str, str]] | None = None,
    missing_values: MissingValues = (),
    date_order: DateOrder | None = None,
    decimal: Literal[".", ","] | None = None,
    right_eye: str | None = None,
    show: Callable[[str], object] | None = None,
) -> pd.DataFrame:
    """A row of predictions for each row of `table`, in its order, in the unit that the target had in training.

    The table is read as the study's own was. The column `unusual` says why a row is unlike the training data.

    Args:
        study: The folder that `study` wrote.
        table: A file or data frame with the predictors.
        out: A .csv, .tsv or .parquet file to write the predictions to.
        model: Another of the study's models than the chosen one.
        explain: Add each predictor's share in each prediction.
        report: An .html file that draws the first rows' predictions.
        allow_other_features: Accept OCT features that were made with another segmenter or other settings.
        columns: This table's heading for a column of the study, as in `{"va": "Visus"}`.
        units: A unit or acuity scale other than that in training, as in `{"va": "logmar"}`. It is converted.
        recode: What this table's codes were called in training, as in `{"sex": {"1": "male", "2": "female"}}`.
        missing_values, date_order, decimal, right_eye: As for `cohort`.
        show: Is given the account of how the table was read; `print` will do.

    Example:
        >>> from oct_pipeline import simulated_table, study
        >>> config = {"preset": "pterygium-bcva", "models": ["logistic"], "folds": 3}
        >>> trained = study(config, out="trained", workers=1)
        >>> found = predict(trained.out, simulated_table("pterygium-bcva", seed=1))
        >>> bool(found["probability_1"].between(0, 1).all())
        True
    """
    if out:
        check_output_file(out, "predict", is_own=has_columns("line", "unusual"), inputs=[table])
    if report:
        check_output_file(report, "predict", is_own=_is_page_of_predictions, inputs=[table], suffixes=(".html",))
    saved = load_study(study)
    check_model_name(saved, model)
    options = TableOptions(columns, units, recode, missing_values, date_order, decimal, right_eye)
    read, saved = read_for(saved, table, options, labelled=False)
    config, kind = saved.config, study_kind(saved.config.kind)
    names = [predictor.name for predictor in saved.predictors]
    read = with_derived(kind.prepare(read, saved), config, names)
    x, unseen = read_matrix(read, saved.predictors)
    failed = read.texts("qc") == "fail" if saved.method and "qc" in read.columns else np.zeros(len(read), bool)
    if not allow_other_features:
        check_same_method(read, feature_method(read, config, names), saved.method)

    fitted = saved.models[model or next(iter(saved.models))]
    answers = kind.predict(fitted, x, read, saved, explain=explain)
    is_blank = np.isnan(x).all(axis=1) & ~unseen.any(axis=1)
    answers = answers.mask(pd.Series(failed | is_blank), axis=0)
    remarks = saved.training_range.remarks(x, unseen, saved.predictors)
    answers["unusual"] = np.select([failed, is_blank], ["the scan failed QC", "no predictor is given"], remarks)
    identity = _identity(read, config)
    result = pd.concat([pd.DataFrame({"line": read.cells.index} | identity), answers], axis=1)
    if saved.simulated:
        result[SIMULATED_COLUMN] = True
    if show:
        show("\n".join([how_it_was_read(read.name, len(read), read.all_descriptions), *read.notes]))
    if out:
        write_table(Path(out), result)
    if report:
        rows = np.flatnonzero(~failed & ~is_blank)[:_MOST_DRAWN]
        captions = [_caption(result.loc[row, ["line", *identity, "unusual"]]) for row in rows]
        drawn = [kind.draw(fitted, x, read, saved, rows=rows, captions=captions)] if len(rows) else []
        summary = f"Predictions for {len(result)} rows; at most {_MOST_DRAWN} are drawn."
        write_file(Path(report), study_page(f"Predicted {config.target}", summary, drawn, simulated=saved.simulated))
    return result


def _is_page_of_predictions(path: Path) -> bool:
    return f"rows; at most {_MOST_DRAWN} are drawn.".encode() in path.read_bytes()


def _identity(table: ClinicTable, config: StudyConfig) -> dict[str, np.ndarray]:
    """The columns that say whose row it is and when, as they were typed."""
    names = [config.patient, eye_column(table, config) or "eye", "date", getattr(config, "time", "day"), "scan_id"]
    found = {name: column for name in names if (column := table.find(name))}
    return {
        config.columns.get(name, "eye" if name.lower() == "eye" else name): table.texts(column)
        for name, column in found.items()
    }


def _caption(row: pd.Series) -> str:
    return "line " + ", ".join(filter(None, map(str, row.dropna())))
