import signal
from pathlib import Path
from typing import Annotated

import typer

import oct_pipeline
from oct_pipeline.cli.options import Exports
from oct_pipeline.cli.outcome import plain_errors


def review(
    results: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `run` wrote, or a bundle.")],
    exports: Exports = None,
    pseudonym_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The run's key, which spares a search for each export.")
    ] = None,
    reader: Annotated[
        str | None, typer.Option(metavar="NAME", help="Your name, for the record of changes. By default, your login.")
    ] = None,
    port: Annotated[int, typer.Option(metavar="N", help="The port on 127.0.0.1; 0 takes a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the address in your browser.")] = True,
) -> None:
    """Check, correct and accept scans in the browser, and follow an eye over its visits."""
    # A request to terminate acts as Ctrl+C does, so that the pages that are still due get written.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with plain_errors():
        oct_pipeline.review(
            results, exports=exports, pseudonym_key=pseudonym_key, reader=reader, port=port, browser=browser
        )
