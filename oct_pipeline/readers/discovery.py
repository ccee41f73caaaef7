"""Finding the exports among files and folders."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from oct_pipeline.errors import InputError
from oct_pipeline.readers.heyex_xml import is_other_xml
from oct_pipeline.readers.image_files import IMAGE_SUFFIXES

# Scans in formats that have no reader: they are listed as failures rather than passed over.
_UNREAD_SUFFIXES = (".fda", ".fds", ".oct")
_NEVER_DICOM = (".h5", ".html", ".json", ".csv", ".txt", ".pdf")

Kind = Literal["vol", "xml", "e2e", "dicom", "stack", "unsupported", "unlistable"]
_KINDS: dict[str, Kind] = {
    ".vol": "vol",
    ".xml": "xml",
    ".e2e": "e2e",
    ".sdb": "e2e",
    ".dcm": "dicom",
    ".dicom": "dicom",
}


@dataclass(frozen=True)
class Source:
    """An export file or a stack. `name` is its path from the input's own name down."""

    name: str
    path: Path
    kind: Kind
    images: tuple[Path, ...] = dataclasses.field(default=(), compare=False)
    """A stack's images, those beside an XML file, or a DICOM file's localizer."""


def discover(inputs: Iterable[str | Path]) -> list[Source]:
    """Every source in the inputs, to any depth, once each and in a fixed order."""
    found: dict[Path, Source] = {}
    named = set()
    for given in inputs:
        # Not `resolve`: a link keeps the name that the user gave it.
        root = Path(os.path.abspath(given))  # noqa: PTH100
        if not root.exists():
            raise InputError(f"{given} does not exist")
        named.add(root)
        for path, kind, images in _search(root, set()) if root.is_dir() else [_single(root)]:
            name = path.relative_to(root.parent).as_posix().encode(errors="replace").decode()
            found.setdefault(path.resolve(), Source(name, path, kind, images))
    return _with_localizers(list(found.values()), named)


def _single(path: Path) -> tuple[Path, Kind, tuple[Path, ...]]:
    kind = _kind(path)
    beside = sorted(other for other in path.parent.iterdir() if _is_image(other)) if kind == "xml" else ()
    return path, kind, (path,) if kind == "stack" else tuple(beside)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _kind(path: Path) -> Kind:
    """By the file's extension; DICOM often has none, or the end of a UID in its place."""
    if _is_image(path):
        return "stack"
    if path.suffix.lower() not in (*_KINDS, *_NEVER_DICOM) and path.is_file():
        with contextlib.suppress(OSError), path.open("rb") as file:
            if file.read(132)[128:] == b"DICM":
                return "dicom"
    return _KINDS.get(path.suffix.lower(), "unsupported")


def _search(folder: Path, seen: set[Path]) -> Iterator[tuple[Path, Kind, tuple[Path, ...]]]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    try:
        # The listing itself says which entries are folders, which spares a request for each file of a network share.
        with os.scandir(folder) as listing:
            entries = sorted(
                (entry for entry in listing if not entry.name.startswith(".")), key=lambda entry: entry.name
            )
    except OSError:
        yield folder, "unlistable", ()
        return
    folders = [folder / entry.name for entry in entries if _is_folder(entry)]
    kinds = [(path := folder / entry.name, _kind(path)) for entry in entries if not _is_folder(entry)]
    exports = {
        path: kind
        for path, kind in kinds
        if kind in ("vol", "e2e", "dicom")
        or (kind == "xml" and not is_other_xml(path))
        or path.suffix.lower() in _UNREAD_SUFFIXES
    }
    images = tuple(path for path, kind in kinds if kind == "stack")
    yield from ((path, kind, images if kind == "xml" else ()) for path, kind in exports.items())
    # Images beside a HEYEX XML are its own, even when it cannot be read.
    if images and "xml" not in exports.values():
        yield folder, "stack", images
    for child in folders:
        yield from _search(child, seen)


def _with_localizers(sources: list[Source], named: set[Path]) -> list[Source]:
    """DICOM scans get their localizers, and DICOM that is no scan is passed over unless it was `named`."""
    if not any(source.kind == "dicom" for source in sources):
        return sources
    from oct_pipeline.readers import dicom

    known = {source: about for source in sources if source.kind == "dicom" and (about := dicom.identify(source.path))}
    localizers = {uid: (source.path,) for source, (kind, uid) in known.items() if kind in dicom.LOCALIZERS and uid}
    linked = {uid for kind, uid in known.values() if kind == dicom.TOMOGRAPHY}
    return [
        dataclasses.replace(source, images=localizers.get(known[source][1], ())) if source in known else source
        for source in sources
        if source not in known
        or known[source][0] in dicom.SCANS
        or (source.path in named and known[source][1] not in linked)
    ]
