"""Simulated visits with a known mixed model behind them."""

import numpy as np
import pandas as pd

from oct_pipeline.studies.trajectory.imputation import Imputer
from oct_pipeline.studies.trajectory.visit_data import VisitData

TRUTH = {"time": -2.0, "level": 3.0, "sign": 2.0}
CONFIG = {"kind": "trajectory", "target": "y", "patient": "who", "time": "time", "predictors": [*TRUTH, "group"]}


def simulated_visits(seed, patients=60, visits=5, *, sds=(3, 1.5)):
    """`level` is a patient's own, `sign` changes between visits, and `group` does nothing."""
    rng, who = np.random.default_rng(seed), np.arange(patients * visits) // visits
    table = pd.DataFrame({"who": who, "time": np.tile(np.arange(visits), patients) / 2 + rng.uniform(0, 0.3, len(who))})
    table["level"], table["group"] = rng.normal(size=patients)[who], rng.choice(list("abc"), patients)[who]
    table["sign"] = rng.normal(size=patients)[who] + rng.normal(size=len(who))
    intercept, slope = (rng.normal(size=(patients, 2)) * sds)[who].T
    noise = intercept + slope * table["time"] + rng.normal(0, 2, len(who))
    return table.assign(y=50 + table[list(TRUTH)] @ pd.Series(TRUTH) + noise)


def both_eyes(seed, patients=40, visits=4, *, patient_sd=4, sds=(3, 1.5)):
    """Two in three patients have both eyes. `level` is now an eye's own, and `age` its patient's."""
    eyes = simulated_visits(seed, 2 * patients, visits, sds=sds)
    table = eyes.assign(who=eyes["who"] // 2, eye=np.where(eyes["who"] % 2, "OS", "OD"))
    shared, age = np.random.default_rng([seed, 1]).normal(size=(2, patients))[:, table["who"]]
    table = table.assign(y=table["y"] + patient_sd * shared, age=age)
    return table[eyes["who"] % 6 > 0].reset_index(drop=True)


def visit_data(x, y, time, groups, eyes=None):
    width = x.shape[1]
    imputer = Imputer(np.arange(width), np.zeros(width, bool), np.tile([[-np.inf], [np.inf]], width), True)
    return VisitData(x, y, time, groups, groups if eyes is None else eyes, 1 << np.arange(width), imputer, 5, "bic", 0)
