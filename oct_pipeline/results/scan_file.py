"""Stored results: `scans/<scan_id>.h5`, and where their exports are. docs/outputs.md describes the layout."""

import contextlib
import datetime
import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from oct_pipeline.anatomy import SURFACES
from oct_pipeline.biomarkers.measurement import Measurement
from oct_pipeline.errors import InputError
from oct_pipeline.reports import notebook
from oct_pipeline.scan import Geometry, Scan, Surfaces

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class StoredScan:
    """`surfaces` and `confidence` are (surface, bscan, ascan); each map is (bscan, ascan)."""

    surfaces: np.ndarray
    confidence: np.ndarray
    maps: dict[str, np.ndarray]
    geometry: Geometry
    center_mm: np.ndarray
    device_lines: dict[str, np.ndarray]
    device_thickness_um: dict[str, float]
    provenance: dict[str, Any]

    def _repr_html_(self) -> str:
        return notebook.thickness_maps(
            self.maps, ", ".join(str(self.provenance[key]) for key in ("source", "eye", "qc"))
        )

    device_center_mm: np.ndarray | None = None


def result_bytes(scan: Scan, surfaces: Surfaces, measurement: Measurement, provenance: Mapping[str, Any]) -> bytes:
    """The content of a result file."""
    geometry, content = scan.geometry, io.BytesIO()
    with h5py.File(content, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["provenance"] = json.dumps(provenance, default=datetime.date.isoformat)
        file["surfaces"] = surfaces.rows.cpu().numpy()
        file["surfaces"].attrs["names"] = SURFACES
        file["confidence"] = surfaces.confidence.cpu().numpy()
        for name, values in measurement.maps.items():
            file[f"maps/{name}"] = values.cpu().numpy()
        file["geometry/starts_mm"], file["geometry/ends_mm"] = geometry.starts_mm, geometry.ends_mm
        file["geometry/center_mm"] = measurement.center_mm
        file["geometry"].attrs.update(
            rows=scan.grey.shape[1],
            axial_um=geometry.axial_um,
            lateral_um=geometry.lateral_um,
            bscan_um=geometry.bscan_um,
            scale_source=geometry.scale_source,
            direction=geometry.direction,
        )
        lines, grid = file.create_group("device/lines"), file.create_group("device/grid")
        lines.update(scan.device_lines)
        if scan.device_grid:
            grid["center_mm"] = scan.device_grid.center_mm
            grid.attrs.update(scan.device_grid.thickness_um)
    return content.getvalue()


def renamed(result: bytes, scan_id: str) -> bytes:
    """The content of a result file, under another id."""
    with h5py.File(content := io.BytesIO(result), "r+") as file:
        file.attrs["provenance"] = json.dumps(json.loads(file.attrs["provenance"]) | {"scan_id": scan_id})
    return content.getvalue()


def read_result(path: str | Path) -> StoredScan:
    """Open a file from a results folder's `scans/` or `reviewed/`."""
    with _opened(Path(path), whole=True) as file:
        place, grid = file["geometry"], file["device/grid"]
        return StoredScan(
            surfaces=file["surfaces"][()],
            confidence=file["confidence"][()],
            maps={name: values[()] for name, values in file["maps"].items()},
            geometry=Geometry(
                place["starts_mm"][()],
                place["ends_mm"][()],
                file["surfaces"].shape[2],
                float(place.attrs["axial_um"]),
                place.attrs["scale_source"],
            ),
            center_mm=place["center_mm"][()],
            device_lines={name: rows[()] for name, rows in file["device/lines"].items()},
            device_thickness_um={name: float(um) for name, um in grid.attrs.items()},
            provenance=json.loads(file.attrs["provenance"]),
            device_center_mm=grid["center_mm"][()] if "center_mm" in grid else None,
        )


def read_provenance(path: Path) -> dict[str, Any]:
    with _opened(path, whole=False) as file:
        return json.loads(file.attrs["provenance"])


@contextlib.contextmanager
def _opened(path: Path, *, whole: bool) -> Iterator[h5py.File]:
    try:
        with io.BytesIO(path.read_bytes()) if whole else path.open("rb") as content, h5py.File(content) as file:
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer oct-pipeline; upgrade to open it")
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is missing, damaged, or not a scan's result") from error
