"""Reading a source, whatever its format."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.readers import e2e, heyex_xml
from oct_pipeline.readers.discovery import Source, discover
from oct_pipeline.readers.image_stack import read_stack
from oct_pipeline.readers.manifest import Details
from oct_pipeline.readers.vol import read_vol
from oct_pipeline.scan import Scan


def series_readers(
    source: Source, details: Details, *, for_stacks: Details, pixels: bool = True
) -> list[Callable[[], Scan]]:
    """A function for each series in the source that reads it, so that a bad series does not take the others along.

    Without `pixels`, only headers are read and the scans are blank.
    """
    readers: list[Callable[..., Scan]]
    visits: set[tuple[Hashable, Hashable]] = set()
    if source.kind == "unlistable":
        raise InputError("the folder cannot be listed; check its permissions")
    if source.kind == "stack":
        readers = [partial(read_stack, source.images, details.over(for_stacks))]
    elif source.path.stat().st_size == 0:
        raise InputError("truncated: the file is empty")
    elif source.kind == "vol":
        readers = [partial(read_vol, source.path)]
    elif source.kind == "dicom":
        from oct_pipeline.readers.dicom import read_dicom

        readers = [partial(read_dicom, source.path, *source.images)]
    elif source.kind in ("xml", "e2e"):
        series = (heyex_xml if source.kind == "xml" else e2e).list_series(source.path)
        readers, visits = [one.read for one in series], {(one.patient, one.study) for one in series}
    else:
        raise InputError("this format is not supported; export from HEYEX as .vol, E2E, DICOM, or XML with images")
    if (details.patient or details.axial_length_mm) and len({patient for patient, _ in visits}) > 1:
        raise InputError("the export holds several patients, so the manifest cannot give it one id or axial length")
    if details.date and len(visits) > 1:
        raise InputError("the export holds several visits, so the manifest cannot give it one date")
    if "either" in dict(details.axial_length_mm) and len(readers) > 1 and len(_eyes(readers)) > 1:
        raise InputError("the export holds both eyes; give axial_length_od_mm and axial_length_os_mm in the manifest")

    def read(reader: Callable[..., Scan]) -> Scan:
        # A damaged number is refused by the checks that it then fails; numpy's warnings would add nothing.
        with np.errstate(all="ignore"):
            return details.applied_to(reader(pixels=pixels))

    return [partial(read, reader) for reader in readers]


def _eyes(readers: Sequence[Callable[..., Scan]]) -> set[str]:
    eyes: set[str] = set()
    for reader in readers:
        with contextlib.suppress(InputError):
            eyes.add(reader(pixels=False).eye)
    return eyes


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
