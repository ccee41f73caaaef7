"""`report.html`: the cohort at a glance, worst scans first."""

from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline.anatomy import KNOWN_ANATOMY, Anatomy
from oct_pipeline.reports.device_agreement import device_agreement
from oct_pipeline.reports.drawing import template
from oct_pipeline.reports.feature_tables import unit_of

_HEADLINES = ["retina_center_point", "retina_thickness_central_mean", "choroid_subfoveal"]
# Lesions follow them, by their volume in the largest circle that nearly every volume covers.
_LESION_ENDING = "_nl_3mm"
_LISTED = ["scan_id", "source", "patient", "eye", "date", "qc", "qc_reasons", "bscans", "segmentation_confidence"]
_REVIEW = ["review", "reviewer", "corrected", "corrected_by"]
_SEVERITY = {"fail": 0, "review": 1, "pass": 2}


def worst_first(features: pd.DataFrame) -> pd.DataFrame:
    """By verdict, then by confidence."""
    order = np.lexsort([features["segmentation_confidence"], features["qc"].map(_SEVERITY)])
    return features.iloc[order]


def overview_page(
    features: pd.DataFrame, failures: pd.DataFrame, methods: str, anatomy: Anatomy = KNOWN_ANATOMY
) -> str:
    """Self-contained HTML that links to `pages/<scan_id>.html`."""
    lesions = [name for name in features.columns if name.endswith(_LESION_ENDING) and features[name].notna().any()]
    headlines = {name: unit_of(name) for name in (*_HEADLINES, *lesions)}
    return template("overview.html").render(
        scans=worst_first(features[[*_LISTED, *_REVIEW, *headlines]]).to_dict("records"),
        methods=methods,
        agreement=device_agreement(features),
        simulated=int((features["device"] == "simulated").sum()),
        anatomy=anatomy,
        verdicts={verdict: int((features["qc"] == verdict).sum()) for verdict in reversed(_SEVERITY)},
        patients=features["patient"][features["patient"] != ""].nunique(),
        without_id=int((features["patient"] == "").sum()),
        segmenter=", ".join(features["segmenter"].unique()),
        reflectivity=features["reflectivity"].iloc[0],
        failures=failures.to_dict("records"),
        headlines=headlines,
        histograms={name: _histogram(features[name].dropna().to_numpy()) for name in headlines},
    )


def _histogram(values: np.ndarray) -> dict[str, Any] | None:
    if not values.size:
        return None
    low, high = 10 * np.floor(values.min() / 10), 10 * np.floor(values.max() / 10) + 10
    counts, _ = np.histogram(values, 20, (low, high))
    return {
        "bars": counts / counts.max(),
        "low": low,
        "high": high,
        "count": values.size,
        "median": np.median(values),
    }
