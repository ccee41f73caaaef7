"""Training scans with exact labels: wholly simulated eyes, and lesions painted into healthy real scans."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from oct_pipeline.scan import BM, CSI, SPECTRALIS_AXIAL_UM
from oct_pipeline.simulation.eyes import SimulatedEye
from oct_pipeline.simulation.lesions import lesions_along
from oct_pipeline.simulation.painting import paint_lesions
from oct_pipeline.training.labels import ABSENT, LabelledScan

# Seeds below this are left to the tests and the demo.
FIRST_SEED = 1_000_000
DISEASES = [
    ("drusen",),
    ("drusen",),
    ("drusen", "atrophy"),
    ("ped",),
    ("ped", "drusen"),
    ("ped", "srf"),
    ("ped", "srf", "drusen"),
    ("ped", "shrm"),
    ("ped", "shrm", "srf"),
    ("ped", "shrm", "cysts"),
    ("shrm", "srf", "cysts"),
    ("shrm", "atrophy"),
    ("srf",),
    ("cysts",),
    ("cysts",),
    ("cysts", "srf"),
]


def _line(rng: np.random.Generator, ascans: int, lateral_um: float, *, shift_mm: float, miss_mm: float) -> np.ndarray:
    points = np.tile([rng.normal(0, shift_mm), rng.normal(0, miss_mm)], (ascans, 1))
    points[:, 0] += (np.arange(ascans) - ascans / 2) * lateral_um / 1000
    return points


def simulated(count: int, *, first: int) -> list[LabelledScan]:
    scans = []
    for seed in range(FIRST_SEED + first, FIRST_SEED + first + count):
        rng = np.random.default_rng(seed)
        lesions = DISEASES[rng.integers(len(DISEASES))] if rng.random() < 0.6 else ()
        lateral_um = rng.uniform(10.5, 12.5)
        shift_mm, miss_mm = (0.4, 0.4) if lesions else (1.7, rng.choice([0.1, 1.5]))
        points = _line(rng, 512, lateral_um, shift_mm=shift_mm, miss_mm=miss_mm)
        eye = SimulatedEye(seed=seed, lesions=lesions, myopic=rng.random() < 0.17)
        bscan = eye.bscan(
            points[:, ::-1] if rng.random() < 0.15 else points, height=400, bm_row=235, rng=rng, level=True
        )
        rows = np.where(np.isnan(bscan.rows), ABSENT, bscan.rows)
        # Between "plainly visible" and "lost in the noise" the CSI is left unlabelled.
        rows[CSI] = np.select([bscan.csi_contrast > 1.2, bscan.csi_contrast < 0.7], [rows[CSI], ABSENT], np.nan)
        name = f"simulated/{seed}.png"
        grey = bscan.grey.astype(np.uint8)
        scans.append(
            LabelledScan(name, name, grey, _on_image(rows, 400), SPECTRALIS_AXIAL_UM, lateral_um, split="train")
        )
    return scans


def painted(healthy: Sequence[LabelledScan], count: int, *, first: int) -> list[LabelledScan]:
    """Lesions in scans whose retinal surfaces are labelled in every column."""
    scans = []
    for seed in range(2 * FIRST_SEED + first, 2 * FIRST_SEED + first + count):
        rng = np.random.default_rng(seed)
        scan = healthy[rng.integers(len(healthy))]
        assert np.isfinite(scan.rows[: BM + 1]).all()
        # Room above the retina for the tallest lesions, and nothing far below it.
        top, bottom = int(scan.rows[0].min()) - 150, int(scan.rows[BM].max()) + 170
        grey = scan.grey[max(top, 0) : bottom].astype(np.float32)
        points = _line(rng, grey.shape[1], scan.lateral_um, shift_mm=0.5, miss_mm=0.35)
        lesions = lesions_along(seed, points, DISEASES[rng.integers(len(DISEASES))])
        grey, rows = paint_lesions(grey, scan.rows - max(top, 0), lesions, lateral_um=scan.lateral_um, rng=rng)
        changes = {"name": f"painted/{seed}.png", "grey": grey.astype(np.uint8), "rows": _on_image(rows, len(grey))}
        scans.append(dataclasses.replace(scan, **changes))
    return scans


def _on_image(rows: np.ndarray, height: int) -> np.ndarray:
    return np.where((rows < 0) | (rows > height - 1), ABSENT, rows).astype(np.float32)
