"""A made-up clinic's visit log, saved as such sheets are: a title, semicolons, day-first dates, Snellen fractions."""

import datetime
from collections.abc import Iterable

import numpy as np
from scipy.special import expit

from oct_pipeline.anatomy import EZ, RPE
from oct_pipeline.scan import Scan

_SNELLEN = ("6/6", "6/9", "6/12", "6/18", "6/24", "6/36", "6/60", "CF")


def fluid_um(scan: Scan, rows: np.ndarray) -> float:
    """How far the outer segments' layer swells at its thickest, from the true `rows`."""
    thickness = (rows[RPE] - rows[EZ]) * scan.geometry.axial_um
    return float(np.percentile(thickness, 98) - np.median(thickness))


def visit_log(eyes: Iterable[tuple[Scan, float]], *, seed: int) -> str:
    """Visits every four weeks from each scan on. The more fluid an eye has, the more of them bring an injection.

    One patient in twelve stops coming within the year.
    """
    rng = np.random.default_rng(seed)
    lines = ["Injection clinic (simulated)", "", "Patient ID;Eye;Visit date;VA;Injection;Simulated"]
    for number, (scan, fluid) in enumerate(eyes, 1):
        assert scan.date
        need, sight = expit(-1.2 + fluid / 30), rng.integers(1, 6)
        for visit in range(15 if number % 12 else 6):
            day = scan.date + datetime.timedelta(28 * visit + int(rng.integers(0, 4)))
            acuity = _SNELLEN[int(np.clip(sight + rng.integers(-1, 3), 0, len(_SNELLEN) - 1))]
            injected = "yes" if rng.random() < need else "no"
            lines.append(f"{scan.patient};{'R' if scan.eye == 'OD' else 'L'};{day:%d.%m.%Y};{acuity};{injected};yes")
    return "\n".join(lines) + "\n"
