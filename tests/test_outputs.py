"""No verb writes over a user's file, an input, or another verb's output."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from phantoms import ramp_phantom, raster, write_vol
from typer.testing import CliRunner

from oct_pipeline import InputError
from oct_pipeline.cli import app
from oct_pipeline.outputs import MARKER_FILE, check_output_folder, claim_output_folder, folder_owner

RUN = "run in --surfaces device --center scan --out"


def command(line):
    return CliRunner().invoke(app, line, catch_exceptions=False)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vol(Path("in/a.vol"), ramp_phantom(raster(1, ascans=32, lateral_um=100)))
    for name in ("m.csv", "features.csv"):
        Path(name).write_text("source,patient\nin/a.vol,7\n")
    Path("key.csv").write_text("correct horse battery staple")


@pytest.mark.parametrize(
    "line",
    [
        f"{RUN} .",
        f"{RUN} in",
        f"{RUN} m.csv",
        f"{RUN} new.csv",
        "demo .",
        "inspect in --manifest m.csv --out m.csv",
        "inspect in --pseudonym-key key.csv --out key.csv",
        "inspect in/a.vol --out in/a.vol",
        "inspect in --out features.csv",
        "inspect in --out series.xlsx",
    ],
)
def test_a_careless_out_is_refused_and_nothing_changes(line):
    before = contents()
    assert command(line).exit_code == 2
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "export results --out results",
        "export results --out in",
        "inspect in --out results/features.csv",
        "inspect in --out results/features.parquet",
        "inspect in --pseudonym-key key.csv --out results/links.csv",
        "demo results",
        f"{RUN} nifti",
    ],
)
def test_one_verb_never_writes_over_another(line):
    assert command(f"{RUN} results").exit_code == command("export results --out nifti").exit_code == 0
    before = contents()
    assert command(line).exit_code == 2
    assert contents() == before


@pytest.mark.parametrize(
    ("name", "read"), [("s.csv", pd.read_csv), ("s.tsv", pd.read_table), ("s.parquet", pd.read_parquet)]
)
def test_a_suffix_means_its_format_and_a_verb_may_replace_its_own_file(name, read):
    for _ in range(2):
        assert command(f"inspect in --out {name}").exit_code == 0
    assert read(name)["source"].tolist() == ["in/a.vol"]


def test_a_folder_is_new_empty_or_own_and_holds_no_input():
    Path("out").mkdir()
    Path("out/.DS_Store").touch()
    claim_output_folder("out", "evaluate")
    shutil.copy("m.csv", "out/patients.csv")
    check_output_folder("out", "evaluate", inputs=["m.csv", None, pd.DataFrame(), "compact"])
    check_output_folder("out", "evaluate", inputs=["out/patients.csv"], writes=["metrics.csv"])
    for inputs in (["out/patients.csv"], ["out"]):
        with pytest.raises(InputError, match="is an input"):
            check_output_folder("out", "evaluate", inputs=inputs)
    with pytest.raises(InputError, match="output of `evaluate`"):
        check_output_folder("out", "train")


@pytest.mark.parametrize(
    ("verb", "names"),
    [
        ("run", "progress/lock failures.csv"),
        ("run", "progress/lock scans/s0a.h5 pages/s0a.html"),
        ("study", "study.json model.skops report.html metrics.csv"),
        ("train", "settings.json model.safetensors"),
        ("evaluate", "metrics.csv patients.csv scans.csv failures.csv report.html"),
        ("export", "failures.csv s0123456789abcde-2-b001-image.nii.gz"),
        ("demo", "SIMULATED.txt exports/a.vol"),
        (None, "features.csv report.html scans/a.vol"),
        (None, "failures.csv s0123456789abcde-image.dcm a.vol"),
    ],
)
def test_folders_of_0_3_0_are_known_by_their_files(verb, names):
    for path in (Path("old", name) for name in names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"format_version": 1, "finished": true}')
    assert folder_owner(Path("old")) == verb


def test_a_listing_survives_a_code_page_that_lacks_a_letter():
    Path("in").rename("Łódź")
    arguments = [sys.executable, "-m", "oct_pipeline", "inspect", "Łódź"]
    done = subprocess.run(arguments, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert (done.returncode, done.stdout.count(b"/a.vol")) == (0, 1)


def test_no_output_is_ever_input():
    Path("in/deep").mkdir()
    line = "run in --surfaces device --center scan --eye OD --spacing 3.9 11 --each-image --out in/deep/results"
    assert command(line).exit_code == 0
    assert command("export in/deep/results --format dicom --out in/dicom").exit_code == 0
    shutil.copytree("in/deep/results", "in/old", ignore=shutil.ignore_patterns(MARKER_FILE))
    assert command(line).exit_code == 0
    assert pd.read_csv("in/deep/results/features.csv")["source"].tolist() == ["in/a.vol"]
    for given in ("in/old", "in/old/pages", next(Path("in/old/pages").glob("*.jpg")).as_posix()):
        assert command(f"inspect {given} --eye OD --spacing 3.9 11").exit_code == 2
    assert command("inspect in/dicom").exit_code == 0
