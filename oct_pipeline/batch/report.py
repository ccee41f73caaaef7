"""Writing a results folder's `report.html`."""

from pathlib import Path

import pandas as pd

from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.files import write_file
from oct_pipeline.reports.methods import methods_paragraph
from oct_pipeline.reports.overview import overview_page
from oct_pipeline.results.layout import REPORT_FILE, scan_files
from oct_pipeline.results.provenance import read_anatomy, read_provenance


def write_report(out: Path, table: pd.DataFrame, failures: pd.DataFrame) -> None:
    provenance = read_provenance(scan_files(out, table["scan_id"].iloc[0]).result)
    settings = Settings.from_stored(provenance["settings"])
    methods = methods_paragraph(table, unread=len(failures), settings=settings, version=provenance["version"])
    anatomy = read_anatomy(scan_files(out, table["scan_id"].iloc[0]).result)
    write_file(out / REPORT_FILE, overview_page(table, failures, methods, anatomy))
