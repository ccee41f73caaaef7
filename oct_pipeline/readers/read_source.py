"""Reading a source, whatever its format."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.readers.discovery import discover
from oct_pipeline.readers.formats import FORMATS
from oct_pipeline.readers.manifest import Details
from oct_pipeline.readers.source import Series, Source, printable
from oct_pipeline.scan import Scan


def read_scans(
    path: str | Path,
    *,
    eye: str | None = None,
    spacing_um: Sequence[float] | None = None,
    direction: str | None = None,
    each_image: bool = False,
) -> list[Scan]:
    """Every scan in a file or folder, in memory.

    Whatever gives no scan, such as a circle scan or a damaged file, is named in a warning. If nothing gives one,
    `InputError` is raised instead.

    Args:
        path: an export, or a folder that is searched to any depth.
        eye: `OD`, `OS` or `unknown`; needed for plain images, and used for nothing else.
        spacing_um: axial, lateral and, for a volume, between B-scans, in microns; likewise.
        direction: how plain images lie on the fundus, such as `horizontal-inferior-first`.
        each_image: take every plain image as a line scan, instead of each folder as a volume.

    >>> from PIL import Image
    >>> Image.new("L", (512, 496), 40).save("bscan.png")
    >>> read_scans("bscan.png", eye="OS", spacing_um=(3.872, 11.5))
    [Scan(line of 1 x 496 x 512, eye OS, patient '', date None)]
    """
    for_stacks = Details.parse(eye=eye, spacing_um=spacing_um, direction=direction)
    scans = []
    problems = []
    for source in discover([path], each_image=each_image):
        for outcome in scans_or_errors(source, for_stacks):
            if isinstance(outcome, Scan):
                scans.append(outcome)
            else:
                problems.append(f"{source.name}: {outcome}")
    if not scans:
        raise InputError(problems[0] if problems else f"found no export or B-scan image in {path}")
    for problem in problems:
        warnings.warn(f"not read: {problem}", stacklevel=2)
    return scans


def scans_or_errors(source: Source, for_stacks: Details, *, pixels: bool = True) -> Iterator[Scan | Exception]:
    """Each series of a source, or why it cannot be read."""
    try:
        readers = series_readers(source, Details(), for_stacks=for_stacks, pixels=pixels)
    except (InputError, OSError) as error:
        yield error
        return
    for read in readers:
        try:
            yield read()
        except (InputError, OSError) as error:
            yield error


def series_readers(
    source: Source, details: Details, *, for_stacks: Details, pixels: bool = True
) -> list[Callable[[], Scan]]:
    """A function for each series in the source that reads it, so that a bad series does not take the others along.

    Without `pixels`, only headers are read and the scans are blank.
    """
    one_format = FORMATS[source.kind]
    if source.kind != "stack" and one_format.suffixes and source.path.stat().st_size == 0:
        raise InputError("truncated: the file is empty")
    with _printable_errors():
        series = one_format.list_series(source, details.over(for_stacks))
    _check_details_fit(details, series)

    def read(one: Series) -> Scan:
        # A damaged number is refused by the checks that it then fails; numpy's warnings would add nothing.
        with np.errstate(all="ignore"), _printable_errors():
            return details.applied_to(one.read(pixels=pixels))

    return [partial(read, one) for one in series]


@contextlib.contextmanager
def _printable_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (printable(str(error)),)
        raise


def _check_details_fit(details: Details, series: Sequence[Series]) -> None:
    """One line of a manifest must not speak for several patients, visits or eyes."""
    if (details.patient or details.axial_length_mm) and len({one.patient for one in series}) > 1:
        raise InputError("the export holds several patients, so the manifest cannot give it one id or axial length")
    if details.is_of_one_visit and len({(one.patient, one.visit) for one in series}) > 1:
        raise InputError("the export holds several visits, so the manifest cannot give it one date or age")
    if "either" in dict(details.axial_length_mm) and len(series) > 1 and len(_eyes(series)) > 1:
        raise InputError("the export holds both eyes; give axial_length_od_mm and axial_length_os_mm in the manifest")


def _eyes(series: Sequence[Series]) -> set[str]:
    eyes: set[str] = set()
    for one in series:
        with contextlib.suppress(InputError):
            eyes.add(one.read(pixels=False).eye)
    return eyes
