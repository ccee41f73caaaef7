"""`model.skops`: a study's fitted models with all that `predict` needs, readable without running pickled code."""

import dataclasses
import importlib
import json
import sys
import zipfile
import zlib
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from oct_pipeline.cohort.acuity import is_named_as_acuity
from oct_pipeline.cohort.description import ColumnDescription
from oct_pipeline.errors import InputError
from oct_pipeline.studies import stored_names
from oct_pipeline.studies.config import KINDS, StudyConfig
from oct_pipeline.studies.data.encoding import Predictor
from oct_pipeline.studies.data.training_range import TrainingRange
from oct_pipeline.studies.data.training_summary import TrainingSummary

MODEL_FILE = "model.skops"
FORMAT_VERSION = 2
_TRUSTED = {
    *stored_names.own_types(),
    "collections.OrderedDict",
    "collections.defaultdict",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "numpy.dtype",
    "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
}


@dataclass(frozen=True, eq=False)
class SavedStudy:
    config: StudyConfig
    predictors: list[Predictor]
    training_range: TrainingRange
    method: dict[str, list[str]]
    """The segmenter and reflectivity setting of the training features, where the table said."""
    simulated: bool
    models: dict[str, Any]
    """By name. `predict` uses the first."""
    baseline: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """What the baseline learnt from the training rows. Format 1 did not store it."""
    columns: list[ColumnDescription] = dataclasses.field(default_factory=list)
    """How each column was read, and so how those of a new table are."""
    training: TrainingSummary | None = None
    """Format 1 did not store it."""


@cache
def _skops() -> Any:
    """skops imports all of scikit-learn, whose torch and Dask adapters would add seconds, so those are held back."""
    adapters = [f"sklearn.externals.array_api_compat.{name}" for name in ("torch", "dask")]
    held = [name for name in adapters if sys.modules.setdefault(name, None) is None]  # type: ignore[arg-type]
    try:
        return importlib.import_module("skops.io")
    finally:
        for name in held:
            sys.modules.pop(name, None)


def dumps(value: Any) -> bytes:
    return _skops().dumps(value, compression=zipfile.ZIP_DEFLATED, compresslevel=1)


def loads(content: bytes) -> Any:
    return _skops().loads(content, trusted=sorted(_TRUSTED))


def packed(model: Any) -> np.ndarray:
    """A fitted model as an array of bytes, which is what a task may return."""
    return np.frombuffer(dumps(model), np.uint8)


def unpacked(content: np.ndarray) -> Any:
    return loads(content.tobytes())


def saved_bytes(saved: SavedStudy) -> bytes:
    about = {
        "format_version": FORMAT_VERSION,
        "version": version("oct-pipeline"),
        "config": saved.config.model_dump(mode="json"),
        "predictors": list(map(dataclasses.asdict, saved.predictors)),
        "familiar": dataclasses.asdict(saved.training_range),
        "method": saved.method,
        "simulated": saved.simulated,
        "baseline": saved.baseline,
        "columns": list(map(dataclasses.asdict, saved.columns)),
        "training": saved.training and dataclasses.asdict(saved.training),
    }
    return stored_names.with_stable_names(_skops().dumps({"about": json.dumps(about), "models": saved.models}))


def load_study(folder: str | Path) -> SavedStudy:
    """A saved study of any format, with its `config`, its `predictors` and its fitted `models` by name.

    Args:
        folder: The folder that `study` wrote, or its `model.skops`.

    Example:
        >>> from oct_pipeline import study
        >>> trained = study({"preset": "pterygium-bcva", "models": ["tree"], "folds": 2}, out="trained", workers=1)
        >>> list(load_study(trained.out).models)
        ['tree']
    """
    path = Path(folder) if Path(folder).is_file() else Path(folder) / MODEL_FILE
    if not path.is_file():
        raise InputError(f"{folder} is not the folder of a finished study: it has no {MODEL_FILE}")
    try:
        content = loads(stored_names.with_class_paths(path.read_bytes()))
        about = json.loads(content["about"])
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError, AttributeError, ImportError) as error:
        raise InputError(f"{path} is damaged, or is not a model of this release: {str(error)[:300]}") from error
    if about["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer oct-pipeline; upgrade to open it")
    return SavedStudy(
        KINDS[about["config"]["kind"]](**about["config"]),
        [Predictor(predictor["name"], predictor["levels"]) for predictor in about["predictors"]],
        TrainingRange(**about["familiar"]),
        about["method"],
        about["simulated"],
        content["models"],
        baseline=about.get("baseline", {}),
        columns=[ColumnDescription(**each) for each in about.get("columns", ())]
        or _format_1_columns(about, content["models"]),
        training=TrainingSummary(**about["training"]) if about.get("training") else None,
    )


def _format_1_columns(about: dict[str, Any], models: dict[str, Any]) -> list[ColumnDescription]:
    """Format 1 knew of each predictor its levels, its range, and any acuity scale that it turned into letters."""
    columns, place = [], 0
    for predictor in about["predictors"]:
        name, levels, scale = predictor["name"], predictor["levels"], predictor.get("scale")
        low, high = about["familiar"]["low"][place], about["familiar"]["high"][place]
        place += len(Predictor(name, levels).columns)
        if levels:
            column = ColumnDescription(name, "category", levels=levels)
        elif scale:
            column = ColumnDescription(name, "acuity", unit="letters", written_in=scale, low=low, high=high)
        else:
            column = ColumnDescription(name, "yes/no" if (low, high) == (0, 1) else "number", low=low, high=high)
        columns.append(
            dataclasses.replace(column, role="predictor", heading=about["config"]["columns"].get(name, name))
        )
    return columns + _format_1_acuity(about["config"], models)


def _format_1_acuity(config: dict[str, Any], models: dict[str, Any]) -> list[ColumnDescription]:
    """A trajectory of an acuity was turned into letters if it had a CF. The size of its predictions shows whether."""
    target, heading = config["target"], config["columns"].get(config["target"], config["target"])
    if config["kind"] != "trajectory" or target in config["acuity"] or not is_named_as_acuity(heading):
        return []
    fitted = next(iter(next(iter(models.values())).values()))
    usual_prediction = fitted.beta[0] + fitted.beta[1:] @ fitted.predictors.centre
    if not 3 < usual_prediction < 110:
        return []
    # Under the scale snellen, each new table's own numbers settle their scale.
    return [ColumnDescription(target, "acuity", "target", heading, unit="letters", written_in="snellen")]
