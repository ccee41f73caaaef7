"""Made-up tables in the shape of each paper's, so that every preset runs without data. Their effects are invented."""

import numpy as np
import pandas as pd
from scipy.special import expit

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.columns import OCT270
from oct_pipeline.errors import InputError
from oct_pipeline.tables.words import ANSWERS

SIMULATED_COLUMN = "simulated"


def simulated_table(preset: str, seed: int = 0) -> pd.DataFrame:
    """A made-up table with the columns that a preset needs, and the column `simulated`.

    Args:
        preset: The name of one of the five presets.
        seed: Another seed gives other patients, with other ids.

    Example:
        >>> simulated_table("pterygium-bcva").shape
        (93, 11)
    """
    makers = {
        "injection-forecast": _injections,
        "acuity-predictors": _acuities,
        "axial-length": _axial_lengths,
        "myopia-cataract": _cataracts,
        "pterygium-bcva": _pterygia,
    }
    if preset not in makers:
        raise InputError("give the study a table with --table; only a preset has a simulated one")
    table = makers[preset](np.random.default_rng(seed))
    prefix = f"simulated-{seed}-" if seed else "simulated-"
    table["patient"] = [f"{prefix}{number:03d}" for number in table["patient"]]
    return table.round(4).assign(**{SIMULATED_COLUMN: True})


def is_simulated(table: ClinicTable) -> bool:
    column = table.find(SIMULATED_COLUMN)
    return bool(column and any(ANSWERS.get(text.lower()) for text in table.distinct(column)))


