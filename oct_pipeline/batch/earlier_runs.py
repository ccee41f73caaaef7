"""What becomes of the rows and failures that earlier runs left in a folder: which stay, and which are dropped."""

import contextlib
import dataclasses
import datetime
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from oct_pipeline.batch.resume import note_path
from oct_pipeline.corrections.journal import journal_path, revisions
from oct_pipeline.corrections.remeasure import written_row
from oct_pipeline.errors import InputError, NewerFormatError
from oct_pipeline.results.assign_ids import IdAssigner
from oct_pipeline.results.feature_table import feature_table, read_features, under_review
from oct_pipeline.results.layout import scan_files
from oct_pipeline.results.provenance import read_provenance
from oct_pipeline.results.pseudonyms import is_source_pseudonym
from oct_pipeline.results.source_index import IndexedFailure, IndexedScan, Place

_MOST_INPUTS_NAMED = 3


def read_earlier_table(out: Path) -> pd.DataFrame:
    """Empty if the folder has none, or a damaged one, which the run will replace."""
    try:
        return read_features(out)
    except NewerFormatError:
        raise
    except InputError:
        return feature_table([])


def check_before_work(ids: IdAssigner) -> None:
    """Stop a run that would leave rows of another model, settings or method in the table, while nothing has changed."""
    others = [scan for scan in ids.index.scans.values() if scan.has_row and scan.method != ids.method]
    _refuse_other_methods(ids.index.out, [scan for scan in others if not ids.may_turn_up(scan.place)])


def rows_that_stay(ids: IdAssigner, earlier_table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows of earlier inputs that this run did not name, as the table has them."""
    out = ids.index.out
    left = [scan for scan in ids.index.scans.values() if scan.has_row and scan.scan_id not in ids.given]
    staying = [scan for scan in left if not ids.was_searched(scan.place)]
    if not staying:
        return []
    _refuse_other_methods(out, [scan for scan in staying if scan.method != ids.method])
    rows = {}
    if ids.index.table_method == ids.method:
        rows = {row["scan_id"]: row for row in earlier_table.to_dict("records")}
    journals = revisions(out)
    kept = []
    for scan in staying:
        row = rows.get(scan.scan_id)
        if row is None or row["review_revision"] != journals.get(scan.scan_id, ""):
            row = _row_from_its_files(out, scan, journals.get(scan.scan_id, ""))
        kept.append(row)
    return kept


def _row_from_its_files(out: Path, scan: IndexedScan, revision: str) -> dict[str, Any]:
    """For a scan of a run that was killed before it wrote the table, or whose table was lost."""
    with contextlib.suppress(InputError, KeyError):
        provenance = read_provenance(scan_files(out, scan.scan_id).result)
        date = datetime.date.fromisoformat(provenance["date"]) if provenance["date"] else None
        row = provenance["row"] | {"scan_id": scan.scan_id, "date": date}
        reviewed = written_row(out, scan.scan_id, revision) if revision else {}
        if reviewed is not None:
            return under_review(row, reviewed) if reviewed else row
    raise InputError(f"{out} has lost the row of {scan.place.source}; name its input too, or use --drop-others")


def _refuse_other_methods(out: Path, scans: Collection[IndexedScan]) -> None:
    if not scans:
        return
    names = [scan.place.source if is_source_pseudonym(scan.place.source) else scan.place.input for scan in scans]
    inputs = ", ".join(list(dict.fromkeys(filter(None, names)))[:_MOST_INPUTS_NAMED]) or "other inputs"
    raise InputError(
        f"{out} holds rows from {inputs} ({len(scans)} in all) that were made with another model, other settings or an "
        "older method, and one table never mixes two. Name those inputs too, so that they are done again; repeat the "
        "earlier options; choose another folder; or drop those rows with --drop-others"
    )


def failures_that_stay(ids: IdAssigner) -> list[IndexedFailure]:
    """Those of earlier inputs that this run did not name."""
    return [failure for failure in ids.index.failures if not ids.has_left(failure.place)]


def changed_rows(before: pd.DataFrame, after: pd.DataFrame, *, dropped: Collection[str]) -> Iterator[str]:
    """In words, each earlier row that now has another patient, eye, date or images, or whose export no longer reads."""
    columns = ["scan_id", "source", "image_id", "patient", "eye", "date"]
    by_id = {row["scan_id"]: row for row in after[columns].to_dict("records")}
    earlier_ids, dropped = set(before["scan_id"]), set(dropped)
    new_rows = [row for scan_id, row in by_id.items() if scan_id not in earlier_ids]
    by_source = {row["source"]: row for row in new_rows}
    by_images = {(row["source"], row["image_id"]): row for row in new_rows}
    for old in before[columns].to_dict("records"):
        source = old["source"]
        new = by_id.get(old["scan_id"]) or by_images.get((source, old["image_id"])) or by_source.get(source)
        if new is None:
            if source not in dropped:
                yield f"{source}: gives no row any more"
        elif old["image_id"] not in ("", new["image_id"]):
            yield f"{source}: replaced by other images"
        elif names := [name for name in ("patient", "eye", "date") if old[name] != new[name]]:
            changes = (f"{name} from {old[name] or 'none'} to {new[name] or 'none'}" for name in names)
            yield f"{source}: {', '.join(changes)}"


def drop_scans_without_rows(ids: IdAssigner, *, in_table: Collection[str], failed: Collection[Place]) -> list[str]:
    """Remove the files of scans whose exports have gone, and give the sources of the rows that were dropped so.

    A journal is never removed. A scan whose export is there but did not read keeps its files for the next run.
    """
    index, out = ids.index, ids.index.out
    failed_paths = tuple(f"{place.path}/" for place in failed if place.path)
    failed_sources = {place.source for place in failed}
    with_rows = [scan for scan in index.scans.values() if scan.scan_id in in_table]
    series_in_use = {(scan.place.path, scan.series) for scan in with_rows}
    sources_in_use = {scan.place.source for scan in with_rows}
    dropped = []
    for scan in [scan for scan in index.scans.values() if scan.scan_id not in in_table]:
        place = scan.place
        index.scans[scan.scan_id] = dataclasses.replace(scan, has_row=False)
        if scan.series is None:
            is_replaced = place.source in sources_in_use
        else:
            is_replaced = (place.path, scan.series) in series_in_use
        has_failed = f"{place.path}/".startswith(failed_paths) or place.source in failed_sources
        if (has_failed and not is_replaced) or not (scan.has_row or ids.was_searched(place)):
            continue
        scan_files(out, scan.scan_id).remove()
        if not is_replaced:
            note_path(out, place, scan.series or 0).unlink(missing_ok=True)
            if scan.has_row:
                dropped.append(place.source)
        if not journal_path(out, scan.scan_id).exists():
            del index.scans[scan.scan_id]
    return dropped
