"""`predict`: a saved study's answers for new rows."""

from pathlib import Path

import numpy as np
import pandas as pd

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.reading import TableSource, read_clinic_table
from oct_pipeline.errors import InputError
from oct_pipeline.files import check_table_path, write_file, write_table
from oct_pipeline.reports.study_page import study_page
from oct_pipeline.studies.data import derived
from oct_pipeline.studies.data.dataset import feature_method
from oct_pipeline.studies.data.encoding import read_matrix
from oct_pipeline.studies.data.simulated import SIMULATED_COLUMN
from oct_pipeline.studies.kinds import study_kind
from oct_pipeline.studies.saved import SavedStudy, load_study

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
) -> pd.DataFrame:
    """A row for each row of `table`, in its order, from the chosen model of the folder `study` or the one named.

    The column `unusual` says why a row is unlike the training data. `explain` adds each predictor's share in the
    prediction. `report` is a page that draws the first rows' predictions.
    """
    if out:
        check_table_path(Path(out), inputs=[] if isinstance(table, pd.DataFrame) else [table])
    if report and (
        Path(report).suffix.lower() != ".html" or Path(report).resolve() == Path(study).resolve() / "report.html"
    ):
        raise InputError(f"{report} must end in .html, and must not be the study's own report")
    saved = load_study(study)
    config, names = saved.config, [predictor.name for predictor in saved.predictors]
    if model and model not in saved.models:
        raise InputError(f'{study} has no model "{model}"; it has {", ".join(saved.models)}')
    wanted = [source for name in (*names, config.patient) for source in sorted(derived.sources(config, name))]
    read = read_clinic_table(table, keys=[*wanted, *config.columns.values()], conventions=config.conventions)
    read = derived.renamed(read, config, strict=False)
    if not all(map(read.find, set(names) - config.derived.keys())):
        read = derived.lengthened(read, config)
    kind = study_kind(config.kind)
    read = derived.with_derived(kind.prepare(read, saved), config, names)
    if not allow_other_features:
        _check_method(read, saved, names)
    x, unseen = read_matrix(read, saved.predictors)

    fitted = saved.models[model or next(iter(saved.models))]
    answers = kind.predict(fitted, x, read, saved, explain=explain)
    remarks = saved.familiar.remarks(x, unseen, saved.predictors)
    failed = read.texts("qc") == "fail" if saved.method and "qc" in read.columns else np.zeros(len(read), bool)
    nothing = np.isnan(x).all(axis=1) & ~unseen.any(axis=1)
    answers = answers.mask(pd.Series(failed | nothing), axis=0)
    answers["unusual"] = np.select([failed, nothing], ["the scan failed QC", "no predictor is given"], remarks)
    who = [config.patient, "eye", "date", getattr(config, "time", "day"), "scan_id"]
    identity = {config.columns.get(name, name): read.texts(column) for name in who if (column := read.find(name))}
    result = pd.concat([pd.DataFrame({"line": read.cells.index} | identity), answers], axis=1)
    if saved.simulated:
        result[SIMULATED_COLUMN] = True
    if out:
        write_table(Path(out), result)
    if report:
        rows = np.flatnonzero(~failed & ~nothing)[:_MOST_DRAWN]
        captions = [
            ", ".join(
                filter(None, [f"line {read.cells.index[row]}", *result.loc[row, [*identity, "unusual"]].dropna()])
            )
            for row in rows
        ]
        drawn = [kind.draw(fitted, x, read, saved, rows=rows, captions=captions)] if len(rows) else []
        summary = f"Predictions for {len(result)} rows; at most {_MOST_DRAWN} are drawn."
        write_file(Path(report), study_page(f"Predicted {config.target}", summary, drawn, simulated=saved.simulated))
    return result


def _check_method(table: ClinicTable, saved: SavedStudy, names: list[str]) -> None:
    for name, used in feature_method(table, saved.config, [saved.config.target, *names]).items():
        if saved.method.get(name) and (other := sorted(set(used) - set(saved.method[name]))):
            raise InputError(
                f"{table.name} has features of the {name} {other[0]}, but the model learnt from "
                f"{' and '.join(saved.method[name])}; process the scans alike, or pass --allow-other-features"
            )
