"""What a clinician calls each column, map, layer, reason, metric and model. The app and all reports ask here.

Surfaces, layers and lesions take their words from the anatomy table. A name that is not known here, such as a column
of a user's own spreadsheet, comes back unchanged.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from oct_pipeline.anatomy import KNOWN_ANATOMY, Anatomy

_UNITS = {
    "logmar": "logMAR",
    "um": "µm",
    "mm2": "mm²",
    "mm3": "mm³",
    "nl": "nL",
    "grey": "grey levels",
    "0-1": "0 to 1",
}
_EYES = {"OD": "right eye (OD)", "OS": "left eye (OS)", "unknown": "eye not stated"}
_CENTERS = {
    "fovea": "the fovea, as found",
    "manual": "the fovea, as placed",
    "scan": "the scan's centre",
    "device": "the device's grid",
}

# What columns and maps are named after, beside the layers and lesions of the anatomy table.
_OTHER_SUBJECTS = {
    "subrpe": "Slab under Bruch's membrane",
    "device_retina": "Retina, by the device",
    "retina_on_device_grid": "Retina, on the device's grid",
    "lumen": "Choroidal vessels",
    "drusen_ped": "Drusen and pigment epithelial detachment",
    "ez_loss": "Ellipsoid zone loss",
    "hypertransmission": "Hypertransmission",
    "atrophy": "Atrophy",
}
_MAP_KINDS = {
    "thickness": "thickness",
    "mean": "mean reflectivity",
    "min": "minimum reflectivity",
    "max": "maximum reflectivity",
    "rsap": "reflectivity with vessels bridged",
    "height": "height",
    "extent": "extent",
}
_SIDE = "nasal|superior|temporal|inferior"
_SUBFIELD = f"central|(?:inner|outer)_(?:{_SIDE})"
_KIND = "|".join(_MAP_KINDS)

# Each pattern of a column's name, with its words. `subject` is a layer, a lesion or one of `_OTHER_SUBJECTS`.
_COLUMN_PATTERNS = {
    f"(?P<subject>.+)_(?P<kind>{_KIND})_(?P<subfield>{_SUBFIELD})_mean": "{kind}, {subfield}",
    f"(?P<subject>.+)_(?P<kind>{_KIND})_(?P<subfield>{_SUBFIELD})_sd": "variability of {kind}, {subfield}",
    "(?P<subject>.+)_(?:volume|nl)_(?P<size>[136])mm": "volume in the central {size} mm",
    "(?P<subject>.+)_nl_(?P<size>[136])mm_se": "standard error of the volume in the central {size} mm",
    "(?P<subject>.+)_mm2_(?P<size>[136])mm": "area in the central {size} mm",
    "line_(?P<subject>.+)_thickness_1mm": "thickness on the foveal B-scan, central 1 mm",
    "line_(?P<subject>.+)_area_mm2": "area on the foveal B-scan",
    "line_(?P<subject>.+)_width_um": "width on the foveal B-scan",
    "line_(?P<subject>.+)_height_um": "greatest height on the foveal B-scan",
    "line_(?P<subject>.+)_fovea_distance_um": "distance from the fovea on the foveal B-scan",
    "(?P<subject>.+)_height_um": "greatest height",
    "(?P<subject>.+)_fovea_distance_um": "distance from the fovea",
    "(?P<subject>retina)_center_point": "thickness at the centre point",
    "(?P<subject>choroid)_subfoveal": "subfoveal thickness",
    "(?P<subject>choroid)_subfoveal_(?P<line>horizontal|vertical)": "subfoveal thickness, {line} line",
    f"(?P<subject>choroid)_(?P<side>{_SIDE})_1500um": "thickness 1.5 mm {side}",
    f"(?P<subject>choroid)_(?P<side>{_SIDE})_3mm": "thickness 3 mm {side}",
    f"(?P<subject>cvi|coverage)_(?P<subfield>subfoveal|{_SUBFIELD})": "{subfield}",
}
# The columns that `compare` makes from a measurement.
_DERIVED_COLUMNS = {
    "(.+)_change": "change from the baseline",
    "(.+_sqrt_mm_.+)_per_year": "growth of its square root a year",
    "(.+)_per_year": "growth a year",
    "(.+)_z": "z-score",
}
_SUBFIELD_SUBJECTS = {"cvi": "Choroidal vascularity index", "coverage": "Share measured"}

_PLAIN_COLUMNS = {
    "scan_id": "Scan id",
    "source": "Export",
    "patient": "Patient",
    "eye": "Eye",
    "date": "Date",
    "qc": "Quality verdict",
    "qc_reasons": "Reasons for the verdict",
    "missing_reasons": "Why values are empty",
    "pattern": "Scan pattern",
    "direction": "Direction of the B-scans",
    "bscans": "Number of B-scans",
    "axial_um": "Pixel height",
    "lateral_um": "Pixel width",
    "bscan_um": "Distance between B-scans",
    "scale_source": "Source of the scale",
    "device": "Device",
    "device_quality_db": "Signal quality, by the device",
    "grey_curve": "Grey scale of the images",
    "segmentation_confidence": "Confidence in the segmentation",
    "center": "Centre of the grid",
    "center_x_mm": "Centre of the grid, to the right of the scan's",
    "center_y_mm": "Centre of the grid, below the scan's",
    "fovea_confidence": "Confidence in the fovea",
    "segmenter": "Segmentation model",
    "reflectivity": "Reflectivity method",
    "settings": "Settings",
    "method": "Versions of the method",
    "change_days": "Days over which the change was measured",
    "image_id": "Image id",
    "axial_length_mm": "Axial length",
    "review": "Reader's decision",
    "corrected": "Corrected by a reader",
    "reviewer": "Decided by",
    "corrected_by": "Corrected by",
    "review_revision": "Revision of the review",
}

_REASONS = {
    "no_retina": "No retina found",
    "segmentation_failed": "Segmentation failed",
    "not_one_eye": "Images are not of one eye",
    "rejected": "Rejected",
    "discontinuous": "Break between B-scans",
    "low_confidence": "Doubtful lines",
    "low_central_confidence": "Doubtful lines near the centre",
    "uncertain_layers": "Doubtful layers",
    "low_signal": "Low signal",
    "weak_central_signal": "Shadow or weak signal near the centre",
    "doubtful_order": "Order of the images is doubtful",
    "doubtful_scale": "Scale is doubtful",
    "repeated_bscans": "An image is repeated",
    "lossy_compression": "Compressed with loss",
    "unknown_grey_curve": "Greys on an unknown scale",
    "unusual_thickness": "Unusual thickness",
    "fovea_not_found": "Fovea not found",
    "no_device_grid": "No grid from the device",
    "low_coverage": "Centre not fully measured",
    "missing_bscans": "B-scans are missing",
    "scale_conflict": "Two scales disagree",
    "assumed_geometry": "Scan direction assumed",
    "eye_not_stated": "Eye not stated",
    "same_images": "Same images as another scan",
    "different_eyes": "Scans of one visit look like different eyes",
    "earlier_decision": "A reader judged an earlier version",
    "macular_hole": "Macular hole",
    "other_device": "Not a Spectralis",
}

_METRICS = {
    "mae": "Mean absolute error",
    "mad": "Mean absolute error",
    "me": "Mean error",
    "mpe": "Mean error (%)",
    "mape": "Mean absolute error (%)",
    "mae_gain": "Gain over the baseline",
    "rmse": "Root mean squared error",
    "r2": "Variance explained (R²)",
    "r2_marginal": "Variance explained (marginal R²)",
    "bias": "Bias",
    "agreement_lower": "Lower limit of agreement",
    "agreement_upper": "Upper limit of agreement",
    "rps": "Ranked probability score",
    "log_score": "Log score",
    "interval_score_80": "Score of the 80 % interval",
    **{f"coverage_{level}": f"Share within the {level} % interval" for level in range(10, 100, 5)},
    **{f"pit_coverage_{level}": f"Share within the randomised {level} % interval" for level in range(10, 100, 5)},
    "zeros_skipped": "Zeros left out of percentages",
    "auc": "Area under the ROC curve (AUC)",
    "auc_gain": "Gain over the baseline",
    "accuracy": "Accuracy",
    "recall": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "f1": "F1 score",
    "g_mean": "Geometric mean of the sensitivities",
    "brier": "Brier score",
    "log_loss": "Log loss",
    "observed_over_expected": "Observed over expected",
    "calibration_intercept": "Calibration intercept",
    "calibration_slope": "Calibration slope",
    "loglik": "Log-likelihood",
    "aic": "Akaike's criterion (AIC)",
    "bic": "Bayesian criterion (BIC)",
    "error_um": "Mean absolute error (µm)",
    "bias_um": "Bias (µm; + is deeper)",
    "dice": "Overlap (Dice)",
    "measured": "Measured where labelled",
    "invented": "Measured where labelled absent",
}
_METRIC_PREFIXES = {
    "test_": "test set",
    "in_sample_": "training rows",
    "later_": "later visits",
    "macro_": "mean over classes",
    "weighted_": "weighted by class",
}
_METRIC_SUFFIXES = {
    "_low": "lower limit",
    "_high": "upper limit",
    "_fold_mean": "mean over folds",
    "_fold_sd": "deviation over folds",
    "_mean": "mean over folds",
    "_sd": "deviation over folds",
}

# The other columns of a study's tables.
_HEADINGS = {
    "chosen": "Saved",
    "term": "Predictor",
    "terms": "Predictors",
    "column": "Predictor",
    "se": "Standard error",
    "df": "Degrees of freedom",
    "p": "p",
    "p_mcnemar": "p (McNemar)",
    "p_difference": "p (resampling patients)",
    "estimate": "Coefficient",
    "per_sd": "Coefficient for one standard deviation",
    "odds_ratio": "Odds ratio",
    "variance_from_gaps": "Share of variance due to missing values",
    "where_present": "Coefficient where included",
    "importance": "Importance",
    "importance_aic": "Importance by AIC",
    "importance_bic": "Importance by BIC",
    "importance_in_chosen": "Importance within the chosen model",
    "importance_stacked": "Importance in the stacked imputations",
    "importance_OD": "Importance, right eyes",
    "importance_OS": "Importance, left eyes",
    "var_patient": "Variance between patients",
    "var_intercept": "Variance of the intercepts",
    "var_slope": "Variance of the slopes",
    "cov_intercept_slope": "Covariance of intercept and slope",
    "var_residual": "Residual variance",
    "r2_conditional": "Variance explained (conditional R²)",
    "cooks_d": "Cook's distance",
    "changes_conclusion_on": "Changes the conclusion on",
    "pearson_r": "Pearson's r",
    "pearson_p": "p of Pearson's r",
    "vif": "Variance inflation",
    "lasso_entry": "Order of entry into the lasso",
    "dropped": "Dropped by",
    "human": "Person",
}

_MODELS = {
    "baseline": "Baseline",
    "selected": "Best model, chosen anew in each fold",
    "average": "Average of the two best",
    "vote": "Majority vote",
    "boosted_best": "Best simple model, boosted",
    "bagged_best": "Best simple model, bagged",
    "mixed": "Mixed model",
    "ngboost": "NGBoost",
    "pcr": "Principal component regression",
    "logistic": "Logistic regression",
    "lasso": "Lasso",
    "elastic_net": "Elastic net",
    "naive_bayes": "Naive Bayes",
    "tree": "Decision tree",
    "linear_svm": "Linear support vector machine",
    "svm": "Support vector machine",
    "neural_network": "Neural network",
    "random_forest": "Random forest",
    "adaboost": "AdaBoost",
    "gradient_boosting": "Gradient boosting",
    "lightgbm": "LightGBM",
    "xgboost": "XGBoost",
    "tabpfn": "TabPFN",
}


class Label(NamedTuple):
    """A name in two parts, so that a menu can group it: "Outer segments" and "thickness, central"."""

    group: str
    detail: str

    def __str__(self) -> str:
        return f"{self.group}: {self.detail}" if self.group else self.detail


class Reason(NamedTuple):
    """One reason of a quality verdict: its code, the words for that, and whatever stood in its brackets."""

    code: str
    words: str
    detail: str

    def __str__(self) -> str:
        return f"{self.words} ({self.detail})" if self.detail else self.words


def column_words(name: str, anatomy: Anatomy = KNOWN_ANATOMY) -> str:
    """A column of the feature table. `anatomy` gives the words for a user's own lesions.

    >>> column_words("os_min_inner_nasal_sd")
    'Outer segments: variability of minimum reflectivity, inner nasal'
    >>> column_words("age")
    'age'
    """
    return str(column_label(name, anatomy))


def column_label(name: str, anatomy: Anatomy = KNOWN_ANATOMY) -> Label:
    """`column_words` in two parts. A column that is not a measurement has no group."""
    for pattern, words in _DERIVED_COLUMNS.items():
        match = re.fullmatch(pattern, name)
        if match and (label := column_label(match[1].replace("_sqrt_mm_", "_mm2_"), anatomy)).group:
            return Label(label.group, f"{label.detail}, {words}")
    subjects = _subjects(anatomy) | _SUBFIELD_SUBJECTS
    for pattern, words in _COLUMN_PATTERNS.items():
        if not (match := re.fullmatch(pattern, name)):
            continue
        parts = match.groupdict()
        # Only a lesion has a volume in nanolitres, so its name will do where its anatomy is not at hand.
        subject = subjects.get(parts["subject"], parts["subject"] if "_nl_" in name else "")
        if subject:
            parts |= {"kind": _MAP_KINDS.get(parts.get("kind", "")), "subfield": _spaced(parts.get("subfield", ""))}
            return Label(subject, words.format(**parts))
    return Label("", _PLAIN_COLUMNS.get(name, name))


def map_label(name: str, anatomy: Anatomy = KNOWN_ANATOMY) -> Label:
    """An en-face map, such as `onl_thickness` or `irf_height`."""
    subject, _, kind = name.rpartition("_")
    if subject in _subjects(anatomy) and kind in _MAP_KINDS:
        return Label(_subjects(anatomy)[subject], _MAP_KINDS[kind])
    return Label("", name)


def layer_words(name: str, anatomy: Anatomy = KNOWN_ANATOMY) -> str:
    """A layer or a lesion class."""
    return _subjects(anatomy).get(name, name)


def subfield_words(name: str) -> str:
    return _spaced(name).capitalize()


def unit_words(unit: str) -> str:
    return _UNITS.get(unit, unit)


def eye_words(eye: str) -> str:
    return _EYES.get(eye, eye)


def center_words(center: str) -> str:
    """What the grid is centred on."""
    return _CENTERS.get(center, center)


def reasons(qc_reasons: str) -> list[Reason]:
    """The reasons in a row's `qc_reasons`."""
    return list(_reasons(qc_reasons))


