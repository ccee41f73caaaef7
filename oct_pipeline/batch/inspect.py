"""`inspect`: what a run would find, from headers alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oct_pipeline.batch.sources import Loaded, find_sources, load
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_table
from oct_pipeline.outputs import check_output_file, folder_owner, has_columns
from oct_pipeline.readers.manifest import Details
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.pseudonyms import Pseudonyms
from oct_pipeline.results.row import describe

_TEXT = (
    "source",
    "format",
    "device",
    "patient",
    "eye",
    "pattern",
    "direction",
    "scale_source",
    "warnings",
    "duplicate_of",
    "reason",
)
COLUMNS = (
    *("source", "series", "format", "status", "patient", "eye", "date", "pattern", "direction"),
    *("bscans", "rows", "ascans", "axial_um", "lateral_um", "bscan_um", "scale_source", "axial_length_mm"),
    *("device", "device_quality_db", "warnings", "duplicate_of", "reason"),
)


def inspect(
    inputs: str | Path | Sequence[str | Path],
    *,
    manifest: str | Path | None = None,
    eye: str | None = None,
    spacing_um: Sequence[float] | None = None,
    direction: str | None = None,
    each_image: bool = False,
    pseudonym_key: str | Path | None = None,
    out: str | Path | None = None,
) -> pd.DataFrame:
    """A row for each series in `inputs`, from its headers. Its `status` is `ready`, or `skipped` with the `reason`.

    Args:
        inputs: exports, or folders that are searched to any depth.
        manifest: as for `run`, as are `eye`, `spacing_um` (microns), `direction` and `each_image`.
        pseudonym_key: adds two columns with the pseudonyms that `run` would use. This table is the way back from them.
        out: a .csv, .tsv or .parquet file to save the table in. It must be new, or an earlier table of `inspect`.

    >>> import oct_pipeline as op
    >>> geometry = op.Geometry.raster(bscans=1, ascans=256, axial_um=3.87, lateral_um=11.5, bscan_um=0)
    >>> _ = Path("line.vol").write_bytes(op.vol_file(op.SimulatedEye(seed=1, eye="OS").scan(geometry)[0]))
    >>> inspect("line.vol")[["status", "eye", "pattern"]].to_numpy().tolist()
    [['ready', 'OS', 'line']]
    """
    inputs = [inputs] if isinstance(inputs, str | Path) else list(inputs)
    if out:
        is_own = has_columns("source", "series", "status", "duplicate_of")
        check_output_file(out, "inspect", is_own=is_own, inputs=[*inputs, manifest, pseudonym_key])
        if pseudonym_key and folder_owner(Path(out).parent) in ("run", "export"):
            raise InputError(f"{out} would undo the pseudonyms of the folder that it lies in; save it elsewhere")
    for_stacks = Details.parse(eye=eye, spacing_um=spacing_um, direction=direction)
    pseudonyms = Pseudonyms.from_file(pseudonym_key)
    sources, details, unmatched = find_sources(inputs, manifest, each_image=each_image)
    rows = [_skipped(failure) for failure in unmatched]
    first_seen: dict[tuple[Any, ...], str] = {}
    for source in sources:
        for series, item in enumerate(load([source], details, for_stacks, pixels=False), 1):
            row = _skipped(item) if isinstance(item, Failure) else _ready(item, first_seen)
            rows.append(row | {"series": series, "format": source.kind})
    table = pd.DataFrame([dict.fromkeys(_TEXT, "") | row for row in rows], columns=COLUMNS)
    table = table.astype(dict.fromkeys(("series", "bscans", "rows", "ascans"), "Int64"))
    if pseudonyms.key:
        table["source_pseudonym"] = table["source"].map(pseudonyms.source)
        table["patient_pseudonym"] = table["patient"].map(pseudonyms.patient)
    if out:
        _keep_earlier_links(Path(out), table)
        write_table(Path(out), table, digits=7)
    return table


def _keep_earlier_links(out: Path, table: pd.DataFrame) -> None:
    """A saved table may be the only way back from its pseudonyms, so it is replaced only by one that holds them all."""
    if not out.exists() or not has_columns("source_pseudonym")(out):
        return
    if out.suffix.lower() == ".parquet":
        earlier = pd.read_parquet(out)
    else:
        earlier = pd.read_csv(out, sep="\t" if out.suffix.lower() == ".tsv" else ",", usecols=["source_pseudonym"])
    if not set(earlier["source_pseudonym"]) <= set(table.get("source_pseudonym", ())):
        raise InputError(f"{out} is the way back from other pseudonyms, which would be lost; choose another name")


def _skipped(failure: Failure) -> dict[str, Any]:
    return {"source": failure.source, "status": "skipped", "reason": failure.reason}


def _ready(item: Loaded, first_seen: dict[tuple[Any, ...], str]) -> dict[str, Any]:
    scan, geometry = item.scan, item.scan.geometry
    name = item.source.name + (f" (series {item.series + 1})" if item.where else "")
    if item.source.kind == "stack":
        likeness: tuple[Any, ...] = tuple(path.stat().st_size for path in item.source.images)
    else:
        # Rounded, so that one scan in two formats agrees with itself.
        shape_mm = np.round([*(geometry.ends_mm - geometry.starts_mm)[0], np.ptp(geometry.offsets_mm)], 1) + 0.0
        likeness = (*shape_mm.tolist(), f"{scan.device_quality_db:.0f}")
    key = (scan.patient, scan.eye, scan.date, scan.grey.shape, likeness)
    original = first_seen.get(key, "")
    first_seen.setdefault(key, name)
    return {
        "source": item.source.name,
        "status": "ready",
        "patient": scan.patient,
        "eye": scan.eye,
        "date": scan.date,
        "rows": scan.grey.shape[1],
        "ascans": geometry.ascans,
        **describe(scan),
        "warnings": "; ".join(scan.warnings),
        "duplicate_of": original,
    }
