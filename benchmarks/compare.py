"""The figures of docs/compare.md: python benchmarks/compare.py [localizers] [shadows] [repeats] [controls] [speed]

`localizers` and `shadows` need the public exports in OCT_PIPELINE_DATA. The other parts use simulated eyes.
"""

import dataclasses
import datetime
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from timing import main, seconds, tables

import oct_pipeline as op
from oct_pipeline.anatomy import DEVICE_LINES
from oct_pipeline.comparison.changes import is_compared
from oct_pipeline.comparison.normal_range import ControlSums, for_scoring, tail_factors, without_lesions
from oct_pipeline.comparison.vessel_maps import localizer_vessels, shadow_vessels
from oct_pipeline.comparison.vessel_matching import match_vessels
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM
from oct_pipeline.simulation.localizers import at_another_visit

CENTER_MM = np.array([4.4, 4.4])
RING_MM = 3 * np.exp(2j * np.pi * np.arange(8) / 8).view(float).reshape(-1, 2)
FIRST_DAY = datetime.date(2020, 1, 1)


def localizers(_: Path) -> None:
    exports = tables().parent / "exports"
    paths = [*sorted(exports.glob("xml/*")), *sorted(exports.glob("vol/line_*.vol"))]
    real = [op.read_scans(path)[0].localizer for path in paths]
    vessels = [localizer_vessels(localizer) for localizer in real]
    rng, errors_um, evidence = np.random.default_rng(0), [], []
    for (localizer, baseline), repeat in itertools.product(zip(real, vessels, strict=True), range(10)):
        # Half of the trials are at the very limits.
        share = rng.uniform(-1, 1, 3) if repeat % 2 else rng.choice([-1, 1], 3)
        shift_mm = 1.5 * share[1] * RING_MM[rng.integers(8)] / 3
        later, truth = at_another_visit(
            localizer, rng, turn_degrees=10 * share[0], shift_mm=shift_mm, scale=1 + 0.03 * share[2]
        )
        found = match_vessels(baseline, localizer_vessels(later))
        places_mm = truth.inverse(CENTER_MM + RING_MM)
        errors_um.append(1000 * np.linalg.norm(found.to_baseline(places_mm) - truth(places_mm), axis=1).max())
        evidence.append(found.evidence)
    print(f"{len(errors_um)} moved localizers: worst error on the 6 mm circle, median {np.median(errors_um):.1f} um,")
    print(f"  greatest {max(errors_um):.1f} um; least evidence {min(evidence):.2f}")
    mirrored = [localizer_vessels(op.Localizer(one.grey[:, ::-1], one.pixel_mm)) for one in real]
    pairs = [*itertools.combinations(vessels, 2), *itertools.product(vessels, mirrored)]
    others = [match_vessels(*pair) for pair in pairs]
    print(f"{len(pairs)} pairs of different or mirrored eyes: {sum(one.is_same_eye for one in others)} match;")
    print(f"  greatest evidence {max(one.evidence for one in others):.2f}")
    print(f"Localizers clear enough to tell a different eye: {sum(one.is_clear for one in vessels)} of {len(vessels)}")


def shadows(scratch: Path) -> None:
    """A volume's odd B-scans are laid on its even ones, which share no pixel with them."""
    scan_ids = op.run(tables().parent / "exports/xml", out=scratch, workers=1).features["scan_id"]
    stored = [op.read_result(scratch / f"scans/{scan_id}.h5") for scan_id in scan_ids]

    def part(one: op.StoredScan, chosen: slice):
        geometry = one.geometry
        geometry = dataclasses.replace(geometry, starts_mm=geometry.starts_mm[chosen], ends_mm=geometry.ends_mm[chosen])
        return shadow_vessels({name: values[chosen] for name, values in one.maps.items()}, geometry)

    for one in stored:
        found = match_vessels(part(one, np.s_[::2]), part(one, np.s_[1::2]))
        places_mm = one.center_mm + np.vstack([(0, 0), RING_MM])
        errors_um = 1000 * np.linalg.norm(found.to_baseline(places_mm) - places_mm, axis=1)
        print(
            f"Odd on even B-scans: evidence {found.evidence:.2f}; error {errors_um[0]:.0f} um at the fovea, "
            f"at most {errors_um.max():.0f} um on the 6 mm circle"
        )
    whole = [part(one, np.s_[:]) for one in stored]
    for title, maps in (("49", whole), ("25", [part(one, np.s_[::2]) for one in stored])):
        greatest = max(match_vessels(*pair).evidence for pair in itertools.permutations(maps, 2))
        print(f"Different eyes, {title} B-scans: greatest evidence {greatest:.2f}")
    print(f"Volumes clear enough to tell a different eye: {sum(one.is_clear for one in whole)} of {len(whole)}")


def square(*, bscans: int, ascans: int) -> op.Geometry:
    """A raster of 6.6 mm."""
    return op.Geometry.raster(
        bscans=bscans,
        ascans=ascans,
        axial_um=SPECTRALIS_AXIAL_UM,
        lateral_um=6600 / ascans,
        bscan_um=6600 / (bscans - 1),
        center_mm=tuple(CENTER_MM),
    )


