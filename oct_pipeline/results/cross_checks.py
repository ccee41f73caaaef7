"""Quality checks that compare the scans of one folder, and `flags.json`, which holds what they found."""

import contextlib
import html
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from oct_pipeline import clinic_words
from oct_pipeline.columns import CENTRAL_SUBFIELDS
from oct_pipeline.files import write_file
from oct_pipeline.results.identity import content_part, copy_number
from oct_pipeline.results.layout import FLAGS_FILE, scan_files

Flags = dict[str, list[str]]
"""Reasons for review, by scan id."""

FORMAT_VERSION = 1
_ANY_FLAG = re.compile(r"(^|; )(same_images|different_eyes|earlier_decision) \([^;]*\)")
_NOTICE = re.compile(r'<p class="review" id="flags">.*?</p>', re.DOTALL)
# Two scans of one eye on one day agree to a few microns. Two eyes mostly differ by more than this in some layer.
_MOST_REPEAT_DIFFERENCE_UM = 8.0
_COMPARED_LAYERS = ("retina", "inner_retina", "onl")


def cross_check(table: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """Each scan id that a check flags, with the reason."""
    yield from _copies_of_rejected_scans(table)
    not_rejected = table[table["review"] != "rejected"]
    yield from _same_images(not_rejected)
    yield from _different_eyes(not_rejected)


def _copies_of_rejected_scans(table: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """A later copy may have been rejected just for being one, so its rejection says nothing of an earlier copy."""
    rejected: dict[str, list[str]] = {}
    for scan in table.loc[table["review"] == "rejected", ["scan_id", "image_id"]].itertuples():
        rejected.setdefault(scan.image_id, []).append(scan.scan_id)
    for scan in table.loc[table["review"] == "", ["scan_id", "image_id"]].itertuples():
        for other in rejected.get(scan.image_id, []):
            if content_part(other) != content_part(scan.scan_id) or copy_number(other) < copy_number(scan.scan_id):
                yield scan.scan_id, f"earlier_decision (a copy of {other}, which was rejected)"
                break


def _same_images(table: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """The same pixels cannot be of two patients, eyes or days. What is not stated conflicts with nothing."""
    repeated = table[(table["image_id"] != "") & table["image_id"].duplicated(keep=False)]
    for _, copies in repeated.groupby("image_id"):
        stated = {name: set(copies[name]) - {"", "unknown", None} for name in ("patient", "eye", "date")}
        if differing := [name for name, values in stated.items() if len(values) > 1]:
            first, second, *_ = copies["scan_id"]
            for scan_id in copies["scan_id"]:
                other = second if scan_id == first else first
                yield scan_id, f"same_images (as {other}, under another {' and '.join(differing)})"


def _different_eyes(table: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """Volumes that claim one patient, eye and day, yet differ in thickness: the id is a placeholder, or mistyped."""
    visit = ["patient", "eye", "date"]
    layers = [[f"{layer}_thickness_{subfield}_mean" for subfield in CENTRAL_SUBFIELDS] for layer in _COMPARED_LAYERS]
    is_measured = table["retina_thickness_central_mean"].notna()
    named = table[is_measured & (table["patient"] != "") & (table["eye"] != "unknown") & table["date"].notna()]
    named = named[["scan_id", *visit, *(name for names in layers for name in names)]]
    for _, scans in named[named.duplicated(visit, keep=False)].groupby(visit):
        apart_um = max((scans[names] - scans[names].iloc[0]).abs().mean(axis=1).max() for names in layers)
        if apart_um > _MOST_REPEAT_DIFFERENCE_UM:
            reason = f"different_eyes ({len(scans)} scans of this patient, eye and day differ by {apart_um:.0f} um)"
            yield from ((scan_id, reason) for scan_id in scans["scan_id"])


def has_flag(qc_reasons: str) -> bool:
    return _ANY_FLAG.search(qc_reasons) is not None


def with_flags(row: Mapping[str, Any], flags: Sequence[str]) -> dict[str, Any]:
    """The row with these flags in place of any that it had. A reader's decision overrules them."""
    reasons = _ANY_FLAG.sub("", row["qc_reasons"]).removeprefix("; ")
    if row["review"] or not (flags or has_flag(row["qc_reasons"])):
        return dict(row)
    reasons = "; ".join(filter(None, [reasons, *flags]))
    verdict = "fail" if row["qc"] == "fail" else "review" if reasons else "pass"
    return {**row, "qc": verdict, "qc_reasons": reasons}


def read_flags(out: Path) -> Flags:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((out / FLAGS_FILE).read_bytes())["flags"]
    return {}


def write_flags(out: Path, flags: Flags) -> None:
    if flags:
        write_file(out / FLAGS_FILE, json.dumps({"format_version": FORMAT_VERSION, "flags": flags}, indent=1))
    else:
        (out / FLAGS_FILE).unlink(missing_ok=True)


def show_flags_on_page(out: Path, scan_id: str, flags: Sequence[str]) -> None:
    """A scan's page is made before the other scans are known, so its flags are put at its top afterwards."""
    words = html.escape(clinic_words.reason_words("; ".join(flags)))
    notice = f'<p class="review" id="flags">Needs review. {words}</p>' if flags else ""
    path = scan_files(out, scan_id).page
    with contextlib.suppress(FileNotFoundError):
        before = path.read_text("utf-8")
        after = _NOTICE.sub("", before).replace("<body>", f"<body>{notice}", 1)
        if after != before:
            write_file(path, after)
