"""The one rule for what a verb may write: only into a new, empty or own folder or file, and never over an input."""

import contextlib
import fnmatch
import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import pyarrow.parquet

from oct_pipeline.errors import InputError, NewerFormatError
from oct_pipeline.files import write_file

MARKER_FILE, FORMAT_VERSION = "oct-pipeline.json", 1
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
# What a file manager or a killed writer leaves in an otherwise empty folder.
_LITTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.gitkeep|lost\+found|\..*\.partial")
_EXPORTED_FILE = re.compile(r"failures\.csv|s[0-9a-f]{15}-[-\w]+\.(nii\.gz|dcm)")


def check_output_folder(
    out: str | Path, verb: str, *, inputs: Iterable[object] = (), writes: Collection[str] = ("*",)
) -> None:
    """Refuse a folder that `verb` may not write into. This writes nothing, so call it before any work.

    Args:
        out: the folder. It must be new or empty, or hold an earlier output of the same verb.
        inputs: what the verb reads. Anything that is not the path of something that exists is passed over.
        writes: patterns of the names that the verb writes in `out`. No input may be, or lie under, one of them.
    """
    out = Path(out)
    if not out.exists():
        if out.suffix.lower() in (*TABLE_SUFFIXES, ".xlsx", ".html", ".zip"):
            raise InputError(f"`{verb}` writes a folder, and {out} is the name of a file; give a folder's name")
        return
    if not out.is_dir():
        raise InputError(f"`{verb}` writes a folder, and {out} is a file; choose another name")
    owner = folder_owner(out)
    if owner and owner != verb:
        raise InputError(f"{out} holds the output of `{owner}`, which would be overwritten; choose another folder")
    if not owner and (names := _names_in(out)):
        raise InputError(f"{out} holds files that `{verb}` did not write, such as {min(names)}; choose a new folder")
    for path in _existing(inputs):
        if path.resolve().is_relative_to(out.resolve()):
            name = path.resolve().relative_to(out.resolve()).as_posix().partition("/")[0]
            if any(fnmatch.fnmatch(name, pattern) for pattern in writes):
                raise InputError(f"{path} is an input, and could be overwritten in {out}; choose another folder")


def claim_output_folder(
    out: str | Path, verb: str, *, inputs: Iterable[object] = (), writes: Collection[str] = ("*",)
) -> None:
    """Check the folder as `check_output_folder` does, then make it and mark it as the verb's own."""
    check_output_folder(out, verb, inputs=inputs, writes=writes)
    if not (Path(out) / MARKER_FILE).exists():
        write_marker(Path(out), verb)


def check_output_file(
    out: str | Path,
    verb: str,
    *,
    is_own: Callable[[Path], bool],
    inputs: Iterable[object] = (),
    suffixes: Collection[str] = TABLE_SUFFIXES,
) -> None:
    """Refuse a file that `verb` may not write.

    Args:
        out: the file. It must end in one of `suffixes`, and be new or empty, or an earlier output of the same verb.
        is_own: tells whether a file that exists was written by the verb; see `has_columns`.
        inputs: as for `check_output_folder`.
    """
    out = Path(out)
    if out.suffix.lower() not in suffixes or out.is_dir():
        raise InputError(f"{out} must be a file whose name ends in {' or '.join(suffixes)}")
    if not out.exists():
        return
    if any(out.samefile(path) for path in _existing(inputs)):
        raise InputError(f"{out} is also an input, and would be overwritten; choose another name")
    if out.stat().st_size and not is_own(out):
        raise InputError(f"{out} exists, and `{verb}` did not write it; choose another name, or remove it first")


def has_columns(*names: str) -> Callable[[Path], bool]:
    """An `is_own` for tables: true if a CSV, TSV or Parquet file has all these columns."""

    def is_own(path: Path) -> bool:
        try:
            if path.suffix.lower() == ".parquet":
                return set(names) <= set(pyarrow.parquet.read_schema(path).names)
            with path.open(encoding="utf-8") as file:
                return set(names) <= set(re.split(r"[,\t\n]", file.readline()))
        except ValueError:
            return False

    return is_own


def folder_owner(folder: Path) -> str | None:
    """The verb that wrote a folder, or None. Folders of 0.3.0 have no marker, and are known by their files."""
    names = _names_in(folder)
    if MARKER_FILE in names and (verb := read_marker(folder).get("verb")):
        return verb
    if "SIMULATED.txt" in names and "exports" in names:
        return "demo"
    if {"study.json", "model.skops"} <= names or ("progress" in names and (folder / "progress/tasks").is_dir()):
        return "study"
    if "settings.json" in names and {"format_version", "finished"} <= _read_json(folder / "settings.json").keys():
        return "train"
    if {"metrics.csv", "patients.csv", "scans.csv", "failures.csv", "report.html"} <= names:
        return "evaluate"
    if names == {"progress", "failures.csv"} or ("pages" in names and any((folder / "scans").glob("s*.h5"))):
        return "run"
    if names - {"sources.jsonl"} == {"corrections"} and any((folder / "corrections").glob("s*.json")):
        return "run"
    if {"features.parquet", "columns.csv", "scans"} <= names:
        return "run"
    if len(names) > 1 and "failures.csv" in names and all(map(_EXPORTED_FILE.fullmatch, names)):
        return "export"
    return None


def read_marker(folder: Path) -> dict[str, Any]:
    """What the folder's marker says; nothing if it has none."""
    marker = _read_json(folder / MARKER_FILE)
    if marker.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise NewerFormatError(folder)
    return marker


def write_marker(folder: Path, verb: str, **facts: str) -> None:
    write_file(folder / MARKER_FILE, json.dumps({"format_version": FORMAT_VERSION, "verb": verb, **facts}) + "\n")


def _names_in(folder: Path) -> set[str]:
    try:
        return {name for name in os.listdir(folder) if not _LITTER.fullmatch(name)}  # noqa: PTH208
    except OSError:
        return set()


def _read_json(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def _existing(inputs: Iterable[object]) -> list[Path]:
    return [Path(given) for given in inputs if isinstance(given, str | Path) and given and Path(given).exists()]
