"""`demo`: a simulated clinic, written as exports and a spreadsheet and put through the ordinary verbs."""

import dataclasses
import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import track

from oct_pipeline.anatomy import BM, ILM
from oct_pipeline.batch.run import RunResult, run
from oct_pipeline.cohort.build import cohort
from oct_pipeline.comparison.compare import Comparison, compare
from oct_pipeline.files import write_file
from oct_pipeline.outputs import claim_output_folder
from oct_pipeline.results.row import SIMULATED_PATIENT
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM, Geometry, Scan
from oct_pipeline.simulation.clinic import fluid_um, visit_log
from oct_pipeline.simulation.exports import vol_file, xml_files
from oct_pipeline.simulation.eyes import SimulatedEye
from oct_pipeline.studies.study import StudyResult, study

_CENTER_MM = (4.4, 4.4)


class _Export(NamedTuple):
    eye: SimulatedEye
    bscans: int
    ascans: int = 512
    height_um: float = 5940
    as_xml: bool = False
    days: int = 0
    """Since the eye's first visit."""


_SHOWCASE = {
    "healthy": _Export(SimulatedEye(seed=1, fovea_mm=(4.55, 4.3)), 49, as_xml=True),
    "drusen": _Export(SimulatedEye(seed=2, eye="OS", lesions=("drusen",), fovea_mm=(4.3, 4.5)), 25),
    "neovascular": _Export(
        SimulatedEye(seed=3, lesions=("ped", "srf", "shrm"), fovea_mm=(4.4, 4.2), localizer=True), 49, as_xml=True
    ),
    "edema": _Export(SimulatedEye(seed=4, eye="OS", lesions=("cysts",), fovea_mm=_CENTER_MM), 25),
    "atrophy": _Export(SimulatedEye(seed=5, lesions=("atrophy", "drusen"), fovea_mm=(4.2, 4.4), localizer=True), 25),
    "myopic-line": _Export(SimulatedEye(seed=6, eye="OS", myopic=True, fovea_mm=_CENTER_MM), 1, ascans=768),
}
# Later visits of two of those eyes: the day, the size of the lesions, the turn of the head, and the fovea's place.
_FOLLOW_UP = {
    "neovascular": ((30, 0.8, 4.0, (4.6, 4.3)), (90, 0.55, -3.0, (4.3, 4.5))),
    "atrophy": ((365, 1.15, -5.0, (4.4, 4.5)), (730, 1.3, 2.0, (4.3, 4.2))),
}
_TREATED = 36
_LESIONS = (("drusen",), ("srf",), ("ped",), ("ped", "srf"))
_OUTPUTS = ("exports", "results", "visits.csv", "cohort.csv", "forecast", "comparison")


@dataclass(frozen=True, eq=False, kw_only=True)
class DemoResult(RunResult):
    """What `demo` gives back: the `RunResult` of its exports, its clinic's `forecast`, and the eyes' `comparison`.

    >>> demo("demo").features["retina_thickness_central_mean"].describe()  # doctest: +SKIP
    """

    forecast: StudyResult
    comparison: Comparison


def demo(folder: str | Path = "demo", *, progress: bool = False) -> DemoResult:
    """Write simulated `exports` and `visits.csv`, then their `results`, `comparison`, `cohort.csv` and `forecast`.

    It takes a minute.

    Args:
        folder: a new or empty folder, or an earlier demo's.
        progress: show progress bars.

    >>> result = demo("demo")  # doctest: +SKIP
    >>> result.forecast.metrics[["model", "mae"]]  # doctest: +SKIP
    """
    folder = Path(folder)
    claim_output_folder(folder, "demo")
    exports, results, visits, joined, forecast, compared = (folder / name for name in _OUTPUTS)
    write_file(
        folder / "SIMULATED.txt", "These eyes were simulated by `oct-pipeline demo`, which may overwrite them.\n"
    )
    total = len(_all_exports())
    eyes = track(_write_exports(exports), "Simulating", total, console=Console(stderr=True), disable=not progress)
    treated = ((scan, fluid) for name, scan, fluid in eyes if name not in _SHOWCASE)
    write_file(visits, visit_log(treated, seed=0))
    scans = run(exports, out=results, progress=progress)
    comparison = compare(results, out=compared, progress=progress)
    cohort(visits, scans=results, out=joined)
    settings = {"preset": "injection-forecast", "predictors": ["@oct270", "@endpoints"], "repeats": 2, "inner_folds": 3}
    studied = study(settings, table=joined, out=forecast, progress=progress)
    return DemoResult(**vars(scans), forecast=studied, comparison=comparison)


def _all_exports() -> list[tuple[str, _Export]]:
    """Every export, with the name of its eye."""
    later = []
    for name, visits in _FOLLOW_UP.items():
        first = _SHOWCASE[name]
        for days, size, turn, fovea_mm in visits:
            eye = dataclasses.replace(first.eye, visit=days, lesion_scale=size, turn_degrees=turn, fovea_mm=fovea_mm)
            later.append((name, first._replace(eye=eye, days=days, as_xml=False)))
    return [*_SHOWCASE.items(), *later, *_treated_eyes().items()]


def _treated_eyes() -> dict[str, _Export]:
    """They get small rasters, to keep the demo short."""
    exports = {}
    for number in range(1, _TREATED + 1):
        lesions = _LESIONS[number % len(_LESIONS)]
        eye = SimulatedEye(seed=100 + number, eye="OS" if number % 3 else "OD", lesions=lesions, fovea_mm=_CENTER_MM)
        exports[f"{number:03d}"] = _Export(eye, bscans=9, ascans=320, height_um=3200)
    return exports


def _write_exports(exports: Path) -> Iterator[tuple[str, Scan, float]]:
    """Each eye's name, its scan, and its true fluid in microns."""
    for name, (eye, bscans, ascans, height_um, as_xml, days) in _all_exports():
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
            patient=f"{SIMULATED_PATIENT}{name}",
            date=datetime.date(2020, 1, 1) + datetime.timedelta(eye.seed - 1 + days),
            device_lines={"ILM": rows[ILM], "BM": rows[BM]},
        )
        stem = f"{name}-day-{days}" if days else name
        files = xml_files(scan) if as_xml else {f"{stem}.vol": vol_file(scan)}
        for file, content in files.items():
            place = exports / ("follow-up" if days else name if name in _SHOWCASE else "treated") / file
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(content)
        yield name, scan, fluid_um(scan, rows)
