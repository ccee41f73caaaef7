"""Scan ids. The first part is made from the scan's content; a further copy of one scan ends in -2, -3, ..."""

import datetime
import hashlib
from collections.abc import Iterable, Iterator

from oct_pipeline.scan import Scan


def content_id(scan: Scan) -> str:
    """Made from the pixels, the eye and the date. It survives a move, and tells nothing about the patient."""
    return next(content_ids(scan, [(scan.eye, scan.date)]))


def image_id(scan: Scan) -> str:
    """Made from the pixels alone, so it stays the same when a manifest gives another eye or date."""
    return next(content_ids(scan, [("", None)]))


def content_ids(scan: Scan, visits: Iterable[tuple[str, datetime.date | None]]) -> Iterator[str]:
    """The content id that the scan would have under each eye and date."""
    pixels = hashlib.sha256(scan.grey.data)
    for eye, date in visits:
        digest = pixels.copy()
        digest.update(f"{scan.grey.shape} {eye} {date}".encode())
        # The letter keeps spreadsheets from reading an id as a number.
        yield f"s{digest.hexdigest()[:15]}"


def copy_id(content: str, copy: int) -> str:
    return f"{content}-{copy}" if copy > 1 else content


def content_part(scan_id: str) -> str:
    return scan_id.partition("-")[0]


def copy_number(scan_id: str) -> int:
    """1 for the first source that held a scan."""
    return int(scan_id.partition("-")[2] or 1)
