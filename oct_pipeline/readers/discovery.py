"""Finding the exports among files and folders."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from oct_pipeline.errors import InputError
from oct_pipeline.readers import heyex_xml
from oct_pipeline.readers.formats import FORMATS, kind_of
from oct_pipeline.readers.source import Source, printable

__all__ = ["Source", "discover", "real_path", "single_images"]


def discover(
    inputs: Iterable[str | Path], *, each_image: bool = False, skip_folder: Callable[[Path], bool] | None = None
) -> list[Source]:
    """Every source in the inputs, to any depth, once each and in a fixed order.

    With `each_image`, every plain image is a source of its own. A folder for which `skip_folder` is true is passed
    over, with all that it holds.
    """
    found: dict[Path, Source] = {}
    named = set()
    for given in inputs:
        # Not `resolve`: a link keeps the name that the user gave it.
        root = Path(os.path.abspath(given))  # noqa: PTH100
        if not os.path.lexists(root):
            raise InputError(printable(f"{given} does not exist"))
        named.add(root)
        sources = _search(root, printable(root.name), set(), skip_folder) if root.is_dir() else [_named_file(root)]
        for source in sources:
            for one in single_images(source) if each_image and source.kind == "stack" else [source]:
                found.setdefault(real_path(one.path), one)
    if any(source.kind == "dicom" for source in found.values()):
        from oct_pipeline.readers.dicom_grouping import group_dicom_files

        return group_dicom_files(list(found.values()), named)
    return list(found.values())


def single_images(stack: Source) -> list[Source]:
    """A line scan for each image of a stack."""
    if stack.images == (stack.path,):
        return [stack]
    return [Source(f"{stack.name}/{printable(path.name)}", path, "stack", (path,)) for path in stack.images]


def real_path(path: Path) -> Path:
    """As `Path.resolve`, but a link that leads to itself raises nothing."""
    return Path(os.path.realpath(path))


def _named_file(path: Path) -> Source:
    source = Source(printable(path.name), path, kind_of(path) if path.exists() else "broken_link")
    if source.kind == "stack":
        return dataclasses.replace(source, images=(path,))
    if source.kind in ("xml", "e2e"):
        _, beside = _list_folder(path.parent)
        return dataclasses.replace(source, images=FORMATS[source.kind].companions(path, beside))
    return source


def _list_folder(folder: Path) -> tuple[list[Path], dict[str, tuple[Path, ...]]]:
    """The folders within, and the files by kind. Hidden ones are left out."""
    # The listing itself says which entries are folders, which spares a request for each file of a network share.
    with os.scandir(folder) as listing:
        entries = sorted((entry for entry in listing if not entry.name.startswith(".")), key=lambda entry: entry.name)
    folders = []
    files = defaultdict(list)
    for entry in entries:
        path = folder / entry.name
        if entry.is_symlink() and not os.path.exists(path):  # noqa: PTH110
            # A lost image stays in its stack, which must not be read without it.
            files["stack" if kind_of(path) == "stack" else "broken_link"].append(path)
        elif entry.is_dir():
            folders.append(path)
        else:
            files[kind_of(path)].append(path)
    return folders, {kind: tuple(paths) for kind, paths in files.items()}


def _search(folder: Path, name: str, seen: set[Path], skip: Callable[[Path], bool] | None) -> Iterator[Source]:
    if real_path(folder) in seen or (skip and skip(folder)):
        return
    seen.add(real_path(folder))
    try:
        folders, files = _list_folder(folder)
    except OSError:
        yield Source(name, folder, "unlistable")
        return
    exports = [
        Source(f"{name}/{printable(path.name)}", path, kind, FORMATS[kind].companions(path, files))
        for kind, paths in files.items()
        for path in paths
        if kind != "stack" and FORMATS[kind].is_export(path)
    ]
    yield from sorted(exports, key=lambda source: source.path.name)
    images = files.get("stack", ())
    if images and not any(heyex_xml.owns_images(one.path, images) for one in exports if one.kind == "xml"):
        yield Source(name, folder, "stack", images)
    for child in folders:
        yield from _search(child, f"{name}/{printable(child.name)}", seen, skip)
