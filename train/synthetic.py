"""Training scans with exact labels: wholly simulated eyes, and lesions painted into real scans."""

import dataclasses

import numpy as np
from scipy.ndimage import gaussian_filter1d, minimum_filter1d
from sources import ANATOMY, RNFL
from vitreomacular import with_hole, with_membrane

from oct_pipeline.anatomy import BM, CSI, ILM, RPE
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM
from oct_pipeline.simulation.eyes import SimulatedEye
from oct_pipeline.simulation.lesions import Lesions, lesions_along
from oct_pipeline.simulation.painting import Painted, paint_lesions
from oct_pipeline.simulation.textures import band, below, blotches, depth_profile, take_rows, wobble
from oct_pipeline.training.labels import ABSENT, FOVEA_SD_MM, NO_LESION, LabelledScan, fovea_label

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
    ("cysts",),
    ("cysts",),
    ("cysts", "srf"),
    ("cysts", "srf"),
    ("cysts", "atrophy"),
    ("ped", "cysts"),
    ("ped", "srf", "cysts"),
    ("scar",),
    ("scar", "cysts"),
    ("scar", "cysts"),
    ("scar", "srf"),
    ("scar", "ped", "cysts", "srf"),
]


def _line(rng: np.random.Generator, ascans: int, lateral_um: float, *, shift_mm: float, miss_mm: float) -> np.ndarray:
    points = np.tile([rng.normal(0, shift_mm), rng.normal(0, miss_mm)], (ascans, 1))
    points[:, 0] += (np.arange(ascans) - ascans / 2) * lateral_um / 1000
    return points


def simulated(seed: int) -> LabelledScan:
    rng = np.random.default_rng(seed)
    lesions = DISEASES[rng.integers(len(DISEASES))] if rng.random() < 0.55 else ()
    lateral_um = rng.uniform(10.5, 12.5)
    shift_mm, miss_mm = (0.6, rng.choice([0.1, 0.7])) if lesions else (2.2, rng.choice([0.15, 0.9, 1.5]))
    points = _line(rng, 512, lateral_um, shift_mm=shift_mm, miss_mm=miss_mm)
    eye = SimulatedEye(seed=seed, lesions=lesions, myopic=rng.random() < 0.2)
    if rng.random() < 0.2:
        points = points[:, ::-1]
    if not lesions and rng.random() < 0.3:
        points = points + np.array([3.5, -0.35])
    bscan = eye.bscan(points, height=400, bm_row=235, rng=rng, level=True)
    rows = np.where(np.isnan(bscan.rows), ABSENT, bscan.rows)
    # Between "plainly visible" and "lost in the noise" the CSI is left unlabelled.
    rows[CSI] = np.select([bscan.csi_contrast > 1.2, bscan.csi_contrast < 0.7], [rows[CSI], ABSENT], np.nan)
    name = f"simulated/{seed}.png"
    return LabelledScan(
        name,
        name,
        bscan.grey.astype(np.uint8),
        _on_image(rows, 400),
        SPECTRALIS_AXIAL_UM,
        lateral_um,
        split="train",
        lesions=_as_labels(bscan.masks),
        landmarks={"fovea": fovea_label(np.hypot(*points.T)), "hole": np.zeros(512), "disc": bscan.disc * 1.0},
        anatomy=ANATOMY,
    )


def painted(seed: int, scan: LabelledScan) -> LabelledScan:
    """Lesions in a scan that has no fluid, and whose retinal surfaces are labelled in every column."""
    rng = np.random.default_rng(seed)
    lesions = lesions_along(seed, _from_fovea_mm(scan, rng), DISEASES[rng.integers(len(DISEASES))])
    result = _paint(scan, lesions, rng)
    if rng.random() < 0.15:
        result = with_membrane(result, rng)
    return _as_scan(f"painted/{seed}.png", scan, result)


def puckered(seed: int, scan: LabelledScan) -> LabelledScan:
    """An epiretinal membrane on a scan like those that `painted` takes."""
    rng = np.random.default_rng(seed)
    result = _paint(scan, lesions_along(seed, _from_fovea_mm(scan, rng), ()), rng)
    return _as_scan(f"puckered/{seed}.png", scan, with_membrane(result, rng))


def holed(seed: int, scan: LabelledScan, *, bridged: bool) -> LabelledScan:
    """A full-thickness or a lamellar hole, with swollen edges, in a scan through the fovea."""
    rng = np.random.default_rng(seed)
    points = _from_fovea_mm(scan, rng)
    full_thickness = rng.random() < 0.65
    swelling_um = rng.uniform(20, 300 if full_thickness else 140) * np.exp(
        -((points[:, 0] / rng.uniform(0.5, 1.2)) ** 2)
    )
    lesions = dataclasses.replace(lesions_along(seed, points, ()), edema_um=swelling_um)
    result = _paint(scan, lesions, rng)
    if rng.random() < 0.25:
        result = with_membrane(result, rng)
    result, is_open = with_hole(
        result, scan.landmarks["fovea"].argmax(), full_thickness=full_thickness, bridged=bridged, rng=rng
    )
    made = _as_scan(f"holed/{seed}.png", scan, result)
    return dataclasses.replace(made, landmarks={**scan.landmarks, "hole": is_open * 1.0})


