"""The public B-scans under OCT_PIPELINE_DATA, and which of their patients are set aside for checks."""

import hashlib
import os
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter1d, map_coordinates
from skimage.draw import polygon2mask

from oct_pipeline.anatomy import BM, ELM, EZ, ILM, OPL, RPE
from oct_pipeline.intensity import to_grey
from oct_pipeline.readers.image_cleaning import mask_padding
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM
from oct_pipeline.simulation.painting import PAINTED_ANATOMY as ANATOMY
from oct_pipeline.training.labels import LabelledScan

RNFL, IPL, INL = (ANATOMY.surface_names.index(name) for name in ("rnfl", "ipl", "inl"))
ALL_RETINAL = [index for index in ANATOMY.depth_order if index <= BM or index >= RNFL]
# At this size the Optovue scans have roughly the pixels of a Spectralis.
OCTDL_SIZE = (768, 496)
# No set records its lateral spacing.
LATERAL_UM = 11.5
# In this copy of the set, subject 8 is subject 1 again: six of its ten images are the same, pixel for pixel.
TIAN_SPLITS = dict.fromkeys(range(1, 7), "train") | {7: "validation", 8: "repeat"}
# By hash alone, the checks would get no outline of subretinal fluid and two of hyperreflective material.
ALSO_SET_ASIDE = ("2655276", "2760476", "2724152", "8369717")
# For each class of outline, the surfaces that must lie above and under it: cysts, a neurosensory detachment, drusen,
# subretinal fluid and hyperreflective material.
LESION_BOUNDS = {0: (ILM, EZ), 2: (EZ, RPE), 3: (RPE, BM), 4: (EZ, RPE), 5: (RPE, BM)}


def data_folder() -> Path:
    if "OCT_PIPELINE_DATA" not in os.environ:
        raise SystemExit("set OCT_PIPELINE_DATA to the folder described in train/README.md")
    return Path(os.environ["OCT_PIPELINE_DATA"])


def tian() -> list[LabelledScan]:
    """80 healthy B-scans with eight surfaces labelled by people, and an ELM found by rule."""
    folder = data_folder() / "scans" / "tian"
    scans = []
    for subject in range(1, 9):
        files = {ILM: 1, RNFL: 2, IPL: 3, INL: 4, OPL: 5, EZ: 6, RPE: 7, BM: 8}
        lines = {s: np.loadtxt(folder / f"lines/Subject{subject}_{n}.txt", delimiter=",") - 1 for s, n in files.items()}
        for index in range(10):
            name = f"Subject{subject}_{index + 1:02}.png"
            grey = read_grey(folder / "images" / name, "tian")
            rows = np.full((len(ANATOMY.surfaces), grey.shape[1]), np.nan, np.float32)
            for surface, line in lines.items():
                rows[surface] = line[:, index]
            rows[ELM] = _elm_ridge(grey, rows[EZ])
            rows[ALL_RETINAL] = np.maximum.accumulate(rows[ALL_RETINAL])
            scans.append(_labelled(f"tian/{name}", f"tian-{subject}", grey, rows, TIAN_SPLITS[subject]))
    return scans


def _labelled(name: str, patient: str, grey: np.ndarray, rows: np.ndarray, split: str) -> LabelledScan:
    return LabelledScan(name, patient, grey, rows, SPECTRALIS_AXIAL_UM, lateral_um(grey), split=split, anatomy=ANATOMY)


def _elm_ridge(grey: np.ndarray, ez: np.ndarray) -> np.ndarray:
    """The faint ridge 3 to 8 rows above the EZ, followed along the scan."""
    ez = gaussian_filter1d(ez, 4)
    heights = np.arange(1.5, 9.6, 0.25)
    where = np.broadcast_arrays(ez - heights[:, None], np.arange(len(ez)))
    profile = gaussian_filter1d(map_coordinates(grey.astype(float), where, order=2), 7, axis=1)
    ridge = profile[6:-6] - np.maximum(profile[:-12], profile[12:])
    weight = np.exp((ridge - ridge.max(axis=0)) / 1.5)
    return ez - gaussian_filter1d(heights[6:-6] @ weight / weight.sum(axis=0), 8)


def is_set_aside(name: str) -> bool:
    """True for a quarter of the Kermany and OCTDL patients, whatever class or folder the image is in."""
    patient = name.split("-")[1]
    return hashlib.sha256(patient.encode()).digest()[0] < 64 or patient in ALSO_SET_ASIDE


def diagnosis(scan: LabelledScan) -> str:
    """The class in its name: CNV, DME, NORMAL and so on."""
    return scan.name.split("/")[1].split("-")[0]


def lateral_um(grey: np.ndarray) -> float:
    return LATERAL_UM / (2 if grey.shape[1] > 1000 else 1)


def read_grey(path: Path, folder: str) -> np.ndarray:
    """An image of one of the sets, with its white padding made black."""
    with Image.open(path) as image:
        grey = np.array(image.convert("L").resize(OCTDL_SIZE if folder == "octdl" else image.size))
    mask_padding(grey[None])
    return grey


def unlabelled(folder: str, *, set_aside: bool, as_exported: bool = False) -> list[LabelledScan]:
    """The B-scans of `kermany`, `lesions` or `octdl`.

    The first two are moved from their fourth-root greys to the logarithmic scale, unless `as_exported`.
    """
    scans = []
    for path in sorted((data_folder() / "scans" / folder).rglob("*-*-*")):
        if path.suffix == ".txt" or is_set_aside(path.stem) != set_aside:
            continue
        grey = read_grey(path, folder)
        if folder != "octdl" and not as_exported:
            grey = to_grey((grey / 255) ** 4)
        rows = np.full((len(ANATOMY.surfaces), grey.shape[1]), np.nan, np.float32)
        patient = f"{'octdl' if folder == 'octdl' else 'kermany'}-{path.stem.split('-')[1]}"
        scans.append(_labelled(f"{folder}/{path.stem}.png", patient, grey, rows, "train"))
    return scans


def outlines(scan: LabelledScan) -> dict[int, np.ndarray]:
    """A mask (row, ascan) of each class that is outlined in the scan; only those of `lesions` have any."""
    if not scan.name.startswith("lesions/"):
        return {}
    height, width = scan.grey.shape
    masks: dict[int, np.ndarray] = {}
    for line in (data_folder() / "scans" / scan.name).with_suffix(".txt").read_text().splitlines():
        kind, *values = line.split()
        corners = np.array(values, float).reshape(-1, 2)[:, ::-1] * (height, width) - 0.5
        if int(kind) in LESION_BOUNDS and len(corners) > 2:
            masks[int(kind)] = masks.get(int(kind), False) | polygon2mask((height, width), corners)
    return masks
