"""Why values of a scan's row are empty, in words."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from oct_pipeline import clinic_words
from oct_pipeline.anatomy import KNOWN_ANATOMY, LAYERS
from oct_pipeline.biomarkers.endpoints.foveal_line import has_foveal_bscan
from oct_pipeline.scan import SUBFIELDS, Scan, Surfaces

_SUBFIELD = "|".join(SUBFIELDS)
_INTENSITIES = "_(mean|min|max|rsap)_"


def missing_reasons(
    features: Mapping[str, float], scan: Scan, surfaces: Surfaces, *, center_mm: np.ndarray, min_coverage: float
) -> str:
    """Sentences that between them account for every empty value. Each is given only if it accounts for one more."""
    empty = [name for name, value in features.items() if np.isnan(value)]
    sentences = []
    for pattern, sentence in _causes(features, scan, surfaces, center_mm, min_coverage):
        explains = re.compile(pattern).search
        unexplained = [name for name in empty if not explains(name)]
        if len(unexplained) < len(empty):
            sentences.append(sentence)
        empty = unexplained
    if empty:
        subjects = (clinic_words.column_label(name, surfaces.anatomy).group for name in empty)
        sentences.append(f"Not measurable over enough of the area: {_listed(subjects)}.")
    return " ".join(sentences)


def _causes(
    features: Mapping[str, float], scan: Scan, surfaces: Surfaces, center_mm: np.ndarray, min_coverage: float
) -> Iterator[tuple[str, str]]:
    """Each cause that holds, the widest first: a pattern of the columns that it empties, and its sentence."""
    geometry = scan.geometry
    if geometry.bscans == 1:
        pattern = f"^(?!line_).*(_({_SUBFIELD})|_(nl|mm2|volume)_[136]mm|_height_um|_distance_um)"
        yield pattern, "A line scan has no subfields, en-face areas or volumes."
    if not (scan.device_grid and scan.device_grid.thickness_um):
        yield "^device_|_on_device_grid_", "The export has no thicknesses from the device."
    if scan.eye == "unknown":
        yield "_nasal|_temporal", "The eye is not stated, so nasal and temporal cannot be told apart."
    if lacking := _not_segmented(surfaces):
        words = _listed(clinic_words.layer_words(name) for name in lacking)
        yield f"^(line_)?({'|'.join(lacking)})_", f"Not in this segmentation: {words}."
    if scan.grey_curve == "unknown":
        yield f"{_INTENSITIES}|cvi_|hypertransmission|atrophy", "This device's grey scale is not known."
    if uncovered := [name for name in SUBFIELDS if features[f"coverage_{name}"] < min_coverage]:
        circles = "[136]" if "central" in uncovered else "[36]" if uncovered[0].startswith("inner") else "6"
        words = _listed(clinic_words.subfield_words(name) for name in uncovered)
        pattern = f"_({'|'.join(uncovered)})|_(nl|mm2|volume)_{circles}mm"
        yield pattern, f"Under {min_coverage:.0%} of these subfields was scanned and measurable: {words}."
    if not has_foveal_bscan(geometry, center_mm):
        yield "^line_|_subfoveal|_center_point", "No B-scan passes through the grid's centre."
    if np.isfinite(features["atrophy_mm2_1mm"]) or features["line_atrophy_width_um"] == 0:
        yield "atrophy_fovea_distance", "A distance to atrophy is given only where atrophy was found."
    yield (
        "^choroid_[a-z]+_(1500um|3mm)(?<!volume_3mm)",
        "Some points of choroidal thickness lie off the scan or are not measurable.",
    )
    yield "choroid_|cvi_", "The outer border of the choroid cannot be seen everywhere."
    yield f"^({'|'.join(LAYERS)}){_INTENSITIES}", "A layer that is absent has no reflectivity."


def _not_segmented(surfaces: Surfaces) -> list[str]:
    """The layers and lesions that the segmentation does not hold, and the endpoints that rest on those."""
    found = {name for name in surfaces.anatomy.surface_names if surfaces.rows_of(name).isfinite().any()}
    # A choroid that is nowhere to be seen has its own sentence.
    found.add("csi")
    lacking = [name for name in KNOWN_ANATOMY.lesion_names if name not in surfaces.lesions]
    lacking += [layer.name for layer in KNOWN_ANATOMY.layers if not {layer.top, layer.bottom} <= found]
    if "rpedc" in lacking:
        lacking.append("drusen_ped")
    if "os" in lacking:
        lacking += ["ez_loss", "hypertransmission", "atrophy"]
    return lacking


def _listed(words: Iterable[str]) -> str:
    return ", ".join(text[:1].lower() + text[1:] if text[:2].istitle() else text for text in dict.fromkeys(words))
