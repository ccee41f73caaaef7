"""Writing and reading one scan's stored result, `scans/<scan_id>.h5`. docs/outputs.md describes the format."""

from __future__ import annotations

import datetime
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from oct_pipeline.anatomy import SEVEN_SURFACES, SURFACES, Anatomy
from oct_pipeline.results.provenance import anatomy_in, open_scan_file
from oct_pipeline.results.pseudonyms import is_source_pseudonym
from oct_pipeline.results.versions import SCAN_FILE_FORMAT
from oct_pipeline.scan import Geometry, Localizer, Scan, Surfaces

if TYPE_CHECKING:
    import torch

    from oct_pipeline.biomarkers.measurement import Measurement

# Every reader of HDF5 knows gzip. Its lowest level is the quickest, and loses little on these arrays.
_COMPRESSED: dict[str, Any] = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
# Compressing measurements is slow and saves only a third, so it is kept for volumes of more A-scans than this.
_MOST_ASCANS_UNCOMPRESSED = 26_000


@dataclass(frozen=True, eq=False)
class StoredScan:
    """One scan's stored result, as `read_result` gives it. It holds no B-scans.

    Args:
        surfaces: float32 (7, bscan, ascan): 0-based rows with pixel centres at whole numbers, NaN where unmeasurable.
        confidence: of the same shape, from 0 to 1; NaN for the device's lines.
        maps: each en-face map (bscan, ascan), in microns or grey levels.
        geometry: where each A-scan lies.
        center_mm: the centre of the ETDRS grid, (x, y) in the geometry's millimetres.
        device_lines: the export's own lines (bscan, ascan), under HEYEX's names.
        device_thickness_um: HEYEX's retinal thickness by subfield, if the export has it.
        provenance: the scan's identity and QC, and the settings, model and versions behind the result.
        device_center_mm: the centre of HEYEX's grid, if the export has one.
        extra_surfaces: rows (bscan, ascan) of each surface beyond the seven, by name.
        extra_confidence: their confidence, likewise.
        lesions: a boolean mask (bscan, row, ascan) of each lesion class that was sought.
        landmarks: how likely each A-scan (bscan, ascan) is to lie in each landmark, from 0 to 1.
        anatomy: the names, words and colours of these surfaces, lesions and landmarks.
        localizer: the fundus picture, if the export has one and the folder is not pseudonymised.
        endpoint_maps: the map (bscan, ascan) of each endpoint, as in `Measurement`.

    >>> import oct_pipeline as op
    >>> geometry = op.Geometry.raster(bscans=1, ascans=256, axial_um=3.87, lateral_um=11.5, bscan_um=0)
    >>> _ = Path("line.vol").write_bytes(op.vol_file(op.SimulatedEye(seed=1).scan(geometry)[0]))
    >>> scan_id = op.run("line.vol", out="stored").features["scan_id"][0]
    >>> stored = op.read_result(f"stored/scans/{scan_id}.h5")
    >>> tuple(stored.segmentation().rows_of("bm").shape)
    (1, 256)
    """

    surfaces: np.ndarray
    confidence: np.ndarray
    maps: dict[str, np.ndarray]
    geometry: Geometry
    center_mm: np.ndarray
    device_lines: dict[str, np.ndarray]
    device_thickness_um: dict[str, float]
    provenance: dict[str, Any]
    device_center_mm: np.ndarray | None = None
    extra_surfaces: dict[str, np.ndarray] = field(default_factory=dict)
    extra_confidence: dict[str, np.ndarray] = field(default_factory=dict)
    lesions: dict[str, np.ndarray] = field(default_factory=dict)
    landmarks: dict[str, np.ndarray] = field(default_factory=dict)
    anatomy: Anatomy = SEVEN_SURFACES
    localizer: Localizer | None = None
    endpoint_maps: dict[str, np.ndarray] = field(default_factory=dict)

    def segmentation(self, device: torch.device | str = "cpu") -> Surfaces:
        """All surfaces, lesions and landmarks, as a segmenter gives them. On the CPU they share this one's memory."""
        import torch

        def tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
            return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}

        return Surfaces(
            torch.from_numpy(self.surfaces).to(device),
            torch.from_numpy(self.confidence).to(device),
            extra_rows=tensors(self.extra_surfaces),
            extra_confidence=tensors(self.extra_confidence),
            lesions=tensors(self.lesions),
            landmarks=tensors(self.landmarks),
            anatomy=self.anatomy,
        )

    def _repr_html_(self) -> str:
        from oct_pipeline.reports import notebook

        title = ", ".join(str(self.provenance[key]) for key in ("source", "eye", "qc"))
        return notebook.thickness_maps(self.maps, title)


