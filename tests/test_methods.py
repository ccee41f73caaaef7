"""The methods paragraph of a results folder says only what the rows say."""

import pandas as pd
import pytest

from oct_pipeline.biomarkers.settings import Settings
from oct_pipeline.reports.methods import methods_paragraph

ROW = {
    **{"patient": "a", "eye": "OD", "date": None, "qc": "pass", "review": "", "corrected": False, "center": "fovea"},
    **{"pattern": "raster", "bscans": 25, "axial_um": 3.87, "lateral_um": 11.6, "bscan_um": 244.0},
    **{"scale_source": "read", "axial_length_mm": None, "device_quality_db": None, "segmenter": "compact"},
}


@pytest.mark.parametrize(
    ("device", "reflectivity", "expected"),
    [
        ("simulated", "normalised-2", "We analysed 1 simulated OCT scan"),
        ("Acme Tomograph", "none", "The device was the Acme Tomograph"),
        ("Acme Tomograph", "none", "Reflectivity was not measured"),
        ("", "normalised-2-assumed-curve", "That scale was assumed for 1 scan"),
    ],
)
def test_the_device_and_its_grey_scale_are_those_of_the_rows(device, reflectivity, expected):
    rows = pd.DataFrame([ROW | {"device": device, "reflectivity": reflectivity}])
    text = methods_paragraph(rows, unread=0, settings=Settings(), version="1")
    assert expected in text and "Spectralis" not in text
