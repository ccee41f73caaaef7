"""The E2E container, also of a HEYEX database's .sdb, .edb and .pdb files: directories that lead to typed records."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.readers.heyex import record

PREFIX = b"E2EMultipleVolumeFile"
PREFIX_BYTES = 64
MAGIC = b"CMDb"
HEADER_BYTES = 36
MAX_ENTRIES = 5_000_000
MAX_RECORD_BYTES = 2 * 8192**2 + 20
DIRECTORY = record(52, magic=("S12", 0), entries=("<u4", 36), last=("<u4", 40), previous=("<u4", 44))
ENTRY = record(44, start=("<u4", 4))
RECORD = record(
    60,
    magic=("S12", 0),
    size=("<u4", 24),
    patient=("<i4", 32),
    study=("<i4", 36),
    series=("<i4", 40),
    slice=("<i4", 44),
    sub_index=("<u2", 48),
    type=("<u4", 52),
)
_KEPT_FIELDS = ("size", "patient", "study", "series", "slice", "sub_index", "type")
# A record's header, with which file holds its payload and at what offset.
_PLACED_RECORD = np.dtype([*((name, RECORD[name]) for name in _KEPT_FIELDS), ("file", "<i4"), ("offset", "<i8")])

# Takes a record and the most bytes wanted of its payload.
ReadPayload = Callable[[np.void, int], bytes]


@dataclass(frozen=True, eq=False)
class Container:
    """The records of one or more files, in their order."""

    paths: tuple[Path, ...]
    records: np.ndarray

    @contextlib.contextmanager
    def payloads(self) -> Iterator[ReadPayload]:
        with contextlib.ExitStack() as stack:

            @cache
            def opened(index: int) -> BinaryIO:
                return stack.enter_context(self.paths[index].open("rb"))

            def read(header: np.void, most: int) -> bytes:
                file = opened(int(header["file"]))
                file.seek(int(header["offset"]))
                return file.read(min(int(header["size"]), most, MAX_RECORD_BYTES))

            yield read


def open_container(path: Path, companions: Sequence[Path] = ()) -> Container:
    """The records of a file, followed by those of the database files beside it."""
    records = [_list_records(path, 0)]
    for index, companion in enumerate(companions, 1):
        try:
            records.append(_list_records(companion, index))
        except InputError as error:
            raise InputError(f'"{companion.name}", which belongs with it, cannot be used: {error}') from error
    return Container((path, *companions), np.concatenate(records))


def _list_records(path: Path, file_index: int) -> np.ndarray:
    """Follow the directories. Entries that lead nowhere, as anonymising leaves them, are dropped."""
    size = path.stat().st_size
    if size == 0:
        raise InputError("truncated: the file is empty")
    with path.open("rb") as file:
        shift = PREFIX_BYTES if file.read(len(PREFIX)) == PREFIX else 0

        def take(kind: np.dtype, offset: int, count: int = 1) -> np.ndarray:
            if (end := shift + offset + kind.itemsize * count) > size:
                raise InputError(f"truncated: a directory ends at byte {end:,}, but the file has {size:,}")
            file.seek(shift + offset)
            return np.frombuffer(file.read(kind.itemsize * count), kind)

        file.seek(shift)
        if not MAGIC.startswith(file.read(len(MAGIC))):
            raise InputError("not a Heidelberg E2E file: it does not begin with CMDb")
        offset = int(take(DIRECTORY, HEADER_BYTES)[0]["last"])
        seen: set[int] = set()
        starts: set[int] = set()
        entries = 0
        while offset:
            directory = take(DIRECTORY, offset)[0]
            entries += int(directory["entries"]) + 1
            if offset in seen or not directory["magic"].startswith(b"MDbDir") or entries > MAX_ENTRIES:
                raise InputError("the chain of directories is damaged")
            seen.add(offset)
            starts.update(take(ENTRY, offset + DIRECTORY.itemsize, int(directory["entries"]))["start"].tolist())
            offset = int(directory["previous"])
        places = [start for start in sorted(starts) if 0 < start <= size - shift - RECORD.itemsize]
        headers = np.empty(len(places), RECORD)
        for index, start in enumerate(places):
            headers[index] = take(RECORD, start)[0]
    records = np.empty(len(places), _PLACED_RECORD)
    for name in _KEPT_FIELDS:
        records[name] = headers[name]
    records["file"] = file_index
    records["offset"] = np.array(places, np.int64) + shift + RECORD.itemsize
    return records[np.char.startswith(headers["magic"], b"MDbData") & (records["offset"] + records["size"] <= size)]
