"""What a saved study remembers of its training cohort: summaries to compare with, and marks to recognise it by."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.tables.ids import split_key

_LEAST_TWINS, _LEAST_TWIN_SHARE = 3, 0.1


@dataclass(frozen=True)
class TrainingSummary:
    rows: int
    patients: int
    variables: list[dict]
    """The rows of `summarise`."""
    salt: str
    id_marks: Sequence[str]
    """Salted hashes of the ids."""
    row_marks: Sequence[str]
    """Salted hashes of the rows' predictors and outcome."""
    twin_share: float
    """The share of training rows that equal a row of another patient, which shows how often that is chance."""

    @classmethod
    def of(cls, data: Dataset) -> TrainingSummary:
        salt = hashlib.sha256(data.x.tobytes()).hexdigest()[:32]
        rows = pd.DataFrame({"mark": _row_marks(data, salt), "patient": data.groups}).drop_duplicates()
        return cls(
            len(data.y),
            len(set(data.groups)),
            summarise(data).to_dict("records"),
            salt,
            sorted(set(_marks(map(split_key, data.patients), salt))),
            sorted(set(rows["mark"])),
            float(rows["mark"].duplicated(keep=False).mean()),
        )

    def has_id(self, data: Dataset) -> np.ndarray:
        """Which rows of `data` have an id that was in training, or one that looks like it."""
        return pd.Series(_marks(map(split_key, data.patients), self.salt)).isin(self.id_marks).to_numpy()

    def has_values(self, data: Dataset) -> np.ndarray:
        """Which rows of `data` are training rows under any id. None, if they are few enough to be chance."""
        found = pd.Series(_row_marks(data, self.salt)).isin(self.row_marks).to_numpy()
        by_chance = len(found) * (2 * self.twin_share + 3 / self.rows)
        return found & (found.sum() >= by_chance + max(_LEAST_TWINS, _LEAST_TWIN_SHARE * len(found)))


def summarise(data: Dataset) -> pd.DataFrame:
    """A row for the outcome and each predictor, or for each `level` of one: its `mean`, `sd` and share `missing`."""
    is_class = data.y.dtype.kind == "O"
    outcome = pd.Series(data.y, dtype=object if is_class else float)
    rows = _summary(data.config.target, outcome, sorted(set(data.y)) if is_class else ())
    for predictor, (name, values) in zip(data.predictors, data.values(np.arange(len(data.y))).items(), strict=True):
        labels = values.map(dict(enumerate(predictor.levels))) if predictor.levels else values
        rows += _summary(str(name), labels, predictor.levels)
    return pd.DataFrame(rows)


def _summary(name: str, values: pd.Series, levels: Sequence[str]) -> list[dict]:
    known = values.dropna()
    parts = {level: (known == level).astype(float) for level in levels} if levels else {"": known}
    missing = float(values.isna().mean())
    return [
        {"variable": name, "level": level, "mean": float(part.mean()), "sd": float(part.std()), "missing": missing}
        for level, part in parts.items()
    ]


def _marks(texts: Iterable[str], salt: str) -> list[str]:
    return [hashlib.blake2b(text.encode(), key=salt.encode(), digest_size=8).hexdigest() for text in texts]


def _row_marks(data: Dataset, salt: str) -> list[str]:
    # Single precision forgives the last digits that saving a table again may lose.
    x = np.nan_to_num(data.x, nan=np.inf).astype("<f4") + np.float32(0)
    y = data.y if data.y.dtype.kind == "O" else [f"{value:.6g}" for value in data.y]
    return _marks((f"{row.tobytes().hex()} {outcome}" for row, outcome in zip(x, y, strict=True)), salt)
