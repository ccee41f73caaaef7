"""The figures on reflectivity in docs/features.md: false structure, and the effects of gain and of noise.

OCT_PIPELINE_DATA=... python benchmarks/reflectivity.py
"""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import ndimage

from oct_pipeline import OCT270, Geometry, Scan, Segmenter, Settings, SimulatedEye, Surfaces, measure, read_scans
from oct_pipeline.intensity import to_grey, to_linear

MEANS = [name for name in OCT270 if name.endswith("_mean") and "thickness" not in name]


def changed(scan: Scan, change) -> Scan:
    """The scan with a function applied to its linear values, rounded to 8 bits again."""
    linear = change(to_linear(scan.grey.astype(np.float32)))
    return dataclasses.replace(scan, grey=to_grey(linear) * scan.valid)


def means(scan: Scan, surfaces: Surfaces, **settings) -> pd.Series:
    return pd.Series(measure(scan, surfaces, Settings(**settings)).features)[MEANS]


def false_structure(scan: Scan, surfaces: Surfaces, settings: Settings) -> str:
    result = measure(scan, surfaces, settings)
    x_mm, y_mm = np.moveaxis(np.abs(scan.geometry.positions_mm() - result.center_mm), 2, 0)
    ring = (np.hypot(x_mm, y_mm) > 1.5) & (np.hypot(x_mm, y_mm) < 2.7)
    onl = result.maps["onl_mean"].numpy()
    sectors = np.nanmean(onl[ring & (x_mm > y_mm)]) - np.nanmean(onl[ring & (x_mm < y_mm)])
    stripes = np.nanmean(np.abs(np.diff(np.nanmean(onl, axis=1))))
    return f"{result.reflectivity}: horizontal less vertical {sectors:.1f}, stripes {stripes:.1f}"


def real_volumes(data: Path) -> None:
    scans = read_scans(data / "exports/xml")
    scans += read_scans(data / "scans/bonn/images", eye="OD", spacing_um=(3.872, 11.182, 29.82))
    rng = np.random.default_rng(0)
    changes = {
        "gain": lambda linear: linear * rng.uniform(0.5, 1, (len(linear), 1, 1)).astype(np.float32),
        "more noise": lambda linear: linear * rng.gamma(16, 1 / 16, linear.shape).astype(np.float32),
        "less noise": lambda linear: ndimage.uniform_filter1d(linear, 3, axis=2),
    }
    segmenter = Segmenter()
    before, after = [], {name: [] for name in changes}
    for scan in scans:
        surfaces = segmenter(scan)
        methods = (Settings(reflectivity="raw"), Settings(reflectivity_version=1), Settings())
        print("; ".join(false_structure(scan, surfaces, settings) for settings in methods))
        before.append(means(scan, surfaces))
        for name, change in changes.items():
            after[name].append(means(changed(scan, change), surfaces))
    original = pd.concat(before)
    percent = (100 * (pd.concat(after["gain"]) / original - 1)).abs().dropna()
    print(f"Gain: {(percent > 1).sum()} of {len(percent)} move by over 1 %; the largest:\n{percent.nlargest(4)}")
    for name in ("more noise", "less noise"):
        shifts = pd.concat(after[name]) - original
        kinds = shifts.index.str.extract("_(mean|min|max|rsap)_(?:central|inner)")[0].to_numpy()
        print(f"{name}, in greys:\n{shifts.groupby(kinds).agg(['min', 'median', 'max']).round(1)}")


def turned_rasters() -> None:
    """The same voxels, taken as horizontal and as vertical B-scans, each with gains of its own."""
    square = {"bscans": 97, "ascans": 97, "axial_um": 3.87167, "lateral_um": 60, "bscan_um": 60}
    rng = np.random.default_rng(0)
    for seed, lesions in enumerate([(), ("drusen",), ("cysts",), ("atrophy",)]):
        horizontal, rows = SimulatedEye(seed=seed, lesions=lesions).scan(Geometry.raster(**square))
        turned = Geometry.raster(**square, along=(0, -1), across=(1, 0))
        vertical = Scan(horizontal.grey.T.copy(), horizontal.valid, turned, horizontal.eye)
        found = []
        for scan, lines in ((horizontal, torch.tensor(rows)), (vertical, torch.tensor(rows.swapaxes(1, 2).copy()))):
            regained = changed(scan, lambda linear: linear * rng.uniform(0.5, 1, (97, 1, 1)))
            found.append(means(regained, Surfaces(lines, torch.ones_like(lines)), center="scan"))
        print(f"Simulated {lesions}: the rasters differ by up to {(found[0] - found[1]).abs().max():.2f} greys")


if __name__ == "__main__":
    real_volumes(Path(os.environ["OCT_PIPELINE_DATA"]))
    turned_rasters()
