"""The feature table as a cohort's rows: one for each eye and visit."""

from pathlib import Path

import numpy as np
import pandas as pd

from oct_pipeline.columns import FEATURES, POINTS
from oct_pipeline.errors import InputError

AXES = {"horizontal": ("nasal", "temporal"), "vertical": ("superior", "inferior")}
_VISIT = ["patient", "eye", "date"]
_KEPT = ["scan_id", "source", "qc", "qc_reasons", "segmenter", "reflectivity", "review", "corrected"]


def read_features(folder: Path) -> pd.DataFrame:
    path = folder if folder.suffix == ".parquet" else folder / "features.parquet"
    try:
        features = pd.read_parquet(path).astype({"date": "datetime64[s]"}).copy()
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{folder} is not a results folder of `run`: {path.name} cannot be read") from error
    # A table that was never reviewed may lack these.
    return features.assign(review=features.get("review", ""), corrected=features.get("corrected", False))


def visits(features: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """A row for each eye and visit, and for each scan that adds nothing to one, why.

    The row is the best volume's. The best horizontal and vertical line scans supply the choroid points on their axes.
    """
    reasons = pd.Series("", features.index)
    reasons[features["eye"] == "unknown"] = "the scan's eye is unknown"
    reasons[features["patient"] == ""] = "the scan has no patient id; give `run` a manifest"
    reasons[features["qc"] == "fail"] = "the scan failed QC (" + features["qc_reasons"] + ")"
    usable = features[reasons == ""]
    is_line = usable["pattern"] == "line"
    ranked = usable.assign(
        kind=usable["direction"].where(is_line, "area"),
        # Scans without a date cannot be shown to be of one visit, except as a pair of lines.
        apart=np.where(usable["date"].isna() & ~is_line, usable.index, -1),
        radial=usable["pattern"] == "radial",
        doubted=(usable["qc"] != "pass").astype(int) + (usable["review"] != "accepted"),
        doubt=-usable["segmentation_confidence"],
    ).sort_values(["kind", "doubted", "radial", "doubt", "scan_id"])
    visit = ranked.groupby([*_VISIT, "apart"], dropna=False).ngroup()
    spare = pd.concat([visit, ranked["kind"]], axis=1).duplicated()
    reasons[spare.index[spare]] = "a better scan of the same eye, day and pattern was used"
    used = ranked[~spare].set_index(visit[~spare])

    rows = used[~used.index.duplicated()].sort_index()[[*_VISIT, *_KEPT, *FEATURES]].copy()
    subfoveal = {}
    for axis, sides in AXES.items():
        line = used[used["kind"] == axis].reindex(rows.index)
        for name in POINTS:
            if name.split("_")[1] in sides:
                rows[name] = line[name].fillna(rows[name])
        subfoveal[f"choroid_subfoveal_{axis}"] = line["choroid_subfoveal"]
    lines = pd.DataFrame(subfoveal)
    rows["choroid_subfoveal"] = lines.mean(axis=1).fillna(rows["choroid_subfoveal"])
    together = used.groupby(level=0)
    rows[["qc", "corrected"]] = together[["qc", "corrected"]].max()
    rows["review"] = together["review"].min()
    for name in ("source", "qc_reasons"):
        several = used[name][used.index.duplicated(keep=False)].groupby(level=0)
        rows[name] = several.agg(lambda texts: "; ".join(filter(None, texts))).reindex(rows.index).fillna(rows[name])
    return pd.concat([rows, lines], axis=1), reasons[reasons != ""]
