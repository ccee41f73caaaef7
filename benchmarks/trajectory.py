"""The trajectory study: python benchmarks/trajectory.py [subsets] [large] [peers] [coverage] [eyes] [amelia]

`subsets` times the command on 19 predictors, with one eye and with both; `large` times it with gaps, and one large fit.
`peers` times lme4 and statsmodels beside us, on one core. `coverage` simulates gaps, and `eyes` does so with both eyes.
`amelia` pools a real table in R too. R needs lme4 and Amelia.
"""

import io
import json
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.formula.api import mixedlm
from threadpoolctl import threadpool_limits
from timing import command, main, seconds, tables

from oct_pipeline import MixedModel
from oct_pipeline.studies.trajectory.imputation import Imputer
from oct_pipeline.studies.trajectory.mixed_model import Sums, fit
from oct_pipeline.studies.trajectory.pooling import patients_df, pooled, pooled_fits
from oct_pipeline.studies.trajectory.subsets import SubsetSearch

NAMES = [
    "time",
    "va_baseline",
    "cum_inj",
    "age_group",
    "sex",
    "ethnicity",
    "drug",
    "pre2013",
    "loaded",
    "induction_days",
]
LME4 = """
suppressMessages(library(lme4)); a <- commandArgs(TRUE); d <- read.csv(a[1])
fit <- function(f) suppressWarnings(lmer(as.formula(paste(f, "+ (time | subject)")), d, REML = FALSE))
invisible(fit(a[2])); cat(sum(system.time(for (f in a[-1]) fit(f))[1:2]) / length(a[-1]))
"""
AMELIA = """
suppressMessages({library(lme4); library(Amelia)}); a <- commandArgs(TRUE); d <- read.csv(a[1]); set.seed(1)
for (one in amelia(d, m = as.integer(a[2]), idvars = "patID", p2s = 0)$imputations) {
  m <- lmer(va ~ years + crt + injgiven + male + (years | patID), one); cat(fixef(m), diag(vcov(m)), fill = 999) }
"""


def in_r(script: str, *arguments: object) -> str:
    return subprocess.check_output(["Rscript", "-e", script, *map(str, arguments)], text=True)


