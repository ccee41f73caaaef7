"""Labels of the fovea, holes and the disc in real scans: from the readings, or from the pit of an eye that has one."""

import numpy as np
from model_readings import marked_span, marks
from scipy.ndimage import binary_dilation, gaussian_filter1d

from oct_pipeline.anatomy import BM, ILM, OPL
from oct_pipeline.training.labels import LabelledScan, fovea_label

# How far a B-scan is taken to pass from the fovea, by the reading's answer to "does it pass through it?".
MISS_MM = {"y": 0.03, "?": 0.2, "n": 0.5}
# The radius at which a healthy pit has regained two thirds of its rim's thickness.
PIT_MM = 0.5


def landmark_labels(scan: LabelledScan, rows: np.ndarray) -> dict[str, np.ndarray]:
    """`rows` are the scan's surfaces in every column, steady or not."""
    width = scan.grey.shape[1]
    if marks(scan):
        hole, disc = marked_span(scan, "hole"), marked_span(scan, "disc")
        return {"fovea": _marked_fovea(scan), "hole": _with_unsure_edges(hole, 2), "disc": _with_unsure_edges(disc, 8)}
    has_bm = gaussian_filter1d(np.isfinite(scan.rows[BM]).astype(float), 8) > 0.9
    return {"fovea": _fovea_by_pit(scan, rows), "hole": np.zeros(width), "disc": np.where(has_bm, 0, np.nan)}


def _with_unsure_edges(inside: np.ndarray, columns: int) -> np.ndarray:
    near = binary_dilation(inside == 1, iterations=columns)
    return np.where(near & (inside == 0), np.nan, inside)


def _marked_fovea(scan: LabelledScan) -> np.ndarray:
    width, reading = scan.grey.shape[1], marks(scan)
    if not reading["fovea"]:
        return np.full(width, 0.0 if reading["foveal"] == "n" else np.nan)
    return _around(scan, float(reading["fovea"]) / 100 * width - 0.5, MISS_MM[reading["foveal"]])


def _fovea_by_pit(scan: LabelledScan, rows: np.ndarray) -> np.ndarray:
    """The shallower the pit in the inner retina, the further from the fovea the B-scan passes."""
    width = scan.grey.shape[1]
    per_mm = 1000 / scan.lateral_um
    inner = gaussian_filter1d(rows[OPL] - rows[ILM], 0.08 * per_mm)
    margin = width // 4
    lowest = margin + int(inner[margin:-margin].argmin())
    reach = int(1.3 * per_mm)
    rim = min(inner[max(lowest - reach, 0) : lowest + 1].max(), inner[lowest : lowest + reach].max())
    share = inner[lowest] / max(rim, 1)
    if share > 0.88:
        return np.zeros(width)
    depth = np.clip(inner[lowest] + 0.3 * (rim - inner[lowest]) - inner, 0, None)
    depth[np.abs(np.arange(width) - lowest) > 0.5 * per_mm] = 0
    miss_mm = PIT_MM * np.sqrt(-np.log(1 - np.clip((share - 0.27) / 0.73, 0, 1)))
    return _around(scan, np.average(np.arange(width), weights=depth), miss_mm)


def _around(scan: LabelledScan, column: float, miss_mm: float) -> np.ndarray:
    along_mm = (np.arange(scan.grey.shape[1]) - column) * scan.lateral_um / 1000
    return fovea_label(np.hypot(along_mm, miss_mm))
