"""Set-aside scans, and taking scans through `run` with its default settings."""

import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sources
from PIL import Image

from oct_pipeline import Scan, StoredScan, read_result, run, vol_file
from oct_pipeline.results.layout import scan_files
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM as UM
from oct_pipeline.training.labels import LabelledScan

# OCTDL holds some eyes under two patient numbers. Thumbnails that correlate above this are taken for one eye.
SAME_EYE = 0.985


class Result(NamedTuple):
    row: dict[str, Any]
    stored: StoredScan

    def rows(self, name: str) -> np.ndarray:
        """A surface's rows (bscan, ascan); NaN if the model does not know it."""
        surfaces = self.stored.segmentation()
        known = name in surfaces.anatomy.surface_names
        return surfaces.rows_of(name).numpy() if known else np.full(self.stored.surfaces.shape[1:], np.nan)

    def lesion(self, name: str) -> np.ndarray:
        return self.stored.lesions[name][0].astype(bool) if name in self.stored.lesions else np.zeros((1, 1), bool)


@cache
def set_aside(folder: str) -> list[LabelledScan]:
    scans = sources.unlabelled(folder, set_aside=True, as_exported=True)
    if folder != "octdl":
        return scans
    trained = _thumbnails(sources.unlabelled(folder, set_aside=False))
    return [scan for scan, alike in zip(scans, _thumbnails(scans) @ trained.T, strict=True) if alike.max() < SAME_EYE]


def _thumbnails(scans: Sequence[LabelledScan]) -> np.ndarray:
    pixels = np.array([Image.fromarray(scan.grey).resize((96, 62)) for scan in scans], float).reshape(len(scans), -1)
    pixels -= pixels.mean(axis=1, keepdims=True)
    return pixels / np.linalg.norm(pixels, axis=1, keepdims=True)


@cache
def set_aside_results(model: str, folder: str) -> list[tuple[LabelledScan, Result]]:
    return list(zip(set_aside(folder), run_images(model, [scan.grey for scan in set_aside(folder)]), strict=True))


def run_images(model: str, greys: Sequence[np.ndarray]) -> list[Result]:
    """Each image as a line scan of a right eye."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "in")
        folder.mkdir()
        lines = ["source,eye,axial_um,lateral_um"]
        for number, grey in enumerate(greys):
            Image.fromarray(grey).save(folder / f"{number}.png", compress_level=1)
            lines.append(f"in/{number}.png,OD,{UM},{sources.lateral_um(grey)}")
        Path(scratch, "manifest.csv").write_text("\n".join(lines))
        return _run(model, folder, len(greys), manifest=Path(scratch, "manifest.csv"), each_image=True)


def run_scans(model: str, scans: Sequence[Scan]) -> list[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "in")
        folder.mkdir()
        for number, scan in enumerate(scans):
            (folder / f"{number}.vol").write_bytes(vol_file(scan))
        return _run(model, folder, len(scans))


def _run(model: str, folder: Path, count: int, **options: Any) -> list[Result]:
    out = folder.with_name("out")
    done = run(folder, out=out, model=model, workers=1, **options)
    if len(done.failures):
        raise SystemExit(done.failures.to_string())
    rows = {Path(row["source"]).stem: row for row in done.features.to_dict("records")}
    ordered = [rows[str(number)] for number in range(count)]
    return [Result(row, read_result(scan_files(out, row["scan_id"]).result)) for row in ordered]


def report(name: str, errors_px: np.ndarray) -> None:
    error, bias = np.nanmean(np.abs(errors_px)) * UM, np.nanmean(errors_px) * UM
    print(f"  {name}: {error:.2f} um (bias {bias:+.2f}; {np.isnan(errors_px).mean():.1%} left unmeasured)")
