"""A study's settings, read from TOML. docs/studies.md and the page of each kind explain the keys."""

import datetime
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from oct_pipeline.bundled import bundled_folder
from oct_pipeline.cohort.acuity import Scale
from oct_pipeline.cohort.conventions import Conventions, missing_by_column
from oct_pipeline.cohort.wide_tables import Wide
from oct_pipeline.errors import InputError
from oct_pipeline.presets import read_settings, validated
from oct_pipeline.tables.dates import DateOrder

Operation = Literal["mean", "sum", "product", "difference", "absolute_difference", "ratio"]
ForecastModel = Literal["lasso", "pcr", "random_forest", "ngboost"]
Learner = Literal[
    "logistic",
    "lasso",
    "elastic_net",
    "naive_bayes",
    "tree",
    "linear_svm",
    "svm",
    "neural_network",
    "random_forest",
    "adaboost",
    "gradient_boosting",
    "lightgbm",
    "xgboost",
    "tabpfn",
]
Ensemble = Literal["average", "vote", "boosted_best", "bagged_best"]
Search = Literal["grid", "random", "tpe", "stepwise"]
Oversampling = Literal["none", "random", "smote", "adasyn"]
ENSEMBLES = ("average", "vote", "boosted_best", "bagged_best")
SIMPLE_LEARNERS = ("tree", "linear_svm", "logistic", "naive_bayes")
_Once = AfterValidator(lambda items: tuple(dict.fromkeys(items)))


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class HeldOut(_Settings):
    """A test set: the rows with one of `values` in `column`, or the patients who were first seen last."""

    column: str
    values: tuple[str | int, ...] = ()
    since: int | float | datetime.date | None = None
    latest: float | None = Field(None, gt=0, le=0.5)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if [bool(self.values), self.since is not None, self.latest is not None].count(True) != 1:
            raise ValueError("give one of values, since and latest")
        return self

    @property
    def words(self) -> str:
        if self.values:
            return f"the rows whose {self.column} is {' or '.join(map(str, self.values))}"
        if self.latest:
            return f"the {self.latest:.0%} of patients with the latest first {self.column}"
        return f"the patients whose first {self.column} is {self.since} or later"


class StudyConfig(_Settings):
    kind: str
    target: str
    patient: str
    predictors: tuple[str, ...] = Field(min_length=1)
    eye: str | None = None
    preset: str | None = None
    title: str | None = None
    exclude: tuple[str, ...] = ()
    columns: dict[str, str] = {}
    derived: dict[str, dict[Operation, tuple[str, ...]]] = {}
    categorical: tuple[str, ...] = ()
    acuity: dict[str, Scale] = {}
    units: dict[str, str] = {}
    recode: dict[str, dict[str, str | int | float]] = {}
    wide: tuple[Wide, ...] = ()
    missing_values: tuple[str | int | float, ...] | dict[str, tuple[str | int | float, ...]] = ()
    date_order: DateOrder | None = None
    right_eye: str | int | None = None
    decimal: Literal[".", ","] | None = None
    allow_mixed_features: bool = False
    allow_near_copies: tuple[str, ...] = ()
    test: HeldOut | None = None
    folds: int = Field(5, ge=2, le=100)
    seed: int = Field(0, ge=0, lt=2**31)

    @model_validator(mode="after")
    def _one_operation_each(self) -> Self:
        for name, recipe in self.derived.items():
            sizes = [len(inputs) for inputs in recipe.values()]
            if len(sizes) != 1 or sizes[0] < 2 or (sizes[0] > 2 and not recipe.keys() <= {"mean", "sum", "product"}):
                raise ValueError(f'derived {name} must be one operation on its columns, as in {{ratio = ["a", "b"]}}')
        return self

    @property
    def conventions(self) -> Conventions:
        right_eye = None if self.right_eye is None else str(self.right_eye)
        missing = missing_by_column(self.missing_values)
        recode = {name: {old: str(new) for old, new in words.items()} for name, words in self.recode.items()}
        return Conventions(self.date_order, self.decimal, missing, self.units | self.acuity, right_eye, recode, "study")


class ForecastConfig(StudyConfig):
    models: Annotated[tuple[ForecastModel, ...], _Once] = Field(
        ("lasso", "pcr", "random_forest", "ngboost"), min_length=1
    )
    protocol: Literal["grouped", "paper"] = "grouped"
    repeats: int | None = Field(None, ge=1, le=100)
    inner_folds: int | None = Field(None, ge=2, le=20)
    distribution: Literal["auto", "negative_binomial", "tilted"] | None = None
    low: int = Field(4, ge=0)
    high: int = Field(10, ge=1)


