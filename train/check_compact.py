"""Measure a model on data that it never trained on: python train/check_compact.py [MODEL [CHECK ...]]

Prints the figures of the model card and of docs/features.md.
"""

import dataclasses
import sys
from collections import Counter, defaultdict

import numpy as np
import skimage.data
import sources
from PIL import Image
from readings import choroid_readings
from scipy.ndimage import gaussian_filter

from oct_pipeline import OCT270, SUBFIELDS, Geometry, Scan, Segmenter, Settings, SimulatedEye, measure, read_scans
from oct_pipeline.anatomy import BM, CSI, EZ, ILM, OPL, RPE, SURFACES
from oct_pipeline.intensity import to_grey, to_linear
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM

UM = SPECTRALIS_AXIAL_UM
LESION_NAMES = {0: "cysts", 2: "subretinal fluid", 3: "drusen", 4: "subretinal fluid", 5: "hyperreflective material"}


def rows_of(segmenter: Segmenter, scan: Scan) -> np.ndarray:
    return segmenter(scan).rows.cpu().numpy()


def report(name: str, errors_px: np.ndarray) -> None:
    error, bias = np.nanmean(np.abs(errors_px)) * UM, np.nanmean(errors_px) * UM
    print(f"  {name}: {error:.2f} um (bias {bias:+.2f}; {np.isnan(errors_px).mean():.1%} left unmeasured)")


def human_labels(segmenter: Segmenter) -> None:
    print("Tian, validation subjects")
    scans = [scan for scan in sources.tian() if scan.split == "validation"]
    errors = np.hstack([rows_of(segmenter, scan.as_scan())[:, 0] - scan.rows for scan in scans])
    for surface in (ILM, OPL, EZ, RPE, BM):
        report(SURFACES[surface], errors[surface])
    report("the five together", errors[[ILM, OPL, EZ, RPE, BM]])

    print("Bonn")
    folder = sources.data_folder() / "scans" / "bonn"
    (scan,) = read_scans(folder / "images", eye="unknown", spacing_um=(3.872, 11.182, 29.82))
    lines = np.array([Image.open(folder / "lines" / f"{number}-layers.png") for number in range(1, 146)])
    # 170 marks both lines at once, but in four B-scans the whole RPE has that grey, above a BM of its own.
    bm, rpe, both = (
        np.where((lines == grey).any(axis=1), (lines == grey).argmax(axis=1), np.nan) for grey in (127, 255, 170)
    )
    bm, rpe = (np.where(np.isnan(line), both, line) for line in (bm, rpe))
    found = rows_of(segmenter, scan)[BM]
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


def the_device(segmenter: Segmenter, volumes: list[Scan]) -> None:
    print("The device's lines on nine line scans")
    scans = [read_scans(path)[0] for path in sorted(sources.data_folder().glob("exports/vol/line_*.vol"))]
    rows = np.concatenate([rows_of(segmenter, scan) for scan in scans], axis=1)
    for surface, name in ((ILM, "ILM"), (BM, "BM")):
        lines = np.concatenate([scan.device_lines[name] for scan in scans])
        report(name, (rows[surface] - lines)[np.isfinite(lines)])

    print("Retinal thickness less HEYEX's, in the five central subfields (um)")
    differences = []
    for scan in volumes:
        row = measure(scan, segmenter(scan), Settings(center="device")).features
        device_um = scan.device_grid.thickness_um
        differences.append([row[f"retina_thickness_{name}_mean"] - device_um[name] for name in SUBFIELDS[:5]])
        print(" ", np.round(differences[-1], 1))
    offsets = np.mean(differences, axis=1, keepdims=True)
    print(
        f"  median offset {np.median(offsets):.1f}; left after the offsets {np.abs(differences - offsets).mean():.2f}"
    )


