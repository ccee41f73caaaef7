"""Table 1: the predictors described by patient, and compared between groups of rows."""

import numpy as np
import pandas as pd
from scipy import stats

from oct_pipeline.reports.study_page import Table
from oct_pipeline.studies.data.dataset import Dataset

_PATIENTS = "number of patients"


def characteristics(data: Dataset, sides: np.ndarray, names: list[str]) -> pd.DataFrame:
    """Each predictor in each group. `sides` gives each row's group as a place in `names`.

    A patient counts once in a group, with the mean of a number over their rows and the first known level of a category.
    The last row counts the patients.
    """
    values = data.values(np.arange(len(sides)))
    is_category = {
        one.name: bool(one.levels) or values[one.name].dropna().isin([0, 1]).all() for one in data.predictors
    }
    grouped = values.groupby([data.groups, sides])
    first, means = grouped.first(), grouped.mean()
    rows = []
    for predictor in data.predictors:
        by_patient = (first if is_category[predictor.name] else means)[predictor.name]
        head = {"predictor": predictor.name, "missing": int(by_patient.isna().sum())}
        if is_category[predictor.name]:
            lines = _category_lines(by_patient.dropna(), list(predictor.levels or ("0", "1")), names)
        else:
            lines = [_number_line(by_patient.dropna(), names)]
        rows += [head | line for line in lines]
    counts = np.bincount(means.index.get_level_values(1), minlength=len(names))
    rows.append({"predictor": _PATIENTS, "level": ""} | dict(zip(names, map(str, counts), strict=True)))
    return pd.DataFrame(rows).astype({"missing": "Int64"})


def characteristics_table(frame: pd.DataFrame, subject: str) -> Table:
    """As a report shows it."""
    caption = (
        f"{subject}: mean ± standard deviation, or count and share. Each patient counts once, with the mean of their"
        " rows, or the first known level of a category."
    )
    if "test" in frame and (frame["test"] == "clustered").any():
        caption += " Some patients are in more than one group; the clustered score test allows for that."
    shown = frame.iloc[np.roll(np.arange(len(frame)), 1)]
    return Table(shown[[*shown.columns.drop("missing"), "missing"]], caption)


def _number_line(values: pd.Series, names: list[str]) -> dict[str, object]:
    """`values` is indexed by patient and side."""
    parts = _by_side(values, len(names))
    line: dict[str, object] = {"level": ""}
    for name, part in zip(names, parts, strict=True):
        line[name] = f"{part.mean():.4g} ± {part.std():.3g}".replace(" ± nan", "") if len(part) else ""
    if len(names) == 1:
        low, median, high = values.quantile([0.25, 0.5, 0.75])
        return line | {"median (quartiles)": f"{median:.4g} ({low:.4g} to {high:.4g})"}
    if _patients_repeat(values):
        return line | {"test": "clustered", "p": _clustered_p(values.to_frame())}
    usable = all(len(part) > 1 and part.std() > 0 for part in parts)
    return line | {"test": "Welch", "p": stats.f_oneway(*parts, equal_var=False).pvalue if usable else np.nan}


def _category_lines(codes: pd.Series, levels: list[str], names: list[str]) -> list[dict[str, object]]:
    """A line for each level, or for the second of two. The first line has the test."""
    counts = np.array([np.bincount(part.astype(int), minlength=len(levels)) for part in _by_side(codes, len(names))])
    lines: list[dict[str, object]] = []
    for place in [1] if len(levels) == 2 else range(len(levels)):
        cells = [f"{own[place]} ({own[place] / max(own.sum(), 1):.1%})" for own in counts]
        lines.append({"level": levels[place], **dict(zip(names, cells, strict=True))})
    if len(names) == 1:
        return lines
    if _patients_repeat(codes):
        lines[0] |= {"test": "clustered", "p": _clustered_p(pd.get_dummies(codes, dtype=float))}
    else:
        seen = counts[counts.any(axis=1)][:, counts.any(axis=0)]
        lines[0] |= {"test": "chi-square", "p": stats.chi2_contingency(seen).pvalue if len(seen) > 1 else np.nan}
    return lines


def _by_side(values: pd.Series, sides: int) -> list[pd.Series]:
    return [values[values.index.get_level_values(1) == side] for side in range(sides)]


def _patients_repeat(values: pd.Series) -> bool:
    return bool(values.index.get_level_values(0).duplicated().any())


def _clustered_p(values: pd.DataFrame) -> float:
    """The score test that the columns' means are the same on every side, with a variance from each patient's total."""
    sides = pd.get_dummies(values.index.get_level_values(1), dtype=float).to_numpy()
    centred = (values - values.mean()).to_numpy()
    scores = centred[:, :, None] * (sides - sides.mean(axis=0))[:, None]
    totals = pd.DataFrame(scores.reshape(len(values), -1)).groupby(values.index.get_level_values(0)).sum().to_numpy()
    # The statistic is the explained sum of squares of ones regressed on the patients' totals.
    weights, _, rank, _ = np.linalg.lstsq(totals, np.ones(len(totals)), rcond=1e-9)
    return float(stats.chi2.sf(totals.sum(axis=0) @ weights, rank)) if rank else np.nan
