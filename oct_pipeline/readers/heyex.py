"""What HEYEX's two export formats have in common."""

from collections.abc import Mapping

import numpy as np

from oct_pipeline.scan import Eye, Geometry

ETDRS_GRID_TYPE = 3
# Each format has its own marker for "missing"; all lie above this.
MISSING_ABOVE = 1e30


def present(values: np.ndarray) -> np.ndarray:
    """Values as float32, with NaN for the missing ones."""
    return np.where(np.abs(values) < MISSING_ABOVE, values, np.nan).astype(np.float32)


def drawn_lines(lines: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The layer lines that have at least one point."""
    return {name: rows for name, rows in lines.items() if np.isfinite(rows).any()}


def doubts(geometry: Geometry, stated_lateral_um: float, eye: Eye) -> tuple[str, ...]:
    """Warnings about a header that is incomplete or contradicts itself."""
    found = []
    if abs(stated_lateral_um / geometry.lateral_um - 1) > 0.02:
        found.append(
            f"scale_conflict (the export states {stated_lateral_um:.2f} um an A-scan but its coordinates give "
            f"{geometry.lateral_um:.2f}, which is used)"
        )
    if eye == "unknown":
        found.append("eye_not_stated")
    return tuple(found)
