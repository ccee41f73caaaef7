"""Messages and exit statuses: 0 all done, 1 some inputs gave no row, 2 a bad call or nothing usable."""

from __future__ import annotations

import errno
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from oct_pipeline.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from oct_pipeline.batch.run import RunResult
    from oct_pipeline.studies.study import StudyResult
    from oct_pipeline.studies.validate import ValidationResult

_MOST_FAILURES_SHOWN = 10
_MOST_DROPPED_SHOWN = 5


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn the user's mistakes and the disk's refusals into one line and status 2."""
    # Output that is sent to a file has the system's code page, which may lack a letter of some path.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (InputError, OSError) as error:
        message = f"Error: {error}"
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            message += "; make room and repeat the command"
        typer.echo(message, err=True)
        raise typer.Exit(2) from error


def exit_status(*, done: int, failed: int) -> int:
    if not done:
        return 2
    return 1 if failed else 0


def list_failures(failures: pd.DataFrame, out: Path) -> None:
    for source, reason in failures.head(_MOST_FAILURES_SHOWN).itertuples(index=False):
        typer.echo(f"{source}: {reason}", err=True)
    if len(failures):
        typer.echo(f"Inputs that gave nothing: {len(failures)}, listed in {out / 'failures.csv'}", err=True)


def finish_run(result: RunResult) -> None:
    features, failures = result.features, result.failures
    list_failures(failures, result.out)
    if features.empty:
        raise typer.Exit(2)
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in features["qc"].value_counts().items())
    typer.echo(f"Scans:    {len(features)} ({verdicts})")
    if result.work["resumed"]:
        typer.echo(f"Resumed:  {result.work['resumed']} of them were done already")
    if result.work["kept"]:
        typer.echo(f"Kept:     {result.work['kept']} of them are of inputs that earlier runs named")
    if result.dropped:
        names = ", ".join(result.dropped[:_MOST_DROPPED_SHOWN])
        more = ", ..." if len(result.dropped) > _MOST_DROPPED_SHOWN else ""
        typer.echo(f"Dropped:  {len(result.dropped)} whose exports are no longer among the inputs ({names}{more})")
    if result.changed:
        typer.echo(f"Changed:  {len(result.changed)} of the earlier rows. If that is not meant, check the options")
        for change in result.changed[:_MOST_FAILURES_SHOWN]:
            typer.echo(f"          {change}")
    typer.echo(f"Features: {result.out / 'features.csv'}\nReport:   {result.out / 'report.html'}")
    raise typer.Exit(1 if len(failures) else 0)


def finish_study(result: StudyResult | ValidationResult) -> None:
    for note in [*result.notes, *result.warnings]:
        typer.echo(note, err=True)
    typer.echo(f"{result.summary}\nReport:   {result.out / 'report.html'}")
