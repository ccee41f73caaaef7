"""Finding the exports among files and folders."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from oct_pipeline.errors import InputError
from oct_pipeline.readers.heyex_xml import is_other_xml
from oct_pipeline.readers.images import IMAGE_SUFFIXES

# Scans in formats that have no reader: they are listed as failures rather than passed over.
_UNREAD_SUFFIXES = (".e2e", ".sdb", ".dcm", ".dicom", ".fda", ".fds", ".oct")

Kind = Literal["vol", "xml", "stack", "unsupported", "unlistable"]


@dataclass(frozen=True)
class Source:
    """An export file or a stack. `name` is its path from the input's own name down."""

    name: str
    path: Path
    kind: Kind
    images: tuple[Path, ...] = ()


def discover(inputs: Iterable[str | Path]) -> list[Source]:
    """Every source in the inputs, to any depth, once each and in a fixed order."""
    found: dict[Path, Source] = {}
    for given in inputs:
        # Not `resolve`: a link keeps the name that the user gave it.
        root = Path(os.path.abspath(given))  # noqa: PTH100
        if not root.exists():
            raise InputError(f"{given} does not exist")
        for path, kind, images in _search(root, set()) if root.is_dir() else [(root, _kind(root), (root,))]:
            name = path.relative_to(root.parent).as_posix().encode(errors="replace").decode()
            found.setdefault(path.resolve(), Source(name, path, kind, images))
    return list(found.values())


def _kind(path: Path) -> Kind:
    suffix = path.suffix.lower()
    kinds: dict[str, Kind] = {".vol": "vol", ".xml": "xml"}
    return "stack" if suffix in IMAGE_SUFFIXES else kinds.get(suffix, "unsupported")


def _search(folder: Path, seen: set[Path]) -> Iterator[tuple[Path, Kind, tuple[Path, ...]]]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        yield folder, "unlistable", ()
        return
    folders = [path for path in entries if path.is_dir()]
    kinds = {path: _kind(path) for path in entries if not path.is_dir()}
    exports = {
        path: kind
        for path, kind in kinds.items()
        if kind == "vol" or (kind == "xml" and not is_other_xml(path)) or path.suffix.lower() in _UNREAD_SUFFIXES
    }
    yield from ((path, kind, ()) for path, kind in exports.items())
    # Images beside a HEYEX XML are its own, even when it cannot be read.
    images = tuple(path for path, kind in kinds.items() if kind == "stack")
    if images and "xml" not in exports.values():
        yield folder, "stack", images
    for child in folders:
        yield from _search(child, seen)
