"""Scan ids, which are made from a scan's content."""

import datetime
import hashlib
from collections.abc import Iterable, Iterator

from oct_pipeline.scan import Scan


def content_id(scan: Scan) -> str:
    return next(content_ids(scan, [(scan.eye, scan.date)]))


def image_id(scan: Scan) -> str:
    """Unlike the scan's id, it stays the same when a manifest gives another eye or date."""
    return next(content_ids(scan, [("", None)]))


def content_ids(scan: Scan, visits: Iterable[tuple[str, datetime.date | None]]) -> Iterator[str]:
    """The scan's id for each eye and date. It survives moving the export, and tells nothing about the patient."""
    pixels = hashlib.sha256(scan.grey.data)
    for eye, date in visits:
        digest = pixels.copy()
        digest.update(f"{scan.grey.shape} {eye} {date}".encode())
        # The letter keeps spreadsheets from reading an id as a number.
        yield f"s{digest.hexdigest()[:15]}"


def copy_id(scan_id: str, copy: int) -> str:
    return f"{scan_id}-{copy}" if copy > 1 else scan_id
