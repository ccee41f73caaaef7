"""A copy of the training scans that is small enough to carry to a GPU machine. The recipe always reads this copy.

Rows far from the retina are blacked out and the images are saved as JPEG; every pixel keeps its place.
"""

import shutil
from pathlib import Path

import numpy as np
import sources
import torch
from PIL import Image

from oct_pipeline.segmentation.preparation import block_means, level_gain
from oct_pipeline.segmentation.windows import tissue_windows

SPARE_ROWS_ABOVE, JPEG_BLOCK = 24, 8
# Kermany's images are JPEGs already, and keep their own quantisation, which loses next to nothing more.
QUALITY = {"tian": 85, "octdl": 55}


def write_small_copy(out: Path, names: set[str]) -> None:
    """Copy Tian's set, and those other scans whose `names` are given, into a data folder at `out`."""
    scans = sources.data_folder() / "scans"
    shutil.copytree(scans / "tian" / "lines", out / "scans" / "tian" / "lines", dirs_exist_ok=True)
    for path in sorted(scans.rglob("*")):
        folder = path.relative_to(scans).parts[0]
        if f"{folder}/{path.stem}.png" in names or (folder == "tian" and path.suffix == ".png"):
            copy = out / "scans" / path.relative_to(scans)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if folder == "lesions":
                shutil.copyfile(path, copy)
            else:
                _write_trimmed(path, copy, folder)


def _write_trimmed(path: Path, copy: Path, folder: str) -> None:
    grey = sources.read_grey(path, folder)
    (top,), (height,) = tissue_windows(block_means(level_gain(torch.from_numpy(grey).float()[None, None])))
    kept = np.zeros_like(grey)
    rows = slice(max(top - SPARE_ROWS_ABOVE, 0), top + height - 2 * JPEG_BLOCK)
    kept[rows] = grey[rows]
    with Image.open(path) as original:
        options = {"quality": QUALITY[folder]} if folder in QUALITY else {"qtables": [original.quantization[0]]}
    Image.fromarray(kept).save(copy, "JPEG", optimize=True, **options)
