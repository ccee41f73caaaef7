"""A labelled folder: `labels.csv`, the images, and for each a boundary table or a class mask."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from oct_pipeline.anatomy import SURFACES
from oct_pipeline.errors import InputError
from oct_pipeline.readers.image_files import read_images
from oct_pipeline.tables.rows import Row, read_table
from oct_pipeline.training.labels import ABSENT, LabelledScan
from oct_pipeline.training.masks import Classes, read_classes, read_mask

INDEX_FILE = "labels.csv"
SPLITS = ("", "train", "validation")


def read_labelled(folder: Path) -> list[LabelledScan]:
    """Every B-scan that the folder's `labels.csv` lists."""
    index = folder / INDEX_FILE
    entries = read_table(index, keys=["image"])
    if not entries:
        raise InputError(f"{index} lists no images")
    masks = [_path(folder, entry, "mask") for entry in entries if entry.text("mask")]
    classes = read_classes(folder, masks) if masks else {}
    return [_read_scan(folder, entry, classes) for entry in entries]


def _path(folder: Path, entry: Row, column: str) -> Path:
    return folder / entry.text(column).replace("\\", "/")


def _read_scan(folder: Path, entry: Row, classes: Classes) -> LabelledScan:
    for column in ("image", "patient"):
        if not entry.text(column):
            raise entry.error(f"{column} is empty; every image needs its patient, so that none straddles the split")
    axial_um, lateral_um, weight = entry.number("axial_um"), entry.number("lateral_um"), entry.number("weight", 1)
    if not (0.5 <= axial_um <= 30 and 1 <= lateral_um <= 200):
        raise entry.error("give the pixel size in microns, as axial_um (0.5 to 30) and lateral_um (1 to 200)")
    split = entry.text("split").lower()
    if split not in SPLITS or weight <= 0:
        raise entry.error("split must be train, validation or empty, and weight must be above 0")
    path = _path(folder, entry, "image")
    (grey,), (valid,) = read_images([path])
    if entry.text("mask"):
        rows = read_mask(_path(folder, entry, "mask"), classes, grey.shape)
    else:
        rows = _read_boundaries(path.with_suffix(".csv"), *grey.shape)
    rows[:, ~valid.any(axis=0)] = np.nan
    return LabelledScan(entry.text("image"), entry.text("patient"), grey, rows, axial_um, lateral_um, weight, split)


def _read_boundaries(path: Path, height: int, width: int) -> np.ndarray:
    rows = np.full((len(SURFACES), width), np.nan, np.float32)
    for line in read_table(path, keys=["ascan"]):
        ascan = line.number("ascan")
        if not (0 <= ascan < width and ascan.is_integer()):
            raise line.error(f"ascan must be a whole number from 0 to {width - 1}")
        rows[:, int(ascan)] = [ABSENT if line.text(s).lower() == "absent" else line.number(s) for s in SURFACES]
    placed = np.where(np.isfinite(rows), rows, np.nan)
    if np.isnan(rows).all():
        raise InputError(f"{path} labels no surface; name its columns from {', '.join(SURFACES)}")
    if (placed < -0.5).any() or (placed > height).any():
        raise InputError(f"{path} has rows outside the image; give 0-based pixel rows, and leave unknown cells empty")
    if (crossed := np.argwhere(placed < np.fmax.accumulate(placed, axis=0) - 1)).size:
        surface, column = crossed[0]
        raise InputError(f"{path}: at ascan {column}, {SURFACES[surface]} lies above a surface that comes before it")
    return rows


def write_labelled(folder: Path, scans: Sequence[LabelledScan]) -> None:
    """Write scans as a folder that `read_labelled` reads. Each `name` is the image's path within it."""
    for scan in scans:
        path = folder / scan.name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scan.grey).save(path, compress_level=1)
        lines = (f"{x}," + ",".join(f"{row:.2f}" for row in column) for x, column in enumerate(scan.rows.T.tolist()))
        table = "\n".join(lines).replace("nan", "").replace("inf", "absent")
        path.with_suffix(".csv").write_text(f"ascan,{','.join(SURFACES)}\n{table}\n", encoding="utf-8")
    with (folder / INDEX_FILE).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "patient", "axial_um", "lateral_um", "weight", "split"])
        writer.writerows([s.name, s.patient, s.axial_um, s.lateral_um, s.weight, s.split] for s in scans)
