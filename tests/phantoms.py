"""Scans with closed-form answers, drawn without the simulator."""

import dataclasses

import numpy as np
import torch

from oct_pipeline import Geometry, Scan, Surfaces
from oct_pipeline.anatomy import DEVICE_LINES
from oct_pipeline.simulation.exports import vol_file, xml_files
from oct_pipeline.training.labels import LabelledScan

AXIAL_UM = 3.87167
CENTER_MM = np.array([4.4, 4.4])
# Vitreous, the six layers, sclera.
GREYS = np.array([5, 140, 70, 100, 180, 220, 90, 30])
# For each layer: microns at the centre, and microns gained per millimetre nasally and superiorly.
RAMPS = {
    "inner_retina": (180, 12, -5),
    "onl": (90, -6, 4),
    "is": (24, 1, 0.5),
    "os": (30, 0, 2),
    "rpedc": (40, 3, 1),
    "choroid": (260, -20, 9),
}


def raster(bscans=25, *, ascans=128, lateral_um=52.0, height_mm=6.4, degrees=0, backwards=False, shift_mm=(0, 0)):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    way = -1 if backwards else 1
    return Geometry.raster(
        bscans=bscans,
        ascans=ascans,
        axial_um=AXIAL_UM,
        lateral_um=lateral_um,
        bscan_um=1000 * height_mm / max(bscans - 1, 1),
        along=(cos, sin),
        across=(way * sin, -way * cos),
        center_mm=CENTER_MM + shift_mm,
    )


def star(lines, ascans=128, lateral_um=52):
    half = np.exp(1j * np.pi * (np.arange(lines) / lines + 0.1)).view(float).reshape(-1, 2) * ascans * lateral_um / 2000
    half[::3] *= -1
    return Geometry(CENTER_MM - half, CENTER_MM + half, ascans, AXIAL_UM)


def anatomical_mm(geometry, eye):
    """Millimetres nasal and superior of `CENTER_MM` for each A-scan."""
    share = ((np.arange(geometry.ascans) + 0.5) / geometry.ascans)[:, None]
    x, y = np.moveaxis(geometry.starts_mm[:, None] * (1 - share) + geometry.ends_mm[:, None] * share - CENTER_MM, 2, 0)
    return (-x if eye == "OS" else x), -y


def ramp_rows(geometry, eye="OD"):
    nasal, superior = anatomical_mm(geometry, eye)
    thicknesses = [at_center + a * nasal + b * superior for at_center, a, b in RAMPS.values()]
    return np.cumsum([80 + 5 * nasal, *thicknesses], axis=0) / AXIAL_UM


def banded(geometry, rows, *, eye="OD", height=240, **details):
    """A scan of even bands between `rows`, which are also its device lines."""
    region = (np.arange(height)[:, None] >= rows[:, :, None]).sum(axis=0)
    grey = GREYS[region].astype(np.uint8)
    lines = dict(zip(DEVICE_LINES, rows.astype(np.float32), strict=True))
    return Scan(grey, np.ones(grey.shape, bool), geometry, eye, device_lines=lines, **details)


def ramp_phantom(geometry=None, *, eye="OD", **details):
    geometry = geometry or raster()
    return banded(geometry, ramp_rows(geometry, eye), eye=eye, **details)


def as_surfaces(rows):
    rows = torch.tensor(np.asarray(rows), dtype=torch.float32)
    return Surfaces(rows, torch.ones_like(rows))


def with_lines(scan, rows):
    return dataclasses.replace(scan, device_lines=dict(zip(DEVICE_LINES, rows, strict=True)))


def write_vol(path, scan):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(vol_file(scan))
    return path


def write_xml(folder, scan, suffix="png"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in xml_files(scan, suffix=suffix).items():
        (folder / name).write_bytes(content)
    return folder / "export.xml"


def labelled(patient="a", number=0, lateral_um=11.5):
    geometry = raster(1, ascans=192, lateral_um=lateral_um, shift_mm=(0, number / 3))
    rows = ramp_rows(geometry)[:, 0].astype(np.float32)
    grey = ramp_phantom(geometry).grey[0]
    # No two patients share an image.
    grey[-1, -1] = ord(patient[0])
    return LabelledScan(f"{patient}/{number}.png", patient, grey, rows, AXIAL_UM, lateral_um)
