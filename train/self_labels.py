"""Labels for real scans: whatever a model says alike of altered copies, within outlines and readings."""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch
from landmark_labels import landmark_labels
from lesion_labels import lesion_labels
from model_readings import choroid_readings, marked_span, marks, surface_readings
from scipy.ndimage import binary_dilation, binary_opening, label
from sources import ALL_RETINAL, ANATOMY, INL, IPL, LESION_BOUNDS, RNFL, outlines
from torch.nn import functional

from oct_pipeline.anatomy import BM, CSI, ELM, EZ, ILM, OPL, RPE
from oct_pipeline.intensity import to_linear
from oct_pipeline.segmentation.decoding import decode
from oct_pipeline.segmentation.network import CELL_PX, COLUMN_MULTIPLE, LATERAL_UM, ROW_MULTIPLE, Network
from oct_pipeline.segmentation.preparation import block_means, channels_last, level_gain, resample, stretch_columns
from oct_pipeline.segmentation.windows import tissue_windows
from oct_pipeline.training.labels import ABSENT, LabelledScan

# For each surface, the rows by which the copies may differ, and the mean confidence that they need.
AGREEMENT_PX = np.array([1.6, 2.8, 2, 2, 2, 2, 4, 2.2, 2.2, 2.2])[:, None]
CONFIDENCE = np.array([0.8, 0.7, 0.7, 0.7, 0.7, 0.75, 0.7, 0.75, 0.75, 0.75])[:, None]
SLACK_PX = 2
# A reading is good to about this many rows; within that, the network places the surface.
READING_SD_PX = np.array([2, 3, 2, 2, 2, 2, 4, 2, 2, 2])[:, None, None]
# Within this distance of the fovea, a cyst lies under the OPL.
CENTRAL_CYST_MM = 0.08


class Copies(NamedTuple):
    """A network's answers for a scan and for its mirror image in another display scale."""

    rows: np.ndarray
    confidence: np.ndarray
    presence: np.ndarray
    """These three are (copy, surface, ascan), and NaN for surfaces that the network does not know."""
    lesions: dict[str, np.ndarray]
    """The mean probability (row, ascan) of each lesion."""


def self_label(scan: LabelledScan, teacher: Copies, anchor: Copies) -> tuple[LabelledScan, np.ndarray]:
    """The scan with its steady labels, and the mean rows of the copies everywhere.

    The teacher says which edge is which. Where the `anchor`, the model that the recipe starts from, is sure of the
    same edge, it gives the exact row: left alone, self-training drifts.
    """
    mean = teacher.rows.mean(axis=0)
    steady = (np.ptp(teacher.rows, axis=0) < AGREEMENT_PX) & (teacher.confidence.mean(axis=0) > CONFIDENCE)
    steady = binary_opening(steady, np.ones((1, 7), bool))
    # A step is a path changing its mind, and one side of it is wrong.
    for surface, most in ((OPL, 4), (ELM, 5), (EZ, 5), (BM, 2.5), (CSI, 2.5), (IPL, 5), (INL, 5)):
        steps = np.abs(np.gradient(mean[surface])) > most
        steady[surface] &= np.convolve(steps, np.ones(61 if surface in (BM, CSI) else 21), "same") == 0
    read, unsure = surface_readings(scan)
    unsure |= _beyond_the_teacher(scan, knows_conventions=bool(teacher.lesions))
    on_image = scan.grey.any(axis=0) & (mean > 0) & (mean < len(scan.grey) - 1)
    steady = (steady | np.isfinite(read)) & ~unsure & on_image

    exact = anchor.rows.mean(axis=0)
    share = np.clip((anchor.confidence.mean(axis=0) - 0.7) / 0.2, 0, 1)
    share *= np.clip(3 - 2 * np.abs(exact - mean) / AGREEMENT_PX, 0, 1)
    mean += np.nan_to_num(share * (exact - mean))
    mean[ALL_RETINAL] = np.where(np.isnan(mean[ALL_RETINAL]), np.nan, np.fmax.accumulate(mean[ALL_RETINAL]))
    labels = np.where(steady, mean, np.nan)
    both = np.flatnonzero(steady[ELM] & steady[EZ])
    if both.size:
        # The ELM is faint over lesions, and rides on the EZ.
        riding = labels[EZ] - np.interp(np.arange(labels.shape[1]), both, (mean[EZ] - mean[ELM])[both])
        labels[ELM] = np.where(steady[ELM] | unsure[ELM] | (riding < labels[OPL]), labels[ELM], riding)
    labels[BM] = np.where(unsure[BM], np.nan, _bridged(labels[BM], labels[RPE]))
    labels[CSI, anchor.presence[:, CSI].max(axis=0) < 0.3] = ABSENT
    labels[CSI, np.isfinite(labels[CSI]) & (mean[BM] - mean[RPE] > 45)] = np.nan
    if not scan.name.startswith("kermany/"):
        labels[CSI] = np.nan
    if "irf" in teacher.lesions:
        _lift_over_central_cysts(labels, mean, _central_cysts(scan, teacher.lesions["irf"]))
    in_hole = marked_span(scan, "hole", margin_percent=-0.3) == 1
    labels[np.ix_([ILM, RNFL, IPL, INL, OPL, ELM, EZ], in_hole)] = labels[RPE, in_hole]
    labels[1:, marked_span(scan, "disc", margin_percent=-1) == 1] = ABSENT

    scan = with_readings(dataclasses.replace(scan, rows=labels.astype(np.float32)))
    lesions = lesion_labels(scan, mean, teacher.lesions)
    return dataclasses.replace(scan, lesions=lesions, landmarks=landmark_labels(scan, mean)), mean


