"""Taking out of Tian's training labels what no image can tell."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d
from self_labels import copies

from oct_pipeline.anatomy import BM, CSI, EZ, ILM, OPL, RPE
from oct_pipeline.segmentation.networks import Network
from oct_pipeline.training.labels import LabelledScan

DRAWN = [ILM, OPL, EZ, RPE, BM]


def register(scans: Sequence[LabelledScan], network: Network) -> None:
    """Move the lines, in place, onto the images as the `network` sees them; their mean offset from it stays.

    A subject's lines lie up to two A-scans to one side of the images, a B-scan's lines share a small tilt, and each
    subject has offsets of its own. These go, and so does half of what is left: a network that trains for long learns
    six subjects' lines by heart, and is the worse for it on others.
    """
    subjects = [[scan for scan in scans if scan.patient == name] for name in sorted({scan.patient for scan in scans})]
    faults = [_faults(subject, network) for subject in subjects]
    common = np.mean([fault.mean(axis=(0, 2)) for fault in faults], axis=0)[:, None]
    for subject, fault in zip(subjects, faults, strict=True):
        for scan, one in zip(subject, fault, strict=True):
            scan.rows[DRAWN] -= one - common
            scan.rows[:CSI] = np.maximum.accumulate(scan.rows[:CSI])


def _faults(scans: Sequence[LabelledScan], network: Network) -> np.ndarray:
    """What to take from one subject's lines (scan, surface, ascan)."""
    found = np.array([copies(network, scan, count=2)[0].mean(axis=0)[DRAWN] for scan in scans])
    misses = np.array([scan.rows[DRAWN] for scan in scans]) - found
    slope, across = gaussian_filter1d(found, 3, order=1, mode="nearest"), np.linspace(-1, 1, found.shape[2])
    each_scan, each_surface = np.eye(len(scans))[..., None, None], np.eye(len(DRAWN))[..., None]
    terms = [slope, slope * across, *each_scan, *(each_scan * across), *each_surface]
    design = np.stack(np.broadcast_arrays(*terms), axis=-1).reshape(misses.size, -1)
    # A larger miss is the network's.
    misses = misses.clip(-2.5, 2.5)
    explained = (design @ np.linalg.lstsq(design, misses.ravel())[0]).reshape(misses.shape)
    return (explained + misses) / 2