def _eyes(eyes: int, patients: int) -> pd.DataFrame:
    """The first patients have both eyes."""
    number = np.arange(eyes)
    return pd.DataFrame(
        {"patient": number % patients, "eye": np.where((number % patients + number // patients) % 2, "OS", "OD")}
    )


def _with_gaps(rng: np.random.Generator, table: pd.DataFrame, shares: dict[str, float]) -> pd.DataFrame:
    return table.assign(**{name: table[name].mask(rng.random(len(table)) < share) for name, share in shares.items()})


def _injections(rng: np.random.Generator) -> pd.DataFrame:
    """138 visits of 99 eyes. The unevenness of the central RPE-drusen complex raises the need."""
    eye = np.r_[np.arange(99), np.arange(60, 99)]
    traits = 0.8 * rng.normal(size=(99, 27))[eye] + 0.6 * rng.normal(size=(138, 27))
    scores = pd.DataFrame(0.7 * np.repeat(traits, 10, axis=1) + 0.7 * rng.normal(size=(138, 270)), columns=OCT270)
    need = 0.75 * scores["rpedc_thickness_central_sd"] + 0.3 * scores["os_thickness_central_mean"]
    features = np.exp(0.25 * scores) * [12 if name.endswith("sd") else 70 for name in OCT270]
    injections = rng.binomial(13, expit(need + 0.4 * rng.normal(size=99)[eye]))
    return pd.concat([_eyes(99, 96).iloc[eye].reset_index(drop=True), features], axis=1).assign(
        injections_12m=injections
    )


def _acuities(rng: np.random.Generator) -> pd.DataFrame:
    """150 eyes at five visits, with 19 predictors of which six matter."""
    eyes = _eyes(150, 150).assign(
        age=rng.normal(79, 7, 150).round(),
        sex=rng.choice(["female", "male"], 150),
        va_baseline=rng.normal(52, 15, 150).clip(5, 85).round(),
        va_fellow_baseline=rng.normal(60, 18, 150).clip(0, 90).round(),
        maternal_ethnicity=rng.choice(["a", "b"], 150, p=[0.8, 0.2]),
        paternal_ethnicity=rng.choice(["a", "b"], 150, p=[0.8, 0.2]),
        smoking=rng.choice(["never", "past", "present"], 150, p=[0.42, 0.44, 0.14]),
        pack_years=rng.gamma(1.2, 18, 150).round(),
        hypertension=rng.binomial(1, 0.68, 150),
        diabetes=rng.binomial(1, 0.17, 150),
    )
    eyes = _with_gaps(rng, eyes, {"smoking": 0.04, "diabetes": 0.05, "paternal_ethnicity": 0.02})
    visits = eyes.loc[eyes.index.repeat(5)].reset_index(drop=True)
    weeks = np.tile([4, 13, 26, 52, 104], 150) + rng.integers(0, 4, 750)
    signs = {
        name: rng.binomial(1, share, 750)
        for name, share in {"irf": 0.4, "srf": 0.4, "ped": 0.5, "haemorrhage": 0.15}.items()
    }
    visits = visits.assign(
        weeks=weeks,
        injections=np.maximum.accumulate(rng.poisson(1 + weeks / 9).reshape(150, 5), axis=1).ravel(),
        drug=rng.choice(["ranibizumab", "bevacizumab"], 750, p=[0.8, 0.2]),
        cmt=(rng.normal(270, 55, 750) + 45 * signs["irf"] + 30 * signs["srf"]).round(),
        **signs,
    )
    level, slope = rng.multivariate_normal([0, 0], [[45, 0.1], [0.1, 0.008]], 150).repeat(5, axis=0).T
    va = 24 + 0.7 * visits["va_baseline"] - 0.06 * weeks + 0.3 * visits["injections"] - 0.012 * visits["cmt"]
    va += -2.5 * visits["irf"] - 2 * visits["haemorrhage"] + level + slope * weeks + rng.normal(0, 5, 750)
    gaps = {"irf": 0.18, "srf": 0.18, "cmt": 0.19, "ped": 0.2, "haemorrhage": 0.25, "drug": 0.35, "injections": 0.05}
    return _with_gaps(rng, visits, gaps).assign(va=va.clip(0, 100).round())


def _axial_lengths(rng: np.random.Generator) -> pd.DataFrame:
    """355 eyes. The longer the eye and the older the patient, the thinner the choroid."""
    eyes = _eyes(355, 188)
    male, age = rng.random(188) < 0.46, rng.normal(66, 10, 188).round()
    height = rng.normal(154 + 12 * male, 6).round()
    length = 21.3 + rng.gamma(2.4, 1.3, 188) - 0.03 * (age - 66) + 0.03 * (height - 160)
    people = pd.DataFrame({"sex": np.where(male, "male", "female"), "age": age, "height": height})
    eyes = eyes.join(people.assign(weight=rng.normal(0.8 * height - 63, 9).round()), on="patient")
    length = length[eyes["patient"]] + rng.normal(0, 0.3, 355)
    level = -0.15 * (length - 24.5) - 0.012 * (eyes["age"] - 66) + rng.normal(0, 0.22, 355)
    points = {"subfoveal_horizontal": 155, "subfoveal_vertical": 155, "nasal_3mm": 125, "temporal_3mm": 165}
    for name, usual in (points | {"superior_3mm": 162, "inferior_3mm": 160}).items():
        eyes[f"choroid_{name}"] = (usual * np.exp(level + rng.normal(0, 0.15, 355))).round()
    return eyes.assign(axial_length_mm=length.round(2))


def _cataracts(rng: np.random.Generator) -> pd.DataFrame:
    """770 highly myopic eyes. The risk starts to rise at 55, and is lowest at an axial length of 29.5 mm."""
    eyes = _eyes(770, 594)
    bloods = "wbc rbc haemoglobin platelets neutrophils lymphocytes monocytes glucose albumin alt ast urea creatinine"
    bloods += " uric_acid cholesterol triglycerides sodium potassium calcium fibrinogen crp"
    people = pd.DataFrame({name: rng.lognormal(0, 0.2, 594) for name in bloods.split()})
    people = _with_gaps(rng, people, dict.fromkeys(people, 0.06) | {"crp": 0.45})
    people = people.assign(age=rng.uniform(35, 82, 594).round(), sex=rng.choice(["female", "male"], 594))
    flat = rng.normal(43.3, 1.5, 770)
    eyes = eyes.join(people, on="patient").assign(
        al=rng.uniform(26, 33, 770),
        acd=rng.normal(3.5, 0.35, 770),
        k1=flat,
        k2=flat + rng.gamma(2, 0.55, 770),
        cec=rng.normal(2600, 320, 770).round(),
        iop=rng.normal(15, 3, 770),
    )
    risk = -2.6 + 0.13 * (eyes["age"] - 55).clip(lower=0) + 0.22 * (eyes["al"] - 29.5) ** 2 - 1.2 * (eyes["acd"] - 3.5)
    return _with_gaps(rng, eyes, {"cec": 0.12, "acd": 0.05}).assign(cataract=rng.binomial(1, expit(risk)))


def _pterygia(rng: np.random.Generator) -> pd.DataFrame:
    """93 eyes, in logMAR. Vision improves after every fleshy pterygium, which separates the classes."""
    grade = rng.choice([1, 2, 3], 93, p=[0.38, 0.34, 0.28])
    length = rng.lognormal(0.5 + 0.32 * grade, 0.3)
    before = (0.1 + 0.05 * length + rng.gamma(2, 0.04, 93)).round(2)
    improves = (grade > 1) | (length > 2.7)
    return _eyes(93, 93).assign(
        grade=grade,
        redness=rng.normal(1.4 + 0.3 * grade, 0.45).clip(1, 3),
        thickness=rng.normal(0.31 + 0.075 * grade, 0.07),
        length=length,
        area=(length * rng.lognormal(6.2, 0.35, 93)).round(),
        dry_weight=rng.normal(85 + 52 * grade, 42).clip(20),
        logmar_before=before,
        logmar_after=(before - improves * (0.04 + 0.5 * before * rng.random(93))).round(2),
    )
