"""Every verb as a command and as a function: python benchmarks/verbs.py [images] [csv] [tables] [studies] [demo]

Each runs on a small input and on one ten times the usual size. The command's time includes starting Python; the
function is timed in a process that has imported and compiled what it needs.
"""

import dataclasses
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from inputs import archive, simulated
from timing import command, main, seconds

import oct_pipeline
from oct_pipeline.anatomy import BM, ILM
from oct_pipeline.columns import FEATURES
from oct_pipeline.files import write_csv
from oct_pipeline.results.feature_table import COLUMNS

TRAINING = 'network="compact"\ninitial_model="compact"\nepochs=1\ncrops_per_epoch=48\ncrop_rows=256\ncrop_columns=256'


def both(title: str, function: Callable[[Path], object], out: Path, *words: object, warm_up: bool = False) -> None:
    """`function` and the command `words`, each with a place of its own to write to."""
    if warm_up:
        function(out.with_stem(f"{out.stem}-warm"))
    cost = command(*words, "--out", out)
    inside = seconds(lambda: function(out.with_stem(f"{out.stem}-function")), time.perf_counter)
    print(f"| `{words[0]}` | {title} | {cost.wall_s:.1f} | {inside:.2f} | {cost.peak_gb:.1f} |")


def images(scratch: Path) -> None:
    for exports in (1, 500):
        folder = archive(scratch / f"listed-{exports}", volumes=exports).parent
        both(
            f"{exports} XML exports",
            lambda out, folder=folder: oct_pipeline.inspect(folder),
            scratch / f"listing-{exports}.csv",
            "inspect",
            folder,
            warm_up=exports == 1,
        )
    (scratch / "train.toml").write_text(TRAINING)
    for volumes, bscans in ((2, 1), (10, 49)):
        _on_exports(scratch / f"{volumes}", volumes, bscans, scratch / "train.toml")


def _on_exports(work: Path, volumes: int, bscans: int, config: Path) -> None:
    (exports := work / "exports").mkdir(parents=True)
    scan = simulated(bscans, 512)
    rows = oct_pipeline.Segmenter()(scan).rows.cpu().numpy()
    for k in range(volumes):
        own = dataclasses.replace(
            scan,
            grey=np.roll(scan.grey, k, axis=1),
            patient=f"p{k}",
            device_lines={"ILM": rows[ILM] + k, "BM": rows[BM] + k},
        )
        (exports / f"{k}.vol").write_bytes(oct_pipeline.vol_file(own))
    title, results = f"{volumes} scans of {bscans} B-scans", work / "run"
    for verb, function, words in (
        ("run", lambda out: oct_pipeline.run(exports, out=out), [exports]),
        ("export", lambda out: oct_pipeline.export(results, out=out), [results]),
        ("evaluate", lambda out: oct_pipeline.evaluate(data=exports, out=out), ["--data", exports]),
        ("train", lambda out: oct_pipeline.train(config, data=exports, out=out), [config, "--data", exports]),
    ):
        both(
            f"{title}, 48 crops" if verb == "train" else title, function, work / verb, verb, *words, warm_up=bscans == 1
        )


def csv(scratch: Path) -> None:
    """Our CSV writer against pandas's, on a feature table."""
    table = pd.DataFrame(np.random.default_rng(0).uniform(0, 400, (10_000, len(FEATURES))), columns=list(FEATURES))
    ours = seconds(lambda: write_csv(scratch / "ours.csv", table))
    theirs = seconds(lambda: table.to_csv(scratch / "pandas.csv", index=False, float_format="%.7g"))
    print(f"{table.shape[0]} x {table.shape[1]} cells: ours {ours:.2f} s, pandas {theirs:.2f} s of CPU")


def tables(scratch: Path) -> None:
    for scans in (100, 50_000):
        rng, folder = np.random.default_rng(0), scratch / f"{scans}"
        patient, day = (
            np.arange(scans) // 5,
            pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(scans) % 5 * 84, "D"),
        )
        features = pd.DataFrame(rng.uniform(1, 300, (scans, len(COLUMNS))), columns=list(COLUMNS))
        texts = {
            "scan_id": features.index.astype(str),
            "source": "a.vol",
            "patient": patient.astype(str),
            "eye": "OD",
            "date": day,
        }
        texts |= {
            "qc": "pass",
            "qc_reasons": "",
            "pattern": "volume",
            "direction": "horizontal",
            "review": "",
            "corrected": False,
        }
        folder.mkdir()
        features.assign(**texts).to_parquet(folder / "features.parquet")
        visit = np.arange(scans * 6)
        days = (pd.Timestamp("2020-01-02") + pd.to_timedelta(visit % 30 * 28, "D")).strftime("%d.%m.%Y")
        log = pd.DataFrame(
            {"patient": visit // 30, "eye": "R", "date": days, "va": rng.choice(["6/9", "6/18", "CF"], len(visit))}
        )
        log.assign(injection=rng.choice(["yes", "no"], len(visit))).to_csv(
            visits := folder / "visits.csv", sep=";", index=False
        )
        both(
            f"{scans:,} scans, {len(visit):,} visits",
            lambda out, visits=visits, folder=folder: oct_pipeline.cohort(visits, scans=folder, out=out),
            folder / "cohort.csv",
            *("cohort", visits, "--scans", folder),
            warm_up=scans == 100,
        )


def studies(scratch: Path) -> None:
    ten = ["weeks", "va_baseline", "injections", "cmt", "irf", "srf", "haemorrhage", "age", "sex", "smoking"]
    for preset, settings in {
        "injection-forecast": {"kind": "forecast", "target": "injections_12m", "predictors": ["@oct270"]},
        "acuity-predictors": {"kind": "trajectory", "target": "va", "time": "weeks", "predictors": ten},
        "myopia-cataract": {"kind": "classify", "target": "cataract", "predictors": ["*"]},
    }.items():
        (config := scratch / "c.toml").write_text(
            "\n".join(f"{key}={json.dumps(value)}" for key, value in (settings | {"patient": "patient"}).items())
        )
        copies = [
            oct_pipeline.simulated_table(preset, seed).assign(patient=lambda t, seed=seed: t["patient"] + f"-{seed}")
            for seed in range(1, 11)
        ]
        for rows in (copies[0], pd.concat(copies)):
            _study_and_predict(
                scratch / f"{preset}-{len(rows)}", config, rows, f"{settings['kind']}, {len(rows):,} rows"
            )


def _study_and_predict(work: Path, config: Path, rows: pd.DataFrame, title: str) -> None:
    work.mkdir()
    rows.to_csv(table := work / "t.csv", index=False)
    both(
        title,
        lambda out: oct_pipeline.study(config, table=table, out=out),
        work / "s",
        "study",
        config,
        "--table",
        table,
    )
    both(
        title,
        lambda out: oct_pipeline.predict(work / "s", table, out=out),
        work / "p.csv",
        "predict",
        work / "s",
        table,
    )


def demo(scratch: Path) -> None:
    cost = command("demo", scratch)
    print(f"| `demo` | | {cost.wall_s:.1f} | | {cost.peak_gb:.1f} |")


if __name__ == "__main__":
    print("| Verb | Input | Command (s) | Function (s) | Peak (GB) |\n|---|---|---|---|---|")
    main({"images": images, "csv": csv, "tables": tables, "studies": studies, "demo": demo})
