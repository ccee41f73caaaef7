"""`demo`: a simulated clinic, written as exports and a spreadsheet and put through the ordinary verbs."""

import dataclasses
import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import track

from oct_pipeline.anatomy import BM, ILM
from oct_pipeline.batch.run import RunResult, run
from oct_pipeline.cohort.build import cohort
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_file
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM, Geometry, Scan
from oct_pipeline.simulation.clinic import fluid_um, visit_log
from oct_pipeline.simulation.exports import vol_file, xml_files
from oct_pipeline.simulation.eyes import SimulatedEye
from oct_pipeline.studies.study import StudyResult, study

_CENTER_MM = (4.4, 4.4)
# Name: the eye, its number of B-scans, and whether it is exported as XML rather than .vol.
_SHOWCASE = {
    "healthy": (SimulatedEye(seed=1, fovea_mm=(4.55, 4.3)), 49, True),
    "drusen": (SimulatedEye(seed=2, eye="OS", lesions=("drusen",), fovea_mm=(4.3, 4.5)), 25, False),
    "neovascular": (SimulatedEye(seed=3, lesions=("ped", "srf", "shrm"), fovea_mm=(4.4, 4.2)), 49, True),
    "edema": (SimulatedEye(seed=4, eye="OS", lesions=("cysts",), fovea_mm=_CENTER_MM), 25, False),
    "atrophy": (SimulatedEye(seed=5, lesions=("atrophy", "drusen"), fovea_mm=(4.2, 4.4)), 25, False),
    "myopic-line": (SimulatedEye(seed=6, eye="OS", myopic=True, fovea_mm=_CENTER_MM), 1, False),
}
_TREATED = 36
_LESIONS = (("drusen",), ("srf",), ("ped",), ("ped", "srf"))
_OUTPUTS = ("exports", "results", "visits.csv", "cohort.csv", "forecast")


@dataclass(frozen=True, eq=False, kw_only=True)
class DemoResult(RunResult):
    forecast: StudyResult


def demo(folder: str | Path = "demo", *, progress: bool = False) -> DemoResult:
    """Write simulated `exports` and `visits.csv` into `folder`, then their `results`, `cohort.csv` and `forecast`."""
    exports, results, visits, joined, forecast = outputs = [Path(folder) / name for name in _OUTPUTS]
    marker = Path(folder) / "SIMULATED.txt"
    if not marker.exists() and any(path.exists() for path in outputs):
        raise InputError(f"{folder} holds exports or results that are not the demo's; choose another folder")
    write_file(marker, "These eyes were simulated by `oct-pipeline demo`, which may overwrite them.\n")
    total = len(_SHOWCASE) + _TREATED
    eyes = track(_write_exports(exports), "Simulating", total, console=Console(stderr=True), disable=not progress)
    write_file(visits, visit_log((eye for eye in eyes if eye[0].patient.split("-")[1].isdigit()), seed=0))
    scans = run(exports, out=results, progress=progress)
    cohort(visits, scans=results, out=joined)
    settings = {"preset": "injection-forecast", "repeats": 2, "inner_folds": 3}
    return DemoResult(**vars(scans), forecast=study(settings, table=joined, out=forecast, progress=progress))


def _write_exports(exports: Path) -> Iterator[tuple[Scan, float]]:
    """Each eye's scan, and its true fluid. The treated eyes get small rasters, to keep the demo short."""
    eyes = {name: (*each, 5940, 512 if each[1] > 1 else 768) for name, each in _SHOWCASE.items()}
    for k in range(1, _TREATED + 1):
        eye = SimulatedEye(seed=100 + k, eye="OS" if k % 3 else "OD", lesions=_LESIONS[k % 4], fovea_mm=_CENTER_MM)
        eyes[f"{k:03d}"] = (eye, 9, False, 3200, 320)
    for name, (eye, bscans, as_xml, height_um, ascans) in eyes.items():
        geometry = Geometry.raster(
            bscans=bscans,
            ascans=ascans,
            axial_um=SPECTRALIS_AXIAL_UM,
            lateral_um=11.6,
            bscan_um=height_um / max(bscans - 1, 1),
            center_mm=_CENTER_MM,
        )
        scan, rows = eye.scan(geometry)
        scan = dataclasses.replace(
            scan,
            patient=f"simulated-{name}",
            date=datetime.date(2020, 1, 1) + datetime.timedelta(eye.seed - 1),
            device_lines={"ILM": rows[ILM], "BM": rows[BM]},
        )
        for file, content in (xml_files(scan) if as_xml else {f"{name}.vol": vol_file(scan)}).items():
            place = exports / (name if name in _SHOWCASE else "treated") / file
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(content)
        yield scan, fluid_um(scan, rows)