def gain(segmenter: Segmenter, volumes: list[Scan]) -> None:
    print("Each B-scan's gain times 0.5 to 1: the change in the 270 features")
    for scan in volumes:
        gains = np.random.default_rng(0).uniform(0.5, 1, (len(scan.grey), 1, 1))
        darker = dataclasses.replace(scan, grey=to_grey(to_linear(scan.grey.astype(float)) * gains))
        surfaces = segmenter(scan)
        before = measure(scan, surfaces)
        for name, after in (("same surfaces", surfaces), ("segmented again", segmenter(darker))):
            row = measure(darker, after).features
            change = {
                key: abs(row[key] / before.features[key] - 1)
                for key in OCT270
                if np.isfinite(row[key] + before.features[key])
            }
            worst = max(change, key=change.__getitem__)
            over = sum(value > 0.01 for value in change.values())
            print(f"  {name}: at most {change[worst]:.2%} ({worst}); {over} of {len(change)} over 1 %")
        raw = measure(scan, surfaces, Settings(reflectivity="raw"))
        steps = [float(one.maps["retina_mean"].nanmean(dim=1).diff().abs().mean()) for one in (raw, before)]
        print(f"  stripes (mean step of retina_mean between B-scans): raw {steps[0]:.2f}, normalised {steps[1]:.2f}")


def lesions(segmenter: Segmenter) -> None:
    print("Share of the outlined area in the right layer, with 3 rows of slack; set-aside patients")
    shares, patients = defaultdict(list), defaultdict(set)
    for scan in sources.kermany(set_aside=True, folder="lesions", as_exported=True):
        rows = rows_of(segmenter, scan.as_scan())[:, 0]
        depth = np.arange(len(scan.grey))[:, None]
        for kind, mask in sources.outlines(scan).items():
            above, under = sources.LESION_BOUNDS[kind]
            right = (depth >= rows[above] - 3) & (depth <= rows[under] + 3)
            wrong = (depth < rows[above] - 3) | (depth > rows[under] + 3)
            shares[LESION_NAMES[kind]].append([right[mask].mean(), wrong[mask].mean()])
            patients[LESION_NAMES[kind]].add(scan.patient)
    for name, values in shares.items():
        right, wrong = np.mean(values, axis=0)
        rest = f"{wrong:.3f} in a wrong layer, {abs(1 - right - wrong):.3f} where a surface is unmeasurable"
        print(f"  {name}: {right:.3f} ({len(values)} outlines, {len(patients[name])} patients); {rest}")


def steadiness(segmenter: Segmenter) -> None:
    print("Set-aside CNV scans against a mirrored, noisier copy: A-scans in which a surface moves by over 40 um")
    rng, moves = np.random.default_rng(0), []
    for folder in ("kermany", "lesions"):
        for scan in sources.kermany(set_aside=True, folder=folder, as_exported=True):
            if sources.diagnosis(scan) == "CNV":
                noise = gaussian_filter(rng.normal(size=scan.grey.shape), 0.7)
                grey = (scan.grey + 8 * noise / noise.std() * scan.grey.any(axis=0)).clip(0, 255).astype(np.uint8)
                copy = rows_of(segmenter, dataclasses.replace(scan, grey=grey[:, ::-1]).as_scan())[:, 0, ::-1]
                moves.append(np.abs(rows_of(segmenter, scan.as_scan())[:, 0] - copy)[:CSI] * UM)
    for name, share in zip(SURFACES, (np.hstack(moves) > 40).mean(axis=1), strict=False):
        print(f"  {name}: {share:.2%} (of {len(moves)} scans)")


def thickness_um(segmenter: Segmenter, scan: Scan) -> np.ndarray:
    rows = rows_of(segmenter, scan)
    return (rows[CSI] - rows[BM]) * UM