def _from_fovea_mm(scan: LabelledScan, rng: np.random.Generator) -> np.ndarray:
    """Each A-scan's place (ascan, 2) relative to the fovea, as far as the scan's label tells."""
    label = scan.landmarks["fovea"]
    if label.max() > 0.02:
        column, miss_mm = label.argmax(), FOVEA_SD_MM * np.sqrt(-2 * np.log(label.max()))
    else:
        column, miss_mm = rng.uniform(0.3, 0.7) * len(label), rng.uniform(0, 0.8)
    along_mm = (np.arange(len(label)) - column) * scan.lateral_um / 1000
    return np.stack([along_mm, np.full(len(label), miss_mm)], axis=1)


def _paint(scan: LabelledScan, lesions: Lesions, rng: np.random.Generator) -> Painted:
    # Room above the retina for the tallest lesions, and nothing far below it.
    top, bottom = max(int(scan.rows[ILM].min()) - 150, 0), int(scan.rows[BM].max()) + 170
    rows = scan.rows - top
    has_inner_layers = np.isfinite(rows[RNFL:]).all()
    grey = scan.grey[top:bottom].astype(np.float32)
    result = paint_lesions(
        grey, rows if has_inner_layers else rows[:RNFL], lesions, lateral_um=scan.lateral_um, rng=rng
    )
    return result if has_inner_layers else result._replace(rows=np.vstack([result.rows, rows[RNFL:] * np.nan]))


def _as_scan(name: str, host: LabelledScan, result: Painted) -> LabelledScan:
    rows = _on_image(result.rows, len(result.grey))
    # Under a tall lesion the choroid is in shadow, and whether its border can be seen is left open.
    rows[CSI, (rows[BM] - rows[RPE] > 45) & np.isfinite(rows[CSI])] = np.nan
    grey = result.grey.astype(np.uint8)
    return dataclasses.replace(host, name=name, grey=grey, rows=rows, lesions=_as_labels(result.masks))