def subsets(scratch: Path) -> None:
    table, rng = pd.read_csv(tables() / "lme4_reference/input.csv"), np.random.default_rng(0)
    patient = pd.factorize(table["subject"])[0]
    extra = {f"x{k}": rng.normal(size=len(table))[patient if k % 2 else slice(None)] for k in range(6)}
    one_eye = table.assign(**extra)
    both_eyes = one_eye.assign(subject=patient // 2, eye=np.where(patient % 2, "OS", "OD"))
    names = json.dumps([*NAMES, "weeks_since_inj", "prior_visits", "inj_today", *extra])
    (scratch / "c.toml").write_text(
        f'kind="trajectory"\ntarget="va"\npatient="subject"\ntime="time"\npredictors={names}'
    )
    for name, visits in {"one": one_eye, "both": both_eyes}.items():
        visits.to_csv(scratch / "t.csv", index=False)
        cost = command("study", scratch / "c.toml", "--table", scratch / "t.csv", "--out", scratch / name)
        fits = pd.read_parquet(scratch / name / "subsets.parquet")
        print(
            f"{len(fits):,} subsets, {name} of a patient's eyes: {cost.wall_s:.0f} s, {cost.cpu_s:.0f} CPU s,"
            f" {cost.peak_gb:.2f} GB; {fits['unconverged'].sum()} unconverged"
        )


def large(scratch: Path) -> None:
    visits = pd.read_csv(tables() / "moorfields_amd_12y/amd.csv")
    visits["va"] = visits["va"].fillna(visits["va"].median())
    x = pd.get_dummies(visits.drop(columns=["patID", "va", "avdays_induc"]), drop_first=True).to_numpy(float)
    times = [
        seconds(lambda: MixedModel().fit(x, visits["va"], time=visits["time"], groups=visits["patID"]))
        for _ in range(2)
    ]
    print(f"One REML fit of {len(x):,} visits and {x.shape[1]} columns: {times[1]:.2f} CPU s")
    print(
        "With gaps, five imputations and their stack:"
        f" {command('study', 'acuity-predictors', '--out', scratch / 'gaps').wall_s:.0f} s"
    )


def peers(scratch: Path) -> None:
    table = pd.read_csv(path := tables() / "lme4_reference/input.csv")
    blocks = [pd.get_dummies(table[[name]], drop_first=True).to_numpy(float) for name in NAMES]
    owner = np.repeat(np.arange(10), [block.shape[1] for block in blocks])

    def ours() -> None:
        sums = Sums.of(np.hstack(blocks), *(table[name].to_numpy() for name in ("va", "time", "subject")))
        SubsetSearch(sums, owner, 1 << np.arange(10), "aic", len(table)).fit_range(0, 1024)

    masks = np.random.default_rng(0).permutation(1024)[:128]
    formulas = ["va ~ " + "+".join(["1", *(name for k, name in enumerate(NAMES) if mask >> k & 1)]) for mask in masks]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        ours()
        each = {
            "oct-pipeline": np.mean([seconds(ours) for _ in range(20)]) / 1024,
            "lme4": float(in_r(LME4, path, *formulas)),
        }
        models = (mixedlm(formula, table, groups="subject", re_formula="~time") for formula in formulas[:10])
        each["statsmodels"] = seconds(lambda: [model.fit(reml=False) for model in models]) / 10
    for name, time in each.items():
        print(f"{name}: {1000 * time:.3g} ms a fit, {time / each['oct-pipeline']:.0f} times ours")


def coverage(scratch: Path, count: int = 400) -> None:
    """100 patients at five visits; up to a third of each predictor goes missing, by the outcome."""
    truth, groups, time = np.array([50, -2, 3, 2, -3]), np.arange(500) // 5, np.tile(np.arange(5) / 2, 100)
    hits: dict[bool, list[np.ndarray]] = {True: [], False: []}
    for seed in range(count):
        rng = np.random.default_rng(seed)
        level, own, intercept, slope = rng.normal(size=(4, 100))[:, groups]
        x = np.c_[time, level, own + 0.4 * level + rng.normal(size=500), rng.random(500) < 0.4]
        y = truth[0] + x @ truth[1:] + 3 * intercept + 1.5 * slope * time + rng.normal(0, 2, 500)
        x[:, 2:][rng.random((500, 2)) < np.where(y > 47, 0.45, 0.15)[:, None]] = np.nan
        x[(rng.random(100) < np.where(y[::5] < 49, 0.3, 0.1))[groups], 1] = np.nan
        for by_patient, found in hits.items():
            fits = _imputed_fits(x, y, time, groups, by_patient=by_patient, count=5, seed=seed)
            ends = pooled_fits(fits, patients_df(x, groups))
            found.append((ends["estimate_low"] < truth) & (truth < ends["estimate_high"]))
    for by_patient, found in hits.items():
        shares = ", ".join(f"{share:.1%}" for share in np.mean(found, axis=0))
        print(f"impute_by_patient = {by_patient}: intercept, time, patient's, visit's, yes-or-no: {shares}")


def eyes(scratch: Path, count: int = 200) -> None:
    """Both eyes of 60 patients at four visits, with gaps in a patient's, an eye's and a visit's number."""
    truth = np.array([50, -2, 2, 3, 2])
    eye = np.arange(480) // 4
    groups, time = eye // 2, np.tile(np.arange(4) / 2, 120)
    imputer = Imputer(np.arange(4), np.zeros(4, bool), np.tile([[-np.inf], [np.inf]], 4), True)
    hits = []
    for seed in range(count):
        rng = np.random.default_rng(seed)
        age, alike, shared = rng.normal(size=(3, 60))[:, groups]
        level, own, intercept, slope = rng.normal(size=(4, 120))[:, eye]
        x = np.c_[time, age, level + alike, own + rng.normal(size=480)]
        y = truth[0] + x @ truth[1:] + 3 * shared + 2 * intercept + 1.5 * slope * time + rng.normal(0, 2, 480)
        x[(rng.random(60) < np.where(y[::8] < 49, 0.3, 0.1))[groups], 1] = np.nan
        x[(rng.random(120) < np.where(y[::4] < 49, 0.3, 0.1))[eye], 2] = np.nan
        x[rng.random(480) < np.where(y > 47, 0.35, 0.15), 3] = np.nan
        copies = [imputer.complete(x, y, time, groups, eye, seed=[seed, k]) for k in range(5)]
        fits = [fit(Sums.of(copy, y, time, groups, eye), reml=True) for copy in copies]
        ends = pooled_fits(fits, patients_df(copies[0], groups))
        hits.append((ends["estimate_low"] < truth) & (truth < ends["estimate_high"]))
    print("Intercept, time, patient's, eye's, visit's:", ", ".join(f"{share:.1%}" for share in np.mean(hits, axis=0)))


def amelia(scratch: Path, count: int = 200) -> None:
    table = pd.read_csv(tables() / "moorfields_amd_10y/amd3.csv").dropna(subset="va")
    table = table.assign(years=table["time"] / 365, male=table["sex"] == "m")
    names = ["years", "crt", "injgiven", "male"]
    table = table[["patID", "va", *names]].astype(dict.fromkeys(names, float))
    table.to_csv(scratch / "t.csv", index=False)
    found = {"Amelia and lme4": np.loadtxt(io.StringIO(in_r(AMELIA, scratch / "t.csv", count)))}
    arrays = [table[name].to_numpy() for name in (names, "va", "years")] + [pd.factorize(table["patID"])[0]]
    for name, by_patient in (("ours, as Amelia", False), ("ours, by patient", True)):
        fits = _imputed_fits(*arrays, by_patient=by_patient, count=count, seed=0)
        found[name] = np.array([[*each.beta, *np.diag(each.covariance)] for each in fits])
    for name, rows in found.items():
        ends, error = pooled(rows[:, :5], rows[:, 5:], 100), rows[:, :5].std(axis=0, ddof=1) / np.sqrt(count)
        print(
            name,
            pd.DataFrame({"estimate": ends["estimate"], "Monte Carlo error": error, "se": ends["se"]}, ["1", *names]).T,
            sep="\n",
        )


def _imputed_fits(
    x: np.ndarray, y: np.ndarray, time: np.ndarray, groups: np.ndarray, *, by_patient: bool, count: int, seed: int
) -> list:
    nominal, free = (np.isin(x, (0, 1)) | np.isnan(x)).all(axis=0), np.tile([[-np.inf], [np.inf]], x.shape[1])
    imputer = Imputer(np.arange(x.shape[1]), nominal, free, by_patient)
    return [
        fit(Sums.of(imputer.complete(x, y, time, groups, seed=[seed, k]), y, time, groups), reml=True)
        for k in range(count)
    ]


if __name__ == "__main__":
    main({"subsets": subsets, "large": large, "peers": peers, "coverage": coverage, "eyes": eyes, "amelia": amelia})
