"""Surfaces against people's lines, against the device's, and against themselves."""

import dataclasses

import numpy as np
import sources
from PIL import Image
from scipy.ndimage import gaussian_filter

from checks.running import UM, report, run_images, run_scans, set_aside_results
from oct_pipeline import SUBFIELDS, Scan, Segmenter, Settings, measure, read_scans
from oct_pipeline.anatomy import CSI, SURFACES
from oct_pipeline.training.labels import LabelledScan


def tian(model: str) -> None:
    for split, title in (("validation", "subject 7"), ("repeat", "subject 8, who is also training subject 1")):
        print(f"Tian, {title}")
        _against_lines(model, [scan for scan in sources.tian() if scan.split == split])


def _against_lines(model: str, scans: list[LabelledScan]) -> None:
    results = run_images(model, [scan.grey for scan in scans])
    errors = {
        name: np.hstack([result.rows(name)[0] - scan.rows[index] for scan, result in zip(scans, results, strict=True)])
        for index, name in enumerate(sources.ANATOMY.surface_names)
    }
    for names in (("ilm", "opl", "ez", "rpe", "bm"), ("rnfl", "ipl", "inl")):
        for name in names:
            report(name, errors[name])
        report("these together", np.array([errors[name] for name in names]))


def bonn_volume() -> tuple[Scan, np.ndarray, np.ndarray]:
    """The scan, and the expert's RPE and BM as rows (bscan, ascan)."""
    folder = sources.data_folder() / "scans" / "bonn"
    (scan,) = read_scans(folder / "images", eye="unknown", spacing_um=(3.872, 11.182, 29.82))
    lines = np.array([Image.open(folder / "lines" / f"{number}-layers.png") for number in range(1, 146)])
    # 170 marks both lines at once, but in four B-scans the whole RPE has that grey, above a BM of its own.
    bm, rpe, both = (
        np.where((lines == grey).any(axis=1), (lines == grey).argmax(axis=1), np.nan) for grey in (127, 255, 170)
    )
    bm, rpe = (np.where(np.isnan(line), both, line) for line in (bm, rpe))
    return scan, rpe, bm


def bonn(model: str) -> None:
    print("Bonn")
    scan, rpe, bm = bonn_volume()
    found = run_scans(model, [dataclasses.replace(scan, eye="OD")])[0].rows("bm")
    errors, lifted = found - bm, bm - rpe >= np.nanmedian(bm - rpe) + 20 / UM
    for name, offset in (("", 0), (", less the eye's median offset", np.nanmedian(errors))):
        report(f"bm{name}", errors[np.isfinite(bm)] - offset)
        report(f"bm where the RPE is lifted by 20 um or more{name}", errors[lifted] - offset)
    for name, line in (("the expert's", bm), ("the model's", found)):
        print(f"  {name} bm against the mean of the two neighbouring B-scans': {roughness_um(line):.2f} um")


def roughness_um(rows: np.ndarray) -> float:
    """How far a surface (bscan, ascan) lies from the mean of its neighbours, once each B-scan's shift is removed."""
    bumps = np.diff(rows, 2, axis=0) / 2
    return float(np.nanmean(np.abs(bumps - np.nanmedian(bumps, axis=1, keepdims=True)))) * UM


def the_device(model: str) -> None:
    print("The device's lines on nine line scans")
    scans = [read_scans(path)[0] for path in sorted(sources.data_folder().glob("exports/vol/line_*.vol"))]
    results = run_scans(model, scans)
    for name in ("ILM", "BM"):
        lines = np.concatenate([scan.device_lines[name] for scan in scans])
        found = np.concatenate([result.rows(name.lower()) for result in results])
        report(name, (found - lines)[np.isfinite(lines)])

    print("Retinal thickness less HEYEX's, in the five central subfields of the device's grid (um)")
    segmenter, differences = Segmenter(model), []
    for scan in read_scans(sources.data_folder() / "exports" / "xml"):
        row = measure(scan, segmenter(scan), Settings(center="device")).features
        device_um = scan.device_grid.thickness_um
        differences.append([row[f"retina_thickness_{name}_mean"] - device_um[name] for name in SUBFIELDS[:5]])
        print(" ", np.round(differences[-1], 1))
    offsets = np.mean(differences, axis=1, keepdims=True)
    left_um = np.abs(differences - offsets).mean()
    print(f"  median offset {np.median(offsets):.1f}; left after the offsets {left_um:.2f}")


def steadiness(model: str) -> None:
    print("CNV scans against a mirrored, noisier copy: A-scans in which a surface moves by over 40 um")
    rng = np.random.default_rng(0)
    pairs = set_aside_results(model, "kermany") + set_aside_results(model, "lesions")
    pairs = [(scan, result) for scan, result in pairs if sources.diagnosis(scan) == "CNV"]
    copies = []
    for scan, _ in pairs:
        noise = gaussian_filter(rng.normal(size=scan.grey.shape), 0.7)
        noisy = scan.grey + 8 * noise / noise.std() * scan.grey.any(axis=0)
        copies.append(noisy.clip(0, 255).astype(np.uint8)[:, ::-1])
    moves = [
        np.abs(result.stored.surfaces[:CSI, 0] - copy.stored.surfaces[:CSI, 0, ::-1]) * UM
        for (_, result), copy in zip(pairs, run_images(model, copies), strict=True)
    ]
    for name, share in zip(SURFACES, (np.hstack(moves) > 40).mean(axis=1), strict=False):
        print(f"  {name}: {share:.2%} (of {len(moves)} scans)")
