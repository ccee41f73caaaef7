"""One scan's row of the feature table."""

import dataclasses
import math
from typing import Any

from oct_pipeline.biomarkers.measurement import Measurement
from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.endpoint_columns import DEVICE_COLUMNS
from oct_pipeline.results.feature_table import UNREVIEWED
from oct_pipeline.results.versions import settings_text
from oct_pipeline.scan import Scan

# The demo's exports are ordinary files, known by how their patient ids begin. Their `device` is `simulated`.
SIMULATED_PATIENT, SIMULATED_DEVICE = "simulated-", "simulated"


def scan_row(
    scan: Scan, measurement: Measurement, settings: Settings, *, scan_id: str, source: str, segmenter: str
) -> dict[str, Any]:
    """The row of a scan that nobody has reviewed, without `method`, `age` and `image_id`."""
    x_mm, y_mm = (measurement.center_mm - scan.geometry.center_mm).round(4) + 0.0
    return {
        "scan_id": scan_id,
        "source": source,
        "patient": scan.patient,
        "eye": scan.eye,
        "date": scan.date,
        "qc": measurement.quality.verdict,
        "qc_reasons": "; ".join(measurement.quality.reasons),
        **measurement.features,
        **{name: measurement.features.get(name, math.nan) for name in DEVICE_COLUMNS},
        "missing_reasons": measurement.missing_reasons,
        **describe(scan),
        "segmentation_confidence": measurement.quality.confidence,
        "center": measurement.center,
        "center_x_mm": x_mm,
        "center_y_mm": y_mm,
        "fovea_confidence": measurement.fovea.confidence,
        "segmenter": segmenter,
        "reflectivity": measurement.reflectivity,
        "settings": settings_text(dataclasses.asdict(settings)),
        **UNREVIEWED,
    }


def describe(scan: Scan) -> dict[str, object]:
    """The columns that a scan's headers fill."""
    geometry = scan.geometry
    return {
        "pattern": geometry.pattern,
        "direction": geometry.direction,
        "bscans": geometry.bscans,
        "axial_um": geometry.axial_um,
        "lateral_um": geometry.lateral_um,
        "bscan_um": geometry.bscan_um,
        "scale_source": geometry.scale_source,
        "device": SIMULATED_DEVICE if scan.patient.startswith(SIMULATED_PATIENT) else scan.device,
        "device_quality_db": scan.device_quality_db,
        "axial_length_mm": scan.axial_length_mm,
    }
