"""Draw set-aside CNV and DME scans for reading by eye: python train/draw_checks.py OUT_DIR [MODEL]

The sheets show ILM, RPE and BM and no verdict, so that the reading is blind to QC; verdicts.csv has those.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import sources
from checks.running import run_images, set_aside
from PIL import Image, ImageDraw

from oct_pipeline.anatomy import BM, ILM, RPE
from oct_pipeline.training.labels import LabelledScan

COUNT, PER_SHEET, TILE = 40, 8, (546, 273)
COLORS = {ILM: "#ff3030", RPE: "#ff00ff", BM: "#00a0ff"}


def drawn(diagnosis: str) -> list[LabelledScan]:
    """Scans at random; there are too few whole DME scans, so cropped ones make up the number."""
    rng, scans = np.random.default_rng(0), []
    for folder in ("kermany", "lesions"):
        names = {scan.name.split("/")[1] for scan in scans}
        pool = set_aside(folder)
        pool = [scan for scan in pool if sources.diagnosis(scan) == diagnosis and scan.name.split("/")[1] not in names]
        scans += [pool[index] for index in rng.permutation(len(pool))]
    return scans[:COUNT]


def tile(scan: LabelledScan, rows: np.ndarray, label: str) -> Image.Image:
    """The whole width, and the rows that hold the retina."""
    known = rows[np.isfinite(rows)]
    top = max(int(known.min()) - 15, 0) if known.size else 0
    height = max(TILE[1], int(rows[BM][np.isfinite(rows[BM])].max(initial=0)) + 30 - top)
    image = Image.fromarray(scan.grey).crop((0, top, scan.grey.shape[1], top + height)).resize(TILE).convert("RGB")
    pen = ImageDraw.Draw(image)
    for surface, color in COLORS.items():
        line = (rows[surface, (np.arange(TILE[0]) * scan.grey.shape[1]) // TILE[0]] + 0.5 - top) * TILE[1] / height
        pen.point([(x, y) for x, y in enumerate(line) if np.isfinite(y) and (x + 2 * surface) % 6 < 4], color)
    pen.text((2, 1), label, "yellow")
    return image


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    scans = drawn("CNV") + drawn("DME")
    results = run_images(sys.argv[2] if len(sys.argv) > 2 else "compact", [scan.grey for scan in scans])
    verdicts = []
    for number, (scan, result) in enumerate(zip(scans, results, strict=True)):
        verdicts.append((number, scan.name, result.row["qc"], result.row["qc_reasons"]))
        if (place := number % PER_SHEET) == 0:
            sheet = Image.new("RGB", (2 * TILE[0], PER_SHEET // 2 * TILE[1]))
        sheet.paste(tile(scan, result.stored.surfaces[:, 0], str(number)), (place % 2 * TILE[0], place // 2 * TILE[1]))
        sheet.save(out / f"sheet-{number // PER_SHEET}.png")
    pd.DataFrame(verdicts, columns=["number", "image", "qc", "qc_reasons"]).to_csv(out / "verdicts.csv", index=False)
