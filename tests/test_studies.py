"""What holds for every kind of study: the table, the work, the saved model and `predict`."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from oct_pipeline import InputError, predict, simulated_table, study
from oct_pipeline.cli import app
from oct_pipeline.studies import task_runner
from oct_pipeline.studies.config import load_config
from oct_pipeline.studies.data.folds import patient_folds, patient_split
from oct_pipeline.studies.data.study_table import read_study_table
from oct_pipeline.studies.kinds import study_kind

ROOT = Path(__file__).parent.parent
CONFIG = {
    "kind": "forecast",
    "target": "n",
    "patient": "id",
    "predictors": ["choroid_subfoveal", "sex", "va", "treated"],
    "models": ["lasso"],
    "repeats": 1,
}


def clinic(count=60):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": [f"{k:03d}" for k in range(count)], "choroid_subfoveal": rng.uniform(100, 300, count).round(2)}
    )
    table = table.assign(
        sex=rng.choice(["female", "male"], count), va=rng.choice([85, 35, 0], count), treated=rng.random(count) < 0.5
    )
    return table.assign(
        n=rng.poisson(table["choroid_subfoveal"] / 30 + 3 * table["treated"]), segmenter="compact:1", reflectivity="raw"
    )


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    return study(CONFIG, table=clinic(), out=tmp_path_factory.mktemp("study"), workers=1)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=10), st.integers(2, 5), st.integers(0, 99))
def test_no_patient_straddles_a_split(rows, count, seed):
    groups, classes = np.transpose(rows)
    folds = patient_folds(groups, count, seed=seed, classes=classes)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(rows)))
    for train, test in [*folds, patient_split(groups, 0.2, seed=seed, classes=classes)]:
        assert len(train) + len(test) == len(rows) and not set(groups[train]) & set(groups[test])


def test_a_table_as_a_clinic_saves_it_gives_the_same_study(done, tmp_path):
    table = clinic().replace({"female": "F", "male": "m"}).assign(remark="1,234")
    table = table.assign(
        va=table["va"].map({85: "6/6", 35: "20/200", 0: "CF"}), treated=np.where(table["treated"], "Yes", "no")
    )
    text = table.rename(columns={"id": "Pat No", "sex": "SEX"}).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "t.csv").write_text(f"Clinic export\n\n{text}", "utf-8")
    found = study(CONFIG | {"columns": {"id": "pat no"}}, table=tmp_path / "t.csv", out=tmp_path / "out", workers=1)
    pd.testing.assert_frame_equal(found.metrics, done.metrics)
    expected = pytest.approx(predict(done.out, clinic())["mean"].tolist())
    for folder in (done.out, found.out):
        assert predict(folder, tmp_path / "t.csv")["mean"].tolist() == expected


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        ({}, {"predictors": ["choroid_subfovael"]}, "no column.*choroid_subfoveal"),
        (
            {"choroid_subfoveal": lambda t: t["choroid_subfoveal"].astype(str).mask(t.index == 4, "12O")},
            {},
            'line 5.*"12O" is not a number',
        ),
        ({"id": None}, {}, "no ids"),
        ({"id": "a"}, {}, "1 usable patients"),
        ({"segmenter": lambda t: np.where(t.index < 9, "device", "compact:1")}, {}, "mixes features"),
        ({}, {"fold": 3}, "fold: Extra inputs"),
        ({}, {"kind": "survival"}, "kind must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, change, settings, cause):
    with pytest.raises(InputError, match=cause):
        study(CONFIG | settings, table=clinic().assign(**change), out=tmp_path)


def test_rows_and_columns_that_are_left_out_are_accounted_for(tmp_path):
    table = clinic().assign(
        same=1, qc=lambda t: np.where(t.index == 0, "fail", "pass"), n=lambda t: t["n"].mask(t.index == 1)
    )
    table = table.rename(columns={"va": "<script>$x^$"})
    found = study(CONFIG | {"predictors": ["*"]}, table=table, out=tmp_path, workers=1)
    assert set(found.predictions["line"]) == set(range(3, 61)) and len(found.notes) == 3
    assert set(found.importance["predictor"]) == {"choroid_subfoveal", "sex", "<script>$x^$", "treated"}
    assert "<script" not in (tmp_path / "report.html").read_text("utf-8")


def test_predict_keeps_the_order_and_flags_what_is_unlike_the_training_rows(done):
    new = clinic(5)[CONFIG["predictors"]].astype(object)
    new.iloc[1, 0], new.iloc[2, 1], new.iloc[3], new.iloc[4, 2] = 900, "other", None, None
    found = predict(done.out, new)
    assert found["unusual"].tolist() == [
        "",
        "outside the training range: choroid_subfoveal",
        "unseen category: sex",
        "no predictor is given",
        "missing: va",
    ]
    assert found["mean"].isna().tolist() == [False, False, False, True, False]
    assert predict(done.out, new[::-1])["mean"][::-1].tolist() == pytest.approx(found["mean"].tolist(), nan_ok=True)


def test_a_page_of_predictions_draws_only_the_rows_that_have_one(done, tmp_path):
    new = clinic(2)[CONFIG["predictors"]].astype(object)
    new.iloc[1] = None
    for rows, drawn in ((new, 1), (new[1:], 0)):
        predict(done.out, rows, report=tmp_path / "p.html")
        assert (tmp_path / "p.html").read_text("utf-8").count("<img") == drawn


def test_features_of_another_segmenter_are_refused_unless_allowed(done):
    for other in ({"segmenter": "deeplabv3-resnet50:2"}, {"reflectivity": "normalised"}):
        with pytest.raises(InputError, match="allow-other-features"):
            predict(done.out, clinic().assign(**other))
        assert predict(done.out, clinic().assign(**other), allow_other_features=True)["mean"].notna().all()


def test_a_model_file_with_other_code_or_a_later_format_is_refused(tmp_path):
    for content, cause in (
        ({"about": partial(print, "ran")}, "not a model"),
        ({"about": json.dumps({"format_version": 99})}, "newer"),
    ):
        skops.io.dump(content, tmp_path / "model.skops")
        with pytest.raises(InputError, match=cause):
            predict(tmp_path, clinic())


@pytest.mark.parametrize("kind", ["forecast", "trajectory", "classify"])
def test_a_model_of_format_1_predicts_as_it_did(kind):
    stored = pd.read_csv(ROOT / f"tests/stored/{kind}-v1.csv")
    for model, rows in stored.groupby("model"):
        found = predict(ROOT / f"tests/stored/{kind}-v1.skops", rows, model=model)
        assert found["probability_1" if kind == "classify" else "mean"].tolist() == pytest.approx(
            rows["expected"].tolist(), rel=1e-5
        )


def test_a_stopped_study_resumes_to_the_same_result(done, tmp_path, monkeypatch):
    perform, calls = task_runner._perform, []

    def counted(task, code):
        calls.append(task)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return perform(task, code)

    monkeypatch.setattr(task_runner, "_perform", counted)
    with pytest.raises(KeyboardInterrupt):
        study(CONFIG, table=clinic(), out=tmp_path, workers=1)
    pd.testing.assert_frame_equal(study(CONFIG, table=clinic(), out=tmp_path, workers=1).predictions, done.predictions)
    # One saved model, and five folds each of it and the baseline; only the interrupted one ran twice.
    assert len(calls) == 11 + 1


def slow_draw(seed):
    import os
    import time

    time.sleep(0.25)
    return {"value": np.random.default_rng(seed).random(1), "process": np.array(os.getpid())}


def test_helpers_share_the_tasks_and_keep_their_order():
    import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    crew, tasks, processes = task_runner.TaskRunner(workers=2), [partial(slow_draw, seed) for seed in range(4)], set()
    try:
        for _ in range(30):
            found = crew.run("", tasks)
            assert [each["value"][0] for each in found] == [np.random.default_rng(seed).random() for seed in range(4)]
            if len(processes := {int(each["process"]) for each in found}) == 2:
                break
    finally:
        crew.close()
    assert len(processes) == 2


def test_a_dask_cluster_gives_the_same_result(done, tmp_path):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        found = study(CONFIG, table=clinic(), out=tmp_path, scheduler=cluster.scheduler_address)
    pd.testing.assert_frame_equal(found.predictions, done.predictions)


def test_the_commands_run_without_torch_and_label_simulated_data(tmp_path):
    (tmp_path / "c.toml").write_text('preset = "injection-forecast"\nmodels = ["pcr"]\nrepeats = 1')
    code = (
        "import sys\nfrom oct_pipeline.cli import app\n"
        "app(['study', 'c.toml', '--out', 's', '--workers', '1'], standalone_mode=False)\n"
        "app(['predict', 's', 's/simulated_table.csv', '--out', 'p.csv'], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert "The data are simulated" in (tmp_path / "s/report.html").read_text("utf-8")
    assert all(pd.read_csv(path)["simulated"].all() for path in tmp_path.rglob("*.csv"))


def test_a_study_leaves_no_table_of_an_earlier_one_and_spares_a_results_folder(done, tmp_path):
    out = shutil.copytree(done.out, tmp_path / "study")
    (out / "study.json").write_text(json.dumps({"files": ["old.csv", "../beyond.csv"]}))
    names = ("old.csv", "mine.csv", "../beyond.csv")
    for name in names:
        (out / name).touch()
    study(CONFIG, table=clinic(), out=out, workers=1)
    assert [(out / name).exists() for name in names] == [False, True, True]
    (tmp_path / "features.parquet").touch()
    assert CliRunner().invoke(app, ["study", "injection-forecast", "--out", str(tmp_path)]).exit_code == 2


@pytest.mark.parametrize(
    ("preset", "rows", "patients", "predictors"),
    [
        ("injection-forecast", 138, 96, 270),
        ("acuity-predictors", 750, 150, 19),
        ("axial-length", 355, 188, 10),
        ("myopia-cataract", 770, 594, 34),
        ("pterygium-bcva", 93, 93, 6),
    ],
)
def test_every_preset_finds_its_columns_in_its_simulated_table(preset, rows, patients, predictors):
    config = load_config(preset)
    found = study_kind(config.kind).dataset(read_study_table(simulated_table(preset), config), config)
    assert (len(found.y), len(set(found.groups)), len(found.predictors)) == (rows, patients, predictors)


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/examples/*")), ids=lambda path: path.stem)
def test_every_example_finds_its_columns_in_the_public_table_that_it_names(data, path):
    config, name = load_config(path), path.read_text("utf-8").split()[2]
    found = study_kind(config.kind).dataset(read_study_table(data / "tables" / name, config), config)
    assert len(set(found.groups)) >= 80 and len(found.predictors) >= 6