def exported(eye: op.SimulatedEye, geometry: op.Geometry) -> op.Scan:
    """The patient is the eye's seed, the day its visit, and the device's lines are the true ones."""
    scan, rows = eye.scan(geometry)
    lines = dict(zip(DEVICE_LINES, rows, strict=True))
    date = FIRST_DAY + datetime.timedelta(eye.visit)
    return dataclasses.replace(scan, patient=f"p{eye.seed}", date=date, device_lines=lines)


def write(folder: Path, scan: op.Scan) -> None:
    folder.mkdir(exist_ok=True)
    if not (path := folder / f"{scan.patient}-{scan.date}.vol").exists():
        path.write_bytes(op.vol_file(scan))


def repeats(scratch: Path) -> None:
    """Healthy eyes scanned twice, with the head turned and fixation moved, and segmented by the shipped model."""
    rng, geometry = np.random.default_rng(1), square(bscans=25, ascans=512)
    for seed in range(4):
        eye = op.SimulatedEye(seed=seed, eye=("OD", "OS")[seed % 2], fovea_mm=tuple(CENTER_MM), localizer=True)
        fovea_mm = tuple(CENTER_MM + rng.uniform(-0.5, 0.5, 2))
        again = dataclasses.replace(eye, visit=30, turn_degrees=rng.uniform(-10, 10), fovea_mm=fovea_mm)
        for visit in (eye, again):
            write(scratch / "exports", exported(visit, geometry))
    op.run(scratch / "exports", out=scratch / "run", workers=1)
    changes = op.compare(scratch / "run", out=scratch / "compared").changes
    print(f"{len(changes)} eyes, registered by {', '.join(changes['registered_by'].unique())}. The greatest change:")
    for layer in ("retina", *op.LAYERS, "rnfl", "gcipl", "inl"):
        size_um = changes.filter(regex=f"^{layer}_thickness_.*_mean_change").abs()
        print(f"  {layer}: {size_um.max().max():.2f} um in {size_um.count().sum()} subfields")


def controls(_: Path) -> None:
    """Healthy eyes measured on their true surfaces. Sets of them serve as controls for the rest."""
    geometry, rows = square(bscans=13, ascans=96), []
    for seed in range(200):
        eye = op.SimulatedEye(seed=1000 + seed, eye=("OD", "OS")[seed % 2], fovea_mm=tuple(CENTER_MM))
        scan, true_rows = eye.scan(geometry, height=400)
        surfaces = op.Surfaces(torch.from_numpy(true_rows), torch.ones(true_rows.shape))
        rows.append(op.measure(scan, surfaces, center_mm=CENTER_MM, accepted=True).features)
    table = pd.DataFrame(rows).filter(items=filter(is_compared, rows[0]))
    rng = np.random.default_rng(2)
    for count in (150, 50, 20):
        percentages = []
        for _ in range(20):
            order = rng.permutation(len(table))
            chosen = for_scoring(without_lesions(table.iloc[order[:count]]).to_numpy(), table.columns)
            sums = sum(map(ControlSums.of, chosen[1:]), ControlSums.of(chosen[0]))
            others = for_scoring(table.iloc[order[count:]].to_numpy(), table.columns)
            sizes = pd.DataFrame(np.abs(sums.z_scores(others) * tail_factors(chosen)), columns=table.columns)
            percentages.append(100 * (sizes > 1.96).sum() / sizes.count())
        beyond = pd.DataFrame(percentages)
        by_set, of_thickness = beyond.mean(axis=1), beyond.filter(regex="thickness_.*_mean").mean(axis=None)
        print(
            f"{count} controls: {by_set.mean():.1f} % of z-scores lie beyond 1.96 "
            f"({by_set.min():.1f} to {by_set.max():.1f} % by set); {of_thickness:.1f} % of mean thicknesses"
        )


def speed(scratch: Path) -> None:
    """CPU time of the function, pages included, for one volume of 49 B-scans of 512 A-scans under many dates."""
    scan = exported(op.SimulatedEye(seed=3, fovea_mm=tuple(CENTER_MM), localizer=True), square(bscans=49, ascans=512))
    for visits in (2, 4, 10):
        for day in range(visits):
            write(scratch / "exports", dataclasses.replace(scan, date=FIRST_DAY + datetime.timedelta(day)))
        op.run(scratch / "exports", out=scratch / "run", surfaces="device", workers=1)
        if visits == 2:
            # The first call also imports and compiles.
            op.compare(scratch / "run", out=scratch / "compared")
        cpu_s = seconds(lambda: op.compare(scratch / "run", out=scratch / "compared"))
        print(f"{visits} visits: {cpu_s:.2f} s of CPU, {cpu_s / (visits - 1):.2f} s a pair")


if __name__ == "__main__":
    main({"localizers": localizers, "shadows": shadows, "repeats": repeats, "controls": controls, "speed": speed})
