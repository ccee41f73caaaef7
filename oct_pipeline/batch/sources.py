"""Finding and reading a batch's sources, so that whatever goes wrong with one series is listed and the rest go on."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from oct_pipeline.errors import InputError
from oct_pipeline.outputs import MARKER_FILE, folder_owner
from oct_pipeline.readers.discovery import Source, discover
from oct_pipeline.readers.manifest import Details
from oct_pipeline.readers.manifest_matching import match_manifest
from oct_pipeline.readers.read_source import series_readers
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.layout import OWN_FOLDERS, SCANS
from oct_pipeline.scan import Scan


@dataclass(frozen=True)
class Loaded:
    source: Source
    scan: Scan
    series: int
    where: str
    """Which series of its file this is, as a prefix for messages; empty if it is the only one."""


def find_sources(
    inputs: Sequence[str | Path], manifest: str | Path | None, *, each_image: bool = False
) -> tuple[list[Source], dict[Source, Details], list[Failure]]:
    """The sources, what the manifest says of them, and a failure for each line or source that it leaves in doubt."""
    named = {Path(os.path.abspath(given)) for given in inputs}  # noqa: PTH100
    for folder in {path if path.is_dir() else path.parent for path in named}:
        if is_output(folder) and folder_owner(folder) != "export":
            raise InputError(f"{folder} holds the output of oct-pipeline, not exports")
    # What `export` wrote are true scans, so they are read if their folder is named.
    sources = discover(inputs, each_image=each_image, skip_folder=lambda path: path not in named and is_output(path))
    if not sources:
        raise InputError("found no .vol, E2E or DICOM file, HEYEX XML export or B-scan image in the input")
    if not manifest:
        return sources, {}, []
    sources, details, problems = match_manifest(Path(manifest), sources)
    return sources, details, [Failure(*problem) for problem in problems]


def is_output(folder: Path) -> bool:
    """Whether a search for exports must pass over a folder, because a verb wrote it.

    Of a results folder only its own subfolders count, as 0.3.0 let results be written among the exports. For the
    same reason its studies, models and evaluations are searched; they hold nothing that a reader takes.
    """
    if folder.name in OWN_FOLDERS and folder.name != SCANS and folder_owner(folder.parent) == "run":
        return True
    owner = folder_owner(folder)
    return owner == "export" or (owner not in (None, "run", "demo") and (folder / MARKER_FILE).exists())


def load(
    sources: Sequence[Source], details: Mapping[Source, Details], for_stacks: Details, *, pixels: bool = True
) -> Iterator[Loaded | Failure]:
    """Each series in turn; without `pixels`, as its headers describe it."""
    for source in sources:
        try:
            readers = series_readers(source, details.get(source, Details()), for_stacks=for_stacks, pixels=pixels)
        except Exception as error:
            yield Failure.of(source.name, error)
            continue
        for series, read in enumerate(readers):
            where = series_prefix(series, len(readers))
            try:
                yield Loaded(source, read(), series, where)
            except Exception as error:
                yield Failure.of(source.name, error, where=where)


def series_prefix(series: int, count: int) -> str:
    return f"series {series + 1} of {count}: " if count > 1 else ""
