"""One scan from end to end."""

import dataclasses
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from oct_pipeline.batch.store import replacing, write_result
from oct_pipeline.biomarkers.measurement import Measurement, measure
from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.errors import InputError
from oct_pipeline.reports.scan_page import scan_page
from oct_pipeline.scan import Scan, Surfaces
from oct_pipeline.segmentation.device_lines import device_surfaces
from oct_pipeline.segmentation.inference import Segmenter
from oct_pipeline.tensors import DeviceName, choose_device

SurfaceSource = Literal["model", "device"]


class Processor:
    """What stays the same for every scan of a batch."""

    def __init__(self, *, model: str | Path, surfaces: SurfaceSource, device: DeviceName, settings: Settings) -> None:
        if surfaces not in ("model", "device"):
            raise InputError(f'surfaces is "{surfaces}"; choose model or device')
        self.settings, self.device = settings, choose_device(device)
        self.segmenter = Segmenter(model, device=device) if surfaces == "model" else None
        used = self.segmenter and self.segmenter.model
        self.segmenter_name = f"{used.network.name}:{used.sha256[:12]}" if used else "device"
        self.provenance = {
            "version": version("oct-pipeline"),
            "model_sha256": used and used.sha256,
            "device": self.device.type,
            "settings": dataclasses.asdict(settings),
        }

    def analyse(self, scan: Scan) -> tuple[Surfaces, Measurement]:
        surfaces = self.segmenter(scan) if self.segmenter else device_surfaces(scan, self.device)
        return surfaces, measure(scan, surfaces, self.settings)

    def save(
        self, out: Path, scan: Scan, surfaces: Surfaces, measurement: Measurement, *, scan_id: str, source: str
    ) -> dict[str, Any]:
        """Write the scan's result file and page, and return its row of the table."""
        geometry, quality = scan.geometry, measurement.quality
        identity = {
            "scan_id": scan_id,
            "source": source,
            "patient": scan.patient,
            "eye": scan.eye,
            "date": scan.date,
            "qc": quality.verdict,
            "qc_reasons": "; ".join(quality.reasons),
            "center": measurement.center,
            "segmenter": self.segmenter_name,
            "reflectivity": self.settings.reflectivity,
        }
        x_mm, y_mm = (measurement.center_mm - geometry.center_mm).round(4) + 0.0
        row = {
            **identity,
            **measurement.features,
            "pattern": "volume" if geometry.bscans > 1 else "line",
            "direction": geometry.direction,
            "bscans": geometry.bscans,
            "axial_um": geometry.axial_um,
            "lateral_um": geometry.lateral_um,
            "bscan_um": geometry.bscan_um,
            "scale_source": geometry.scale_source,
            "device_quality_db": scan.device_quality_db,
            "segmentation_confidence": quality.confidence,
            "center_x_mm": x_mm,
            "center_y_mm": y_mm,
            "fovea_confidence": measurement.fovea.confidence,
        }
        write_result(out / "scans" / f"{scan_id}.h5", scan, surfaces, measurement, identity | self.provenance)
        with replacing(out / "pages" / f"{scan_id}.html") as partial:
            partial.write_text(scan_page(scan, surfaces, measurement, row), encoding="utf-8")
        return row