def _beyond_the_teacher(scan: LabelledScan, *, knows_conventions: bool) -> np.ndarray:
    """Where (surface, ascan) a teacher is steady but not to be believed.

    The model that the recipe starts from draws its lines across holes, along membranes and through central cysts.
    """
    unsure = np.zeros(scan.rows.shape, bool)
    unsure[1:, marked_span(scan, "disc", margin_percent=1) == 1] = True
    inner = [ILM, RNFL, IPL, INL, OPL, ELM, EZ]
    unsure[np.ix_(inner, marked_span(scan, "hole", margin_percent=1 if knows_conventions else 4) == 1)] = True
    if not knows_conventions:
        unsure[ILM, marked_span(scan, "membrane", margin_percent=2) == 1] = True
        near_fovea = _near_fovea(scan, 0.5)
        unsure[OPL, near_fovea & (marked_span(scan, "irf", margin_percent=1) == 1)] = True
        if marks(scan).get("hole") == "lamellar":
            unsure[np.ix_([ILM, OPL], near_fovea)] = True
    return unsure


def _central_cysts(scan: LabelledScan, probability: np.ndarray) -> np.ndarray:
    """The pixels of each large cyst that reaches the very centre, as far as they lie near it."""
    if marks(scan).get("hole"):
        return np.zeros(scan.grey.shape, bool)
    regions, _ = label(binary_opening(probability > 0.6, np.ones((5, 3))))
    central = np.isin(regions, regions[:, _near_fovea(scan, CENTRAL_CYST_MM)]) & (regions > 0)
    return central & (central.sum(axis=0) >= 14) & _near_fovea(scan, 0.3)


def _lift_over_central_cysts(labels: np.ndarray, everywhere: np.ndarray, central: np.ndarray) -> None:
    """Put the OPL on the roof of central cysts, in place, and leave open how the inner lines get there."""
    columns = central.any(axis=0)
    roof = np.maximum(central.argmax(axis=0) - 1.5, everywhere[ILM] + 1)
    too_deep = columns & (everywhere[OPL] > roof + 3)
    labels[np.ix_([OPL, INL, IPL], binary_dilation(too_deep, iterations=16))] = np.nan
    labels[OPL, columns] = np.minimum(everywhere[OPL], roof)[columns]
    for surface, share in ((INL, 0.85), (IPL, 0.65)):
        between = everywhere[ILM] + share * (roof - everywhere[ILM])
        labels[surface, columns] = np.minimum(everywhere[surface], np.maximum(between, roof - 6))[columns]
    labels[RNFL, labels[RNFL] > labels[IPL]] = np.nan


