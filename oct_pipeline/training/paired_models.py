"""Two models on the same patients: their paired differences, and a verdict in words."""

from typing import Any

import pandas as pd

from oct_pipeline.anatomy import Anatomy
from oct_pipeline.training.metrics import mean_and_interval

ALL_SURFACES = "all surfaces"
# Whether more of a measure is better.
_HIGHER_IS_BETTER = {"error_um": False, "invented": False, "measured": True, "dice": True}


def paired_differences(patients: pd.DataFrame, first: str, second: str, anatomy: Anatomy) -> pd.DataFrame:
    """The `first` model's value less the `second`'s, over the patients who have both, and which model is better."""
    values = patients.pivot(index=["name", "measure", "patient"], columns="model", values="value")
    values = values.reindex(columns=[first, second]).dropna()
    table = (values[first] - values[second]).rename("value").reset_index()
    errors = table[(table["measure"] == "error_um") & table["name"].isin(anatomy.surface_names)]
    overall = errors.groupby(["measure", "patient"], as_index=False)["value"].mean().assign(name=ALL_SURFACES)
    table = pd.concat([overall, table[table["measure"].isin(list(_HIGHER_IS_BETTER))]])
    summary = mean_and_interval(table.groupby(["name", "measure"], sort=False)["value"])
    summary["better"] = [_better(row, first, second) for row in summary.itertuples()]
    summary = summary.rename(columns={"mean": "difference"})
    return summary[["name", "measure", "difference", "lower_95", "upper_95", "patients", "better"]]


def _better(row: Any, first: str, second: str) -> str:
    """Empty unless the whole interval lies on one side of zero."""
    if not (row.lower_95 > 0 or row.upper_95 < 0):
        return ""
    return first if (row.lower_95 > 0) == _HIGHER_IS_BETTER[row.measure] else second


def verdict(differences: pd.DataFrame, first: str, second: str, anatomy: Anatomy) -> str:
    sentences = [_surface_verdict(row, first, second) for row in differences.itertuples() if row.name == ALL_SURFACES]
    for row in differences.query("better != ''").itertuples():
        if row.measure == "measured":
            sentences.append(f"{row.better} measures {row.name} more often.")
        elif row.name in anatomy.lesion_names and row.measure == "dice":
            sentences.append(f"{row.better} outlines {row.name} better, by {abs(row.difference):.2f} in Dice.")
        elif row.name == "fovea" and row.measure == "error_um":
            sentences.append(f"{row.better} places the fovea {abs(row.difference):.0f} µm closer.")
    return " ".join(sentences) or f"These patients show no difference between {first} and {second}."


def _surface_verdict(row: Any, first: str, second: str) -> str:
    figures = f"{abs(row.difference):.2f} µm {'lower' if row.difference < 0 else 'higher'}"
    if row.patients < 2:
        return f"One patient cannot tell {first} from {second}; in that patient its mean surface error is {figures}."
    figures += f" (difference {row.lower_95:+.2f} to {row.upper_95:+.2f} at 95 %; {row.patients} patients)"
    if not row.better:
        return f"These patients cannot tell {first} from {second}: its mean surface error is {figures}."
    return (
        f"{first} is {'better' if row.better == first else 'worse'} than {second}: its mean surface error is {figures}."
    )
