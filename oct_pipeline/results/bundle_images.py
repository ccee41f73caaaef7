"""A bundle's `images/<scan_id>.h5`: a scan's B-scans and localizer, with nothing that names the patient."""

import io
import json
from pathlib import Path

import h5py

from oct_pipeline.errors import InputError
from oct_pipeline.results.scan_file import StoredScan
from oct_pipeline.scan import Localizer, Scan

IMAGES, FORMAT_VERSION = "images", 1
BUNDLE_VERB = "export --format bundle"
# What measuring needs of a scan, beside its pixels and what the stored result and the table hold.
_FACTS = ("warnings", "device", "device_quality_db", "mm_per_degree", "grey_curve", "lossy")


def images_path(bundle: Path, scan_id: str) -> Path:
    return bundle / IMAGES / f"{scan_id}.h5"


def images_bytes(scan: Scan) -> bytes:
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["facts"] = json.dumps({name: getattr(scan, name) for name in _FACTS}, default=lambda x: x.item())
        for name, values in (("grey", scan.grey), ("valid", scan.valid)):
            file.create_dataset(name, data=values, compression="gzip", compression_opts=1)
        if scan.localizer:
            file.create_dataset("localizer", data=scan.localizer.grey).attrs["pixel_mm"] = scan.localizer.pixel_mm
    return content.getvalue()


def read_images(path: Path, stored: StoredScan) -> Scan:
    """The scan with the result's geometry and device lines. Its eye, patient and date are the table's to give."""
    try:
        with h5py.File(io.BytesIO(path.read_bytes())) as file:
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer oct-pipeline; upgrade to open it")
            facts = json.loads(file.attrs["facts"])
            facts["warnings"] = tuple(facts["warnings"])
            if "localizer" in file:
                facts["localizer"] = Localizer(file["localizer"][()], tuple(file["localizer"].attrs["pixel_mm"]))
            grey, valid = file["grey"][()], file["valid"][()]
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is damaged; copy the bundle again") from error
    return Scan(grey, valid, stored.geometry, "unknown", device_lines=stored.device_lines, **facts)
