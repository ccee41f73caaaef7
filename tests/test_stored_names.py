"""Saved studies of every format load, wherever their classes now live."""

import sys
import types
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from oct_pipeline import load_study, predict
from oct_pipeline.studies import saved, stored_names
from oct_pipeline.studies.estimators.standardizer import Standardizer

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("name", ["forecast-v2", "trajectory-v2", "classify-v2", "both-eyes-v1"])
def test_a_stored_study_predicts_as_it_did(name):
    stored = pd.read_csv(STORED / f"{name}.csv")
    found = predict(STORED / f"{name}.skops", stored)
    assert found["probability_1" if name == "classify-v2" else "mean"].tolist() == pytest.approx(
        stored["expected"], rel=1e-5
    )


def test_a_study_of_format_1_says_that_both_eyes_share_its_line():
    shown = []
    predict(STORED / "both-eyes-v1.skops", STORED / "both-eyes-v1.csv", show=shown.append)
    assert "two eyes one line" in shown[0]


@pytest.mark.parametrize("kind", ["forecast", "classify"])
def test_a_saved_study_names_no_module_of_ours_so_a_class_can_move(kind, tmp_path, monkeypatch):
    (tmp_path / "model.skops").write_bytes(saved.saved_bytes(load_study(STORED / f"{kind}-v1.skops")))
    with zipfile.ZipFile(tmp_path / "model.skops") as archive:
        assert b"oct_pipeline" not in archive.read("schema.json")

    moved = types.ModuleType("oct_pipeline.studies.elsewhere")
    moved.Scaler = type("Scaler", (Standardizer,), {})
    monkeypatch.setitem(sys.modules, moved.__name__, moved)
    monkeypatch.setitem(stored_names.CLASS_PATHS, "standardizer", "elsewhere.Scaler")
    monkeypatch.setattr(saved, "_TRUSTED", {*saved._TRUSTED, *stored_names.own_types()})
    model = next(iter(load_study(tmp_path).models.values()))
    assert type(model.scaler_ if kind == "forecast" else model.preparation.scaler) is moved.Scaler
