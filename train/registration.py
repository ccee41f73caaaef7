"""Taking out of Tian's training labels what no image can tell."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d
from self_labels import copies
from sources import ALL_RETINAL, INL, IPL, RNFL

from oct_pipeline.anatomy import BM, EZ, ILM, OPL, RPE
from oct_pipeline.segmentation.network import Network
from oct_pipeline.training.labels import LabelledScan

DRAWN = [ILM, OPL, EZ, RPE, BM]
INNER = [RNFL, IPL, INL]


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
            scan.rows[DRAWN + INNER] -= one - common
            scan.rows[ALL_RETINAL] = np.maximum.accumulate(scan.rows[ALL_RETINAL])


def _faults(scans: Sequence[LabelledScan], network: Network) -> np.ndarray:
    """What to take from one subject's lines (scan, surface, ascan).

    The network does not know the inner lines, which lose only the shift and tilt that the others share.
    """
    found = np.array([copies(network, scan).rows.mean(axis=0)[DRAWN] for scan in scans])
    # A larger miss is the network's.
    misses = (np.array([scan.rows[DRAWN] for scan in scans]) - found).clip(-2.5, 2.5)
    lines = np.concatenate([found, [scan.rows[INNER] for scan in scans]], axis=1)
    slope = gaussian_filter1d(lines, 3, order=1, mode="nearest")
    across = np.linspace(-1, 1, lines.shape[2])
    each_scan = np.eye(len(scans))[..., None, None]
    each_surface = np.eye(len(DRAWN), lines.shape[1]) - 1 / len(DRAWN) * (np.arange(lines.shape[1]) < len(DRAWN))
    terms = [slope, slope * across, *each_scan, *(each_scan * across), *each_surface[..., None]]
    design = np.stack(np.broadcast_arrays(*terms), axis=-1)
    explained = design @ np.linalg.lstsq(design[:, : len(DRAWN)].reshape(misses.size, -1), misses.ravel())[0]
    explained[:, : len(DRAWN)] = (explained[:, : len(DRAWN)] + misses) / 2
    return explained
