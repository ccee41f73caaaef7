"""Labelled B-scans from whatever the user brings: a labelled folder, a results folder, or exports with device lines."""

from pathlib import Path

from oct_pipeline.batch.sources import is_output, load
from oct_pipeline.errors import InputError
from oct_pipeline.readers.discovery import discover
from oct_pipeline.readers.manifest import Details
from oct_pipeline.readers.manifest_matching import match_manifest
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.identity import content_id
from oct_pipeline.results.layout import TABLE_FILE
from oct_pipeline.segmentation.device_lines import device_anatomy, device_rows
from oct_pipeline.training.label_folder import INDEX_FILE, read_labelled
from oct_pipeline.training.labels import LabelledScan, labelled_bscans
from oct_pipeline.training.result_labels import labels_from_results


def read_dataset(
    data: Path,
    *,
    manifest: str | Path | None = None,
    exports: str | Path | None = None,
    reviewed_only: bool = False,
) -> tuple[list[LabelledScan], list[Failure]]:
    """The B-scans that have labels, and the exports that gave none.

    `manifest` supplies patients for exports; `exports` is where the exports of a results folder are now. With
    `reviewed_only`, a results folder gives only the scans that a reader accepted.
    """
    is_results = (data / TABLE_FILE).is_file() and not (data / INDEX_FILE).is_file()
    if exports and not is_results:
        raise InputError(f"--exports goes with a results folder, and {data} is not one")
    if is_results:
        scans, failures = labels_from_results(data, exports, manifest, reviewed_only=reviewed_only)
    elif (data / INDEX_FILE).is_file():
        if manifest:
            raise InputError(f"--manifest is for exports; {data / INDEX_FILE} names its own patients")
        scans, failures = read_labelled(data), []
    else:
        scans, failures = _from_exports(data, manifest)
    scans = [scan for scan in scans if scan.labelled_names]
    if not scans:
        cause = f" ({failures[0].source}: {failures[0].reason})" if failures else ""
        raise InputError(f"found no labelled B-scan in {data}{cause}")
    return scans, failures


def _from_exports(data: Path, manifest: str | Path | None) -> tuple[list[LabelledScan], list[Failure]]:
    found = discover([data], skip_folder=lambda folder: folder != data.absolute() and is_output(folder))
    sources = [source for source in found if source.kind != "stack"]
    if not sources:
        raise InputError(
            f"{data} has no {INDEX_FILE} (columns: image, patient, axial_um, lateral_um), "
            "and holds neither the results of `run` nor exports"
        )
    sources, details, problems = match_manifest(Path(manifest), sources) if manifest else (sources, {}, [])
    failures = [Failure(*problem) for problem in problems]
    volumes: dict[str, list[LabelledScan]] = {}
    for item in load(sources, details, Details()):
        if isinstance(item, Failure):
            failures.append(item)
        elif not item.scan.device_lines:
            failures.append(Failure(item.source.name, f"{item.where}holds no lines from the device"))
        else:
            name = item.source.name + (f", series {item.series + 1}" if item.where else "")
            scan_id = content_id(item.scan)
            anatomy = device_anatomy(item.scan)
            rows = device_rows(item.scan, anatomy=anatomy).numpy()
            volumes.setdefault(scan_id, labelled_bscans(name, scan_id, item.scan, rows, anatomy))
    return [scan for volume in volumes.values() for scan in volume], failures
