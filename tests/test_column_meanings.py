"""A column's meaning is settled once, shown, saved with the model, and used for new tables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from oct_pipeline import InputError, cohort, predict, study
from oct_pipeline.cli import app
from oct_pipeline.cohort.missing_codes import find_missing_codes
from oct_pipeline.studies.config import load_config
from oct_pipeline.studies.data.study_table import read_study_table
from oct_pipeline.studies.kinds import study_kind
from oct_pipeline.tables.ids import lookalike_key, patient_key, split_key

CLASSIFY = {"kind": "classify", "patient": "id", "target": "y", "models": ["logistic"], "search": [], "folds": 3}
TRAJECTORY = {"kind": "trajectory", "patient": "id", "target": "va", "time": "weeks", "predictors": ["weeks", "age"]}


def eyes(count=60):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": [f"P{k:03d}" for k in range(count)], "age": rng.integers(50, 90, count)})
    table = table.assign(va=rng.integers(5, 86, count), cmt=rng.integers(200, 600, count))
    table = table.assign(before=rng.uniform(0, 1, count).round(2), after=rng.uniform(0, 1, count).round(2))
    return table.assign(sex=rng.choice(["f", "m"], count), y=(table["va"] + rng.normal(0, 15, count) > 45).astype(int))


def visits(count=30):
    rng = np.random.default_rng(1)
    table = eyes(count).loc[np.repeat(range(count), 4), ["id", "age", "va"]].reset_index(drop=True)
    return table.assign(weeks=np.tile([0, 4, 12, 26], count), va=(table["va"] + rng.integers(-4, 5, len(table))))


def dataset(table, settings):
    config = load_config(settings)
    return study_kind(config.kind).dataset(read_study_table(table, config), config)


def with_cell(table, column, text, rows=(0,)):
    return table.assign(**{column: table[column].astype(str).mask(table.index.isin(rows), text)})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    table = eyes().rename(columns={"cmt": "CMT (µm)"})
    return study(
        CLASSIFY | {"predictors": ["va", "cmt", "sex"]}, table=table, out=tmp_path_factory.mktemp("s"), workers=1
    )


def test_counting_fingers_leaves_a_logmar_column_in_logmar():
    table = with_cell(
        eyes().rename(columns={"before": "logmar_before", "after": "logmar_after"}), "logmar_before", "CF"
    )
    expected = np.r_[1.9, eyes()["before"][1:]]
    derived = {"change": {"difference": ["logmar_after", "logmar_before"]}}
    changes = dataset(table, CLASSIFY | {"predictors": ["change"], "derived": derived}).x[:, 0]
    assert changes == pytest.approx(eyes()["after"] - expected)
    assert dataset(
        table, CLASSIFY | {"target": "logmar_before", "cuts": [0.5], "predictors": ["age"]}
    ).y == pytest.approx(expected)
    with pytest.raises(InputError, match="would mix"):
        dataset(table, CLASSIFY | {"predictors": ["change"], "derived": derived, "acuity": {"logmar_before": "logmar"}})


def test_an_unclear_scale_is_asked_for_and_then_kept():
    table = with_cell(eyes().assign(va=eyes()["before"]), "va", "HM")
    settings = CLASSIFY | {"predictors": ["va"]}
    with pytest.raises(InputError, match=r'units = . "va" = "logmar"'):
        dataset(table, settings)
    assert dataset(table, settings | {"units": {"va": "logmar"}}).x[:2, 0].tolist() == [2.3, eyes()["before"][1]]
    assert dataset(table, settings | {"acuity": {"va": "logmar"}}).x[:2, 0] == pytest.approx(
        [0, 85 - 50 * eyes()["before"][1]]
    )
    # What `cohort` was told is not asked again.
    assert dataset(cohort(table, acuity={"va": "logmar"}).table, settings | {"patient": "patient"}).x[0, 0] == 2.3


def test_a_trajectory_predicts_in_its_own_scale_and_for_each_eye(tmp_path):
    table = with_cell(
        visits().assign(va=lambda t: (85 - t["va"]) / 50).rename(columns={"va": "logmar"}), "logmar", "CF"
    )
    study(TRAJECTORY | {"target": "logmar"}, table=table, out=tmp_path, workers=1)
    new = pd.DataFrame({"id": "N", "age": 70, "weeks": [0, 4, 12, 26], "logmar": [0.1, 0.1, 0.1, None]})
    assert predict(tmp_path, new)["mean"].iloc[-1] == pytest.approx(0.1, abs=0.1)
    in_letters = new.assign(logmar=85 - 50 * new["logmar"]).rename(columns={"logmar": "ETDRS letters"})
    in_days = in_letters.assign(weeks=7 * new["weeks"]).rename(columns={"weeks": "days"})
    converted = predict(tmp_path, in_days, columns={"logmar": "ETDRS letters", "weeks": "days"})
    assert converted["mean"].tolist() == pytest.approx(predict(tmp_path, new)["mean"].tolist())


def test_a_new_table_in_other_units_is_converted_or_refused(trained):
    new = eyes(6)
    expected = predict(trained.out, new)["probability_1"].tolist()
    in_logmar, in_mm = new.assign(va=(85 - new["va"]) / 50), new.assign(cmt=new["cmt"] / 1000)
    for table, cause in (
        (in_logmar, "learnt va in letters"),
        (in_logmar[:1], "learnt va in letters"),
        (in_mm, "another unit"),
        (pd.concat([eyes(), in_mm]), "two units"),
    ):
        with pytest.raises(InputError, match=cause):
            predict(trained.out, table)
    for table, options in (
        (in_logmar, {"units": {"va": "logmar"}}),
        (in_logmar.rename(columns={"va": "VA (logMAR)"}), {}),
        (in_mm, {"units": {"cmt": "mm"}}),
        (in_mm.rename(columns={"cmt": "CMT [mm]"}), {}),
        (new.assign(cmt=new["cmt"].astype(str) + " µm", sex=new["sex"].map({"f": "Female", "m": "MALE"})), {}),
        (new.assign(sex=new["sex"].map({"f": 2, "m": 1})), {"recode": {"sex": {"1": "male", "2": "F"}}}),
        (new.assign(sex=new["sex"].map({"f": 2, "m": 1})).rename(columns={"sex": "Sex (1=M 2=F)"}), {}),
        (new.assign(sex=new["sex"].map({"f": 0, "m": 1})).rename(columns={"sex": "Sex (male=1, female=0)"}), {}),
        (new.rename(columns={"sex": "Gender"}), {"columns": {"sex": "gender"}}),
    ):
        assert predict(trained.out, table, **options)["probability_1"].tolist() == pytest.approx(expected)
    for codes in ([1, 2], ["H", "M"]):
        with pytest.raises(InputError, match="had female, male in training"):
            predict(trained.out, new.assign(sex=codes * 3))
    assert predict(trained.out, new[:1].assign(cmt=-999))["unusual"].tolist() == ["missing: CMT (µm)"]


def test_both_commands_say_how_the_table_was_read(tmp_path):
    with_cell(eyes(), "cmt", "-999").to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "s.toml").write_text(
        'kind="classify"\npatient="id"\ntarget="y"\npredictors=["va","cmt"]\nmodels=["logistic"]'
    )
    table, out = str(tmp_path / "t.csv"), ["--out", str(tmp_path / "s"), "--workers", "1"]
    for words in (
        ["cohort", table, "--out", str(tmp_path / "c.csv")],
        ["study", str(tmp_path / "s.toml"), "--table", table, *out],
    ):
        printed = CliRunner().invoke(app, words).output
        assert all(text in printed for text in ("How this table was read", "acuity in letters", "missing: -999"))
    assert pd.read_csv(tmp_path / "s/columns.csv", index_col="column").loc["va", "unit"] == "letters"


def test_the_copy_in_letters_of_the_target_is_never_a_predictor():
    table = cohort(eyes().rename(columns={"after": "logmar_after"})).table
    settings = CLASSIFY | {"patient": "patient", "target": "logmar_after", "cuts": [0.5]}
    assert dataset(table, settings | {"predictors": ["*"]}).names == ["age", "va", "cmt", "before", "sex", "y"]
    with pytest.raises(InputError, match="cannot be a predictor"):
        dataset(table, settings | {"predictors": ["logmar_after_letters"]})


@pytest.mark.parametrize(
    ("copy", "settings"),
    [
        (lambda t: (10 ** -t["after"]).round(2), {"target": "after", "cuts": [0.5]}),
        (lambda t: t["after"] - t["before"], {"target": "after", "cuts": [0.5]}),
        (lambda t: np.where(t["after"] >= 0.5, "poor", "good"), {"target": "after", "cuts": [0.5]}),
        (lambda t: np.where((t["y"] == 1) != (t.index == 0), "good", "poor"), {}),
        (lambda t: t["va"] // 2, {"kind": "forecast", "target": "va", "models": ["lasso"]}),
    ],
)
def test_a_near_copy_of_the_outcome_stops_the_study(copy, settings):
    base = {"patient": "id"} if "kind" in settings else CLASSIFY
    settings = base | settings | {"predictors": ["age", "before", "other"]}
    with pytest.raises(InputError, match=r"other.*nearly a copy"):
        dataset(eyes().assign(other=copy), settings)
    assert "other" in dataset(eyes().assign(other=copy), settings | {"allow_near_copies": ["other"]}).names


def test_repeated_rows_of_few_patients_are_no_copy_of_the_outcome():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(12, 15))).add_prefix("x").assign(id=range(12), n=rng.poisson(5, 12))
    settings = {"kind": "forecast", "patient": "id", "target": "n", "predictors": ["x*"]}
    assert dataset(pd.concat([table] * 5), settings).x.shape == (60, 15)


@pytest.mark.parametrize("name", ["va_baseline", "Starting vision"])
@pytest.mark.parametrize("rescale", [lambda va: va, lambda va: (85 - va) / 50])
def test_a_supplied_baseline_does_not_predict_its_own_visit(name, rescale):
    table = visits()
    derived = dataset(table, TRAJECTORY | {"predictors": ["weeks", "va_baseline"]})
    table[name] = rescale(table.groupby("id")["va"].transform("first"))
    supplied = dataset(table, TRAJECTORY | {"predictors": ["weeks", name]})
    assert supplied.y.tolist() == derived.y.tolist() == table["va"][table["weeks"] > 0].tolist()


def test_each_eye_has_its_own_baseline_and_an_unnamed_eye_is_asked_about():
    table = visits().assign(id=lambda t: t.index // 8, eye=np.tile(np.repeat(["R", "left"], 4), 15))
    settings = TRAJECTORY | {"predictors": ["weeks", "va_baseline"]}
    expected = np.repeat(table["va"][::4], 3).tolist()
    for rows, options in (
        (table, {}),
        (table.rename(columns={"eye": "Which"}), {"eye": "which"}),
        (table.assign(id=table["id"].astype(str) + "_" + table["eye"]).drop(columns="eye"), {}),
    ):
        data = dataset(rows, settings | options)
        assert (data.x[:, 1].tolist(), len(set(data.eyes)), len(set(data.groups))) == (expected, 30, 15)
    for rows, cause in (
        (table.rename(columns={"eye": "Which"}), 'eye = "Which"'),
        (table.drop(columns="eye"), "two eyes"),
    ):
        with pytest.raises(InputError, match=cause):
            dataset(rows, settings)


def test_ids_that_look_alike_are_one_patient_in_a_study():
    table = pd.concat([eyes(), eyes().assign(id=[f"p-{k}" for k in range(60)])], ignore_index=True)
    groups = dataset(table, CLASSIFY | {"predictors": ["va"]}).groups
    assert groups[:60].tolist() == groups[60:].tolist() and len(set(groups)) == 60


@given(st.from_regex(r"[A-Z]{0,2}", fullmatch=True), st.integers(1, 10**6), st.integers(1, 10**6))
def test_the_rule_for_ids_joins_spellings_and_no_other_numbers(prefix, number, other):
    assert patient_key(f"{prefix}{number}") == patient_key(f" {prefix.lower()} {number}")
    assert patient_key(f"{prefix}{number}") != patient_key(f"{prefix}0{number}")
    assert lookalike_key(f"{prefix}{number}") == lookalike_key(f"{prefix}-00{number}")
    assert split_key(f"{prefix}{number}_OD") == split_key(f"{prefix}0{number} os")
    assert (split_key(f"{prefix}{number}") == split_key(f"{prefix}{other}")) == (number == other)


@pytest.mark.parametrize("label", ["Total (n=60)", "Mean ± SD", "Subtotal North", "AVERAGE"])
@pytest.mark.parametrize("place", [30, 60])
def test_a_row_of_totals_is_no_patient(tmp_path, label, place):
    total = pd.DataFrame([{"id": label, "va": 45, "y": 1}])
    pd.concat([eyes()[:place], total, eyes()[place:]]).to_csv(tmp_path / "t.csv", index=False)
    data = dataset(tmp_path / "t.csv", CLASSIFY | {"predictors": ["va"]})
    assert data.patients.tolist() == eyes()["id"].tolist() and label in data.table.notes[0]
    assert cohort(tmp_path / "t.csv").unmatched["line"].tolist() == [place + 2]


def test_a_missing_code_is_no_measurement():
    settings = CLASSIFY | {"predictors": ["cmt"]}
    expected = pytest.approx(np.r_[np.nan, np.nan, eyes()["cmt"][2:]], nan_ok=True)
    assert dataset(with_cell(eyes(), "cmt", "-999.0", (0, 1)), settings).x[:, 0] == expected
    doubtful = with_cell(eyes(), "cmt", "999", (0, 1))
    with pytest.raises(InputError, match="line 1: 999 lies apart"):
        dataset(doubtful, settings)
    assert dataset(doubtful, settings | {"missing_values": {"cmt": [999]}}).x[:, 0] == expected
    assert dataset(doubtful, settings | {"missing_values": {"cmt": []}}).x[0, 0] == 999
    with pytest.raises(InputError, match="0 lies apart"):
        dataset(with_cell(eyes(), "cmt", "0"), settings)
    with pytest.raises(InputError, match="two units"):
        dataset(with_cell(eyes(), "cmt", "0.25"), settings)


@given(st.integers(0, 1000), st.sampled_from([(70, 10), (0, 60), (300, 90), (5, 3), (900, 100)]), st.integers(30, 300))
def test_ordinary_measurements_hold_no_certain_code(seed, shape, count):
    assert not find_missing_codes(np.random.default_rng(seed).normal(*shape, count).round()).certain


@pytest.mark.parametrize(
    ("heading", "codes", "positive"),
    [("y", (2, 1), "1"), ("y (1=no, 2=yes)", (1, 2), "2"), ("y", ("absent", "Present"), "Present"), ("y", (2, 3), "3")],
)
def test_the_positive_class_is_yes_or_one(tmp_path, heading, codes, positive):
    table = eyes().drop(columns="y").assign(**{heading: np.array(codes)[eyes()["y"]]})
    found = study(CLASSIFY | {"target": heading, "predictors": ["va"]}, table=table, out=tmp_path, workers=1)
    own = found.predictions.query("model == 'logistic'")
    recall = (own["predicted"][own["observed"] == positive] == positive).mean()
    assert found.metrics["recall"][0] == pytest.approx(recall)
    assert f'positive class is "{positive}"' in found.tables["columns"].set_index("column").loc[heading, "read_as"]


@pytest.mark.parametrize("column", ["segmenter", "reflectivity", "settings", "method"])
def test_features_that_were_made_differently_do_not_mix(column):
    table = (
        eyes()
        .rename(columns={"cmt": "retina_thickness_central_mean"})
        .assign(**{"segmenter": "a", column: ["a", "b"] * 30})
    )
    with pytest.raises(InputError, match=f"mixes features of the {column}"):
        study(CLASSIFY | {"predictors": ["retina_*"]}, table=table, out="unused")


def test_another_scale_is_noticed_under_any_heading(tmp_path):
    table = visits().rename(columns={"weeks": "t"}).assign(sight=lambda t: np.repeat(np.arange(0, 90, 3)[::-1], 4) + 9)
    table.loc[:3, "sight"] = 0
    study(TRAJECTORY | {"time": "t", "predictors": ["t", "sight"]}, table=table, out=tmp_path, workers=1)
    for new in (table.assign(sight=(85 - table["sight"]) / 50), table.assign(t=7 * table["t"])):
        with pytest.raises(InputError, match="another unit"):
            predict(tmp_path, new)


def test_rounding_between_scales_changes_no_class():
    table = eyes().assign(snellen=["6/12", "6/60", "6/6"] * 20, logmar=[0.3, 0.5, 0.0] * 20)
    improved = dataset(
        table,
        CLASSIFY | {"predictors": ["age"], "improved": {"before": "snellen", "after": "logmar"}, "target": "better"},
    )
    assert improved.y.tolist() == ["0", "1", "0"] * 20
    assert dataset(table, CLASSIFY | {"predictors": ["age"], "target": "snellen", "cuts": [70]}).y[0] == 70


def test_stating_a_scale_does_not_let_two_scales_mix():
    with pytest.raises(InputError, match=r"mix scales.*line 1, 3"):
        dataset(with_cell(eyes(), "va", "0.3", (0, 2)), CLASSIFY | {"predictors": ["va"], "units": {"va": "letters"}})


def test_codes_follow_the_legend_of_each_table(tmp_path):
    table = eyes().assign(**{"Smoker (1=yes, 2=no)": [1, 2] * 30, "Arm (1=drug, 2=sham)": [1, 1, 2] * 20})
    study(CLASSIFY | {"predictors": ["va", "smoker", "arm"]}, table=table, out=tmp_path, workers=1)
    expected = pytest.approx(predict(tmp_path, table)["probability_1"].tolist())
    swapped = eyes().assign(**{"Smoker (1=no, 2=yes)": [2, 1] * 30, "Arm (1=sham, 2=drug)": [2, 2, 1] * 20})
    with pytest.raises(InputError, match='Arm is coded "1=sham, 2=drug"'):
        predict(tmp_path, swapped)
    assert predict(tmp_path, swapped, recode={"arm": {"1": "2", "2": "1"}})["probability_1"].tolist() == expected


def test_times_and_predictors_as_a_visit_sheet_has_them():
    table, settings = visits(), TRAJECTORY | {"time": "t", "predictors": ["t", "age"]}
    dates = (pd.Timestamp("2020-12-01") + pd.to_timedelta(7 * table["weeks"], "D")).dt.strftime("%Y%m%d").astype(int)
    labels = table["weeks"].map({0: "Baseline", 4: "W4", 12: "W12", 26: "W26"})
    recode = {"recode": {"t": {"Baseline": 0, "W4": 4, "W12": 12, "W26": 26}}}
    expected = table[["weeks", "age"]].to_numpy().tolist()
    assert dataset(table.assign(t=dates), settings).x.tolist() == expected
    assert dataset(table.assign(t=labels), settings).x.tolist() == expected
    assert dataset(table.assign(t=labels), settings | recode).x.tolist() == expected
    with pytest.raises(InputError, match="spreadsheet's dates"):
        dataset(table.assign(t=44_000 + 7 * table["weeks"]), settings)
    once = table.assign(t=table["weeks"], age=table["age"].where(table["weeks"] == 0))
    with pytest.raises(InputError, match="use the predictor age_baseline"):
        dataset(once, settings)
    assert dataset(once, settings | {"predictors": ["t", "age_baseline"]}).x.tolist() == expected
