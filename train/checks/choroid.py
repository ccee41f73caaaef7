"""The choroid, for which no lines by people were to be had."""

import dataclasses
from collections import defaultdict

import numpy as np
import sources
from model_readings import choroid_readings
from scipy.ndimage import map_coordinates

from checks.running import UM, Result, report, run_images, run_scans, set_aside_results
from oct_pipeline import read_scans

# Rows by which the ends of a line scan are sheared, and by which they are bowed against its middle.
BENDS = ((0, 0), (40, 0), (-40, 0), (0, 50), (0, -35), (20, 30))


def thickness_um(result: Result) -> np.ndarray:
    return (result.rows("csi") - result.rows("bm")) * UM


def choroid_when_bent(model: str) -> None:
    print("The subfoveal choroid of nine line scans: as they are, then sheared and bowed (um)")
    for path in sorted(sources.data_folder().glob("exports/vol/line_*.vol")):
        (scan,) = read_scans(path)
        _, height, width = scan.grey.shape
        across = np.linspace(-1, 1, width)
        bent = []
        for shear, bowl in BENDS:
            rows = np.arange(height)[:, None] + shear * across + bowl * (across**2 - 1 / 3)
            grey = map_coordinates(scan.grey[0], np.broadcast_arrays(rows, np.arange(width)), order=1)
            bent.append(dataclasses.replace(scan, grey=grey[None]))
        found = np.array([result.row["choroid_subfoveal"] for result in run_scans(model, bent)])
        print(f"  {np.round(found)}: moved by {np.fmax.reduce(np.abs(found - found[0])):.0f} at most")


def choroid(model: str) -> None:
    print("Choroidal thickness")
    for result in run_scans(model, read_scans(sources.data_folder() / "exports" / "xml")):
        steps = np.abs(np.diff(thickness_um(result), axis=0))
        step = f"{np.nanmean(steps):.1f}" if np.isfinite(steps).any() else "-"
        print(f"  a volume: {np.isfinite(thickness_um(result)).mean():.0%} measured; {step} um between B-scans")
    pairs = set_aside_results(model, "kermany")
    normal = [(scan, result) for scan, result in pairs if sources.diagnosis(scan) == "NORMAL"]
    rng = np.random.default_rng(0)
    eyes, drowned = defaultdict(list), []
    for scan, result in normal:
        eyes[scan.patient].extend(thickness_um(result)[np.isfinite(thickness_um(result))])
        depth = np.arange(len(scan.grey))[:, None]
        vitreous = scan.grey[(depth < result.rows("ilm") - 10) & (depth > result.rows("ilm") - 60)]
        drowned.append(np.where(depth > result.rows("bm") + 60 / UM, rng.choice(vitreous, scan.grey.shape), scan.grey))
    plain = np.hstack([thickness_um(result) for _, result in normal])
    mirrors = run_images(model, [scan.grey[:, ::-1] for scan, _ in normal])
    mirrored = np.hstack([thickness_um(result)[:, ::-1] for result in mirrors])
    noisy = np.hstack([thickness_um(result) for result in run_images(model, drowned)])
    means = [np.mean(values) for values in eyes.values() if values]
    print(f"  normal scans: {np.isfinite(plain).mean():.0%} measured")
    print(f"  against the mirror image: {np.nanmean(np.abs(plain - mirrored)):.1f} um")
    print(f"  {len(means)} normal eyes: mean {np.mean(means):.0f} um, deviation {np.std(means, ddof=1):.0f} um")
    print(f"  with noise from 60 um under BM: {np.isfinite(noisy).mean():.1%} measured")
    found = np.hstack([thickness_um(result)[0] for _, result in pairs]) / UM
    reading = np.hstack([choroid_readings(scan) for scan, _ in pairs])
    report("against model-labelled readings", (found - reading)[np.isfinite(reading)])
    print(f"  measured where the reading found no border: {np.isfinite(found[np.isinf(reading)]).mean():.1%}")
