"""Lesion masks for real scans: people's outlines where there are any, and otherwise what the readings allow."""

import numpy as np
from model_readings import marked_span, marks
from scipy.ndimage import binary_dilation, binary_opening, gaussian_filter
from sources import outlines

from oct_pipeline.anatomy import BM, ELM, EZ, ILM, OPL, RPE
from oct_pipeline.training.labels import NO_LESION, UNLABELLED, LabelledScan

OUTLINE_CLASSES = {"irf": (0,), "srf": (2, 4), "shrm": (5,)}
# The teacher's pixels count as lesion above the first probability, and as none under the second.
THRESHOLDS = {"irf": (0.33, 0.17), "srf": (0.45, 0.2), "shrm": (0.3, 0.1)}


def lesion_labels(scan: LabelledScan, rows: np.ndarray, teacher: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`rows` are the scan's surfaces in every column; `teacher` has probabilities (row, ascan) of what it knows."""
    drawn = outlines(scan)
    labels = {}
    for name, classes in OUTLINE_CLASSES.items():
        # Scans without a reading are the healthy ones and those with drusen alone.
        span = marked_span(scan, name, margin_percent=2) if marks(scan) else np.zeros(scan.grey.shape[1])
        outlined = [drawn[kind] for kind in classes if kind in drawn]
        if outlined and name == "shrm":
            mask = _material_in_outline(np.any(outlined, axis=0), span, rows)
        elif outlined:
            mask = np.any(outlined, axis=0).astype(np.int8)
        elif (span == 0).all():
            mask = NO_LESION
        else:
            mask = _within_span(name, scan, rows, span, teacher.get(name))
        if name != "irf" and name in teacher and marks(scan):
            # A reading misses shallow fluid and faint material, so what the teacher is sure of is left open.
            missed = binary_dilation(teacher[name] > 0.75, iterations=2) & (mask == 0) & (span == 0)
            mask = np.where(missed, UNLABELLED, mask).astype(np.int8) if missed.sum() > 150 else mask
        labels[name] = mask
    return labels


def _between(top: np.ndarray, bottom: np.ndarray, height: int) -> np.ndarray:
    depth = np.arange(height)[:, None]
    return (depth >= top) & (depth < bottom)


def _material_in_outline(outline: np.ndarray, span: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """These outlines often take in a detachment too, so only their upper part, within the read span, is believed."""
    upper = _between(rows[RPE] - 2, (rows[RPE] + rows[BM]) / 2, len(outline))
    return np.where(outline, np.where(upper & (span == 1), 1, UNLABELLED), 0).astype(np.int8)


def _within_span(
    name: str, scan: LabelledScan, rows: np.ndarray, span: np.ndarray, probability: np.ndarray | None
) -> np.ndarray:
    height = len(scan.grey)
    top = {"irf": rows[ILM] + 2, "srf": (rows[ILM] + rows[EZ]) / 2, "shrm": rows[EZ] - 15}[name]
    possible = _between(top, rows[BM], height) & (span != 0)
    mask = np.where(possible, UNLABELLED, 0).astype(np.int8)
    if probability is not None:
        sure, sure_not = THRESHOLDS[name]
        found = possible & (probability > sure) & (span == 1)
        # Where the reading saw a lesion and the teacher finds none nearby, the teacher is not believed.
        near_found = binary_dilation(found.any(axis=0), iterations=20)
        mask[possible & (probability < sure_not) & near_found] = 0
        mask[found] = 1
    if name == "srf":
        pool = _dark_pool(scan, rows) & (span == 1)
        if probability is None:
            mask[possible & pool.any(axis=0) & ~binary_dilation(pool, iterations=2)] = 0
        mask[pool] = 1
    return mask


def _dark_pool(scan: LabelledScan, rows: np.ndarray) -> np.ndarray:
    """Pixels between a steady EZ and RPE that are little brighter than the outer nuclear layer."""
    height = len(scan.grey)
    smooth = gaussian_filter(scan.grey.astype(np.float32), (1.0, 1.3))
    nuclear = smooth[_between((rows[OPL] + rows[ELM]) / 2, rows[ELM] - 1, height)]
    bright = smooth[_between(rows[BM] - 5, rows[BM], height)]
    if not (nuclear.size and bright.size):
        return np.zeros(scan.grey.shape, bool)
    dark = smooth < np.median(nuclear) + 0.1 * (np.percentile(bright, 75) - np.median(nuclear))
    return binary_opening(dark & _between(scan.rows[EZ] + 3, scan.rows[RPE], height), np.ones((2, 4)))
