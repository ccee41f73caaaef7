"""A methods paragraph for a paper, in the order of the APOSTEL 2.0 checklist (Aytulun et al. 2021, Neurology 97:68)."""

from collections.abc import Iterable

import pandas as pd

from oct_pipeline.biomarkers.settings import Settings

_MOST_PROTOCOLS = 4
_CENTERS = {
    "fovea": "the automatically located fovea",
    "manual": "the fovea as placed by a reader",
    "scan": "the centre of the scan",
    "device": "the device's own grid",
}
_UNNAMED_DEVICES = {
    "": "not named in the files",
    "unknown": "not named in the files",
    "simulated": "none, as the scans were simulated",
}
_SCALES = {
    "read": "read from the export",
    "computed": "computed from the scan angle",
    "supplied": "supplied by the user",
    "length": "corrected for the measured axial length",
}


def methods_paragraph(features: pd.DataFrame, *, unread: int, settings: Settings, version: str) -> str:
    """Plain text. What only the authors know is asked for in square brackets."""
    kept = features[features["qc"] != "fail"]
    return " ".join(
        [
            *_material(features),
            *_acquisition(features),
            *_selection(features, unread),
            *_segmentation(features, version),
            *_review(features),
            *(_measures(kept, settings) if len(kept) else []),
            "[Describe the statistical analysis, and how it allows for two eyes or several visits of one patient.]",
        ]
    )


def _material(scans: pd.DataFrame) -> Iterable[str]:
    named = scans[scans["patient"] != ""]
    dates = scans["date"].dropna()
    eyes = named.loc[named["eye"] != "unknown", ["patient", "eye"]].drop_duplicates()
    sides = _shares(scans["eye"], {"OD": "right eye", "OS": "left eye", "unknown": "eye not stated"})
    first, last = (dates.min(), dates.max()) if len(dates) else ("", "")
    period = f", acquired on {first}" if first == last else f", acquired from {first} to {last}"
    noun = "simulated OCT scan" if (scans["device"] == "simulated").all() else "OCT scan"
    yield f"We analysed {_count(len(scans), noun)} ({sides}){period if first else ''}."
    if len(named):
        rest = f"; {_count(len(scans) - len(named), 'scan')} had no patient id" if len(named) < len(scans) else ""
        yield f"They were of {_count(len(eyes), 'eye')} of {_count(named['patient'].nunique(), 'patient')}{rest}."
    else:
        yield "[State the number of patients and eyes: the exports give no ids.]"
    yield "[State the sites, the operators, and the criteria for inclusion.]"


def _acquisition(scans: pd.DataFrame) -> Iterable[str]:
    devices = {name: f"the {name}" for name in scans["device"].unique()} | _UNNAMED_DEVICES
    yield (
        f"The device was {_shares(scans['device'], devices)} [confirm; add its model and software version, pupil "
        "dilation, eye tracking, frames averaged, enhanced depth imaging, and any fundus imaging]."
    )
    protocols = sorted(scans.groupby(["pattern", "bscans"]), key=lambda group: -len(group[1]))
    parts = [_protocol(pattern, bscans, group) for (pattern, bscans), group in protocols[:_MOST_PROTOCOLS]]
    if others := sum(len(group) for _, group in protocols[_MOST_PROTOCOLS:]):
        parts.append(f"{_count(others, 'scan')} of other patterns")
    yield f"The set held {'; '.join(parts)}."
    scales = scans["scale_source"].where(scans["axial_length_mm"].isna(), "length")
    yield f"Pixels were {_span(scans['axial_um'], 2)} µm deep, and the lateral scale was {_shares(scales, _SCALES)}."


def _protocol(pattern: str, bscans: int, scans: pd.DataFrame) -> str:
    ascans = f"A-scans {_span(scans['lateral_um'], 1)} µm apart"
    if pattern == "line":
        return f"{_count(len(scans), 'line scan')} ({ascans})"
    if pattern == "radial":
        return f"{_count(len(scans), 'radial scan')} of {bscans} B-scans ({ascans})"
    return f"{_count(len(scans), 'volume')} of {bscans} B-scans {_span(scans['bscan_um'], 0)} µm apart ({ascans})"


