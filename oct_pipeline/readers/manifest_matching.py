"""Which lines of a manifest apply to which sources. Every line within the inputs is applied, or listed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from oct_pipeline.errors import InputError
from oct_pipeline.readers.discovery import real_path, single_images
from oct_pipeline.readers.manifest import Details, read_manifest
from oct_pipeline.readers.read_source import scans_or_errors
from oct_pipeline.readers.source import Source, printable
from oct_pipeline.scan import Scan
from oct_pipeline.tables.ids import patient_key


class Matched(NamedTuple):
    sources: list[Source]
    """The sources to read. A folder whose images have lines of their own is split, and a source in doubt left out."""
    details: dict[Source, Details]
    problems: list[tuple[str, str]]
    """The name and the reason for each source left out, and for each line that applies to nothing."""


class _NamesAnotherFileError(Exception):
    """A line has a source's name, but from the manifest's folder it leads to something else."""


class _Lines:
    """A manifest's lines, looked up by a path or by its name from the input down."""

    def __init__(self, manifest: Path) -> None:
        self.manifest = manifest
        self.details = read_manifest(manifest)
        self.paths = {name: real_path(manifest.parent / name) for name in self.details}
        self.used: dict[str, Path] = {}
        self._by_path = {path: name for name, path in self.paths.items()}

    def naming(self, name: str, path: Path) -> str | None:
        path = real_path(path)
        line = self._by_path.get(path, name)
        if line not in self.details:
            return None
        if self.paths[line] != path and self.paths[line].exists():
            raise _NamesAnotherFileError(line)
        if self.used.setdefault(line, path) != path:
            raise InputError(f"several inputs are called {line}; give their full paths in {self.manifest}")
        return line

    def over(self, source: Source) -> list[str]:
        """The lines that name the source or a folder above it, the nearest first."""
        parts = source.name.split("/")
        places = enumerate([source.path, *source.path.parents])
        found = (self.naming("/".join(parts[: max(len(parts) - up, 0)]), path) for up, path in places)
        return [line for line in found if line]

    def within(self, source: Source) -> dict[Path, str]:
        """The lines that name the source's images, or its further DICOM files."""
        if source.kind not in ("stack", "dicom") or source.images == (source.path,):
            return {}
        folder = source.name if source.kind == "stack" else source.name.rpartition("/")[0]
        found = {path: self.naming(f"{folder}/{printable(path.name)}", path) for path in source.images}
        return {path: line for path, line in found.items() if line}


def match_manifest(manifest: Path, sources: Sequence[Source]) -> Matched:
    """Apply a manifest to the sources that discovery found.

    A line names a source as `features.csv` does, or by its path from the manifest's folder. It may name any folder
    above the source instead; where several lines apply, each detail comes from the nearest that gives it.
    """
    lines = _Lines(manifest)
    applied: dict[Source, list[str]] = {}
    problems: dict[Source, str] = {}
    for found in sources:
        try:
            named = {one: (list(lines.within(one).values()), lines.over(one)) for one in _split_by_lines(found, lines)}
        except _NamesAnotherFileError as line:
            problems[found] = (
                f'the manifest\'s line "{line}" has its name, but leads to another file beside the manifest; '
                "give full paths, or keep the manifest with its own exports"
            )
            continue
        for source, (own, above) in named.items():
            applied[source] = own[:1] + above
            if source.kind == "stack" and 0 < len(own) < len(source.images):
                problems[source] = "the manifest names only some of its images; name the folder, or every image"
            elif any(lines.details[line] != lines.details[own[0]] for line in own):
                problems[source] = "the manifest gives the files of this one scan different details"
    details = {
        source: reduce(Details.over, [lines.details[line] for line in names])
        for source, names in applied.items()
        if names
    }
    problems |= _overreaching_lines(applied, lines, details)
    return Matched(
        [source for source in applied if source not in problems],
        details,
        [*((source.name, reason) for source, reason in problems.items()), *_unused_lines(lines, sources)],
    )


def _split_by_lines(source: Source, lines: _Lines) -> list[Source]:
    """A folder's images are line scans if the manifest tells them apart, or names them all with no B-scan spacing."""
    if source.kind != "stack" or len(source.images) < 2:
        return [source]
    given = [lines.details[line] for line in lines.within(source).values()]
    if len(given) == len(source.images) and not given[0].has_bscan_spacing:
        return single_images(source)
    return single_images(source) if any(details != given[0] for details in given) else [source]


def _overreaching_lines(
    applied: Mapping[Source, list[str]], lines: _Lines, details: Mapping[Source, Details]
) -> dict[Source, str]:
    """The sources under a folder's line that gives several patients one id, visits one date, or eyes one length."""
    sharing: dict[tuple[str, str], list[Source]] = defaultdict(list)
    for source, names in applied.items():
        for field in ("patient", "date", "age_years", "axial_length_mm"):
            if line := next((name for name in names if getattr(lines.details[name], field)), None):
                sharing[line, field].append(source)
    problems: dict[Source, str] = {}
    for (line, field), sources in sharing.items():
        if len(sources) > 1 and (several := _several(field, lines.details[line], sources, details)):
            reason = f'the manifest\'s line "{line}" gives one {field} to {several}; give each a line of its own'
            problems |= dict.fromkeys(sources, reason)
    return problems


def _several(field: str, line: Details, sources: Sequence[Source], details: Mapping[Source, Details]) -> str:
    """What the sources hold several of, if that is too many for one value of the field; otherwise empty."""
    exports = [(source, scan) for source in sources for scan in _headers(source)]
    if field == "patient":
        return "several patients" if len({patient_key(scan.patient) for _, scan in exports} - {""}) > 1 else ""
    if field == "axial_length_mm":
        eyes = {details[source].eye if scan.eye == "unknown" else scan.eye for source, scan in exports}
        return "both eyes" if "either" in dict(line.axial_length_mm) and len(eyes) > 1 else ""
    dates = {scan.date for _, scan in exports if scan.date}
    # Without dates of their own, scans of one eye and direction in different folders may be different visits.
    dated = {source for source, scan in exports if scan.date}
    folders = defaultdict(set)
    for source in sources:
        if source not in dated:
            eye = next((scan.eye for owner, scan in exports if owner == source), details[source].eye)
            folders[eye, details[source].direction].add(source.path if source.path.is_dir() else source.path.parent)
    return "several visits" if len(dates) > 1 or any(len(found) > 1 for found in folders.values()) else ""


def _headers(source: Source) -> list[Scan]:
    """Plain images have none."""
    outcomes = () if source.kind == "stack" else scans_or_errors(source, Details(), pixels=False)
    return [scan for scan in outcomes if isinstance(scan, Scan)]


def _unused_lines(lines: _Lines, sources: Sequence[Source]) -> Iterator[tuple[str, str]]:
    """Only a line for something that exists outside the inputs is passed over: a manifest may cover more than a run."""
    roots = {real_path(_input_of(source)) for source in sources}
    for name, path in lines.paths.items():
        if name in lines.used:
            continue
        if not path.exists():
            yield name, "listed in the manifest, but no input has this name"
        elif not roots.isdisjoint([path, *path.parents]):
            yield name, "listed in the manifest, but it is no scan and holds none; name the export or its folder"


def _input_of(source: Source) -> Path:
    depth = len(PurePosixPath(source.name).parts)
    return [source.path, *source.path.parents][depth - 1]
