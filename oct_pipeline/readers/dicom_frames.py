"""The attributes of a DICOM scan's frames, wherever the file keeps them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import Dataset

from oct_pipeline.errors import InputError


@dataclass(frozen=True)
class Frame:
    """One B-scan: the header of its file, and its number within that, from 0."""

    data: Dataset
    index: int

    def get(self, group: str, name: str) -> Any:
        """An attribute from the frame's own functional group, the shared one, or else the top level."""
        own = self.data.get("PerFrameFunctionalGroupsSequence") or []
        shared = self.data.get("SharedFunctionalGroupsSequence") or []
        for holder in (*own[self.index : self.index + 1], *shared, self.data):
            if holder.get(group) and (value := holder.get(group)[0].get(name)) not in (None, ""):
                return value
        return self.data.get(name)


def frame_count(data: Dataset) -> int:
    return int(data.get("NumberOfFrames") or 1)


def frames_of(data: Dataset) -> list[Frame]:
    count = frame_count(data)
    if "PerFrameFunctionalGroupsSequence" in data and len(data.PerFrameFunctionalGroupsSequence) != count:
        raise InputError(f"the file declares {count} B-scans but describes another number")
    return [Frame(data, index) for index in range(count)]


def numbers_of_each(frames: list[Frame], group: str, name: str, length: int) -> np.ndarray | None:
    """An attribute as an array (frame, length); None unless every frame has it, at that length."""
    found = [frame.get(group, name) for frame in frames]
    rows = [np.atleast_1d(np.array(values, float)) for values in found if values not in (None, "")]
    return np.array(rows) if len(rows) == len(found) and {len(row) for row in rows} == {length} else None