def choroid(segmenter: Segmenter, volumes: list[Scan]) -> None:
    print("Choroidal thickness")
    for scan in volumes:
        found = thickness_um(segmenter, scan)
        steps = np.abs(np.diff(found, axis=0))
        step = f"{np.nanmean(steps):.1f}" if np.isfinite(steps).any() else "-"
        print(f"  a volume: {np.isfinite(found).mean():.0%} measured; {step} um between neighbouring B-scans")
    rng = np.random.default_rng(0)
    plain, mirrored, drowned, read, eyes = [], [], [], [], defaultdict(list)
    for scan in sources.kermany(set_aside=True, as_exported=True):
        rows = rows_of(segmenter, scan.as_scan())[:, 0]
        found = (rows[CSI] - rows[BM]) * UM
        read.append([found, choroid_readings(scan) * UM])
        if sources.diagnosis(scan) == "NORMAL":
            plain.append(found)
            eyes[scan.patient].extend(found[np.isfinite(found)])
            mirrored.append(
                thickness_um(segmenter, dataclasses.replace(scan, grey=scan.grey[:, ::-1]).as_scan())[0, ::-1]
            )
            depth = np.arange(len(scan.grey))[:, None]
            vitreous = scan.grey[(depth < rows[ILM] - 10) & (depth > rows[ILM] - 60)]
            noisy = np.where(depth > rows[BM] + 60 / UM, rng.choice(vitreous, scan.grey.shape), scan.grey)
            drowned.append(thickness_um(segmenter, dataclasses.replace(scan, grey=noisy).as_scan())[0])
    plain, mirrored, drowned, (found, reading) = map(np.hstack, (plain, mirrored, drowned, read))
    means = [np.mean(values) for values in eyes.values() if values]
    print(f"  set-aside normal scans: {np.isfinite(plain).mean():.0%} measured")
    print(f"  against the mirror image: {np.nanmean(np.abs(plain - mirrored)):.1f} um")
    print(f"  {len(means)} normal eyes: mean {np.mean(means):.0f} um, deviation {np.std(means, ddof=1):.0f} um")
    print(f"  with noise from 60 um under BM: {np.isfinite(drowned).mean():.1%} measured")
    report("against model-labelled readings", (found - reading)[np.isfinite(reading)] / UM)
    print(f"  measured where the reading found no border: {np.isfinite(found[np.isinf(reading)]).mean():.1%}")


def quality(segmenter: Segmenter) -> None:
    print("QC of set-aside Kermany scans, and of what is no scan")
    scans = sources.kermany(set_aside=True, as_exported=True)
    rng = np.random.default_rng(0)
    images = {name: [] for name in ("NORMAL", "DRUSEN", "DME", "CNV")}
    for scan in scans:
        images[sources.diagnosis(scan)].append(scan)
    photographs = ("astronaut", "brick", "camera", "chelsea", "coffee", "coins", "grass", "moon", "page", "rocket")
    others = {
        "upside down": [scan.grey[::-1] for scan in scans],
        "blank": [np.full((496, 512), grey, np.uint8) for grey in (0, 30, 128, 255)],
        "noise": [rng.integers(0, top, (496, 512), np.uint8) for top in (20, 60, 120, 256)],
        "photographs": [np.array(Image.fromarray(getattr(skimage.data, name)()).convert("L")) for name in photographs],
    }
    for name, greys in others.items():
        images[name] = [dataclasses.replace(scans[0], grey=grey, lateral_um=sources.lateral_um(grey)) for grey in greys]
    for name, group in images.items():
        lines = (scan.as_scan() for scan in group)
        verdicts = Counter(measure(line, segmenter(line), Settings(center="scan")).quality.verdict for line in lines)
        print(f"  {name}: {dict(verdicts)}")


def fovea(segmenter: Segmenter) -> None:
    print("Distance from the true fovea on simulated eyes (um)")
    for kinds in ((), ("drusen",), ("atrophy",), ("ped", "srf", "shrm"), ("cysts",)):
        distances = []
        for seed, bscans in enumerate((19, 25, 25, 49), 100 + 10 * len("".join(kinds))):
            true_mm = tuple(np.random.default_rng(seed).uniform(-0.7, 0.7, 2))
            geometry = Geometry.raster(
                bscans=bscans, ascans=512, axial_um=UM, lateral_um=11.5, bscan_um=5800 / (bscans - 1)
            )
            eye = SimulatedEye(seed=seed, eye="OS" if seed % 2 else "OD", lesions=kinds, fovea_mm=true_mm)
            scan, _ = eye.scan(geometry)
            found = measure(scan, segmenter(scan)).fovea
            distances.append(f"{1000 * np.linalg.norm(found.position_mm - true_mm):.0f}" if found.found else "flagged")
        print(f"  {' + '.join(kinds) or 'healthy'}: {', '.join(distances)}")


if __name__ == "__main__":
    model = Segmenter(sys.argv[1] if len(sys.argv) > 1 else "compact")
    exports = read_scans(sources.data_folder() / "exports" / "xml")
    for check in (human_labels, lesions, steadiness, the_device, choroid, quality, gain, fovea):
        if check.__name__ in sys.argv[2:] or len(sys.argv) <= 2:
            check(model, exports) if check in (the_device, choroid, gain) else check(model)
