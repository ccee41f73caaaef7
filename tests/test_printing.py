"""Every kind of report, printed by Chromium on A4 and on Letter, keeps all its table cells and colour keys."""

import io
import re
import shutil
import subprocess
import tomllib
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from browsing import chromium
from phantoms import labelled, ramp_phantom, raster, write_vol
from PIL import Image
from reviewing import reading, run_with_lesions

import oct_pipeline
from oct_pipeline.training.label_folder import write_labelled

PAPERS = ("A4", "Letter")
PRESETS = Path(__file__).parents[1] / "configs/studies"
# The text of each row of every table.
ROWS = "rows => rows.map((row) => [...row.cells].map((cell) => cell.innerText).join(''))"
QUICK = {
    "injection-forecast": {"models": ["pcr"], "repeats": 1, "folds": 2},
    "acuity-predictors": {"predictors": ["weeks", "va_baseline", "cmt", "sex"], "imputations": 2, "folds": 2},
    "axial-length": {"models": ["logistic", "tree"], "search": [], "oversampling": ["none"], "folds": 2},
}


@pytest.fixture(scope="module")
def tab():
    if not shutil.which("pdftotext"):
        pytest.skip("needs Poppler's pdftotext on the PATH")
    with chromium() as browser:
        yield browser.new_page()


def squeezed(text):
    """Without the breaks and ligatures of typesetting."""
    return re.sub(r"\s", "", unicodedata.normalize("NFKC", text))


def printed_whole(tab, report):
    """Prints the report beside itself, checks its cells, and gives the text of each sheet of each paper."""
    tab.goto(report.as_uri())
    rows = tab.eval_on_selector_all("tr", ROWS)
    printouts = []
    for paper in PAPERS:
        tab.pdf(path=(pdf := report.with_suffix(f".{paper}.pdf")), format=paper)
        text = subprocess.run(["pdftotext", "-raw", pdf, "-"], capture_output=True, check=True).stdout.decode()
        assert [row for row in rows if squeezed(row) not in squeezed(text)] == []
        printouts.append([squeezed(sheet) for sheet in text.split("\f")[:-1]])
    return rows, printouts


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A volume with lesions and a line scan, with long names and a long reason, and a file that cannot be read."""
    folder = tmp_path_factory.mktemp("printing")
    exports = folder / "in" / ("a_folder_with_a_long_name_" * 4)
    write_vol(exports / "volume.vol", ramp_phantom(raster(13), patient="0123456789012345678"))
    write_vol(exports / "line.vol", ramp_phantom(raster(1), device_quality_db=5))
    (exports / "broken.vol").write_bytes(b"HSF-OCT-103")
    ids = run_with_lesions(folder / "in", folder / "out").features["scan_id"].tolist()
    with reading(folder / "out") as reader:
        reader.change(ids[0], "reject", why="blink " * 40)
    return folder / "out", ids


def test_a_run_s_report(tab, results):
    rows, _ = printed_whole(tab, results[0] / "report.html")
    assert len(rows) == 5


def test_a_scan_s_summary_is_on_one_sheet_with_its_colour_key(tab, results):
    out, (line, volume) = results
    for scan_id, most_sheets in ((line, 1), (volume, 4)):
        rows, printouts = printed_whole(tab, out / f"pages/{scan_id}.html")
        for sheets in printouts:
            assert all(squeezed(row) in sheets[0] for row in rows)
            assert len(sheets) <= most_sheets
    assert len(rows) > 12
    # Henle's fibre layer, whose line is too thin to print in its pure colour; only its key is thick enough.
    command = ["pdftoppm", "-r", "80", "-l", "1", out / f"pages/{volume}.A4.pdf"]
    sheet = np.array(Image.open(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)))
    assert (sheet == (0x12, 0x34, 0x56)).all(axis=2).sum() > 20


def test_the_summary_of_a_real_volume_with_all_that_the_model_finds_is_on_one_sheet(tab, data, tmp_path):
    scan_id = oct_pipeline.run(data / "exports/xml/AMD_patient2", out=tmp_path, workers=1).features["scan_id"].item()
    rows, printouts = printed_whole(tab, tmp_path / f"pages/{scan_id}.html")
    assert [row for sheets in printouts for row in rows if squeezed(row) not in sheets[0]] == []
    assert len(rows) > 25


def test_a_training_and_an_evaluation(tab, tmp_path):
    write_labelled(data := tmp_path / "data", [labelled(patient) for patient in "abc"])
    settings = {"network": "compact", "epochs": 1, "crops_per_epoch": 2, "batch_size": 2}
    config = oct_pipeline.TrainingConfig(**settings, crop_rows=64, crop_columns=64)
    oct_pipeline.train(config, data=data, out=tmp_path / "model", device="cpu")
    oct_pipeline.evaluate(model="compact", data=data, out=tmp_path / "scores", device="cpu")
    _, printouts = printed_whole(tab, tmp_path / "model/report.html")
    assert "ILM" in "".join(printouts[0])
    assert len(printed_whole(tab, tmp_path / "scores/report.html")[0]) > 10


@pytest.mark.parametrize("preset", QUICK)
def test_a_study_and_its_validation(tab, tmp_path, preset):
    table, others = (oct_pipeline.simulated_table(preset, seed) for seed in (0, 1))
    config = tomllib.loads((PRESETS / f"{preset}.toml").read_text("utf-8")) | QUICK[preset]
    oct_pipeline.study(config, table=table, out=tmp_path / "study", workers=1)
    oct_pipeline.validate(tmp_path / "study", others, out=tmp_path / "validation")
    for folder in ("study", "validation"):
        assert len(printed_whole(tab, tmp_path / folder / "report.html")[0]) > 4
