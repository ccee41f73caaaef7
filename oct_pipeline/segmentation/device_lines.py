"""The device's own lines as `Surfaces`."""

import numpy as np
import torch

from oct_pipeline.anatomy import DEVICE_LINES
from oct_pipeline.errors import InputError
from oct_pipeline.scan import Scan, Surfaces
from oct_pipeline.segmentation.ordering import in_order
from oct_pipeline.tensors import to_device


def device_surfaces(scan: Scan, device: torch.device | str = "cpu") -> Surfaces:
    """The lines that the export holds; a surface that it lacks is unmeasurable."""
    if not {"ILM", "BM"} <= scan.device_lines.keys():
        raise InputError("the export holds no ILM and BM lines from the device; use --surfaces model")
    rows = device_rows(scan, device)
    return Surfaces(rows, torch.full_like(rows, torch.nan))


def device_rows(scan: Scan, device: torch.device | str = "cpu") -> torch.Tensor:
    """Whichever lines the export holds, as ordered rows (surface, bscan, ascan)."""
    missing = np.full(scan.grey.shape[::2], np.nan)
    lines = np.stack([scan.device_lines.get(name, missing) for name in DEVICE_LINES], axis=1)
    lines[(lines < -0.5) | (lines > scan.grey.shape[1] - 0.5)] = np.nan
    return in_order(to_device(lines.astype(np.float32), torch.device(device))).transpose(0, 1).contiguous()
