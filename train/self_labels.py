"""Labels for real scans: whatever a model says alike of four altered copies, within outlines and readings."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from readings import choroid_readings, surface_readings
from scipy.ndimage import binary_opening, map_coordinates
from sources import LESION_BOUNDS, outlines
from torch.nn import functional

from oct_pipeline.anatomy import BM, CSI, ELM, EZ, OPL, RPE
from oct_pipeline.intensity import to_linear
from oct_pipeline.segmentation.decoding import decode
from oct_pipeline.segmentation.inference import tissue_windows
from oct_pipeline.segmentation.networks import CELL_PX, COLUMN_MULTIPLE, LATERAL_UM, ROW_MULTIPLE, Network
from oct_pipeline.segmentation.preparation import block_means, channels_last, level_gain, resample, stretch_columns
from oct_pipeline.training.labels import ABSENT, LabelledScan

# For each surface, the rows by which the copies may differ, and the mean confidence that they need.
AGREEMENT_PX = np.array([2, 3.5, 2.5, 2.5, 2.5, 2.5, 5])[:, None]
CONFIDENCE = np.array([0.8, 0.7, 0.7, 0.7, 0.7, 0.75, 0.7])[:, None]
SLACK_PX = 2
# A reading is good to about this many rows; within that, the network places the surface.
READING_SD_PX = np.array([2, 3, 2, 2, 2, 2, 4])[:, None, None]


def self_label(
    teacher: Network, first: Network, scan: LabelledScan, *, mature: bool
) -> tuple[LabelledScan, np.ndarray]:
    """The scan with its steady labels, and the median rows of the copies everywhere.

    The teacher says which edge is which. Where the `first` round's network is sure of the same edge, the two share
    the say on its exact row, because that one learnt from no labels of its own and so has not drifted. A `mature`
    teacher is also believed on the CSI, and on BM either side of a gap.
    """
    rows, confidence, presence = copies(teacher, scan, count=4)
    median = np.median(rows, axis=0)
    steady = (np.ptp(rows, axis=0) < AGREEMENT_PX) & (confidence.mean(axis=0) > CONFIDENCE)
    steady = binary_opening(steady, np.ones((1, 7), bool))
    # A step is a path changing its mind, and one side of it is wrong.
    for surface, most in ((OPL, 4), (ELM, 5), (EZ, 5), (BM, 2.5), (CSI, 2.5)):
        steps = np.abs(np.gradient(median[surface])) > most
        steady[surface] &= np.convolve(steps, np.ones(61 if surface >= BM else 21), "same") == 0
    read, unsure = surface_readings(scan)
    steady = (
        (steady | np.isfinite(read)) & ~unsure & scan.grey.any(axis=0) & (median > 0) & (median < len(scan.grey) - 1)
    )

    if first is not teacher:
        exact, sure, _ = copies(first, scan, count=2).mean(axis=1)
        share = np.clip((sure - 0.7) / 0.2, 0, 1) * np.clip(3 - 2 * np.abs(exact - median) / AGREEMENT_PX, 0, 1)
        median[:CSI] = np.sort((median + share * (exact - median) / 2)[:CSI], axis=0)
    labels = np.where(steady, median, np.nan)
    both = np.flatnonzero(steady[ELM] & steady[EZ])
    if both.size:
        # The ELM is faint over lesions, and rides on the EZ.
        riding = labels[EZ] - np.interp(np.arange(labels.shape[1]), both, (median[EZ] - median[ELM])[both])
        labels[ELM] = np.where(steady[ELM] | unsure[ELM] | (riding < labels[OPL]), labels[ELM], riding)
    if mature:
        labels[BM] = np.where(unsure[BM], np.nan, _bridged(labels[BM], labels[RPE]))
    labels[CSI, presence[:, CSI].max(axis=0) < 0.3] = ABSENT
    if not mature or scan.name.startswith("lesions/"):
        labels[CSI] = np.nan
    return with_readings(dataclasses.replace(scan, rows=labels.astype(np.float32))), median


@torch.no_grad()
def copies(network: Network, scan: LabelledScan, *, count: int) -> np.ndarray:
    """Rows, confidence and presence in mirrored and differently displayed copies: (3, copy, surface, ascan)."""
    height, width = scan.grey.shape
    columns = round(width * scan.lateral_um / LATERAL_UM / COLUMN_MULTIPLE) * COLUMN_MULTIPLE
    image = resample(torch.from_numpy(scan.grey).float()[None, None], (height, columns))
    (top,), (rows,) = tissue_windows(block_means(level_gain(image)))
    image = functional.pad(image, (0, 0, 0, -height % ROW_MULTIPLE))[:, :, top : top + rows]
    root = 255 * to_linear(image) ** 0.25
    found = []
    for greys, mirror in ((image, []), (root, [3]), (image, [3]), (root, []))[:count]:
        scores = network.surface_scores(channels_last(level_gain(greys.flip(mirror)))).flip(mirror)
        found.append(stretch_columns(torch.cat(decode(_constrained(scores, scan, top))), width).numpy())
        found[-1][0] += top
    return np.stack(found, axis=1)


def _constrained(scores: torch.Tensor, scan: LabelledScan, top: int) -> torch.Tensor:
    """Scores with no hope left for a surface that would stray from a reading or misplace an outlined lesion."""
    before = scores.logsumexp(dim=2, keepdim=True)
    depth = (top + torch.arange(scores.shape[2]) * CELL_PX + 0.5)[:, None]
    columns = ((np.arange(scores.shape[3]) + 0.5) / scores.shape[3] * scan.grey.shape[1]).astype(int)

    def keep_clear(above: int, under: int, highest: np.ndarray, lowest: np.ndarray) -> None:
        scores[:, : above + 1] -= 3 * (depth - torch.from_numpy(highest) - SLACK_PX).clamp(0, 10).nan_to_num()
        scores[:, under:] -= 3 * (torch.from_numpy(lowest) - SLACK_PX - depth).clamp(0, 10).nan_to_num()

    for kind, mask in outlines(scan).items():
        inside = np.where(mask[:, columns], np.arange(len(mask))[:, None], np.nan)
        keep_clear(*LESION_BOUNDS[kind], np.fmin.reduce(inside), np.fmax.reduce(inside))
    read = surface_readings(scan)[0][:, columns]
    for surface in np.flatnonzero(np.isfinite(read).any(axis=1)):
        keep_clear(surface - 1, surface + 1, read[surface] + 2, read[surface] - 2)
    if np.isfinite(read).any():
        miss = (depth - torch.from_numpy(read)[:, None]) / torch.from_numpy(READING_SD_PX)
        open_minded = scores.maximum(scores.amax(dim=2, keepdim=True) - 5)
        scores = scores.where(miss.isnan(), open_minded - 0.5 * miss.float() ** 2)
    return scores + before - scores.logsumexp(dim=2, keepdim=True)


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


def bm_edge_px(scans: Sequence[LabelledScan]) -> float:
    """How far under the labelled BM the grey falls fastest in the median scan, outside lesions."""
    offsets, edges = np.arange(-3, 4.01, 0.1), []
    for scan in scans:
        columns = np.flatnonzero(np.nan_to_num(scan.rows[BM] - scan.rows[RPE], nan=99) < 16)
        if len(columns) > 100:
            where = np.broadcast_arrays(scan.rows[BM, columns] + offsets[:, None], columns)
            fall = np.maximum(-np.gradient(map_coordinates(scan.grey.astype(float), where).mean(axis=1)), 1e-6) ** 4
            edges.append(np.average(offsets, weights=fall))
    return float(np.median(edges))
