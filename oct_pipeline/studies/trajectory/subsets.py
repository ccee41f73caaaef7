"""Every subset of the predictors, and what their Akaike weights say."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import softmax

from oct_pipeline.studies.task_runner import Arrays, Task
from oct_pipeline.studies.trajectory.mixed_model import Sums
from oct_pipeline.studies.trajectory.optimiser import fit_subsets

MAX_PREDICTORS = 22
BANDS = {0.9: "highly important", 0.7: "important", 0.5: "moderate", 0.4: "low to moderate", 0.0: "low"}
# Eyes times subsets in one task, which is under a second of work.
_TASK_SIZE = 2_500_000


@dataclass(frozen=True, eq=False)
class SubsetSearch:
    """The fits of every subset of the predictors to one table.

    `bits` has each predictor's bit in a subset's mask, or 0 if it is always in.

    For a stack of copies, `weight` scales the log-likelihood and `rows` are those of one copy.
    """

    sums: Sums
    owner: np.ndarray
    bits: np.ndarray
    criterion: str
    rows: int
    weight: float = 1.0

    @property
    def size(self) -> int:
        return int(self.bits.sum()) + 1

    def scores(self, loglik: np.ndarray, df: np.ndarray, criterion: str | None = None) -> np.ndarray:
        return -2 * loglik + df * (2 if (criterion or self.criterion) == "aic" else np.log(self.rows))

    def fit(self, masks: np.ndarray) -> Arrays:
        """These subsets' fits; and their coefficients, summed with weights relative to the best one's."""
        sums = self.sums
        bits = np.r_[0, self.bits[self.owner], 0]
        deviance, rank, flags, beta, variance = fit_subsets(
            sums.a, sums.b, sums.c, sums.patient, sums.rows, bits, masks
        )
        loglik = self.weight * sums.log_likelihood(deviance)
        df = rank + sums.variance_parameters
        scores = self.scores(loglik, df)
        weights = np.exp((scores.min() - scores) / 2)
        units = sums.scales[-1] / sums.scales[1:-1]
        beta = beta[:, 1:] * units
        variance = variance[:, 1:] * units**2
        moments = [weights @ (variance > 0), weights @ beta, weights @ (beta**2 + variance / self.weight)]
        return {"masks": masks, "loglik": loglik, "df": df, "flags": flags, "moments": np.array(moments)}

    def fit_range(self, start: int, stop: int, order: np.ndarray | None = None) -> Arrays:
        """In Gray code order, so that each fit starts from one that differs in a single predictor.

        `order` has the predictors' bits, from the one that changes most often.
        """
        steps = np.arange(start, min(stop, self.size))
        codes = steps ^ (steps >> 1)
        order = self.bits[self.bits > 0] if order is None else order
        return self.fit((codes[:, None] >> np.arange(len(order)) & 1) @ order)

    def tasks(self) -> list[Task]:
        # The weakest predictors change most often. They barely move the variances, so those fits need fewer steps.
        free = self.bits[self.bits > 0]
        without_each = self.fit((self.size - 1) ^ free)["loglik"] if len(free) else np.empty(0)
        order = free[np.argsort(-without_each.round(3), kind="stable")]
        length = max(_TASK_SIZE // self.sums.a.shape[1], 16)
        starts = range(0, self.size, length)
        return [partial(SubsetSearch.fit_range, self, start, start + length, order) for start in starts]

    def stepwise(self) -> int:
        """The mask reached from the full model by the best single change at a time."""
        mask = self.size - 1
        changes = np.r_[0, self.bits[self.bits > 0]]
        while True:
            found = self.fit(mask ^ changes)
            scores = self.scores(found["loglik"], found["df"])
            if scores.min() > scores[0] - 1e-4:
                return mask
            mask ^= int(changes[scores.argmin()])


class SubsetFits:
    """The outcome of a search. `loglik`, `df` and `flags` are indexed by mask."""

    def __init__(self, search: SubsetSearch, parts: Sequence[Arrays]) -> None:
        self.search = search
        order = np.argsort(np.concatenate([part["masks"] for part in parts]))
        self.loglik, self.df, self.flags = (
            np.concatenate([part[name] for part in parts])[order] for name in ("loglik", "df", "flags")
        )
        bests = np.array([search.scores(part["loglik"], part["df"]).min() for part in parts])
        moments = np.tensordot(np.exp((bests.min() - bests) / 2), [part["moments"] for part in parts], 1)
        self._moments = moments / np.exp((bests.min() - self.scores()) / 2).sum()

    def scores(self, criterion: str | None = None) -> np.ndarray:
        return self.search.scores(self.loglik, self.df, criterion)

    def best(self, criterion: str | None = None) -> int:
        """Of subsets that fit alike, because a predictor repeats others, the first."""
        scores = self.scores(criterion)
        return int(np.argmax(scores < scores.min() + 1e-4))

    def importance(self, criterion: str | None = None, *, within: int | None = None) -> np.ndarray:
        """Each predictor's w+, among all subsets or among those of the mask `within`."""
        scores, bits = self.scores(criterion), self.search.bits
        if within is not None:
            scores = np.where(np.arange(len(scores)) & ~within, np.inf, scores)
        weights = softmax(-scores / 2)
        return np.array([min(weights.reshape(-1, 2, bit)[:, 1].sum(), 1) if bit else 1.0 for bit in bits])

    def averaged(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each column: its coefficient averaged with 0 where it is left out, its variance, and its weight."""
        present, mean, square = self._moments
        return mean, (square - mean**2).clip(0), present


def predictor_bits(always: Sequence[bool]) -> np.ndarray:
    """1, 2, 4, … for the predictors that a subset may lack, and 0 for those that are always in."""
    free = ~np.array(always)
    return np.where(free, 1 << (free.cumsum() - free), 0)


def included(bits: np.ndarray, mask: int) -> np.ndarray:
    """Which predictors a subset has."""
    return (bits == 0) | (bits & mask > 0)


def by_rule(masks: Sequence[int], rule: str) -> int:
    """The predictors in any, at least half, or all of the imputations' best subsets."""
    least = {"any": 1, "half": len(masks) / 2, "all": len(masks)}[rule]
    return sum(
        1 << place for place in range(max(masks).bit_length()) if sum(mask >> place & 1 for mask in masks) >= least
    )


def term_names(names: Sequence[str], bits: np.ndarray) -> pa.Array:
    """Every subset's predictors joined by +, indexed by mask."""
    terms = pa.array([""], pa.large_string())
    for name, bit in zip(names, bits, strict=True):
        name, plus, nothing = (pa.scalar(text, terms.type) for text in (name, "+", ""))
        longer = pc.binary_join_element_wise(terms, name, pc.if_else(pc.equal(terms, nothing), nothing, plus))
        terms = pa.concat_arrays([terms, longer]) if bit else longer
    return terms


def band(importance: float) -> str:
    return next(name for least, name in BANDS.items() if importance >= least)
