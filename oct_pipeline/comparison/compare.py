"""`compare`: each eye of a results folder over time, and against healthy controls."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.progress import track

from oct_pipeline.batch.find_images import Locator, export_places
from oct_pipeline.comparison.baselines import eye_keys, series_of_eye, why_not_followed
from oct_pipeline.comparison.controls import Controls
from oct_pipeline.comparison.one_eye import compare_eye
from oct_pipeline.comparison.tables import changes_table, column_dictionary
from oct_pipeline.comparison.visit import Visit, check_up_to_date
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_csv, write_file
from oct_pipeline.outputs import check_output_folder, claim_output_folder
from oct_pipeline.reports.eye_list import eye_list_page
from oct_pipeline.results.feature_table import read_features
from oct_pipeline.scan import Scan

_PAGES = "eyes"


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` returns. The tables are also in `out`, as CSV files of the same names.

    Args:
        changes: a row for each later scan of an eye. `{feature}_change` is in the feature's own unit.
        deviations: a row for each scan, with `{feature}_z`; None without controls.
        left_out: the scans that are neither a baseline nor a row of `changes`, with the `reason`.
        failures: the scans whose stored result could not be read, with the `reason`.
        notes: what the user should know, such as that the exports were not found.
        out: the folder that was written.

    >>> compare("results", out="compared").changes[["days", "irf_nl_3mm_change"]]  # doctest: +SKIP
    """

    changes: pd.DataFrame
    deviations: pd.DataFrame | None
    left_out: pd.DataFrame
    failures: pd.DataFrame
    notes: list[str]
    out: Path


def compare(
    results: str | Path,
    *,
    out: str | Path,
    controls: str | Path | None = None,
    exports: str | Path | None = None,
    progress: bool = False,
) -> Comparison:
    """Measure how each eye has changed since its baseline, and how far each scan lies from healthy controls.

    Args:
        results: the folder that `run` wrote. Corrections and rejections made in `review` count.
        out: the folder for the tables, `report.html` and a page for each eye.
        controls: a results folder of healthy eyes of at least 20 patients, made with the same model and settings.
        exports: where the exports are, if they have moved. Only the B-scans on the pages need them.
        progress: whether to show a progress bar.

    >>> import dataclasses, datetime, oct_pipeline as op
    >>> line = op.Geometry.raster(bscans=1, ascans=512, axial_um=3.872, lateral_um=11.5, bscan_um=0, center_mm=(4, 4))
    >>> for year in (2024, 2025):
    ...     eye = op.SimulatedEye(seed=1, fovea_mm=(4, 4), localizer=True, visit=year, turn_degrees=3 * (year - 2024))
    ...     scan = dataclasses.replace(eye.scan(line)[0], patient="a", date=datetime.date(year, 1, 1))
    ...     _ = Path(f"{year}.vol").write_bytes(op.vol_file(scan))
    >>> _ = op.run(["2024.vol", "2025.vol"], out="visits")
    >>> change = compare("visits", out="compared").changes.iloc[0]
    >>> change["match"], int(change["days"]), round(change["rotation_degrees"])
    ('vessels', 366, 3)
    """
    folder, out = _results_folder(results), Path(out)
    inputs = [folder, controls, exports]
    check_output_folder(out, "compare", inputs=inputs)
    table = read_features(folder)
    check_up_to_date(folder, table)
    reasons = _why_no_change(table)
    if (table["qc"] == "fail").all():
        raise InputError(f"no scan in {folder} has the qc pass or review")
    if controls is None and (reasons != "").all():
        raise InputError(f"no eye in {folder} has two scans to compare; most often, {reasons.mode()[0]}")
    healthy = None if controls is None else Controls(_results_folder(controls), table)
    images = _Images(folder, table, exports)

    claim_output_folder(out, "compare", inputs=inputs)
    changes, deviations, failures = [], [], []
    pages: dict[str, str] = {}
    keys = eye_keys(table).fillna(table["scan_id"])
    wanted = table if healthy else table[keys.isin(keys[reasons == ""])]
    for _, scans in track(wanted.groupby(keys), "Eyes", console=Console(stderr=True), disable=not progress):
        eye = compare_eye(folder, scans, healthy, images.find)
        changes += eye.changes
        deviations += eye.deviations
        failures += eye.failures
        if eye.page:
            page = f"{_PAGES}/{scans['scan_id'].min()}.html"
            write_file(out / page, eye.page)
            pages |= dict.fromkeys(scans["scan_id"], page)

    all_changes = changes_table(changes, table)
    is_used = table["scan_id"].isin([*all_changes["scan_id"], *all_changes["baseline_scan_id"]])
    left_out = table[["scan_id", "source", "patient", "eye", "date"]].assign(reason=reasons)[~is_used & (reasons != "")]
    comparison = Comparison(
        changes=all_changes,
        deviations=pd.DataFrame(deviations) if healthy else None,
        left_out=left_out.reset_index(drop=True),
        failures=pd.DataFrame(list(dict.fromkeys(failures)), columns=["source", "reason"]),
        notes=[*_match_notes(all_changes), *images.notes, *(healthy.notes if healthy else [])],
        out=out,
    )
    _write(comparison, table, pages)
    return comparison