class TrajectoryConfig(StudyConfig):
    time: str
    always: tuple[str, ...] = ()
    criterion: Literal["aic", "bic"] = "aic"
    rule: Literal["any", "half", "all"] = "half"
    imputations: int = Field(5, ge=2, le=100)
    impute_by_patient: bool = True
    bounds: dict[str, tuple[float, float]] = {}
    by_eye: str | None = None
    visit_times: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _ordered_bounds(self) -> Self:
        if wrong := [name for name, (low, high) in self.bounds.items() if low >= high]:
            raise ValueError(f"the bounds of {wrong[0]} must be its lowest and then its highest value")
        return self


class Improvement(_Settings):
    """Acuity in two columns, or in one column at the first and last visit of each eye."""

    before: str
    after: str
    visit: str | None = None
    eye: str | None = None
    letters: float = Field(0, ge=0)


class ClassifyConfig(StudyConfig):
    models: Annotated[tuple[Learner | Ensemble, ...], _Once] = Field(
        ("logistic", "lasso", "random_forest", "lightgbm", "average"), min_length=1
    )
    cuts: tuple[float, ...] = ()
    other_cuts: tuple[float, ...] = ()
    improved: Improvement | None = None
    positive: str | int | bool | None = None
    test_share: float = Field(0, ge=0, le=0.5)
    repeats: int = Field(1, ge=1, le=100)
    inner_folds: int = Field(5, ge=2, le=20)
    max_missing: float = Field(1, ge=0, le=1)
    imputer: Literal["median", "miceforest"] = "median"
    screen: bool = False
    oversampling: Annotated[tuple[Oversampling, ...], _Once] = Field(("none",), min_length=1)
    search: Annotated[tuple[Search, ...], _Once] = ("grid",)
    refine: Annotated[tuple[Search, ...], _Once] = ()
    budget: int = Field(4, ge=1, le=100_000)
    score: Literal["auc", "f1"] = "auc"
    forward_selection: bool = False
    threshold: Literal["youden", "f1"] | Annotated[float, Field(gt=0, lt=1)] = "youden"
    human: tuple[str, ...] = ()
    other_human: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        learners = set(self.models) - set(ENSEMBLES)
        if not learners - {"tabpfn"} and learners != set(self.models):
            raise ValueError("models must name the learners that an ensemble is made of")
        if {"boosted_best", "bagged_best"} & set(self.models) and not learners & set(SIMPLE_LEARNERS):
            raise ValueError(f"boosted_best and bagged_best need one of {', '.join(SIMPLE_LEARNERS)} among the models")
        if self.other_cuts and not self.cuts:
            raise ValueError("other_cuts need cuts")
        if self.other_human and not self.other_cuts:
            raise ValueError("other_human are people's calls of the classes of other_cuts, so they need other_cuts")
        if any(list(cuts) != sorted(set(cuts)) for cuts in (self.cuts, self.other_cuts)):
            raise ValueError("cuts must rise")
        if self.improved and self.cuts:
            raise ValueError("improved and cuts are two ways to make the classes; give one")
        if self.test and self.test_share:
            raise ValueError("test and test_share are two ways to make a test set; give one")
        if self.repeats > 1 and not self.test_share:
            raise ValueError("repeats are repeated splits, so they need a test_share")
        return self


KINDS: dict[str, type[StudyConfig]] = {
    "forecast": ForecastConfig,
    "trajectory": TrajectoryConfig,
    "classify": ClassifyConfig,
}


def load_config(config: str | Path | Mapping[str, Any]) -> StudyConfig:
    """Settings from a preset's name, a TOML file or a mapping. The key `preset` names the one to start from."""
    presets = bundled_folder("configs") / "studies"
    settings = dict(config) if isinstance(config, Mapping) else read_settings(config, presets=presets)
    source = "the config" if isinstance(config, Mapping) else config
    if "preset" in settings:
        preset = read_settings(str(settings["preset"]), presets=presets)
        if "test" in settings and preset.pop("test_share", None):
            # The user's test set takes the place of the preset's random splits.
            preset.pop("repeats", None)
        settings = preset | settings
    elif isinstance(config, str) and config in {path.stem for path in presets.glob("*.toml")}:
        settings["preset"] = config
    kind = settings["kind"] = str(settings.get("kind")).strip().lower()
    if kind not in KINDS:
        raise InputError(f"{source}: kind must be one of {', '.join(KINDS)}")
    return validated(KINDS[kind], settings, source=source)
