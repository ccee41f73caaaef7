"""Measure a model on data that it never trained on: python train/check_compact.py [MODEL]

Prints the figures of the model card and of docs/features.md.
"""

import dataclasses
import sys
from collections import Counter, defaultdict

import numpy as np
import sources
from PIL import Image

from oct_pipeline import OCT270, SUBFIELDS, Geometry, Scan, Segmenter, Settings, SimulatedEye, measure, read_scans
from oct_pipeline.intensity import to_grey, to_linear
from oct_pipeline.scan import BM, CSI, EZ, ILM, OPL, RPE, SPECTRALIS_AXIAL_UM, SURFACES
from oct_pipeline.training.labels import LabelledScan

UM = SPECTRALIS_AXIAL_UM
LESION_NAMES = {0: "cysts", 2: "subretinal fluid", 3: "drusen", 4: "subretinal fluid", 5: "hyperreflective material"}


def as_scan(scan: LabelledScan) -> Scan:
    geometry = Geometry.raster(
        bscans=1, ascans=scan.grey.shape[1], axial_um=scan.axial_um, lateral_um=scan.lateral_um, bscan_um=0
    )
    return Scan(scan.grey[None], np.ones((1, *scan.grey.shape), bool) & scan.grey.any(axis=0), geometry, "unknown")


def rows_of(segmenter: Segmenter, scan: Scan) -> np.ndarray:
    return segmenter(scan).rows.cpu().numpy()


def report(name: str, errors_px: np.ndarray) -> None:
    error, bias = np.nanmean(np.abs(errors_px)) * UM, np.nanmean(errors_px) * UM
    print(f"  {name}: {error:.2f} um (bias {bias:+.2f}; {np.isnan(errors_px).mean():.1%} left unmeasured)")


def human_labels(segmenter: Segmenter) -> None:
    print("Tian, validation subjects")
    scans = [scan for scan in sources.tian() if scan.split == "validation"]
    errors = np.hstack([rows_of(segmenter, as_scan(scan))[:, 0] - scan.rows for scan in scans])
    for surface in (ILM, OPL, EZ, RPE, BM):
        report(SURFACES[surface], errors[surface])

    print("Bonn")
    folder = sources.data_folder() / "scans" / "bonn"
    (scan,) = read_scans(folder / "images", eye="unknown", spacing_um=(3.872, 11.182, 29.82))
    lines = np.array([Image.open(folder / "lines" / f"{number}-layers.png") for number in range(1, 146)])
    drawn = (np.isin(lines, greys) for greys in ((127, 170), (255, 170)))
    bm, rpe = (np.where(line.any(axis=1), line.argmax(axis=1), np.nan) for line in drawn)
    errors = rows_of(segmenter, scan)[BM] - bm
    report("bm", errors[np.isfinite(bm)])
    report("bm where the RPE is lifted by 20 um or more", errors[bm - rpe >= np.nanmedian(bm - rpe) + 20 / UM])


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
        rows = rows_of(segmenter, as_scan(scan))[:, 0]
        depth = np.arange(len(scan.grey))[:, None]
        for kind, mask in sources.outlines(scan).items():
            above, under = sources.LESION_BOUNDS[kind]
            shares[LESION_NAMES[kind]].append(((depth >= rows[above] - 3) & (depth <= rows[under] + 3))[mask].mean())
            patients[LESION_NAMES[kind]].add(scan.patient)
    for name, values in shares.items():
        print(f"  {name}: {np.mean(values):.2f} ({len(values)} outlines, {len(patients[name])} patients)")


def choroid_and_quality(segmenter: Segmenter) -> None:
    print("Kermany, set-aside patients")
    verdicts, found, read = defaultdict(Counter), [], []
    for labelled in sources.kermany(set_aside=True, as_exported=True):
        scan = as_scan(labelled)
        surfaces = segmenter(scan)
        verdicts[labelled.name.split("/")[1].split("-")[0]][
            measure(scan, surfaces, Settings(center="scan")).quality.verdict
        ] += 1
        found.append((surfaces.rows[CSI] - surfaces.rows[BM])[0].cpu().numpy())
        read.append(sources.choroid_readings(labelled))
    for name, counts in verdicts.items():
        print(f"  qc of {name}: {dict(counts)}")
    thickness, reading = np.concatenate(found), np.concatenate(read)
    report("choroid against model-labelled readings", (thickness - reading)[np.isfinite(reading)])
    print(f"  measured where the reading found no border: {np.isfinite(thickness[np.isinf(reading)]).mean():.1%}")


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
    human_labels(model)
    the_device(model, exports)
    gain(model, exports)
    lesions(model)
    choroid_and_quality(model)
    fovea(model)
