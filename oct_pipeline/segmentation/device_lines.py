"""The device's own lines as `Surfaces`."""

import numpy as np
import torch

from oct_pipeline.anatomy import KNOWN_ANATOMY, SEVEN_SURFACES, Anatomy
from oct_pipeline.errors import InputError
from oct_pipeline.scan import Scan, Surfaces
from oct_pipeline.segmentation.ordering import in_order
from oct_pipeline.tensors import to_device


def device_surfaces(scan: Scan, device: torch.device | str = "cpu") -> Surfaces:
    """The lines that the export holds, inner ones included. One of the seven that it lacks is unmeasurable.

    Args:
        scan: a scan whose `device_lines` hold at least `ILM` and `BM`, in pixel rows.
        device: where the tensors go.

    >>> from oct_pipeline import Geometry, Scan
    >>> line = Geometry.raster(bscans=1, ascans=64, axial_um=3.87, lateral_um=11.5, bscan_um=0)
    >>> grey = np.full((1, 200, 64), 50, np.uint8)
    >>> lines = {"ILM": np.full((1, 64), 60.0), "BM": np.full((1, 64), 140.0)}
    >>> float(device_surfaces(Scan(grey, grey > 0, line, "OD", device_lines=lines)).rows_of("bm")[0, 0])
    140.0
    """
    if not {"ILM", "BM"} <= scan.device_lines.keys():
        raise InputError("the export holds no ILM and BM lines from the device; use --surfaces model")
    anatomy = device_anatomy(scan)
    rows = device_rows(scan, device, anatomy=anatomy)
    return Surfaces.from_stacked(rows, torch.full_like(rows, torch.nan), anatomy)


def device_anatomy(scan: Scan) -> Anatomy:
    """The seven surfaces, and the extra ones for which the export holds a line."""
    return KNOWN_ANATOMY.select([row.name for row in KNOWN_ANATOMY.surfaces if row.device_line in scan.device_lines])


def device_rows(scan: Scan, device: torch.device | str = "cpu", *, anatomy: Anatomy = SEVEN_SURFACES) -> torch.Tensor:
    """Whichever lines the export holds, as ordered rows (surface, bscan, ascan)."""
    missing = np.full(scan.grey.shape[::2], np.nan)
    lines = np.stack([scan.device_lines.get(surface.device_line, missing) for surface in anatomy.surfaces], axis=1)
    lines[(lines < -0.5) | (lines > scan.grey.shape[1] - 0.5)] = np.nan
    rows = to_device(lines.astype(np.float32), torch.device(device))
    return in_order(rows, anatomy).transpose(0, 1).contiguous()
