"""A saved study on other patients: `validate`, and a study's own test site or test period."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from oct_pipeline import InputError, predict, study, validate
from oct_pipeline.cli import app

COMMON = {"patient": "id", "predictors": ["cmt", "sex"], "folds": 3}
CONFIGS = {
    "classify": COMMON | {"kind": "classify", "target": "wet", "models": ["logistic"], "search": []},
    "forecast": COMMON | {"kind": "forecast", "target": "n", "models": ["pcr"], "repeats": 1},
    "trajectory": COMMON | {"kind": "trajectory", "target": "score", "time": "weeks"},
}


def site(name, count, *, shift=0.0, slope=1.0, thicker=0):
    """Three visits a patient. `shift` is added to each outcome's linear predictor, and `slope` scales it."""
    rng = np.random.default_rng(list(name.encode()))
    table = pd.DataFrame({"id": np.repeat([f"{name}-patient-{k}" for k in range(count)], 3), "site": name})
    table["sex"] = np.repeat(rng.choice(["f", "m"], count), 3)
    table["cmt"] = rng.normal(300 + thicker, 40, len(table)).round(1)
    risk = slope * (table["cmt"] - 300) / 40
    return table.assign(
        weeks=np.tile([0, 8, 20], count),
        date=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(table)), "D"),
        wet=np.where(rng.random(len(table)) < expit(risk + shift), "yes", "no"),
        n=rng.poisson((8 + 2 * risk + shift).clip(0.1)),
        score=50 + 5 * risk + shift + np.repeat(rng.normal(0, 2, count), 3) + rng.normal(0, 2, len(table)),
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folders = {}

    def folder(kind):
        if kind not in folders:
            folders[kind] = study(
                CONFIGS[kind], table=site("north", 600), out=tmp_path_factory.mktemp(kind), workers=1
            ).out
        return folders[kind]

    return folder


@pytest.mark.parametrize(("kind", "shift"), [("classify", 1.0), ("forecast", 2.0), ("trajectory", -3.0)])
def test_a_known_shift_between_sites_is_recovered(trained, tmp_path, kind, shift):
    found = validate(trained(kind), site("south", 500, shift=shift), out=tmp_path)
    metrics = pd.read_csv(tmp_path / "metrics.csv", index_col="model")
    assert metrics.index[-1] == "baseline" and (tmp_path / "report.html").exists()
    assert metrics["calibration_intercept"].iloc[0] == pytest.approx(shift, abs=0.3)
    assert metrics["calibration_slope"].iloc[0] == pytest.approx(1, abs=0.2)
    assert f"too {'low' if shift > 0 else 'high'} on average" in found.summary


def test_the_figures_are_those_of_the_predictions_in_all_and_by_subgroup(trained, tmp_path):
    new = site("south", 300, slope=0.5, thicker=40)
    written = new.assign(wet=new["wet"].map({"yes": 1, "no": 0}), sex=new["sex"].map({"f": "Female", "m": "Male"}))
    found = validate(trained("classify"), written, out=tmp_path)
    risk, wet = predict(trained("classify"), new)["probability_yes"], new["wet"] == "yes"
    assert found.metrics["auc"][0] == pytest.approx(roc_auc_score(wet, risk))
    assert found.metrics["calibration_slope"][0] == pytest.approx(0.5, abs=0.2) and "too extreme" in found.summary
    women = new["sex"] == "f"
    assert found.subgroups.set_index("subgroup").loc["female", "auc"] == pytest.approx(
        roc_auc_score(wet[women], risk[women])
    )
    differences = found.tables["cohort_differences"].set_index("variable")["standardised_difference"]
    assert differences["cmt"] == pytest.approx(1, abs=0.15) and "differ" in found.warnings[-1]