def reason_words(qc_reasons: str) -> str:
    """A row's `qc_reasons` in words.

    >>> reason_words("low_signal (5 dB); low_coverage (inner_nasal)")
    'Low signal (5 dB); Centre not fully measured (inner nasal)'
    """
    return "; ".join(map(str, _reasons(qc_reasons)))


def metric_words(name: str) -> str:
    """A column of a study's or an evaluation's metrics.

    >>> metric_words("test_recall")
    'Sensitivity, test set'
    """
    if name in _METRICS:
        return _METRICS[name]
    if match := re.fullmatch(r"auc_(\d+)_or_(fewer|more)", name):
        return f"AUC for {match[1]} or {match[2]}"
    shorter = [(name.removesuffix(suffix), words) for suffix, words in _METRIC_SUFFIXES.items()]
    shorter += [(name.removeprefix(prefix), words) for prefix, words in _METRIC_PREFIXES.items()]
    for stem, words in shorter:
        if stem != name and metric_words(stem) != stem:
            return f"{metric_words(stem)}, {words}"
    return name


def heading_words(name: str) -> str:
    """A column of any table in a study's report."""
    return _HEADINGS.get(name) or metric_words(name)


def predictor_words(name: str) -> str:
    """A predictor or a target, which may be a column at baseline, or one level of a category as in `sex[male]`.

    >>> predictor_words("choroid_subfoveal_baseline")
    'Choroid: subfoveal thickness, at baseline'
    """
    if match := re.fullmatch(r"(.+?)\[(.+)\]", name):
        return f"{predictor_words(match[1])} [{match[2]}]"
    stem = name.removesuffix("_baseline")
    if stem != name and column_words(stem) != stem:
        return f"{column_words(stem)}, at baseline"
    return column_words(name)


def model_words(name: str) -> str:
    """A model of a study."""
    return _MODELS.get(name, name)


@lru_cache(8)
def _subjects(anatomy: Anatomy) -> dict[str, str]:
    whole = anatomy.merged(KNOWN_ANATOMY)
    layers = {layer.name: layer.words for layer in whole.layers}
    return _OTHER_SUBJECTS | layers | {lesion.name: lesion.words for lesion in whole.lesions}


def _reasons(qc_reasons: str) -> Iterator[Reason]:
    # A semicolon inside a reason's brackets does not end it.
    for text in filter(None, re.split(r"; (?=[a-z0-9_]+(?: \(|; |$))", qc_reasons)):
        code, _, detail = text.partition(" (")
        detail = detail.removesuffix(")")
        # A reader's own words are left as they were typed.
        if code != "rejected":
            detail = re.sub(r"\bum\b", "µm", re.sub(_SUBFIELD, lambda match: _spaced(match[0]), detail))
        yield Reason(code, _REASONS.get(code, _spaced(code).capitalize()), detail)


def _spaced(name: str) -> str:
    return name.replace("_", " ")
