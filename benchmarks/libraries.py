"""Our own code against the library for the same job: python benchmarks/libraries.py [shapley] [trees] [csv]

We keep our own only where it is at least three times as fast in work that a user waits for. All times are CPU seconds
on one thread.
"""

import time
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from timing import main, seconds

from oct_pipeline import OCT270, TunedClassifier, simulated_table
from oct_pipeline.files import write_csv
from oct_pipeline.studies.classify.metrics import log_odds
from oct_pipeline.studies.estimators import trees as own_trees


def show(work: str, ours: float, theirs: float) -> None:
    print(f"{work}: ours {ours:.3g} s, the library {theirs:.3g} s, ratio {theirs / ours:.1f}")


def cataracts() -> tuple[np.ndarray, np.ndarray]:
    table = simulated_table("myopia-cataract").drop(columns=["patient", "simulated"])
    y = table.pop("cataract").to_numpy()
    x = pd.get_dummies(table, drop_first=True).astype(float)
    return x.fillna(x.median()).to_numpy(), y


def injections() -> tuple[np.ndarray, np.ndarray]:
    table = simulated_table("injection-forecast")
    return table[list(OCT270)].to_numpy(), table["injections_12m"].to_numpy(float)


def shapley(scratch: Path) -> None:
    """The 770 rows that a study explains, against shap's explainer for any model with as many calls of the model.

    shap is imported and compiled anew by every command and worker, so a user waits for that too.
    """
    x, y = cataracts()
    start_up = None
    totals = np.zeros(2)
    with threadpool_limits(1):
        for name in ("logistic", "lightgbm", "random_forest"):
            model = TunedClassifier({"models": [name], "search": []}).fit(x, y).model_
            z = model.preparation.transform(x)

            def by_shap(rows: np.ndarray, model=model) -> None:
                import shap

                explainer = shap.PermutationExplainer(
                    lambda mixed: log_odds(model.proba_of_scaled(mixed)), model.preparation.background
                )
                explainer(rows, max_evals=2 * x.shape[1] + 1, silent=True)

            model.shap_values(x[:1])
            start_up = start_up or seconds(partial(by_shap, z[:1]))
            ours, theirs = seconds(partial(model.shap_values, x)), seconds(partial(by_shap, z))
            show(f"{name}, once running", ours, theirs)
            show(f"{name}, with start-up", ours, theirs + start_up)
            totals += ours, theirs + start_up
    show("A study of each", *totals)


def trees(scratch: Path) -> None:
    """Trees of the same size from LightGBM: a forest, and the 400 small ones of one NGBoost fit."""
    rng = np.random.default_rng(0)
    long = rng.normal(size=(4000, 12)).round(1)
    tables = [injections(), cataracts(), (long, long[:, 0] + rng.normal(size=4000))]
    quiet = {"objective": "l2", "num_threads": 1, "verbose": -1, "min_data_in_bin": 1, "bagging_freq": 1}
    with threadpool_limits(1):
        for x, y in tables:
            rows, width = x.shape
            shapes = {
                "forest": (200, max(width // 3, 1), 64, 1 + rows // 400),
                "boosting": (400, width // 2, 3, int(np.clip(rows // 60, 4, 50))),
            }
            for name, (count, tried, depth, leaf) in shapes.items():
                grow = partial(
                    own_trees.forest, y=y, groups=np.arange(rows), tried=tried, min_leaf=leaf, max_depth=depth, seed=0
                )
                grow(own_trees.binned(x), trees=1)
                start = time.process_time()
                grown = grow(own_trees.binned(x), trees=count, min_split=6)
                ours = time.process_time() - start
                settings = quiet | {
                    "boosting": "rf",
                    "bagging_fraction": 0.632,
                    "feature_fraction_bynode": tried / width,
                    "num_leaves": round((len(grown.nodes) / count + 1) / 2),
                    "min_data_in_leaf": max(int(0.632 * leaf), 1),
                    "max_depth": depth,
                }
                theirs = seconds(partial(lightgbm.train, settings, lightgbm.Dataset(x, y), count))
                show(f"{name}, {count} trees on {rows} x {width}", ours, theirs)


def csv(scratch: Path) -> None:
    """Against pandas. Arrow's own writer is faster than either, but puts quotes around all text."""
    table = pd.DataFrame(np.random.default_rng(0).normal(200, 50, (5000, 500))).rename(columns=str).assign(id="s1")
    ours = seconds(partial(write_csv, scratch / "ours.csv", table))
    theirs = seconds(partial(table.to_csv, scratch / "theirs.csv", index=False, float_format="%.7g"))
    show("CSV of 5000 x 500", ours, theirs)


if __name__ == "__main__":
    main({"shapley": shapley, "trees": trees, "csv": csv})
