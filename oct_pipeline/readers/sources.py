"""Reading a source, whatever its format."""

from collections.abc import Callable, Sequence
from pathlib import Path

from oct_pipeline.errors import InputError
from oct_pipeline.readers.details import Details
from oct_pipeline.readers.discovery import Source, discover
from oct_pipeline.readers.heyex_xml import list_series
from oct_pipeline.readers.stack import read_stack
from oct_pipeline.readers.vol import read_vol
from oct_pipeline.scan import Scan


def series_readers(source: Source, details: Details, *, for_stacks: Details) -> list[Callable[[], Scan]]:
    """A function for each series in the source that reads it, so that a bad series does not take the others along."""
    readers: list[Callable[[], Scan]]
    if source.kind == "vol":
        readers = [lambda: read_vol(source.path)]
    elif source.kind == "stack":
        readers = [lambda: read_stack(source.images, details.over(for_stacks))]
    elif source.kind == "xml":
        series = list_series(source.path)
        if details.patient and len({one.patient for one in series}) > 1:
            raise InputError("the export holds several patients, so the manifest cannot give it one id")
        if details.date and len({one.study for one in series}) > 1:
            raise InputError("the export holds several visits, so the manifest cannot give it one date")
        readers = [one.read for one in series]
    elif source.kind == "unlistable":
        raise InputError("the folder cannot be listed; check its permissions")
    else:
        raise InputError("this format is not supported; export from HEYEX as .vol, or as XML with images")

    def with_details(read: Callable[[], Scan]) -> Callable[[], Scan]:
        return lambda: details.applied_to(read())

    return [with_details(read) for read in readers]


def read_scans(
    path: str | Path,
    *,
    eye: str | None = None,
    spacing_um: Sequence[float] | None = None,
    direction: str | None = None,
) -> list[Scan]:
    """Every scan in a file or folder, in memory. The options are for plain images, which need the first two."""
    for_stacks = Details.parse(eye=eye, spacing_um=spacing_um, direction=direction)
    scans: list[Scan] = []
    for source in discover([path]):
        try:
            scans.extend(read() for read in series_readers(source, Details(), for_stacks=for_stacks))
        except InputError as error:
            raise InputError(f"{source.name}: {error}") from error
    return scans
