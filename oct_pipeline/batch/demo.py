"""`demo`: simulated eyes, written as export files and put through the ordinary pipeline."""

import dataclasses
import datetime
from pathlib import Path

from oct_pipeline.batch.running import RunResult, run
from oct_pipeline.errors import InputError
from oct_pipeline.scan import BM, ILM, SPECTRALIS_AXIAL_UM, Geometry
from oct_pipeline.simulation.exports import vol_file, xml_files
from oct_pipeline.simulation.eyes import SimulatedEye

_CENTER_MM = (4.4, 4.4)
# Name: the eye, its number of B-scans, and whether it is exported as XML rather than .vol.
_EYES = {
    "healthy": (SimulatedEye(seed=1, fovea_mm=(4.55, 4.3)), 49, True),
    "drusen": (SimulatedEye(seed=2, eye="OS", lesions=("drusen",), fovea_mm=(4.3, 4.5)), 49, False),
    "neovascular": (SimulatedEye(seed=3, lesions=("ped", "srf", "shrm"), fovea_mm=(4.4, 4.2)), 49, True),
    "edema": (SimulatedEye(seed=4, eye="OS", lesions=("cysts",), fovea_mm=_CENTER_MM), 25, False),
    "atrophy": (SimulatedEye(seed=5, lesions=("atrophy", "drusen"), fovea_mm=(4.2, 4.4)), 25, False),
    "myopic-line": (SimulatedEye(seed=6, eye="OS", myopic=True, fovea_mm=_CENTER_MM), 1, False),
}


def demo(folder: str | Path = "demo", *, progress: bool = False) -> RunResult:
    """Write six simulated eyes into `folder`/exports, and their results into `folder`/results."""
    exports, results, marker = (Path(folder) / name for name in ("exports", "results", "SIMULATED.txt"))
    if not marker.exists() and (exports.exists() or results.exists()):
        raise InputError(f"{folder} holds exports or results that are not the demo's; choose another folder")
    exports.mkdir(parents=True, exist_ok=True)
    marker.write_text("These eyes were simulated by `oct-pipeline demo`, which may overwrite them.\n", encoding="utf-8")
    for name, (eye, bscans, as_xml) in _EYES.items():
        geometry = Geometry.raster(
            bscans=bscans,
            ascans=512 if bscans > 1 else 768,
            axial_um=SPECTRALIS_AXIAL_UM,
            lateral_um=11.6,
            bscan_um=5940 / max(bscans - 1, 1),
            center_mm=_CENTER_MM,
        )
        scan, rows = eye.scan(geometry)
        scan = dataclasses.replace(
            scan,
            patient=f"simulated-{name}",
            date=datetime.date(2020, 1, eye.seed),
            device_lines={"ILM": rows[ILM], "BM": rows[BM]},
        )
        (exports / name).mkdir(parents=True, exist_ok=True)
        for file, content in (xml_files(scan) if as_xml else {f"{name}.vol": vol_file(scan)}).items():
            (exports / name / file).write_bytes(content)
    return run(exports, out=results, progress=progress)