def _selection(scans: pd.DataFrame, unread: int) -> Iterable[str]:
    if len(signal := scans["device_quality_db"].dropna()):
        yield f"The device's signal quality had a median of {signal.median():.0f} dB ({_span(signal, 0)} dB)."
    failed = int(((scans["qc"] == "fail") & (scans["review"] != "rejected")).sum())
    flagged = int(((scans["qc"] == "review") & (scans["review"] == "")).sum())
    yield (
        f"Automatic quality control excluded {_count(failed, 'scan')}, and flagged {flagged} that "
        f"{'was' if flagged == 1 else 'were'} kept without a reader's decision."
    )
    if unread:
        yield f"A further {_count(unread, 'input')} could not be analysed."


def _segmentation(scans: pd.DataFrame, version: str) -> Iterable[str]:
    names = {name: f"the neural network {name}" for name in scans["segmenter"].unique()}
    names |= {
        name: f"files made elsewhere [say how], completed by {name.removeprefix('files+')}"
        for name in names
        if "files+" in name
    }
    yield (
        f"Scans were processed with oct-pipeline {version}, with surfaces from "
        f"{_shares(scans['segmenter'], names | {'device': 'the software of the device'})}. The surfaces sought were "
        "the inner limiting membrane (ILM), the outer border of the outer plexiform layer, the external limiting "
        "membrane, the inner edges of the ellipsoid zone and of the retinal pigment epithelium with any drusen, "
        "Bruch's membrane (BM) and the choroid-sclera interface."
    )


def _review(scans: pd.DataFrame) -> Iterable[str]:
    accepted, rejected = (int((scans["review"] == decision).sum()) for decision in ("accepted", "rejected"))
    corrected = int(scans["corrected"].sum())
    if not accepted + rejected + corrected:
        yield "No review or manual correction of the segmentation is on record."
        return
    yield (
        f"On review, readers accepted {_count(accepted, 'scan')}, rejected {rejected} and left "
        f"{len(scans) - accepted - rejected} undecided; they corrected a surface or the fovea in {corrected} "
        "[state the readers' number and training, and whether they were masked to clinical data]."
    )


def _measures(scans: pd.DataFrame, settings: Settings) -> Iterable[str]:
    yield f"Retinal thickness ran from the ILM to BM. Measures were centred on {_shares(scans['center'], _CENTERS)}."
    if (scans["pattern"] != "line").any():
        yield (
            "They were averaged by area over the ETDRS subfields (circles of 1, 3 and 6 mm), and left missing where "
            f"under {settings.min_coverage:.0%} of a subfield was measured."
        )
        yield from _reflectivity(scans["reflectivity"], settings)
    yield (
        "Drusen and pigment epithelial detachments were lifts of the RPE by at least 8 µm that reached 19 µm. Atrophy "
        "was hypertransmission with loss of the RPE and the ellipsoid zone over at least 250 µm. The choroidal "
        "vascularity index came from Niblack's threshold. [Keep the endpoints that you report.]"
    )


def _reflectivity(methods: pd.Series, settings: Settings) -> Iterable[str]:
    if (methods == "none").all():
        yield "Reflectivity was not measured, since the grey scale of the images is not known."
        return
    if settings.levels_bscans:
        gain = "after levelling each B-scan's gain with its neighbours'"
    else:
        gain = "after removing each B-scan's gain" if settings.reflectivity == "normalised" else "as exported"
    yield (
        f"Reflectivity was taken on the device's logarithmic scale {gain}; the slab under BM was "
        f"{settings.subrpe_depth_um:g} µm deep."
    )
    if assumed := int(methods.str.endswith("assumed-curve").sum()):
        yield f"That scale was assumed for {_count(assumed, 'scan')} of plain images."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _span(values: pd.Series, digits: int) -> str:
    return " to ".join(dict.fromkeys(f"{value:.{digits}f}" for value in (values.min(), values.max())))


def _shares(values: pd.Series, words: dict[str, str]) -> str:
    """The words for the one value that there is, or for each value with its count."""
    counts = values.value_counts()
    if len(counts) == 1:
        return words[counts.index[0]]
    *first, last = (f"{words[value]} in {count}" for value, count in counts.items())
    return f"{', '.join(first)} and {last}"
