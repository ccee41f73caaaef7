"""The rows of one mixed model, and the steps from them to a fit."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oct_pipeline.studies.trajectory.imputation import Imputer
from oct_pipeline.studies.trajectory.mixed_model import Fit, Sums, fit
from oct_pipeline.studies.trajectory.subsets import SubsetSearch, included


@dataclass(frozen=True, eq=False)
class VisitData:
    """`groups` number the patients and `eyes` all their eyes, both from 0. `bits` are as in `SubsetSearch`."""

    x: np.ndarray
    y: np.ndarray
    time: np.ndarray
    groups: np.ndarray
    eyes: np.ndarray
    bits: np.ndarray
    imputer: Imputer
    imputations: int
    criterion: str
    seed: int

    def part(self, rows: np.ndarray) -> VisitData:
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        eyes = np.unique(self.eyes[rows], return_inverse=True)[1]
        return dataclasses.replace(self, x=self.x[rows], y=self.y[rows], time=self.time[rows], groups=groups, eyes=eyes)

    @property
    def copies(self) -> int:
        """A table without gaps is its own single copy."""
        return self.imputations if np.isnan(self.x).any() else 1

    def completed(self, number: int) -> np.ndarray:
        """The imputation of `x` with this number."""
        if self.copies == 1:
            return self.x
        return self.imputer.complete(self.x, self.y, self.time, self.groups, self.eyes, seed=[self.seed, number])

    def columns(self, mask: int) -> np.ndarray:
        """Which columns of `x` the subset `mask` has."""
        return included(self.bits, mask)[self.imputer.owner]

    def search(self, copies: Sequence[np.ndarray], columns: np.ndarray | slice = slice(None)) -> SubsetSearch:
        """Of one copy, or of several stacked, each with patients of its own.

        A stack's log-likelihood is scaled by (1 - f) / m, where f is the missing share of the predictors' values.
        """
        count, owner = len(copies), self.imputer.owner
        groups = np.concatenate([self.groups + number * (self.groups.max() + 1) for number in range(count)])
        y, time, eyes = (np.tile(values, count) for values in (self.y, self.time, self.eyes))
        sums = Sums.of(np.vstack(copies)[:, columns], y, time, groups, eyes)
        missing = np.isnan(self.x[:, np.unique(owner, return_index=True)[1]]).mean()
        return SubsetSearch(
            sums, owner[columns], self.bits, self.criterion, len(self.y), (1 - missing) / count if count > 1 else 1
        )

    def fits(self, copies: Sequence[np.ndarray], mask: int, *, reml: bool) -> list[Fit]:
        return [fit(self.sums(x[:, self.columns(mask)]), reml=reml) for x in copies]

    def sums(self, x: np.ndarray) -> Sums:
        return Sums.of(x, self.y, self.time, self.groups, self.eyes)
