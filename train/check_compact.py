"""Measure a model on data that it never trained on: python train/check_compact.py [MODEL [CHECK ...]]

Prints the figures of the model card. Scans go through `run` with its default settings.
"""

import sys

from checks.choroid import choroid, choroid_when_bent
from checks.fovea import fovea_in_volumes, fovea_on_lines
from checks.lesions import holes, lesion_layers, lesion_masks
from checks.quality import flag_rates, no_scans
from checks.surfaces import bonn, steadiness, the_device, tian

CHECKS = [tian, fovea_on_lines, lesion_masks, lesion_layers, holes, flag_rates, fovea_in_volumes, bonn]
CHECKS += [choroid_when_bent, choroid, steadiness, the_device, no_scans]

if __name__ == "__main__":
    model, *names = sys.argv[1:] or ["compact"]
    for check in CHECKS:
        if check.__name__ in names or not names:
            check(model)
            sys.stdout.flush()
