"""Simulated exports for the benchmarks."""

import datetime
from pathlib import Path

import oct_pipeline
from oct_pipeline.scan import SPECTRALIS_AXIAL_UM
from oct_pipeline.simulation.exports import xml_files


def simulated(bscans: int, ascans: int) -> oct_pipeline.Scan:
    geometry = oct_pipeline.Geometry.raster(
        bscans=bscans, ascans=ascans, axial_um=SPECTRALIS_AXIAL_UM, lateral_um=11.5, bscan_um=5880 / max(bscans - 1, 1)
    )
    return oct_pipeline.SimulatedEye(seed=42, lesions=("drusen",)).scan(geometry)[0]


def archive(folder: Path, *, volumes: int, bscans: int = 49) -> Path:
    """Fill `folder` with XML exports, and return their manifest.

    They are hard links to one export, to spare the disk. The manifest gives each its own date, which makes it another
    scan: nothing that is done for one is reused for the next. (`run` flags them all as `same_images`.)
    """
    lines = ["source,date"]
    files = xml_files(simulated(bscans, 512))
    for number in range(volumes):
        (export := folder / f"{number:05}").mkdir(parents=True)
        for name, content in files.items():
            if number % 500:
                (export / name).hardlink_to(folder / f"{number // 500 * 500:05}" / name)
            else:
                (export / name).write_bytes(content)
        lines.append(f"{export.name},{datetime.date(2000, 1, 1) + datetime.timedelta(number)}")
    (folder / "manifest.csv").write_text("\n".join(lines), "utf-8")
    return folder / "manifest.csv"