def _near_fovea(scan: LabelledScan, distance_mm: float) -> np.ndarray:
    width, reading = scan.grey.shape[1], marks(scan)
    if not reading.get("fovea") or reading["foveal"] != "y":
        return np.zeros(width, bool)
    return np.abs(np.arange(width) - float(reading["fovea"]) / 100 * width) * scan.lateral_um / 1000 <= distance_mm


@torch.no_grad()
def copies(network: Network, scan: LabelledScan) -> Copies:
    height, width = scan.grey.shape
    columns = round(width * scan.lateral_um / LATERAL_UM / COLUMN_MULTIPLE) * COLUMN_MULTIPLE
    image = resample(torch.from_numpy(scan.grey).float()[None, None], (height, columns))
    (top,), (rows,) = tissue_windows(block_means(level_gain(image)))
    image = functional.pad(image, (0, 0, 0, -height % ROW_MULTIPLE))[:, :, top : top + rows]
    other = image if scan.name.startswith("octdl/") else 255 * to_linear(image) ** 0.25
    scores = network.scores(channels_last(level_gain(torch.cat([image, other.flip(3)]))))
    surfaces, lesions = (torch.cat([part[:1], part[1:].flip(3)]) for part in (scores.surfaces, scores.lesions))

    probabilities = {}
    for index, name in enumerate(network.anatomy.lesion_names):
        window = functional.interpolate(lesions[:, [index]], (rows, width), mode="bilinear").sigmoid().mean(dim=(0, 1))
        probabilities[name] = functional.pad(window, (0, 0, top, height))[:height].numpy()
    found = np.full((3, 2, len(ANATOMY.surfaces), width), np.nan, np.float32)
    decoded = decode(_constrained(surfaces, scan, top, probabilities.get("irf")), network.anatomy)
    found[:, :, : surfaces.shape[1]] = [stretch_columns(part, width).numpy() for part in decoded]
    return Copies(found[0] + top, found[1], found[2], probabilities)


def _constrained(scores: torch.Tensor, scan: LabelledScan, top: int, cysts: np.ndarray | None) -> torch.Tensor:
    """Scores with no hope left for a surface that would stray from a reading or misplace an outlined lesion."""
    before = scores.logsumexp(dim=2, keepdim=True)
    depth = (top + torch.arange(scores.shape[2]) * CELL_PX + 0.5)[:, None]
    columns = ((np.arange(scores.shape[3]) + 0.5) / scores.shape[3] * scan.grey.shape[1]).astype(int)

    def keep_clear(above: int, under: int, highest: np.ndarray, lowest: np.ndarray) -> None:
        """Keep the surface `above`, and those over it, above `highest`; and `under` and those below, under `lowest`."""
        depths = torch.tensor([surface.depth for surface in ANATOMY.surfaces[: scores.shape[1]]])
        scores[:, depths <= above] -= 3 * (depth - torch.from_numpy(highest) - SLACK_PX).clamp(0, 10).nan_to_num()
        scores[:, depths >= under] -= 3 * (torch.from_numpy(lowest) - SLACK_PX - depth).clamp(0, 10).nan_to_num()

    for kind, mask in outlines(scan).items():
        inside = np.where(mask[:, columns], np.arange(len(mask))[:, None], np.nan)
        keep_clear(*LESION_BOUNDS[kind], np.fmin.reduce(inside), np.fmax.reduce(inside))
    if cysts is not None:
        central = _central_cysts(scan, cysts)
        inside = np.where(central[:, columns], np.arange(len(central))[:, None], np.nan)
        keep_clear(OPL, EZ, np.fmin.reduce(inside), np.fmax.reduce(inside))
    read = surface_readings(scan)[0][: scores.shape[1], columns]
    for surface in np.flatnonzero(np.isfinite(read).any(axis=1)):
        keep_clear(surface - 1, surface + 1, read[surface] + 2, read[surface] - 2)
    if np.isfinite(read).any():
        miss = (depth - torch.from_numpy(read)[:, None]) / torch.from_numpy(READING_SD_PX[: len(read)])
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
    """The scan with its CSI from `readings/choroid.csv`, wherever that has one."""
    rows = scan.rows.copy()
    read = rows[BM] + choroid_readings(scan)
    rows[CSI] = np.where(np.isnan(read), rows[CSI], np.where(read < len(scan.grey) - 1, read, ABSENT))
    return dataclasses.replace(scan, rows=rows)
