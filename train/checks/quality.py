"""How often QC flags real scans, and what is no scan."""

from collections import Counter, defaultdict

import numpy as np
import skimage.data
import sources
from PIL import Image

from checks.running import run_images, set_aside, set_aside_results

PHOTOGRAPHS = ("astronaut", "brick", "camera", "chelsea", "coffee", "coins", "grass", "moon", "rocket")


def flag_rates(model: str) -> None:
    print("QC of Kermany scans, with the reasons")
    rows = defaultdict(list)
    for scan, result in set_aside_results(model, "kermany"):
        rows[sources.diagnosis(scan)].append(result.row)
    for name, group in rows.items():
        reasons = Counter(reason.split()[0] for row in group for reason in row["qc_reasons"].split("; ") if reason)
        print(f"  {name}: {dict(Counter(row['qc'] for row in group))}; {dict(reasons)}")


def no_scans(model: str) -> None:
    print("QC of what is no scan")
    rng = np.random.default_rng(0)
    images = {
        "upside down": [scan.grey[::-1] for scan in set_aside("kermany")[::3]],
        "noise": [rng.integers(0, top, (496, 512), np.uint8) for top in (20, 60, 120, 256)],
        "photographs": [np.array(Image.fromarray(getattr(skimage.data, name)()).convert("L")) for name in PHOTOGRAPHS],
    }
    for name, greys in images.items():
        print(f"  {name}: {dict(Counter(result.row['qc'] for result in run_images(model, greys)))}")