def result_bytes(scan: Scan, surfaces: Surfaces, measurement: Measurement, provenance: Mapping[str, Any]) -> bytes:
    """The content of a result file."""
    content = io.BytesIO()
    is_large = scan.geometry.bscans * scan.geometry.ascans > _MOST_ASCANS_UNCOMPRESSED
    storage = _COMPRESSED if is_large else {}
    with h5py.File(content, "w") as file:
        file.attrs["format_version"] = SCAN_FILE_FORMAT
        file.attrs["provenance"] = json.dumps(provenance, default=datetime.date.isoformat)
        file.attrs["anatomy"] = json.dumps(surfaces.anatomy.to_dict())
        file.create_dataset("surfaces", data=surfaces.rows.cpu().numpy(), **storage).attrs["names"] = SURFACES
        file.create_dataset("confidence", data=surfaces.confidence.cpu().numpy(), **storage)
        groups = {
            "extra_surfaces": surfaces.extra_rows,
            "extra_confidence": surfaces.extra_confidence,
            "landmarks": surfaces.landmarks,
            "maps": measurement.maps,
            "endpoint_maps": measurement.endpoint_maps,
        }
        for group_name, tensors in groups.items():
            group = file.create_group(group_name, track_order=True)
            for name, values in tensors.items():
                group.create_dataset(name, data=values.float().cpu().numpy(), **storage)
        lesions = file.create_group("lesions", track_order=True)
        for name, mask in surfaces.lesions.items():
            _write_mask(lesions, name, mask.bool().cpu().numpy())
        _write_geometry(file.create_group("geometry"), scan, measurement.center_mm)
        _write_device(file.create_group("device"), scan, storage)
        # The vessels on a localizer identify a person.
        if scan.localizer and not is_source_pseudonym(provenance.get("source", "")):
            file.create_dataset("localizer", data=scan.localizer.grey).attrs["pixel_mm"] = scan.localizer.pixel_mm
    return content.getvalue()


def _write_mask(group: h5py.Group, name: str, mask: np.ndarray) -> None:
    """A B-scan without the lesion is not written at all, and reads as zeros."""
    chunks = (1, *mask.shape[1:])
    dataset = group.create_dataset(name, mask.shape, np.uint8, chunks=chunks, compression="gzip", compression_opts=1)
    for index, bscan in enumerate(mask):
        if bscan.any():
            dataset[index] = bscan.view(np.uint8)


def _write_geometry(group: h5py.Group, scan: Scan, center_mm: np.ndarray) -> None:
    geometry = scan.geometry
    group.update(starts_mm=geometry.starts_mm, ends_mm=geometry.ends_mm, center_mm=center_mm)
    group.attrs.update(
        rows=scan.grey.shape[1],
        axial_um=geometry.axial_um,
        lateral_um=geometry.lateral_um,
        bscan_um=geometry.bscan_um,
        scale_source=geometry.scale_source,
        direction=geometry.direction,
    )


def _write_device(group: h5py.Group, scan: Scan, storage: Mapping[str, Any]) -> None:
    lines = group.create_group("lines")
    for name, rows in scan.device_lines.items():
        lines.create_dataset(name, data=rows, **storage)
    grid = group.create_group("grid")
    if scan.device_grid:
        grid["center_mm"] = scan.device_grid.center_mm
        grid.attrs.update(scan.device_grid.thickness_um)


def with_scan_id(result: bytes, scan_id: str) -> bytes:
    """The content of a result file, under another id."""
    content = io.BytesIO(result)
    with h5py.File(content, "r+") as file:
        file.attrs["provenance"] = json.dumps(json.loads(file.attrs["provenance"]) | {"scan_id": scan_id})
    return content.getvalue()


def read_result(path: str | Path) -> StoredScan:
    """Open one scan's stored result, whichever release wrote it.

    Args:
        path: a file in a results folder's `scans/` (the model's output) or `reviewed/` (with a reader's corrections).

    >>> import oct_pipeline as op
    >>> geometry = op.Geometry.raster(bscans=1, ascans=256, axial_um=3.87, lateral_um=11.5, bscan_um=0)
    >>> _ = Path("line.vol").write_bytes(op.vol_file(op.SimulatedEye(seed=1).scan(geometry)[0]))
    >>> scan_id = op.run("line.vol", out="stored").features["scan_id"][0]
    >>> read_result(f"stored/scans/{scan_id}.h5").surfaces.shape
    (7, 1, 256)
    """
    with open_scan_file(Path(path), whole=True) as file:
        geometry, grid = file["geometry"], file["device/grid"]
        return StoredScan(
            surfaces=file["surfaces"][()],
            confidence=file["confidence"][()],
            maps=_arrays(file, "maps"),
            geometry=Geometry(
                geometry["starts_mm"][()],
                geometry["ends_mm"][()],
                file["surfaces"].shape[2],
                float(geometry.attrs["axial_um"]),
                geometry.attrs["scale_source"],
            ),
            center_mm=geometry["center_mm"][()],
            device_lines=_arrays(file, "device/lines"),
            device_thickness_um={name: float(um) for name, um in grid.attrs.items()},
            provenance=json.loads(file.attrs["provenance"]),
            device_center_mm=grid["center_mm"][()] if "center_mm" in grid else None,
            extra_surfaces=_arrays(file, "extra_surfaces"),
            extra_confidence=_arrays(file, "extra_confidence"),
            lesions={name: mask.view(bool) for name, mask in _arrays(file, "lesions").items()},
            landmarks=_arrays(file, "landmarks"),
            endpoint_maps=_arrays(file, "endpoint_maps"),
            anatomy=anatomy_in(file),
            localizer=_localizer(file["localizer"]) if "localizer" in file else None,
        )


def _arrays(file: h5py.File, group: str) -> dict[str, np.ndarray]:
    return {name: dataset[()] for name, dataset in file.get(group, {}).items()}


def _localizer(dataset: h5py.Dataset) -> Localizer:
    width_mm, height_mm = dataset.attrs["pixel_mm"].tolist()
    return Localizer(dataset[()], (width_mm, height_mm))
