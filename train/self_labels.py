"""Labels for unlabelled real scans: whatever a model says alike of four altered copies, within any lesion outlines."""

import dataclasses

import numpy as np
import torch
from scipy.ndimage import binary_opening
from sources import LESION_BOUNDS, choroid_readings, outlines
from torch.nn import functional

from oct_pipeline.intensity import to_linear
from oct_pipeline.scan import BM, CSI, ELM, EZ, OPL, RPE
from oct_pipeline.segmentation.decoding import decode
from oct_pipeline.segmentation.networks import CELL_PX, COLUMN_MULTIPLE, LATERAL_UM, ROW_MULTIPLE, Network
from oct_pipeline.segmentation.preparation import level_gain, resample, stretch_columns
from oct_pipeline.training.labels import ABSENT, LabelledScan

# For each surface, the rows by which the copies may differ, and the mean confidence that they need.
AGREEMENT_PX = np.array([2, 3.5, 2.5, 2.5, 2.5, 2.5, 5])[:, None]
CONFIDENCE = np.array([0.8, 0.7, 0.7, 0.7, 0.7, 0.75, 0.7])[:, None]
SLACK_PX = 2


@torch.no_grad()
def self_label(network: Network, scan: LabelledScan, *, mature: bool) -> tuple[LabelledScan, np.ndarray]:
    """The scan with its steady labels, and the median rows of the copies everywhere.

    A `mature` network is also believed on the CSI, and on BM either side of a gap.
    """
    height, width = scan.grey.shape
    columns = round(width * scan.lateral_um / LATERAL_UM / COLUMN_MULTIPLE) * COLUMN_MULTIPLE
    image = resample(torch.from_numpy(scan.grey).float()[None, None], (height, columns))
    image = functional.pad(image, (0, 0, 0, -height % ROW_MULTIPLE))
    found = []
    for greys in (image, 255 * to_linear(image) ** 0.25):
        for mirror in ([], [3]):
            scores = network.surface_scores(level_gain(greys.flip(mirror))).flip(mirror)
            if scan.name.startswith("lesions/"):
                scores = _within_outlines(scores, scan)
            found.append(stretch_columns(torch.cat(decode(scores)), width).numpy())
    rows, confidence, presence = np.stack(found, axis=1)
    median = np.median(rows, axis=0)

    steady = (np.ptp(rows, axis=0) < AGREEMENT_PX) & (confidence.mean(axis=0) > CONFIDENCE)
    steady &= scan.grey.any(axis=0) & (median > 0) & (median < height - 1)
    steady = binary_opening(steady, np.ones((1, 7), bool))
    # A step is a path changing its mind, and one side of it is wrong.
    for surface, most in ((OPL, 4), (ELM, 5), (EZ, 5), (BM, 2.5), (CSI, 2.5)):
        steps = np.abs(np.gradient(median[surface])) > most
        steady[surface] &= np.convolve(steps, np.ones(61 if surface >= BM else 21), "same") == 0
    labels = np.where(steady, median, np.nan)
    if mature:
        labels[BM] = _bridged(labels[BM], labels[RPE])
    labels[CSI, presence[:, CSI].max(axis=0) < 0.3] = ABSENT
    if not mature or scan.name.startswith("lesions/"):
        labels[CSI] = np.nan
    return with_readings(dataclasses.replace(scan, rows=labels.astype(np.float32))), median


def _bridged(bm: np.ndarray, rpe: np.ndarray) -> np.ndarray:
    """BM carried along the curve of the eye through gaps of up to 2 mm, which is where lesions hide it."""
    known, columns = np.flatnonzero(np.isfinite(bm)), np.arange(len(bm))
    if len(known) < 0.5 * len(bm):
        return bm
    curve = np.polyval(np.polyfit(known, bm[known], 2), columns)
    filled = curve + np.interp(columns, known, (bm - curve)[known], left=np.nan, right=np.nan)
    wide = binary_opening(np.isnan(bm), np.ones(175, bool))
    return np.where(np.isfinite(bm), bm, np.where(wide | (filled < rpe + 2), np.nan, filled))


def with_readings(scan: LabelledScan) -> LabelledScan:
    """The scan with its CSI from `choroid_readings.csv`, wherever that has one."""
    rows = scan.rows.copy()
    read = rows[BM] + choroid_readings(scan)
    rows[CSI] = np.where(np.isnan(read), rows[CSI], np.where(read < len(scan.grey) - 1, read, ABSENT))
    return dataclasses.replace(scan, rows=rows)


def _within_outlines(scores: torch.Tensor, scan: LabelledScan) -> torch.Tensor:
    """Scores with no hope left for a surface that would leave an outlined lesion in the wrong layer."""
    before = scores.logsumexp(dim=2, keepdim=True)
    depth = (torch.arange(scores.shape[2]) * CELL_PX + 0.5)[:, None]
    columns = ((np.arange(scores.shape[3]) + 0.5) / scores.shape[3] * scan.grey.shape[1]).astype(int)
    for kind, mask in outlines(scan).items():
        above, under = LESION_BOUNDS[kind]
        mask = mask[:, columns]
        top = torch.from_numpy(np.where(mask.any(axis=0), mask.argmax(axis=0), np.inf))
        bottom = torch.from_numpy(np.where(mask.any(axis=0), len(mask) - 1 - mask[::-1].argmax(axis=0), -np.inf))
        scores[:, : above + 1] -= 3 * (depth - top - SLACK_PX).clamp(0, 5)
        scores[:, under:] -= 3 * (bottom - SLACK_PX - depth).clamp(0, 5)
    return scores + before - scores.logsumexp(dim=2, keepdim=True)
