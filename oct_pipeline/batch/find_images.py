"""Finding a result's images among the exports, by their content."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from oct_pipeline.batch.sources import find_sources
from oct_pipeline.errors import InputError
from oct_pipeline.outputs import folder_owner
from oct_pipeline.readers.discovery import Source, discover, single_images
from oct_pipeline.readers.manifest import Details
from oct_pipeline.readers.read_source import series_readers
from oct_pipeline.results.assign_ids import path_endings
from oct_pipeline.results.bundle_images import BUNDLE_VERB, images_path, read_images
from oct_pipeline.results.identity import content_ids, content_part
from oct_pipeline.results.inputs import read_inputs
from oct_pipeline.results.layout import INPUTS_FILE
from oct_pipeline.results.pseudonyms import Pseudonyms, is_source_pseudonym
from oct_pipeline.results.scan_file import StoredScan
from oct_pipeline.results.source_index import SourceIndex
from oct_pipeline.scan import DeviceGrid, Localizer, Scan

# Only a stack's pixels are needed: its scale is in the stored result.
_ANY_SCALE = Details.parse(eye="unknown", spacing_um=(1, 1, 1), direction=None)


class StillSearching(Exception):
    """The time allowed has run out. The next call goes on from here."""


def export_places(folder: Path, exports: str | Path | None) -> list[Path]:
    """Where to look for the exports of a results folder."""
    SourceIndex(folder).check_one_method()
    if not exports and folder_owner(folder) == BUNDLE_VERB:
        return [folder]
    inputs = [path for path in ([Path(exports)] if exports else read_inputs(folder)) if path.exists()]
    if not inputs:
        lead = f"{exports} does not exist" if exports else f"{folder / INPUTS_FILE} does not lead to the exports"
        raise InputError(f"{lead}; say where they are with --exports")
    return inputs


class Locator:
    """Finds the images of a table's rows. It tries the likeliest names first, and searches no series twice."""

    def __init__(
        self,
        inputs: list[Path],
        table: pd.DataFrame,
        *,
        manifest: str | Path | None = None,
        pseudonyms: Pseudonyms | None = None,
    ) -> None:
        self._inputs = inputs
        self._wants_single_images = ((table["pattern"] == "line") & (table["scale_source"] == "supplied")).any()
        self._details = find_sources(inputs, manifest)[1] if manifest else {}
        self._pseudonyms = pseudonyms or Pseudonyms()
        self._visits = set(zip(table["eye"], table["date"], strict=True))
        self._wanted = {content_part(scan_id) for scan_id in table["scan_id"]}
        self._found: dict[str, tuple[Source, int]] = {}
        self._searched: dict[Source, int] = {}
        self._exhausted: set[Source] = set()
        self._readers = lru_cache(1)(self._list_series)

    def scan(self, row: Mapping[str, Any], stored: StoredScan, *, patience_s: float = float("inf")) -> Scan:
        """The images of a row of the table, with the result's patient, eye, date and geometry."""
        if bundled := [path for place in self._inputs if (path := images_path(place, row["scan_id"])).is_file()]:
            details, scan = Details(), read_images(bundled[0], stored)
        else:
            source, scan = self._search(content_part(row["scan_id"]), row["source"], time.monotonic() + patience_s)
            details = self._details.get(source, Details())
        grid_mm = stored.device_center_mm
        return dataclasses.replace(
            scan,
            geometry=stored.geometry,
            localizer=_localizer(scan, stored),
            patient=row["patient"] or details.patient or "",
            eye=row["eye"],
            date=row["date"],
            device_grid=None if grid_mm is None else DeviceGrid(grid_mm, stored.device_thickness_um),
            axial_length_mm=row["axial_length_mm"],
            warnings=_warnings(scan, stored),
        )

    def _search(self, content: str, name: str, deadline: float) -> tuple[Source, Scan]:
        if content in self._found:
            source, series = self._found[content]
            if (scan := self._read(source, series)) and content in self._identify(scan, source, series):
                return source, scan
        for source in self._candidates(name):
            while source not in self._exhausted:
                series = self._searched.get(source, 0)
                self._searched[source] = series + 1
                if (scan := self._read(source, series)) and content in self._identify(scan, source, series):
                    return source, scan
                if time.monotonic() > deadline:
                    raise StillSearching(f"{len(self._exhausted)} of {len(self._sources)} exports searched")
        raise InputError("its export has moved or changed; see --exports")

    def _identify(self, scan: Scan, source: Source, series: int) -> set[str]:
        """Which wanted content ids the scan has. Their place is remembered for later searches."""
        contents = self._wanted.intersection(content_ids(scan, self._visits))
        self._found |= dict.fromkeys(contents, (source, series))
        return contents

    def _candidates(self, name: str) -> Iterator[Source]:
        if not self._details:
            yield from self._at_its_old_place(name)
        for ending in path_endings(name):
            yield from self._by_ending.get(ending, ())
        yield from self._sources

    def _at_its_old_place(self, name: str) -> Iterator[Source]:
        """Saves listing a whole archive. DICOM is left to the listing, which pairs it with its localizer."""
        for root in self._inputs:
            with contextlib.suppress(InputError, OSError):
                if (path := root.joinpath(*name.split("/")[1:])).is_file():
                    found = [dataclasses.replace(source, name=name) for source in discover([path])]
                    yield from (source for source in found if source.kind in ("vol", "xml", "e2e"))

    @cached_property
    def _sources(self) -> list[Source]:
        sources = find_sources(self._inputs, None)[0]
        if not self._wants_single_images:
            return sources
        # The run may have taken each image of a folder as a line scan.
        stacks = [source for source in sources if source.kind == "stack" and source.images != (source.path,)]
        return [*sources, *(image for stack in stacks for image in single_images(stack))]

    @cached_property
    def _by_ending(self) -> dict[str, list[Source]]:
        index: dict[str, list[Source]] = {}
        for source in self._sources:
            for ending in path_endings(self._pseudonyms.source(source.name)):
                index.setdefault(ending, []).append(source)
        return index

    def _list_series(self, source: Source) -> list[Callable[[], Scan]]:
        return series_readers(source, self._details.get(source, Details()), for_stacks=_ANY_SCALE)

    def _read(self, source: Source, series: int) -> Scan | None:
        """None for whatever cannot be read, which the run has listed already."""
        readers = []
        try:
            readers = self._readers(source)
            return readers[series]()
        except Exception:
            return None
        finally:
            if self._searched[source] >= len(readers):
                self._exhausted.add(source)


def _warnings(scan: Scan, stored: StoredScan) -> tuple[str, ...]:
    """Those that the run found, since they depend on its options. 0.3.0 stored them only among its QC reasons."""
    provenance = stored.provenance
    return tuple(provenance.get("warnings", [text for text in scan.warnings if text in provenance["qc_reasons"]]))


def _localizer(scan: Scan, stored: StoredScan) -> Localizer | None:
    """On the stored scale, which an axial length may have changed. Its vessels identify a person."""
    if scan.localizer is None or is_source_pseudonym(stored.provenance["source"]):
        return None
    return scan.localizer.scaled(stored.geometry.lateral_um / scan.geometry.lateral_um)
