"""Where the grid is centred: on real line scans, and in volumes."""

import dataclasses

import numpy as np
import sources
from model_readings import marks
from scipy.ndimage import gaussian_filter1d

from checks.running import UM, run_images, run_scans, set_aside
from oct_pipeline import Geometry, Scan, Segmenter, SimulatedEye, read_scans
from oct_pipeline.biomarkers.foveal_pit import find_pit
from oct_pipeline.simulation.lesions import lesions_along
from oct_pipeline.simulation.painting import paint_lesions

CUT_MM = 1.5


def fovea_on_lines(model: str) -> None:
    print("The fovea against model-labelled marks, on wet scans cut 0.75 mm off centre")
    scans = [scan for folder in ("kermany", "octdl") for scan in set_aside(folder)]
    scans = [scan for scan in scans if sources.diagnosis(scan) in ("DME", "CNV", "RVO")]
    scans = [scan for scan in scans if marks(scan)["fovea"] and marks(scan)["foveal"] != "n"]
    greys, marked = [], []
    for number, scan in enumerate(scans):
        width = scan.grey.shape[1]
        cut = round(CUT_MM * 1000 / scan.lateral_um)
        first = cut if number % 2 else 0
        greys.append(scan.grey[:, first : first + width - cut])
        marked.append(round(float(marks(scan)["fovea"]) / 100 * width - 0.5) - first)
    results = run_images(model, greys)
    misses_um = np.array(
        [
            1000 * np.linalg.norm(result.stored.center_mm - result.stored.geometry.positions_mm()[0, column])
            for result, column in zip(results, marked, strict=True)
        ]
    )
    found = np.array([result.row["center"] == "fovea" for result in results])
    print(f"  {len(scans)} scans of {len({scan.patient for scan in scans})} patients; found in {found.sum()}")
    print(f"  within 300 um: {(found & (misses_um <= 300)).sum()}; median {np.median(misses_um):.0f} um")
    for scan, miss_um, is_found in zip(scans, misses_um, found, strict=True):
        if miss_um > 300 or not is_found:
            print(f"    {scan.name}: {f'{miss_um:.0f} um' if is_found else 'not found'}")


def fovea_in_volumes(model: str) -> None:
    print("Distance from the fovea in volumes (um)")
    segmenter, scans, true_mm, names = Segmenter(model), [], [], []
    for number, scan in enumerate(read_scans(sources.data_folder() / "exports" / "xml")):
        surfaces = segmenter(scan)
        fovea_mm = find_pit(surfaces, scan.geometry).position_mm
        for seed, kinds in ((10 + number, ("cysts",)), (20 + number, ("cysts", "srf"))):
            swollen = _with_oedema(scan, surfaces.stacked()[0].cpu().numpy(), fovea_mm, seed, kinds)
            scans.append(_cut(swollen, from_start=bool(seed % 2)))
            true_mm.append(fovea_mm)
            names.append("real, with oedema painted in, cut off centre")
    for seed, kinds in enumerate([(), ("cysts",), ("cysts", "srf"), ("ped", "srf", "shrm"), ("atrophy",)], 100):
        geometry = Geometry.raster(bscans=31, ascans=768, axial_um=UM, lateral_um=11.5, bscan_um=240)
        side = -1 if seed % 2 else 1
        true_mm.append(np.random.default_rng(seed).uniform(-0.4, 0.4, 2) - (0.7 * side, 0))
        eye = SimulatedEye(seed=seed, eye="OS" if seed % 2 else "OD", lesions=kinds, fovea_mm=tuple(true_mm[-1]))
        scans.append(eye.scan(geometry)[0])
        names.append(f"simulated, 30 degrees with the disc, {' + '.join(kinds) or 'healthy'}")
    for name, scan, result, place in zip(names, scans, run_scans(model, scans), true_mm, strict=True):
        moved_mm = result.stored.geometry.center_mm - scan.geometry.center_mm
        miss_um = 1000 * np.linalg.norm(result.stored.center_mm - moved_mm - place)
        thickness_um = result.row["retina_thickness_central_mean"]
        print(f"  {name}: {miss_um:.0f} (on the {result.row['center']}; central thickness {thickness_um:.0f})")


def _with_oedema(scan: Scan, rows: np.ndarray, fovea_mm: np.ndarray, seed: int, kinds: tuple[str, ...]) -> Scan:
    grey = scan.grey.copy()
    columns = np.arange(scan.geometry.ascans)
    for index, points_mm in enumerate(scan.geometry.positions_mm()):
        lines = [np.interp(columns, columns[known], line[known]) if (known := np.isfinite(line)).any() else line
                 for line in rows[:, index]]  # fmt: skip
        lesions = lesions_along(seed, points_mm - fovea_mm, kinds)
        painted = paint_lesions(
            grey[index].astype(np.float32),
            gaussian_filter1d(np.array(lines), 1),
            lesions,
            lateral_um=scan.geometry.lateral_um,
            rng=np.random.default_rng(seed),
        )
        grey[index] = painted.grey * scan.valid[index]
    return dataclasses.replace(scan, grey=grey)


def _cut(scan: Scan, *, from_start: bool) -> Scan:
    """Less 1.5 mm on one side, and 1 mm of its B-scans."""
    old = scan.geometry
    columns, bscans = round(CUT_MM * 1000 / old.lateral_um), round(1000 / old.bscan_um)
    kept = np.s_[bscans:, :, columns:] if from_start else np.s_[:-bscans, :, :-columns]
    step_mm = old.along * columns * old.lateral_um / 1000
    starts, ends = (old.starts_mm + step_mm, old.ends_mm) if from_start else (old.starts_mm, old.ends_mm - step_mm)
    geometry = Geometry(starts[kept[0]], ends[kept[0]], old.ascans - columns, old.axial_um)
    return Scan(scan.grey[kept].copy(), scan.valid[kept].copy(), geometry, scan.eye)
