"""`sources.jsonl`: which export each scan id stands for. It is what keeps an id, and its journal, with one source."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from oct_pipeline.errors import InputError
from oct_pipeline.files import write_file
from oct_pipeline.results.failures import read_failures
from oct_pipeline.results.feature_table import read_features
from oct_pipeline.results.inputs import read_inputs
from oct_pipeline.results.layout import CORRECTIONS, SOURCES_FILE, TABLE_FILE, is_scan_id

FORMAT_VERSION = 1
_METHOD_OF_UNINDEXED_ROWS = "unknown"


@dataclass(frozen=True)
class Place:
    """Where a source lay when it was last read. Under pseudonyms, every name in it is disguised.

    Args:
        source: as in the feature table.
        path: its full path; empty if that is not known.
        input: the full path of the INPUT that it was found in; empty if that is not known.
    """

    source: str = ""
    path: str = ""
    input: str = ""


@dataclass(frozen=True)
class IndexedScan:
    """One scan id of the folder.

    Args:
        series: which series of its source it is, from 0; None if that is not known.
        method: a hash of the model, the settings and the method's versions behind its stored result.
        has_row: false once its export has gone or no longer reads. The id then stays taken, for its journal's sake.
    """

    scan_id: str
    place: Place
    series: int | None = None
    patient: str = ""
    method: str = _METHOD_OF_UNINDEXED_ROWS
    has_row: bool = True


@dataclass(frozen=True)
class IndexedFailure:
    place: Place
    reason: str


class SourceIndex:
    """A scan is appended to the file before its other files are written, so a killed run leaves none unaccounted for.

    Attributes:
        scans: by id, in the order in which they first came.
        failures: the inputs that gave no row.
        table_method: the `method` of the rows in the feature table; empty if there is no table yet.
        has_moved: whether the folder may have lain elsewhere when it was last written.
    """

    def __init__(self, out: Path) -> None:
        self.out = out
        self.scans: dict[str, IndexedScan] = {}
        self.failures: list[IndexedFailure] = []
        self.table_method = ""
        self._folder = ""
        if (out / SOURCES_FILE).exists():
            self._read()
        elif (out / TABLE_FILE).exists():
            self.table_method = _METHOD_OF_UNINDEXED_ROWS
            with contextlib.suppress(InputError):
                self.adopt_rows(read_features(out))
            failures = read_failures(out)
            self.failures = list(map(IndexedFailure, self._places_of(failures["source"]), failures["reason"]))
        # A journal that was restored from a backup takes its id along.
        for journal in sorted((out / CORRECTIONS).glob("s*.json")):
            self.scans.setdefault(journal.stem, IndexedScan(journal.stem, Place(), has_row=False))
        self.has_moved = self._folder != _folder_mark(out)
        self._is_saved = False

    def add(self, scan: IndexedScan) -> None:
        if not self._is_saved:
            self.save(self.table_method, finished=False)
        self.scans[scan.scan_id] = scan
        with (self.out / SOURCES_FILE).open("a", encoding="utf-8") as file:
            file.write(_line(scan))

    def adopt_rows(self, table: pd.DataFrame) -> None:
        """Take in the rows that are not indexed. 0.3.0 kept no index."""
        new = table[~table["scan_id"].isin(list(self.scans))]
        for scan_id, place, patient in zip(new["scan_id"], self._places_of(new["source"]), new["patient"], strict=True):
            self.scans[scan_id] = IndexedScan(scan_id, place, patient=patient)

    def save(self, table_method: str, *, finished: bool = True) -> None:
        self.table_method = table_method
        folder = _folder_mark(self.out) if finished else self._folder
        head = json.dumps({"format_version": FORMAT_VERSION, "folder": folder, "table_method": table_method})
        lines = [head + "\n", *map(_line, self.scans.values()), *map(_line, self.failures)]
        write_file(self.out / SOURCES_FILE, "".join(lines))
        self._is_saved = True

    def check_one_method(self) -> None:
        """Refuse a folder whose stored scans are no longer those that its table was made from."""
        if any(scan.has_row and scan.method != self.table_method for scan in self.scans.values()):
            raise InputError(f"a run with another model, settings or version stopped in {self.out}; finish it first")

    def _read(self) -> None:
        path = self.out / SOURCES_FILE
        # What follows the last line break is empty, or was cut short by a kill.
        lines = path.read_bytes().split(b"\n")[:-1]
        try:
            head, *entries = map(json.loads, lines)
            is_newer = head["format_version"] > FORMAT_VERSION
            if not is_newer:
                self._folder, self.table_method = head["folder"], head["table_method"]
                for entry in entries:
                    entry["place"] = Place(**entry["place"])
                    if "scan_id" in entry:
                        self.scans[entry["scan_id"]] = IndexedScan(**entry)
                    else:
                        self.failures.append(IndexedFailure(**entry))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged; restore it, or remove it to have it made from the table") from error
        if is_newer or not all(map(is_scan_id, self.scans)):
            raise InputError(f"{path} was changed, or written by a newer oct-pipeline; upgrade, or restore it")

    def _places_of(self, sources: Iterable[str]) -> Iterator[Place]:
        """From `inputs.json`: a table names each source from its input's own name down."""
        inputs: dict[str, list[Path]] = {}
        for path in read_inputs(self.out):
            inputs.setdefault(Path(os.path.normpath(path)).name, []).append(stable_path(path))
        for source in sources:
            first, *rest = source.split("/")
            candidates = inputs.get(first, [])
            if len(candidates) > 1:
                candidates = [path for path in candidates if path.joinpath(*rest).exists()]
            if len(candidates) == 1:
                yield Place(source, candidates[0].joinpath(*rest).as_posix(), candidates[0].as_posix())
            else:
                yield Place(source)


def stable_path(path: Path) -> Path:
    """With links to folders followed. A link to a file keeps its own name, which tells its format."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _folder_mark(out: Path) -> str:
    return hashlib.sha256(os.fsencode(out.resolve())).hexdigest()[:16]


def _line(entry: IndexedScan | IndexedFailure) -> str:
    return json.dumps(vars(entry) | {"place": vars(entry.place)}) + "\n"
