from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import oct_pipeline
from oct_pipeline.cli import table_options
from oct_pipeline.cli.outcome import finish_study, plain_errors


def validate(
    study: Annotated[Path, Argument(metavar="STUDY_DIR", help="The output of study.")],
    table: Annotated[Path, Argument(metavar="TABLE", help="Other patients, with the study's target and predictors.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the report and the tables go.")],
    model: table_options.Model = None,
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column to make subgroups of.")] = None,
    different_patients: Annotated[
        bool, Option("--different-patients", help="Ids that were in training belong to other people here.")
    ] = False,
    allow_other_features: table_options.AllowOtherFeatures = False,
    column: table_options.Columns = None,
    unit: table_options.Units = None,
    recode: table_options.Recode = None,
    missing: table_options.Missing = None,
    date_order: table_options.DateOrder = None,
    decimal: table_options.Decimal = None,
    right_eye: table_options.RightEye = None,
) -> None:
    """Score a study's saved model on a new labelled table."""
    with plain_errors():
        result = oct_pipeline.validate(
            study,
            table,
            out=out,
            model=model,
            by=by or (),
            different_patients=different_patients,
            allow_other_features=allow_other_features,
            columns=table_options.headings(column),
            units=table_options.by_column(unit),
            recode=table_options.recodings(recode),
            missing_values=table_options.missing_values(missing),
            date_order=date_order,
            decimal=decimal,
            right_eye=right_eye,
            show=typer.echo,
        )
    finish_study(result)
