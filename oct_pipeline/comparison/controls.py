"""A scan's features and thickness maps as z-scores against the user's own healthy eyes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline.comparison.changes import is_compared
from oct_pipeline.comparison.choose_controls import CONTROL_METHOD_COLUMNS, choose_controls
from oct_pipeline.comparison.normal_range import (
    MIN_AGE_SD_YEARS,
    MIN_CONTROLS,
    ControlSums,
    for_scoring,
    tail_factors,
    without_lesions,
)
from oct_pipeline.comparison.vessel_maps import blurred
from oct_pipeline.comparison.visit import Row, Visit, check_up_to_date, read_visit
from oct_pipeline.errors import InputError
from oct_pipeline.reports.map_pictures import HALF_WIDTH_MM, upright_maps
from oct_pipeline.results.feature_table import feature_names, read_features
from oct_pipeline.tables.ids import split_key

MAPPED_LAYERS = ("retina", "rnfl", "gcipl", "inner_retina", "onl", "rpedc", "choroid")
_MAP_PX, _MAP_BLUR_MM = 75, 0.08

ValuesOf = Callable[[str], np.ndarray]
"""Gives a control's features, or its maps."""


class Controls:
    """The controls of a results folder. A patient is never their own control."""

    def __init__(self, folder: Path, compared: pd.DataFrame) -> None:
        """`compared` is the feature table of the scans that are to be scored."""
        table = read_features(folder)
        check_up_to_date(folder, table)
        chosen = choose_controls(table, folder)
        self.folder = folder
        self.method = chosen.iloc[0][CONTROL_METHOD_COLUMNS].to_dict()
        self._check_method(compared[compared["qc"] != "fail"])
        self.features = [name for name in feature_names(compared) if is_compared(name)]
        self.best_scans = chosen.drop_duplicates("person").set_index("person")
        self._persons_by_image = dict(zip(table["image_id"], table["patient"].map(split_key), strict=True))
        self._persons_by_image.pop("", None)
        self.ages = self.best_scans["age"].dropna()
        self.knows_ageing = len(self.ages) >= MIN_CONTROLS and self.ages.std() >= MIN_AGE_SD_YEARS

        # A line scan of the same visit gives the values that the volume lacks.
        values = chosen.reindex(columns=self.features).astype(float).groupby(chosen["person"]).first()
        self._values = without_lesions(values)
        self._feature_sums = self._summed(self._control_features)
        self._tail_factors = {False: self._tails(self.best_scans.index, None)}
        if self.knows_ageing:
            self._tail_factors[True] = self._tails(self.ages.index, self.ages.to_numpy())
        self._map_sums = self._summed(self._control_maps)

    @property
    def notes(self) -> list[str]:
        """Who the controls are."""
        doubted = int((self.best_scans["qc"] != "pass").sum())
        note = f"Controls: one eye each of {len(self.best_scans)} patients"
        if self.knows_ageing:
            note += f", {len(self.ages)} of known age, from {self.ages.min():.0f} to {self.ages.max():.0f} years"
        return [f"{note}. Their scans that await review: {doubted}." if doubted else f"{note}."]

    def deviation_row(self, row: Row) -> dict[str, Any]:
        """The scan's row of `deviations.csv`."""
        age = self._age(row)
        persons = self.best_scans.index if age is None else self.ages.index
        values = for_scoring(np.array([row[name] for name in self.features], float), self.features)
        z_scores = self._z_scores(row, values, self._feature_sums, self._control_features)
        z_scores *= self._tail_factors[age is not None]
        return {name: row[name] for name in ("scan_id", "source", "patient", "eye", "date", "qc", "age")} | {
            "age_adjusted": age is not None,
            "controls": len(persons) - (self._person(row) in persons),
            "notes": self.obstacle(row) or "; ".join(self._cautions(row)),
            **{f"{name}_z": z for name, z in zip(self.features, z_scores, strict=True)},
        }

    def deviation_maps(self, visit: Visit) -> dict[str, np.ndarray]:
        """Each layer's thickness as z-scores (y, x), as on the fundus round the grid's centre."""
        z_scores = self._z_scores(visit.row, _as_right_eye(visit), self._map_sums, self._control_maps)
        if visit.row["eye"] == "OS":
            z_scores = z_scores[:, :, ::-1]
        return {layer: z for layer, z in zip(MAPPED_LAYERS, z_scores, strict=True) if np.isfinite(z).any()}

    def obstacle(self, row: Row) -> str:
        """Why a scan has no z-scores; empty if it has."""
        if row["qc"] == "fail":
            return "the scan failed or was rejected"
        if differing := [name for name, value in self.method.items() if row[name] != value]:
            return f"the scan differs from the controls in {' and '.join(differing)}"
        return ""

    def _cautions(self, row: Row) -> list[str]:
        cautions = []
        if self._age(row) is not None and not self.ages.min() <= row["age"] <= self.ages.max():
            cautions.append(f"the controls' ages are only from {self.ages.min():.0f} to {self.ages.max():.0f}")
        if self.knows_ageing and np.isnan(row["age"]):
            cautions.append("not adjusted for age, as the scan has none")
        if not self.knows_ageing and np.isfinite(row["age"]):
            cautions.append(f"not adjusted for age, which needs {MIN_CONTROLS} controls of known and different ages")
        return cautions

    def _check_method(self, compared: pd.DataFrame) -> None:
        differs = compared[CONTROL_METHOD_COLUMNS] != pd.Series(self.method)
        if differs.any(axis=1).all():
            name = differs.iloc[0].idxmax()
            raise InputError(
                f'the controls in {self.folder} have the {name} "{self.method[name]}", and the scans have '
                f'"{compared[name].iloc[0]}"; repeat `run` on both with one model and the same settings'
            )

    def _age(self, row: Row) -> float | None:
        return row["age"] if self.knows_ageing and np.isfinite(row["age"]) else None

    def _person(self, row: Row) -> str:
        return self._persons_by_image.get(row["image_id"]) or split_key(row["patient"])

    def _summed(self, values_of: ValuesOf) -> dict[bool, ControlSums]:
        """The sums over all controls, and under True those over the controls of known age."""
        totals = dict.fromkeys((False, True), ControlSums(np.zeros(())))
        for person, age in self.best_scans["age"].items():
            values = values_of(person)
            totals[False] += ControlSums.of(values)
            totals[True] += ControlSums.of(values, age)
        return totals

    def _z_scores(
        self, row: Row, values: np.ndarray, totals: dict[bool, ControlSums], values_of: ValuesOf
    ) -> np.ndarray:
        if self.obstacle(row):
            return np.full_like(values, np.nan)
        age, person = self._age(row), self._person(row)
        sums = totals[age is not None]
        if person not in self.best_scans.index:
            return sums.z_scores(values, age)
        own = ControlSums.of(values_of(person), 0.0 if age is None else self.best_scans["age"][person])
        return (sums - own).z_scores(values, age, least=MIN_CONTROLS - 1)

    def _tails(self, persons: pd.Index, ages: np.ndarray | None) -> np.ndarray:
        return tail_factors(for_scoring(self._values.loc[persons].to_numpy(), self.features), ages)

    def _control_features(self, person: str) -> np.ndarray:
        return for_scoring(self._values.loc[person].to_numpy(), self.features)

    def _control_maps(self, person: str) -> np.ndarray:
        return _as_right_eye(read_visit(self.folder, self.best_scans.loc[person].to_dict()))


def _as_right_eye(visit: Visit) -> np.ndarray:
    """The thickness (layer, y, x) of `MAPPED_LAYERS` round the grid's centre, with nasal to the right."""
    smooth = np.full((len(MAPPED_LAYERS), _MAP_PX, _MAP_PX), np.nan)
    if visit.row["pattern"] == "line" or visit.row["eye"] == "unknown":
        return smooth
    upright = upright_maps(visit.thickness_maps, visit.stored.geometry, visit.center_mm, pixels=_MAP_PX)
    for index, layer in enumerate(MAPPED_LAYERS):
        if f"{layer}_thickness" in upright:
            smooth[index] = blurred(upright[f"{layer}_thickness"], _MAP_BLUR_MM, pixel_mm=2 * HALF_WIDTH_MM / _MAP_PX)
    return smooth[:, :, ::-1] if visit.row["eye"] == "OS" else smooth
