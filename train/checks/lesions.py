"""Lesions against people's outlines, and holes against model-labelled readings."""

from collections import defaultdict

import numpy as np
import sources
from lesion_labels import OUTLINE_CLASSES
from model_readings import marks

from checks.running import set_aside_results

OUTLINE_NAMES = {0: "cysts", 2: "subretinal fluid", 3: "drusen", 4: "subretinal fluid", 5: "hyperreflective material"}


def lesion_masks(model: str) -> None:
    print("Pooled Dice against the outlines")
    for name, classes in OUTLINE_CLASSES.items():
        tallies, patients = [], set()
        for scan, result in set_aside_results(model, "lesions"):
            masks = [mask for kind, mask in sources.outlines(scan).items() if kind in classes]
            outlined, found = np.any(masks, axis=0), result.lesion(name)
            tallies.append([(outlined & found).sum(), found.sum(), outlined.sum()])
            patients |= {scan.patient} if masks else set()
        tallies = np.array(tallies)
        for which, part in (("all scans", tallies), ("outlined scans", tallies[tallies[:, 2] > 0])):
            both, found, outlined = part.sum(axis=0)
            figures = f"{2 * both / (found + outlined):.3f}, with {found / outlined:.2f} of the area"
            print(f"  {name}, {len(part)} {which}: {figures} ({len(patients)} patients outlined)")
    for folder in ("kermany", "octdl"):
        normal = [result for scan, result in set_aside_results(model, folder) if sources.diagnosis(scan) == "NORMAL"]
        wet = sum(result.lesion("irf").sum() + result.lesion("srf").sum() >= 30 for result in normal)
        print(f"  normal {folder} scans with 30 pixels of fluid: {wet} of {len(normal)}")


def lesion_layers(model: str) -> None:
    print("Share of the outlined area in the right layer, with 3 rows of slack")
    shares, patients = defaultdict(list), defaultdict(set)
    for scan, result in set_aside_results(model, "lesions"):
        rows = result.stored.surfaces[:, 0]
        depth = np.arange(len(scan.grey))[:, None]
        for kind, mask in sources.outlines(scan).items():
            above, under = sources.LESION_BOUNDS[kind]
            right = (depth >= rows[above] - 3) & (depth <= rows[under] + 3)
            wrong = (depth < rows[above] - 3) | (depth > rows[under] + 3)
            shares[OUTLINE_NAMES[kind]].append([right[mask].mean(), wrong[mask].mean()])
            patients[OUTLINE_NAMES[kind]].add(scan.patient)
    for name, values in shares.items():
        right, wrong = np.mean(values, axis=0)
        rest = f"{wrong:.3f} in a wrong layer, {abs(1 - right - wrong):.3f} where a surface is unmeasurable"
        print(f"  {name}: {right:.3f} ({len(values)} outlines, {len(patients[name])} patients); {rest}")


def holes(model: str) -> None:
    print("Scans named macular_hole")
    groups = defaultdict(list)
    for scan, result in set_aside_results(model, "octdl") + set_aside_results(model, "kermany"):
        reading = marks(scan).get("hole", "")
        kind = (
            "open holes" if "-" in reading else {"lamellar": "lamellar holes", "?": "in doubt"}.get(reading, "others")
        )
        groups[kind].append((scan.name, "macular_hole" in result.row["qc_reasons"], result.row["qc"]))
    for kind, group in groups.items():
        named = [name for name, is_named, _ in group if is_named]
        passed = sum(verdict == "pass" for _, _, verdict in group)
        print(f"  {kind}: {len(named)} of {len(group)}; {passed} pass", named if kind != "open holes" else "")
