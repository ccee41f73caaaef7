"""The registry of formats. To add a format, write its reader and give it an entry in `FORMATS`."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from oct_pipeline.errors import InputError
from oct_pipeline.readers import e2e, heyex_xml
from oct_pipeline.readers.image_files import IMAGE_SUFFIXES
from oct_pipeline.readers.image_stack import read_stack
from oct_pipeline.readers.manifest import Details
from oct_pipeline.readers.source import Series, Source
from oct_pipeline.readers.vol import read_vol

_ARCHIVE_SUFFIXES = (".zip", ".gz", ".tgz", ".tar", ".7z", ".rar", ".bz2", ".xz", ".zst")
_UNREAD_IMAGE_SUFFIXES = (".webp", ".jp2", ".j2k", ".jxl", ".jfif", ".gif", ".heic", ".avif", ".pgm", ".ppm")
_UNREAD_SCAN_SUFFIXES = (".fda", ".fds", ".oct", ".img", ".nii", ".mha", ".mhd", ".nrrd", ".avi", ".mp4")
_NEVER_DICOM = (".h5", ".html", ".json", ".csv", ".txt", ".pdf")


@dataclass(frozen=True)
class Format:
    suffixes: tuple[str, ...]
    """In lower case."""
    list_series: Callable[[Source, Details], Sequence[Series]]
    """Raises `InputError` if the source as a whole cannot be used. Only plain images need the details."""
    companions: Callable[[Path, Mapping[str, tuple[Path, ...]]], tuple[Path, ...]] = lambda path, beside: ()
    """The other files that an export needs, chosen from those beside it, which are given by kind."""
    is_export: Callable[[Path], bool] = lambda path: True
    """Whether a file that a search came upon is listed. One that the user named always is."""


def _dicom_series(source: Source, details: Details) -> list[Series]:
    from oct_pipeline.readers.dicom import read_dicom

    return [Series(partial(read_dicom, source.path, *source.images))]


def _refused(reason: str) -> Callable[[Source, Details], Sequence[Series]]:
    def refuse(source: Source, details: Details) -> Sequence[Series]:
        raise InputError(reason)

    return refuse


FORMATS = {
    "vol": Format((".vol",), lambda source, _: [Series(partial(read_vol, source.path))]),
    "xml": Format(
        (".xml",),
        lambda source, _: heyex_xml.list_series(source.path),
        companions=lambda path, beside: beside.get("stack", ()),
        is_export=heyex_xml.may_be_export,
    ),
    "e2e": Format(
        (".e2e", ".sdb"),
        lambda source, _: e2e.list_series(source.path, source.images),
        companions=lambda path, beside: beside.get("database", ()) if e2e.is_database_part(path) else (),
    ),
    "dicom": Format((".dcm", ".dicom"), _dicom_series),
    "stack": Format(IMAGE_SUFFIXES, lambda source, details: [Series(partial(read_stack, source.images, details))]),
    # The rest give no scan, and say why.
    "database": Format(
        (".edb", ".pdb"),
        _refused("this part of a HEYEX database holds no images; name its folder, or an .sdb file beside it"),
        is_export=lambda path: False,
    ),
    "archive": Format(_ARCHIVE_SUFFIXES, _refused("a compressed file or archive is not read; unpack it first")),
    "unread_image": Format(
        _UNREAD_IMAGE_SUFFIXES, _refused("this image format is not supported; save it as TIFF, BMP or PNG")
    ),
    "unsupported": Format(
        _UNREAD_SCAN_SUFFIXES,
        _refused("this format is not supported; export from HEYEX as .vol, E2E, DICOM, or XML with images"),
        is_export=lambda path: path.suffix.lower() in _UNREAD_SCAN_SUFFIXES,
    ),
    "unlistable": Format((), _refused("the folder cannot be listed; check its permissions")),
    "broken_link": Format((), _refused("a link that leads nowhere; check that its disk is connected")),
}
_KINDS = {suffix: kind for kind, one in FORMATS.items() for suffix in one.suffixes}


def kind_of(path: Path) -> str:
    """A file's key in `FORMATS`, by its suffix. DICOM often has none, or the end of a UID in its place."""
    suffix = path.suffix.lower()
    if suffix in _KINDS or suffix in _NEVER_DICOM:
        return _KINDS.get(suffix, "unsupported")
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(132)[128:] == b"DICM":
                    return "dicom"
    return "unsupported"
