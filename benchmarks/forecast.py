"""The forecast study: python benchmarks/forecast.py [accuracy] [studies] [protocol] [ngboost]

`accuracy` sets our NGBoost against a random forest and quantile boosting on the Moorfields tables. `studies` times the
command. `protocol` times the lasso, PCR and the forest in one of the 960 outer folds of the paper's protocol, against
plain grid searches of the same models on one core. `ngboost` does so against the library's stock booster, which is not
like for like: ours has other trees, caps each step and does no line search.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from ngboost import NGBRegressor
from ngboost.distns import NegativeBinomial
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits
from timing import command, main, seconds, tables

from oct_pipeline import OCT270, NGBoostForecaster, simulated_table
from oct_pipeline.studies.config import load_config
from oct_pipeline.studies.data.folds import patient_folds
from oct_pipeline.studies.forecast import distributions
from oct_pipeline.studies.forecast.cross_validation import forecaster, outer_splits
from oct_pipeline.studies.forecast.forecasters import LAMBDAS, MOST_COMPONENTS, TRIED_OF_270
from oct_pipeline.studies.forecast.ngboost_forecaster import DEPTHS, ROUNDS


def accuracy(scratch: Path) -> None:
    for year in (1, 2):
        table = pd.read_csv(tables() / f"moorfields_amd_12y/injections_year{year}.csv")
        y, patients = table.pop(f"inj_year{year}").to_numpy(), table.pop("patID").to_numpy()
        x, folds = pd.get_dummies(table, drop_first=True).to_numpy(float), []
        for train, test in patient_folds(patients, 4, seed=1):
            ours = NGBoostForecaster().fit(x[train], y[train], patients[train])
            lower, upper = distributions.interval(ours.predict_pmf(x[test]), 80)
            forest = RandomForestRegressor(300, min_samples_leaf=10, max_features=1 / 3, random_state=0)
            quantiles = [
                GradientBoostingRegressor(loss="quantile", alpha=alpha, random_state=0) for alpha in (0.1, 0.9)
            ]
            mean, *ends = (
                make_pipeline(SimpleImputer(strategy="median"), model).fit(x[train], y[train]).predict(x[test])
                for model in (forest, *quantiles)
            )
            errors = [np.abs(predicted - y[test]) for predicted in (ours.predict(x[test]), mean)]
            scores = [distributions.interval_score(*each, y[test], 80) for each in ((lower, upper), ends)]
            folds.append(np.mean([*errors, (lower <= y[test]) & (y[test] <= upper), *scores], axis=1))
        mae, forest_mae, coverage, score, boosting_score = np.mean(folds, axis=0)
        print(
            f"Year {year}: MAE {mae:.3f}, forest {forest_mae:.3f}, ratio {mae / forest_mae:.3f}; 80 % interval covers"
            f" {coverage:.1%}, scores {score:.2f}, quantile boosting {boosting_score:.2f}, ratio"
            f" {score / boosting_score:.3f}"
        )


def studies(scratch: Path) -> None:
    print(
        f"138 visits, 270 features: {command('study', 'injection-forecast', '--out', scratch / 'paper').wall_s:.0f} s"
    )
    for year in (1, 2):
        (config := scratch / "c.toml").write_text(
            f'kind="forecast"\ntarget="inj_year{year}"\npatient="patID"\npredictors=["*"]'
        )
        table = tables() / f"moorfields_amd_12y/injections_year{year}.csv"
        print(
            f"Moorfields year {year}:"
            f" {command('study', config, '--table', table, '--out', scratch / 'real').wall_s:.0f} s"
        )


def protocol(scratch: Path) -> None:
    _against_grid_searches(["lasso", "pcr", "random_forest"])


def ngboost(scratch: Path) -> None:
    _against_grid_searches(["ngboost"])


def _against_grid_searches(names: list[str]) -> None:
    config = load_config({"preset": "injection-forecast", "protocol": "paper"})
    table = simulated_table("injection-forecast")
    train = table.iloc[outer_splits(pd.factorize(table["patient"])[0], config)[0][0][0]]
    fresh = pd.concat([simulated_table("injection-forecast", seed) for seed in range(1, 21)])
    (x, y), (new, truth) = (
        (part[list(OCT270)].to_numpy(), part["injections_12m"].to_numpy()) for part in (train, fresh)
    )
    boosting = NGBRegressor(
        NegativeBinomial,
        Base=DecisionTreeRegressor(min_samples_leaf=4, max_features=0.5),
        learning_rate=0.03,
        minibatch_frac=0.5,
        verbose=False,
        random_state=0,
    )
    plain = {
        "lasso": (make_pipeline(StandardScaler(), Lasso()), {"lasso__alpha": LAMBDAS}),
        "pcr": (
            make_pipeline(StandardScaler(), PCA(), LinearRegression()),
            {"pca__n_components": range(1, MOST_COMPONENTS + 1)},
        ),
        "random_forest": (
            RandomForestRegressor(500, min_samples_split=6, random_state=0),
            {"max_features": TRIED_OF_270},
        ),
        "ngboost": (boosting, {"Base__max_depth": DEPTHS, "n_estimators": ROUNDS}),
    }
    times = []
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name in names:
            model, grid = plain[name]
            # The first fit compiles and imports.
            ours = forecaster(name, config, seed=0).fit(x[:20, :5], y[:20])
            theirs = GridSearchCV(
                model, grid, cv=patient_folds(np.arange(len(y)), 10, seed=0), scoring="neg_mean_absolute_error"
            )
            times.append([seconds(lambda each=each: each.fit(x, y)) for each in (ours, theirs)])
            errors = [np.abs(each.predict(new) - truth).mean() for each in (ours, theirs)]
            print(
                f"{name}: {times[-1][0]:.2f} s against {times[-1][1]:.1f} s, ratio {times[-1][1] / times[-1][0]:.0f}; "
                f"MAE on {len(truth)} new simulated visits {errors[0]:.3f} against {errors[1]:.3f}"
            )
    ours, theirs = np.sum(times, axis=0)
    print(
        f"Together: ratio {theirs / ours:.0f}; 960 folds take {ours * 960 / 3600:.1f} against {theirs * 960 / 3600:.0f}"
        " CPU hours"
    )


if __name__ == "__main__":
    main({"accuracy": accuracy, "studies": studies, "protocol": protocol, "ngboost": ngboost})