def _as_labels(masks: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {
        name: masks[name].astype(np.int8) if np.any(masks.get(name)) else NO_LESION for name in ANATOMY.lesion_names
    }


def reshaped(seed: int, scan: LabelledScan) -> LabelledScan:
    """A real scan whose lesions and choroid are taller or flatter than they were. BM stays where it is."""
    rng = np.random.default_rng(seed)
    height, width = scan.grey.shape
    columns = np.arange(width)
    ilm, _, elm, ez, rpe, bm = (
        gaussian_filter1d(np.interp(columns, columns[np.isfinite(line)], line[np.isfinite(line)]), 4, mode="nearest")
        for line in scan.rows[:CSI]
    )
    # The bands keep their thickness; what lies between them is stretched.
    knots = [ilm - 900, ilm, elm - 3, ez + 6, rpe - 2, rpe + 7, bm - 4, bm + 5, bm + 900]
    source = np.maximum.accumulate(np.minimum(knots, np.array([-9] * 6 + [-4, 5, 900])[:, None] + bm), axis=0)
    ranges = [(1, 1), (0.85, 1.25), (1, 1), (0.5, 2.2), (1, 1), (0.55, 1.7), (1, 1), (0.6, 1.75)]
    factors = [
        np.exp(rng.uniform(np.log(low), np.log(high)) + 0.12 * np.log(high) * wobble(rng, width, 130))
        for low, high in ranges
    ]
    target = np.vstack([np.zeros(width), np.cumsum(np.diff(source, axis=0) * factors, axis=0)])
    top = int(bm.min()) - 230
    target += source[-2] - target[-2] - top
    taken = depth_profile(target, source, np.arange(int(bm.max()) + 175 - top, dtype=float))
    grey = take_rows(scan.grey, taken) * ((taken > 0) & (taken < height - 1))
    moved = np.array([np.interp(scan.rows[:, x], source[:, x], target[:, x]) for x in columns]).T
    rows = _on_image(np.where(np.isinf(scan.rows), ABSENT, moved), len(grey))
    nearest = taken.round().clip(0, height - 1).astype(int)
    lesions = {
        name: mask if len(mask) == 1 else np.take_along_axis(mask, nearest, axis=0)
        for name, mask in scan.lesions.items()
    }
    name = f"reshaped/{seed}.png"
    return dataclasses.replace(scan, name=name, grey=grey.astype(np.uint8), rows=rows, lesions=lesions)


def veiled(seed: int, scan: LabelledScan) -> LabelledScan:
    """The scan with a posterior hyaloid over it, which hangs from the retina or floats free, and with floaters.

    The sheet is dim: a bright one is an epiretinal membrane.
    """
    known = np.flatnonzero(np.isfinite(scan.rows[ILM]))
    if len(known) < 50:
        return scan
    rng = np.random.default_rng([seed, 2])
    u, (height, width), zoom = rng.uniform, scan.grey.shape, 11.5 / scan.lateral_um
    ilm = np.interp(np.arange(width), known, scan.rows[ILM, known])
    taut = gaussian_filter1d(minimum_filter1d(ilm, int(u(20, 200) * zoom)), u(20, 70) * zoom, mode="nearest")
    hyaloid = taut - np.exp(u(1, 4)) * (u(0, 1.5) + wobble(rng, width, u(120, 400) * zoom))
    sheet = band(hyaloid - u(1.5, 6), hyaloid, height, u(1.5, 3)) * np.clip(1 + 0.4 * wobble(rng, width, 30), 0, 1.3)
    specks = np.clip(blotches(rng, (height, width), u(3, 12), u(3, 12) * zoom) - u(2, 4.5), 0, 1)
    cortex = band(hyaloid - u(10, 90), hyaloid, height, 6) * u(0, 0.6)
    clear = np.median(scan.grey[np.maximum(ilm - 12, 0).astype(int), np.arange(width)])
    level = clear + (np.percentile(scan.grey, 97) - clear) * u(0.2, 0.7) * (
        1 + 0.12 * blotches(rng, sheet.shape, 1.5, 1.2)
    )
    cover = np.maximum.reduce([sheet, specks, 0.4 * cortex]).clip(0, 1) * (1 - below(ilm - 1, height, 2))
    grey = scan.grey + cover * np.maximum(level - scan.grey, 0) * scan.grey.any(axis=0)
    return dataclasses.replace(scan, grey=grey.clip(0, 255).astype(np.uint8))


def unreadable(seed: int, scan: LabelledScan) -> LabelledScan:
    """An image in which nothing may be found: the scan upside down, noise, or smooth shapes."""
    rng = np.random.default_rng(seed)
    if rng.random() < 0.6:
        middle = int(np.median(scan.rows[BM]))
        grey = scan.grey[max(middle - 140, 0) : middle + 120][::-1].astype(float)
    else:
        shape = (260, scan.grey.shape[1])
        shapes = np.tanh(blotches(rng, shape, *rng.uniform(4, 150, 2)) * rng.uniform(0.5, 20))
        grey = rng.uniform(0, 130) + rng.uniform(0, 90) * shapes + rng.normal(0, rng.uniform(0, 50), shape)
    changes = {"name": f"unreadable/{seed}.png", "grey": grey.clip(0, 255).astype(np.uint8)}
    nowhere = dict.fromkeys(ANATOMY.landmarks, np.zeros(scan.grey.shape[1]))
    return dataclasses.replace(scan, rows=np.full_like(scan.rows, ABSENT), landmarks=nowhere, **changes)


def faded(seed: int, scan: LabelledScan) -> LabelledScan:
    """A scan whose outer choroid is lost in noise, so that the CSI has to be seen rather than expected."""
    rng = np.random.default_rng(seed)
    cut = scan.rows[BM] + rng.uniform(12, 35)
    deep = scan.grey[np.arange(len(scan.grey))[:, None] > scan.rows[BM] + rng.uniform(60, 130)]
    noise = rng.choice(np.r_[deep, 0], scan.grey.shape) + rng.normal(0, rng.uniform(0, 15), scan.grey.shape)
    lost = below(cut, len(scan.grey), rng.uniform(1, 25))
    rows = scan.rows.copy()
    rows[CSI] = np.where(rows[CSI] < cut + 12, np.nan, ABSENT)
    grey = (scan.grey + lost * (noise - scan.grey)).clip(0, 255).astype(np.uint8)
    return dataclasses.replace(scan, name=f"faded/{seed}.png", grey=grey, rows=rows)


def cut_short(seed: int, scan: LabelledScan) -> LabelledScan:
    """A scan whose retina lies low in the image, which ends just under BM or, at times, within the retina."""
    rng = np.random.default_rng([seed, 1])
    if rng.random() < 0.6:
        scan = painted(seed, scan)
    height = int(np.percentile(scan.rows[BM], rng.uniform(70, 100), method="lower").clip(max=900) + rng.uniform(5, 40))
    if rng.random() < 0.4:
        height = max(int(np.median(scan.rows[BM].clip(max=900)) - rng.uniform(0, 60)), 64)
    rows = _on_image(scan.rows, height)
    rows[CSI] = np.select([rows[CSI] < height - 8, np.isinf(rows[BM])], [rows[CSI], ABSENT], np.nan)
    lesions = {name: mask[:height] for name, mask in scan.lesions.items()}
    return dataclasses.replace(scan, name=f"cut/{seed}.png", grey=scan.grey[:height], rows=rows, lesions=lesions)


def _on_image(rows: np.ndarray, height: int) -> np.ndarray:
    return np.where((rows < 0) | (rows > height - 1), ABSENT, rows).astype(np.float32)
