"""The feature table while its rows change one at a time."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from oct_pipeline.files import replacing, write_csv, write_file
from oct_pipeline.results.feature_table import (
    feature_names,
    read_features,
    write_endpoints,
    write_parquet,
    write_text_tables,
)
from oct_pipeline.results.layout import CSV_FILE, TABLE_FILE


class UnknownScan(LookupError):
    """An id that the table does not hold."""


class LiveTable:
    """`frame` is replaced and never changed, so other threads may go on reading the one that they have."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.frame = read_features(out)
        self._stored = pq.read_table(out / TABLE_FILE)
        self.changed: list[str] = []
        """The id of each row that has been put, in order."""
        self._places = {scan_id: place for place, scan_id in enumerate(self.frame["scan_id"])}
        self._unsaved: set[str] = set()
        self._csv_behind = False
        # The CSV is written second, so an older one was left behind by a crash, or by a spreadsheet that held it.
        if (self.frame["review_revision"] != "").any():
            csv, parquet = out / CSV_FILE, out / TABLE_FILE
            self._csv_behind = not csv.exists() or csv.stat().st_mtime_ns < parquet.stat().st_mtime_ns

    def row(self, scan_id: str) -> dict[str, Any]:
        if scan_id not in self._places:
            raise UnknownScan(scan_id)
        return self.frame.iloc[self._places[scan_id]].to_dict()

    def put(self, row: Mapping[str, Any]) -> None:
        """Take a scan's new row; `save` writes it."""
        scan_id = row["scan_id"]
        old = self.frame
        place = self._places[scan_id]
        # The new row may come from a model without some lesion class, whose old values must not stay.
        new = pd.DataFrame([self.row(scan_id) | dict.fromkeys(feature_names(old), np.nan) | dict(row)])
        frame = pd.concat([old.iloc[:place], new, old.iloc[place + 1 :]], ignore_index=True)
        frame.attrs = old.attrs
        self.frame = frame
        self._unsaved.add(scan_id)
        self.changed.append(scan_id)

    def save(self) -> None:
        """Bring all its files up to date. After an `OSError`, the next call does what is left."""
        if self._unsaved:
            self._save_parquet()
            scan_id, *others = self._unsaved
            self._unsaved = set()
            one_row_behind = not others and not self._csv_behind
            self._csv_behind = True
            if one_row_behind and self._replace_csv_row(scan_id):
                write_endpoints(self.out, self.frame)
                self._csv_behind = False
        if self._csv_behind:
            write_text_tables(self.out, self.frame)
            self._csv_behind = False

    def _save_parquet(self) -> None:
        """Put the changed rows into the table as it is stored; converting all 500 columns anew takes much longer."""
        stored = self._stored
        if stored.column_names != list(self.frame.columns):
            write_parquet(self.out, self.frame)
            self._stored = pq.read_table(self.out / TABLE_FILE)
            return
        for scan_id in self._unsaved:
            place, row = self._places[scan_id], self.row(scan_id)
            cells = [pa.array([row[field.name]], field.type, from_pandas=True) for field in stored.schema]
            stored = pa.concat_tables([stored[:place], pa.table(cells, schema=stored.schema), stored[place + 1 :]])
        stored = stored.combine_chunks()
        with replacing(self.out / TABLE_FILE) as partial:
            pq.write_table(stored, partial, use_dictionary=False, write_statistics=False)
        self._stored = stored

    def _replace_csv_row(self, scan_id: str) -> bool:
        """Replace one record of the CSV, if that is as it was written; formatting 5,000 rows anew takes seconds."""
        with tempfile.TemporaryDirectory() as scratch:
            write_csv(single := Path(scratch) / CSV_FILE, self.frame.iloc[[self._places[scan_id]]])
            header, record = single.read_bytes().split(b"\n", 1)
        content, key = b"", f"\n{scan_id},".encode()
        with contextlib.suppress(FileNotFoundError):
            content = (self.out / CSV_FILE).read_bytes()
        # With a line break inside some text, lines are not records.
        plain = content.startswith(header + b"\n") and content.count(b"\n") == len(self.frame) + 1
        if not plain or (start := content.find(key) + 1) == 0:
            return False
        write_file(self.out / CSV_FILE, content[:start] + record + content[content.index(b"\n", start) + 1 :])
        return True
