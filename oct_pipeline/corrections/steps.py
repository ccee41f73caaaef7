"""The steps of a review, as a journal stores them. docs/review.md describes the format."""

from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

LineEdit = Literal["draw", "unmeasurable", "restore"]
Action = Literal[
    LineEdit,
    "carry",
    "brush",
    "erase",
    "remove",
    "center",
    "accept",
    "reject",
    "reopen",
    "refresh",
    "note",
    "undo",
    "redo",
]
LINE_EDITS = ("draw", "unmeasurable", "restore")
LESION_EDITS = ("brush", "erase", "remove")
CORRECTIONS = (*LINE_EDITS, "carry", *LESION_EDITS, "center")
DECISIONS = ("accept", "reject", "reopen")
_NAME = "[a-z][a-z0-9_]{0,30}"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Stretch(Record):
    """The A-scans from `start` up to `stop` of one surface; if it was drawn, with a row for each."""

    surface: str = Field(pattern=f"^{_NAME}$")
    bscan: NonNegativeInt
    start: NonNegativeInt
    stop: int
    rows: tuple[float, ...] = ()
    edit: LineEdit | None = None
    """What is done here, in a `carry` step. In any other step, the step's action says so."""

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.stop <= self.start or len(self.rows) not in (0, self.stop - self.start):
            raise ValueError("a stretch needs at least one A-scan, and a row for each or for none")
        return self

    @property
    def columns(self) -> slice:
        return slice(self.start, self.stop)

    def overlaps(self, other: "Stretch") -> bool:
        same_line = (self.surface, self.bscan) == (other.surface, other.bscan)
        return same_line and self.start < other.stop and other.start < self.stop


class Patch(Record):
    """Pixels of one B-scan that are given to a lesion class or taken from it; without a class, from all."""

    lesion: str = Field(default="", pattern=f"^({_NAME})?$")
    bscan: NonNegativeInt
    runs: tuple[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt], ...] = Field(min_length=1)
    """Each is an A-scan, the first row, and the row after the last."""

    @model_validator(mode="after")
    def _check_runs(self) -> Self:
        if any(stop <= top for _, top, stop in self.runs):
            raise ValueError("a run needs at least one pixel")
        return self

    @classmethod
    def from_mask(cls, mask: np.ndarray, *, lesion: str, bscan: int) -> "Patch":
        """From a boolean mask (row, ascan)."""
        edges = np.diff(mask.T.astype(np.int8), prepend=0, append=0)
        ascans, tops = np.nonzero(edges > 0)
        _, stops = np.nonzero(edges < 0)
        return cls(lesion=lesion, bscan=bscan, runs=np.stack([ascans, tops, stops], axis=1).tolist())

    @property
    def extent(self) -> tuple[int, int]:
        """The number of rows and of A-scans that a B-scan needs to hold it."""
        return max(stop for *_, stop in self.runs), max(ascan for ascan, *_ in self.runs) + 1

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """Its pixels in a B-scan of `shape`."""
        mask = np.zeros(shape, bool)
        for ascan, top, stop in self.runs:
            mask[top:stop, ascan] = True
        return mask

    def overlaps(self, other: "Patch") -> bool:
        if self.bscan != other.bscan:
            return False
        shape = tuple(np.maximum(self.extent, other.extent))
        return bool((self.mask(shape) & other.mask(shape)).any())


class AcceptedCopy(Record):
    """Names a copy of the model's output as a reader accepted it, which a later model therefore cannot change."""

    file: str = Field(pattern=r"^[0-9a-f]{16}\.npz$")
    segmenter: str
    model_sha256: str | None


class Step(Record):
    action: Action
    who: str
    when: AwareDatetime
    why: str = ""
    stretches: tuple[Stretch, ...] = ()
    carried: bool = False
    """True if the stretches came from a neighbouring B-scan. Format 1 marks an edit so; format 2 has `carry`."""
    patches: tuple[Patch, ...] = ()
    place: tuple[float, float] | None = None
    """For `center`: the fovea in the scan's own frame, which holds under any scale. None gives up a placed one."""
    lines: AcceptedCopy | None = None
    target: NonNegativeInt | None = None
    """For `undo` and `redo`: the number of the step. In format 1 it is always the latest, whoever made it."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if any(edit not in LINE_EDITS or bool(part.rows) != (edit == "draw") for edit, part in self.line_edits()):
            raise ValueError("a drawn stretch needs rows, and no other has any")
        if self.action in ("brush", "remove") and not all(patch.lesion for patch in self.patches):
            raise ValueError("a patch that is brushed or removed needs a lesion class")
        return self

    def line_edits(self) -> Iterator[tuple[str, Stretch]]:
        """Each stretch, after what is done to it: draw, unmeasurable or restore."""
        for stretch in self.stretches:
            yield stretch.edit or self.action, stretch

    @property
    def by_hand(self) -> bool:
        return self.action != "carry" and not self.carried

    @property
    def bscans(self) -> list[int]:
        return sorted({stretch.bscan for stretch in self.stretches} | {patch.bscan for patch in self.patches})