def test_patients_of_the_training_are_refused_though_their_ids_are_not_stored(trained, tmp_path):
    folder, north, south = trained("forecast"), site("north", 600), site("south", 40)
    with zipfile.ZipFile(folder / "model.skops") as archive:
        assert not any(b"north-patient" in archive.read(name).lower() for name in archive.namelist())
    one_known = south.replace({"south-patient-3": "NORTH-patient-007"})
    with pytest.raises(InputError, match="1 of its 40 patients were in training"):
        validate(folder, one_known, out=tmp_path)
    with pytest.raises(InputError, match="same patients whatever their ids"):
        validate(folder, north.assign(id=north["id"].str.replace("north", "x"))[:90], out=tmp_path)
    assert len(validate(folder, one_known, out=tmp_path, different_patients=True).predictions) == 2 * 120


def test_the_command_takes_other_headings_and_spares_the_study(trained, tmp_path):
    folder = trained("classify")
    site("south", 30).rename(columns={"cmt": "Thickness"}).to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    words = ["validate", str(folder), str(tmp_path / "t.csv"), "--out"]
    refused = CliRunner().invoke(app, [*words, str(tmp_path / "v")])
    assert refused.exit_code == 2 and '--column "cmt=HEADING"' in refused.output
    options = ["--column", "cmt=thickness", "--by", "weeks"]
    assert CliRunner().invoke(app, [*words, str(folder), *options]).exit_code == 2
    done = CliRunner().invoke(app, [*words, str(tmp_path / "v"), *options])
    assert done.exit_code == 0 and "Too few" in done.output
    assert pd.read_csv(tmp_path / "v/subgroups.csv")["subgroup"].tolist() == [0, 20, 8]


def test_a_class_that_the_study_lacks_is_refused(trained, tmp_path):
    with pytest.raises(InputError, match='"maybe" is none of the classes no, yes'):
        validate(trained("classify"), site("south", 30).replace({"no": "maybe"}), out=tmp_path)


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_test_site_scores_as_a_validation_would(tmp_path, kind):
    north, south = site("north", 40), site("south", 30, shift=1)
    visitor = north[:1].assign(site="South", weeks=30)
    config = CONFIGS[kind] | {"test": {"column": "site", "values": ["south"]}}
    found = study(config, table=pd.concat([north, south, visitor]), out=tmp_path / "s", workers=1)
    assert set(found.predictions["patient"]) == set(north["id"][3:])
    again = validate(found.out, pd.concat([south, visitor]), out=tmp_path / "v").metrics
    name = "auc" if kind == "classify" else "mae"
    assert found.metrics[f"test_{name}"].dropna().tolist() == pytest.approx(again[name].tolist())


@pytest.mark.parametrize("test", [{"latest": 0.25}, {"since": "2020-03-30"}])
def test_a_test_period_takes_the_patients_who_came_last(tmp_path, test):
    table = site("north", 40)
    found = study(CONFIGS["forecast"] | {"test": {"column": "date"} | test}, table=table, out=tmp_path, workers=1)
    assert set(found.tables["test_predictions"]["patient"]) == set(table["id"][90:])
    assert found.predictions["line"].max() == (90 if "latest" in test else 89)


def test_a_model_of_one_real_clinic_is_validated_on_another(data, tmp_path):
    """Acuity over the first two years in two Moorfields cohorts, whose ids both run id_1, id_2, ..."""
    amd, dme = (
        pd.read_csv(data / "tables" / name, nrows=4000).query("time <= 730")
        for name in ("moorfields_amd_12y/amd.csv", "moorfields_dme/dme.csv")
    )
    config = {"kind": "trajectory", "patient": "patID", "target": "va", "time": "time"}
    study(config | {"predictors": ["time", "va_baseline", "sex"]}, table=amd, out=tmp_path / "s", workers=1)
    with pytest.raises(InputError, match="--different-patients"):
        validate(tmp_path / "s", dme, out=tmp_path / "v")
    found = validate(tmp_path / "s", dme, out=tmp_path / "v", different_patients=True)
    assert found.metrics["mae_gain_low"][0] > 0 and 0.7 < found.metrics["calibration_slope"][0] < 1.3
