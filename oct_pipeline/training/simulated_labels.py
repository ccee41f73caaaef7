"""A small labelled folder of simulated eyes, for trying `train` and `evaluate` without data."""

from pathlib import Path

import numpy as np

from oct_pipeline.scan import SPECTRALIS_AXIAL_UM, Geometry
from oct_pipeline.segmentation.network import LATERAL_UM
from oct_pipeline.simulation.eyes import SimulatedEye
from oct_pipeline.simulation.painting import PAINTED_ANATOMY
from oct_pipeline.training.label_folder import write_labelled
from oct_pipeline.training.labels import LabelledScan, fovea_label, mask_labels


def write_simulated_labels(folder: str | Path, *, patients: int, ascans: int = 256) -> Path:
    """Write one foveal B-scan for each patient, with ten surfaces, fluid and the fovea labelled; returns the folder."""
    line = Geometry.raster(bscans=1, ascans=ascans, axial_um=SPECTRALIS_AXIAL_UM, lateral_um=LATERAL_UM, bscan_um=0)
    points_mm = line.positions_mm()[0]
    scans = []
    for seed in range(patients):
        eye = SimulatedEye(seed=seed, lesions=("cysts", "srf"))
        bscan = eye.bscan(points_mm, height=400, bm_row=270, rng=np.random.default_rng(seed))
        scans.append(
            LabelledScan(
                f"{seed}.png",
                f"simulated-{seed}",
                bscan.grey.astype(np.uint8),
                bscan.rows,
                SPECTRALIS_AXIAL_UM,
                LATERAL_UM,
                lesions={name: mask_labels(mask) for name, mask in bscan.masks.items()},
                landmarks={"fovea": fovea_label(np.linalg.norm(points_mm, axis=1))},
                anatomy=PAINTED_ANATOMY,
            )
        )
    write_labelled(Path(folder), scans)
    return Path(folder)
