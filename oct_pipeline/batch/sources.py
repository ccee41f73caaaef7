"""Reading a batch's sources, so that whatever goes wrong with one series is listed and the rest go on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from oct_pipeline.errors import InputError
from oct_pipeline.readers.discovery import Source, discover
from oct_pipeline.readers.manifest import Details, read_manifest
from oct_pipeline.readers.read_source import series_readers
from oct_pipeline.results.failures import Failure
from oct_pipeline.scan import Scan


@dataclass(frozen=True)
class Loaded:
    source: Source
    scan: Scan
    series: int
    where: str
    """Which series of its file this is, as a prefix for messages; empty if it is the only one."""


def find_sources(
    inputs: Sequence[str | Path], manifest: str | Path | None
) -> tuple[list[Source], dict[Source, Details], list[Failure]]:
    """The sources, what the manifest says of them, and its lines that name nothing."""
    sources = discover(inputs)
    if not sources:
        raise InputError("found no .vol, E2E or DICOM file, HEYEX XML export or B-scan image in the input")
    return sources, *(match_manifest(Path(manifest), sources) if manifest else ({}, []))


def match_manifest(manifest: Path, sources: Sequence[Source]) -> tuple[dict[Source, Details], list[Failure]]:
    """Each source's details, and a failure for each line that names nothing that exists.

    A line names a source as `features.csv` does, or by its path from the manifest's folder. An export file may be
    named by the folder that it lies in.
    """
    entries = read_manifest(manifest)
    by_path = {(manifest.parent / name).resolve(): name for name in entries}
    matched: dict[Source, str] = {}
    meant: dict[str, Path] = {}
    for source in sources:
        places = [(source.name, source.path.resolve())]
        if source.kind != "stack":
            places.append((source.name.rpartition("/")[0], source.path.parent.resolve()))
        for label, path in places:
            if (name := by_path.get(path, label)) in entries:
                if meant.setdefault(name, path) != path:
                    raise InputError(f"several inputs are called {name}; give their full paths in {manifest}")
                matched[source] = name
                break
    unused = entries.keys() - set(matched.values())
    failures = [
        Failure(name, "listed in the manifest, but no input has this name")
        for name in entries
        if name in unused and not (manifest.parent / name).exists()
    ]
    return {source: entries[name] for source, name in matched.items()}, failures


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
