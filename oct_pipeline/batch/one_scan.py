"""One scan from end to end. This is all that a worker does, and it writes nothing."""

import contextlib
import dataclasses
import hashlib
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd
import torch

from oct_pipeline.batch.outside_segmentation import with_outside_segmentation
from oct_pipeline.batch.sources import series_prefix
from oct_pipeline.biomarkers.measurement import measure
from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.errors import InputError
from oct_pipeline.readers.discovery import Source
from oct_pipeline.readers.manifest import Details
from oct_pipeline.readers.read_source import series_readers
from oct_pipeline.reports.scan_page import central_picture, scan_page
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.identity import content_id, copy_id, image_id
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.pseudonyms import Pseudonyms
from oct_pipeline.results.row import scan_row
from oct_pipeline.results.scan_file import read_result, result_bytes
from oct_pipeline.results.versions import MEASUREMENT_VERSION, method_text
from oct_pipeline.scan import Scan, Surfaces
from oct_pipeline.segmentation.device_lines import device_surfaces
from oct_pipeline.segmentation.inference import METHOD_VERSION, Segmenter
from oct_pipeline.tensors import DeviceName, choose_device

SurfaceSource = Literal["model", "device"]
_MOST_COPIES_SEARCHED = 8
_IN_PROVENANCE = (
    "scan_id",
    "source",
    "patient",
    "eye",
    "date",
    "qc",
    "qc_reasons",
    "center",
    "segmenter",
    "reflectivity",
)
# Threads of one process take turns at each, so that one reads while another computes.
_READING = threading.Lock()
_COMPUTING = threading.Lock()


class Versions(NamedTuple):
    """Of the package, and of its methods. Only another `segmentation` makes a run segment a scan again."""

    package: str
    segmentation: int
    measurement: int


@dataclass(frozen=True)
class Job:
    """What stays the same for every scan of a run. Without a `model`, the device's lines are used.

    `segmentations` is a folder of files made elsewhere, which replace what they hold of the model's or device's work.
    """

    model: str | Path | None
    model_sha256: str | None
    versions: Versions
    settings: Settings
    pseudonyms: Pseudonyms
    device: DeviceName
    out: Path
    segmentations: Path | None = None

    @cached_property
    def method(self) -> str:
        """A hash of everything but the export that decides a scan's values. One table holds rows of one method."""
        parts = [self.model_sha256, self.versions.segmentation, self.versions.measurement]
        if self.segmentations:
            parts.append("files")
        # 200 and 200.0 are one setting.
        settings = json.loads(json.dumps(vars(self.settings)), parse_int=float)
        return hashlib.sha256(json.dumps([*parts, settings], sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class SeriesToRead:
    """The series number `index` of a source. `stamp` changes whenever the source's files do."""

    source: Source
    details: Details
    for_stacks: Details
    stamp: str
    index: int = 0


@dataclass(frozen=True, eq=False)
class Processed:
    """A scan's row, and the content of its result file, page and picture. Its id is its content id so far."""

    row: dict[str, Any]
    result: bytes
    page: str
    picture: bytes
    segmented: bool


def current_versions() -> Versions:
    return Versions(version("oct-pipeline"), METHOD_VERSION, MEASUREMENT_VERSION)


def process(job: Job, series: SeriesToRead) -> tuple[Processed | Failure, int]:
    """The outcome of one series, and how many its source has. Raises only if no scan could be processed here."""
    with _READING:
        segmenter = _segmenter(job.model, job.model_sha256, job.versions, job.device)
    count = 1
    try:
        with _READING:
            count = len(_readers(dataclasses.replace(series, index=0)))
            scan = read_scan(job, series)
        with _COMPUTING:
            return _analyse(job, segmenter, scan, job.pseudonyms.source(series.source.name)), count
    except Exception as error:
        return Failure.of(series.source.name, error, where=series_prefix(series.index, count)), count


def read_scan(job: Job, series: SeriesToRead) -> Scan:
    """Under pseudonyms, the scan loses its patient's id, and its localizer, whose vessels identify a person."""
    scan = _readers(dataclasses.replace(series, index=0))[series.index]()
    if job.pseudonyms.key:
        return dataclasses.replace(scan, patient=job.pseudonyms.patient(scan.patient), localizer=None)
    return scan


@lru_cache(1)
def _segmenter(
    model: str | Path | None, sha256: str | None, versions: Versions, device: DeviceName
) -> Segmenter | None:
    segmenter = Segmenter(model, device=device) if model else None
    if versions != current_versions() or (segmenter and segmenter.model.sha256 != sha256):
        raise InputError("a worker has another version of oct-pipeline or of the model; install the same everywhere")
    return segmenter


@lru_cache(1)
def _readers(series: SeriesToRead) -> list[Callable[[], Scan]]:
    return series_readers(series.source, series.details, for_stacks=series.for_stacks)


def _analyse(job: Job, segmenter: Segmenter | None, scan: Scan, source: str) -> Processed:
    scan_id = content_id(scan)
    device = choose_device(job.device)
    key = _segmentation_key(job, scan, scan_id)
    if segmenter:
        stored = _stored_surfaces(job.out, scan_id, key, device)
        surfaces = stored or segmenter(scan)
        segmented = stored is None
        name = f"{segmenter.model.network.name}:{segmenter.model.sha256[:12]}"
    else:
        surfaces = device_surfaces(scan, device)
        segmented = False
        name = "device"
    if job.segmentations:
        surfaces = with_outside_segmentation(surfaces, scan, scan_id, job.segmentations)
        name = f"files+{name}"
        # No later run may take these surfaces for the model's.
        key = ""
    measurement = measure(scan, surfaces, job.settings)

    row = scan_row(scan, measurement, job.settings, scan_id=scan_id, source=source, segmenter=name)
    provenance = {column: row[column] for column in _IN_PROVENANCE} | {
        "version": job.versions.package,
        "method_versions": {"segmentation": job.versions.segmentation, "measurement": job.versions.measurement},
        "model_sha256": job.model_sha256,
        "segmentation_key": key,
        "computed_on": device.type,
        "settings": dataclasses.asdict(job.settings),
        "warnings": scan.warnings,
    }
    row |= {"method": method_text(provenance), "age": scan.age_years, "image_id": image_id(scan)}
    # With this a lost table can be made again. JSON has no NaN.
    provenance["row"] = {name: value for name, value in row.items() if name != "scan_id" and not pd.isna(value)}
    return Processed(
        row=row,
        result=result_bytes(scan, surfaces, measurement, provenance),
        page=scan_page(scan, surfaces, measurement, row),
        picture=central_picture(scan, measurement),
        segmented=segmented,
    )


def _segmentation_key(job: Job, scan: Scan, scan_id: str) -> str:
    """A hash of everything that the surfaces depend on."""
    geometry = scan.geometry
    digest = hashlib.sha256(f"{scan_id} {geometry.axial_um} {job.model_sha256} {job.versions.segmentation}".encode())
    for values in (geometry.starts_mm, geometry.ends_mm, scan.valid.any(axis=1)):
        digest.update(values.tobytes())
    return digest.hexdigest()


def _stored_surfaces(out: Path, scan_id: str, key: str, device: torch.device) -> Surfaces | None:
    """The surfaces of an earlier run, from the scan's result or that of a copy."""
    for copy in range(1, _MOST_COPIES_SEARCHED + 1):
        with contextlib.suppress(InputError):
            stored = read_result(scan_files(out, copy_id(scan_id, copy)).result)
            if stored.provenance.get("segmentation_key") == key:
                return stored.segmentation(device)
    return None
