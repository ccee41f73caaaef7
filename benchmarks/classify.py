"""The classification study: python benchmarks/classify.py [accuracy] [search] [presets]

`accuracy` sets the default study's saved model against a regularised logistic regression on NHANES. `search` times our
search against GridSearchCV with the same candidates and folds, on one core. `presets` times the command.
"""

import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import Pipeline
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits
from timing import command, main, seconds, tables

from oct_pipeline import TunedClassifier, simulated_table
from oct_pipeline.studies.classify.custom_learners import AdaBoost, ForestClassifier
from oct_pipeline.studies.classify.learners import LEARNERS
from oct_pipeline.studies.classify.tuning import grid
from oct_pipeline.studies.data.folds import patient_folds

EXAMPLES = Path(__file__).parent.parent / "configs/examples"
NHANES = "nhanes_cataract/eyes_age50plus.csv"
STAND_INS = {
    "pterygium-bcva": ("olives-improvement", "olives/visits.csv"),
    "axial-length": ("orinda-axial-length", "orinda_myopia/myopia.csv"),
    "myopia-cataract": ("nhanes-cataract", NHANES),
}


def accuracy(scratch: Path) -> None:
    table = pd.read_csv(tables() / NHANES).drop(columns=["sphere", "cylinder", "cycle"])
    table.to_csv(scratch / "t.csv", index=False)
    (scratch / "c.toml").write_text('kind="classify"\ntarget="cataract_surgery"\npatient="SEQN"\npredictors=["*"]')
    print(
        "With only the required keys:"
        f" {command('study', scratch / 'c.toml', '--table', scratch / 't.csv', '--out', scratch / 'out').wall_s:.0f} s"
    )
    y, people = table.pop("cataract_surgery").to_numpy(), table.pop("SEQN").to_numpy()
    x, folds = pd.get_dummies(table, drop_first=True).to_numpy(float), []
    for train, test in patient_folds(people, 4, seed=1):
        ours = TunedClassifier().fit(x[train], y[train], people[train])
        steps = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), LogisticRegression(max_iter=1000))
        inner = patient_folds(people[train], 5, seed=0)
        theirs = GridSearchCV(steps, {"logisticregression__C": [0.003, 0.03, 0.3, 3]}, cv=inner, scoring="roc_auc").fit(
            x[train], y[train]
        )
        folds.append([roc_auc_score(y[test], model.predict_proba(x[test])[:, 1]) for model in (ours, theirs)])
    print("AUC over four folds of people: ours {:.4f}, logistic regression {:.4f}".format(*np.mean(folds, axis=0)))


def search(scratch: Path, budget: int = 4) -> None:
    """The axial-length preset's five learners with SMOTE. Each side's choice is judged on new simulated eyes."""
    table = pd.concat([simulated_table("axial-length", seed) for seed in range(11)])
    y, groups = (table.pop("axial_length_mm") >= 26).to_numpy(int), table.pop("patient").to_numpy()[:355]
    x = pd.get_dummies(table.drop(columns=["eye", "simulated"]), drop_first=True).to_numpy(float)
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    (x, new), (y, truth), times = np.split(x, [355]), np.split(y, [355]), []
    steps = [("fill", SimpleImputer(strategy="median")), ("scale", StandardScaler()), ("smote", SMOTE(random_state=0))]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name in ("neural_network", "svm", "random_forest", "adaboost", "xgboost"):
            learner = LEARNERS[name]
            points = (dict(zip(learner.spans, values, strict=True)) for values in grid(learner, budget))
            models = [
                learner.make(x.shape, 0, **settings) for settings in itertools.chain(*map(learner.variants, points))
            ]
            models = list(map(_from_scikit_learn, models))
            folds = patient_folds(groups, 5, seed=0, classes=y)
            theirs = GridSearchCV(
                Pipeline([*steps, ("model", models[0])]), {"model": models}, cv=folds, scoring="roc_auc"
            )
            ours = TunedClassifier({"models": [name], "oversampling": ["smote"], "budget": budget})
            # The first fit compiles and imports.
            TunedClassifier(ours.settings | {"search": []}).fit(x, y)
            times.append(
                [seconds(lambda ours=ours: ours.fit(x, y, groups)), seconds(lambda theirs=theirs: theirs.fit(x, y))]
            )
            plain = theirs.decision_function(new) if name == "svm" else theirs.predict_proba(new)[:, 1]
            print(
                f"{name}, {len(models)} candidates: {times[-1][0]:.2f} s against {times[-1][1]:.2f} s; AUC "
                f"{roc_auc_score(truth, ours.predict_proba(new)[:, 1]):.3f} against {roc_auc_score(truth, plain):.3f}"
            )
    print(f"All five: ratio {np.divide(*np.sum(times, axis=0)[::-1]):.1f}")


def _from_scikit_learn(model: object) -> object:
    """The plain side uses scikit-learn's own forest and AdaBoost."""
    if isinstance(model, ForestClassifier):
        return RandomForestClassifier(
            **{key: value for key, value in model.get_params().items() if key != "seed"}, random_state=0
        )
    if isinstance(model, AdaBoost):
        stump = DecisionTreeClassifier(max_depth=model.max_depth)
        return AdaBoostClassifier(
            stump, n_estimators=model.n_estimators, learning_rate=model.learning_rate, random_state=0
        )
    return model


def presets(scratch: Path) -> None:
    for preset, (example, table) in STAND_INS.items():
        simulated = command("study", preset, "--out", scratch / preset).wall_s
        real = command(
            "study", EXAMPLES / f"{example}.toml", "--table", tables() / table, "--out", scratch / example
        ).wall_s
        print(f"{preset}: {simulated:.0f} s on its simulated table, {real:.0f} s on {table}")


if __name__ == "__main__":
    main({"accuracy": accuracy, "search": search, "presets": presets})