def _results_folder(given: str | Path) -> Path:
    return Path(given).parent if Path(given).suffix == ".parquet" else Path(given)


def _why_no_change(table: pd.DataFrame) -> pd.Series:
    reasons = why_not_followed(table)
    followed = table[reasons == ""]
    for _, scans in followed.groupby(eye_keys(followed)):
        series = series_of_eye(scans) if len(scans) > 1 else {}
        paired = {*series, *(scan_id for later in series.values() for scan_id in later)}
        reasons[scans.index[~scans["scan_id"].isin(paired)]] = "its eye has no other usable scan to compare it with"
    return reasons


def _match_notes(changes: pd.DataFrame) -> list[str]:
    words = {
        "different_eye": "Scans whose vessels are not their baseline's, so that an id or an eye is wrong",
        "none": "Scans that neither vessels nor a fovea tie to their baseline",
    }
    counts = changes["match"].value_counts()
    return [f"{text}: {counts[match]}. They have no change." for match, text in words.items() if match in counts]


def _write(comparison: Comparison, table: pd.DataFrame, pages: dict[str, str]) -> None:
    out = comparison.out
    write_csv(out / "changes.csv", comparison.changes)
    write_csv(out / "left_out.csv", comparison.left_out)
    write_csv(out / "failures.csv", comparison.failures)
    write_csv(out / "columns.csv", column_dictionary(comparison.changes, comparison.deviations))
    # Nothing of an earlier comparison may pass for a part of this one.
    if comparison.deviations is None:
        (out / "deviations.csv").unlink(missing_ok=True)
    else:
        write_csv(out / "deviations.csv", comparison.deviations)
    current = set(pages.values())
    for path in (out / _PAGES).glob("s*.html"):
        if f"{_PAGES}/{path.name}" not in current:
            path.unlink()
    report = eye_list_page(
        table.assign(page=table["scan_id"].map(pages)),
        changes=comparison.changes,
        deviations=comparison.deviations,
        left_out=pd.concat([comparison.failures, comparison.left_out[["source", "reason"]]]),
        notes=comparison.notes,
    )
    write_file(out / "report.html", report)


class _Images:
    """The B-scans of the visits, read again from the exports. No number depends on them."""

    def __init__(self, folder: Path, table: pd.DataFrame, exports: str | Path | None) -> None:
        self._locator: Locator | None = None
        self._missing = 0
        try:
            self._locator = Locator(export_places(folder, exports), table)
        except InputError:
            if exports:
                raise

    def find(self, visit: Visit) -> Scan | None:
        if self._locator:
            with contextlib.suppress(InputError):
                return self._locator.scan(visit.row, visit.stored)
        self._missing += 1
        return None

    @property
    def notes(self) -> list[str]:
        note = f"Scans whose export was not found: {self._missing}. To see their B-scans on the pages, give --exports."
        return [note] if self._missing else []
