"""`export --format bundle`: a copy of a results folder with its images, to review where the exports are not."""

import dataclasses
import io
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import h5py
import pandas as pd

from oct_pipeline.batch.reopen_results import Revisited
from oct_pipeline.batch.report import write_report
from oct_pipeline.corrections.accepted_copies import copy_path
from oct_pipeline.corrections.journal import journal_path, read_journal
from oct_pipeline.corrections.remeasure import Remeasurer, write_reviewed
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_file
from oct_pipeline.outputs import claim_output_folder, folder_owner
from oct_pipeline.results.bundle_images import BUNDLE_VERB, images_bytes, images_path
from oct_pipeline.results.failures import Failure, read_failures
from oct_pipeline.results.feature_table import write_features
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.pseudonyms import is_source_pseudonym
from oct_pipeline.results.scan_file import read_result


class Bundled(NamedTuple):
    images: list[Path]
    """A file for each scan that the bundle holds."""
    failures: list[Failure]


def write_bundle(results: Path, out: Path, table: pd.DataFrame, scans: Iterable[Revisited | Failure]) -> Bundled:
    """Write the `scans` of the folder's `table` into the new folder `out`.

    Paths often hold a name or a birth date, so each source is renamed to its scan's id.
    """
    if folder_owner(out) == BUNDLE_VERB:
        raise InputError(f"{out} holds a bundle, and perhaps its reader's work; choose a new folder")
    claim_output_folder(out, BUNDLE_VERB, inputs=[results])
    names = {source: _new_name(scan_id, source) for scan_id, source in table[["scan_id", "source"]].to_numpy()}
    written, failures = [], []
    for item in scans:
        if isinstance(item, Failure):
            failures.append(item)
        else:
            _write_scan(results, out, item, names)
            written.append(item.scan_id)
    if written:
        kept = table[table["scan_id"].isin(written)].reset_index(drop=True)
        kept["source"] = [_new_name(*pair) for pair in kept[["scan_id", "source"]].to_numpy()]
        kept["qc_reasons"] = kept["qc_reasons"].map(lambda text: _without_paths(text, names))
        write_features(out, kept)
        write_report(out, kept, read_failures(out))
    return Bundled([images_path(out, scan_id) for scan_id in written], failures)


def _write_scan(results: Path, out: Path, item: Revisited, names: Mapping[str, str]) -> None:
    scan_id, source = item.scan_id, _new_name(item.scan_id, item.source)
    scan = dataclasses.replace(item.scan, warnings=tuple(_without_paths(text, names) for text in item.scan.warnings))
    write_file(images_path(out, scan_id), images_bytes(scan))
    result = scan_files(out, scan_id).result
    write_file(result, _renamed_result(scan_files(results, scan_id).result, source, names))
    journal = read_journal(results, scan_id)
    if journal.steps:
        write_file(journal_path(out, scan_id), journal_path(results, scan_id).read_bytes())
    for copy in {step.lines for step in journal.steps if step.lines and copy_path(results, step.lines).exists()}:
        write_file(copy_path(out, copy), copy_path(results, copy).read_bytes())
    write_reviewed(out, Remeasurer(out, scan, read_result(result), scan_id=scan_id, source=source)(journal))


def _new_name(scan_id: str, source: str) -> str:
    return source if is_source_pseudonym(source) else scan_id


def _renamed_result(path: Path, source: str, names: Mapping[str, str]) -> bytes:
    """A new file, since HDF5 would keep the old text of an attribute that is overwritten."""
    content = io.BytesIO()
    with h5py.File(io.BytesIO(path.read_bytes())) as old, h5py.File(content, "w") as new:
        provenance = json.loads(old.attrs["provenance"])
        provenance |= {"source": source, "qc_reasons": _without_paths(provenance["qc_reasons"], names)}
        if "warnings" in provenance:
            provenance["warnings"] = [_without_paths(text, names) for text in provenance["warnings"]]
        new.attrs.update(dict(old.attrs) | {"provenance": json.dumps(provenance)})
        for name in old:
            old.copy(name, new)
    return content.getvalue()


def _without_paths(reasons: str, names: Mapping[str, str]) -> str:
    """Reasons may name another scan's source, and may quote file names or an export's text."""
    for source in sorted((source for source in names if source in reasons), key=len, reverse=True):
        reasons = reasons.replace(source, names[source])
    return re.sub('"[^"]*"', '"..."', reasons)
