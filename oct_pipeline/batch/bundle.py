"""`export --format bundle`: a copy of a results folder with its images, to review where the exports are not."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd

from oct_pipeline.batch.reopen_results import ReopenedScan
from oct_pipeline.batch.report import write_report
from oct_pipeline.corrections.accepted_copies import copy_path
from oct_pipeline.corrections.journal import journal_path, read_journal
from oct_pipeline.corrections.remeasure import Remeasurer, write_reviewed
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_csv, write_file
from oct_pipeline.outputs import claim_output_folder, folder_owner
from oct_pipeline.results.bundle_images import BUNDLE_VERB, images_bytes, images_path
from oct_pipeline.results.cross_checks import read_flags, write_flags
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.feature_table import write_features
from oct_pipeline.results.layout import FAILURES_FILE, scan_files
from oct_pipeline.results.pseudonyms import is_source_pseudonym
from oct_pipeline.results.scan_file import read_result


class Bundled(NamedTuple):
    images: list[Path]
    """A file for each scan that the bundle holds."""
    failures: list[Failure]


def write_bundle(results: Path, out: Path, table: pd.DataFrame, scans: Iterable[ReopenedScan | Failure]) -> Bundled:
    """Write the `scans` of the folder's `table` into the new folder `out`.

    Paths often hold a name or a birth date, so each source is renamed to its scan's id. Ages are left out, since
    with a scan's date they give the birth date away.
    """
    if folder_owner(out) == BUNDLE_VERB:
        raise InputError(f"{out} holds a bundle, and perhaps its reader's work; choose a new folder")
    claim_output_folder(out, BUNDLE_VERB, inputs=[results])
    written, failures = [], []
    write_flags(out, read_flags(results))
    for item in scans:
        if isinstance(item, Failure):
            failures.append(item)
        else:
            _write_scan(results, out, item)
            written.append(item.scan_id)
    renamed = table.assign(source=list(map(_new_source, table["scan_id"], table["source"])), age=np.nan)
    is_written = table["scan_id"].isin(written)
    # The real reasons may quote paths.
    left_out = renamed.loc[~is_written, ["source"]].assign(reason="it could not be read when the bundle was made")
    write_csv(out / FAILURES_FILE, left_out)
    if written:
        write_features(out, renamed[is_written])
        write_report(out, renamed[is_written], left_out)
    return Bundled([images_path(out, scan_id) for scan_id in written], failures)


def _write_scan(results: Path, out: Path, item: ReopenedScan) -> None:
    scan_id = item.scan_id
    source = _new_source(scan_id, item.source)
    write_file(images_path(out, scan_id), images_bytes(item.scan))
    result = scan_files(out, scan_id).result
    write_file(result, _with_source(scan_files(results, scan_id).result, source))
    journal = read_journal(results, scan_id)
    if journal.steps:
        write_file(journal_path(out, scan_id), journal_path(results, scan_id).read_bytes())
    for copy in {step.lines for step in journal.steps if step.lines and copy_path(results, step.lines).exists()}:
        write_file(copy_path(out, copy), copy_path(results, copy).read_bytes())
    write_reviewed(out, Remeasurer(out, item.scan, read_result(result), scan_id=scan_id, source=source)(journal))


def _new_source(scan_id: str, source: str) -> str:
    return source if is_source_pseudonym(source) else scan_id


def _with_source(result: Path, source: str) -> bytes:
    """A new file, since HDF5 would keep the old text of an attribute that is overwritten."""
    content = io.BytesIO()
    with h5py.File(io.BytesIO(result.read_bytes())) as old, h5py.File(content, "w") as new:
        provenance = json.loads(old.attrs["provenance"]) | {"source": source}
        provenance.pop("row", None)
        new.attrs.update(dict(old.attrs) | {"provenance": json.dumps(provenance)})
        for name in old:
            old.copy(name, new)
    return content.getvalue()
