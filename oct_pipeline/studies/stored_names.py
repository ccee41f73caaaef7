"""The stable names under which a saved study stores its parts, so that the code of those parts is free to move.

skops records each object's module and class. Saving replaces those of our classes with a stable name, and loading
puts back wherever the class lives today. To move or rename a class, change its path here and keep its name. When a
class gains an attribute, give it a class-level default or a `__setstate__`, since older files lack the attribute.
"""

import io
import json
import zipfile
from collections.abc import Mapping

_PACKAGE = "oct_pipeline.studies"
CLASS_PATHS = {
    "adaboost": "classify.custom_learners.AdaBoost",
    "bagging": "classify.custom_learners.Bagged",
    "calibration": "classify.calibration.Calibration",
    "classifier": "classify.classifier.Classifier",
    "fitted_trajectory": "trajectory.fitted_trajectory.FittedTrajectory",
    "forest_classifier": "classify.custom_learners.ForestClassifier",
    "forest_forecaster": "forecast.forecasters.ForestForecaster",
    "forest_imputer": "classify.forest_imputer.ForestImputer",
    "lasso_forecaster": "forecast.forecasters.LassoForecaster",
    "multivariate_normal": "trajectory.imputation.Normal",
    "negative_binomial": "forecast.distributions.NegativeBinomial",
    "ngboost_forecaster": "forecast.ngboost_forecaster.NGBoostForecaster",
    "pcr_forecaster": "forecast.forecasters.PCRForecaster",
    "preparation": "classify.classifier.Preparation",
    "standardizer": "estimators.standardizer.Standardizer",
    "tabpfn": "classify.custom_learners.TabPFN",
    "tilted_counts": "forecast.distributions.Tilted",
    "trees": "estimators.trees.Trees",
}
"""Each stable name, and where its class now is in `oct_pipeline.studies`. The names are part of the stored format."""

# Format 1 stored the paths that these classes had in release 0.3.0.
_FORMAT_1_NAMES = {
    "classify.calibration.Calibration": "calibration",
    "classify.classifier.Classifier": "classifier",
    "classify.classifier.Preparation": "preparation",
    "classify.estimators.AdaBoost": "adaboost",
    "classify.estimators.Bagged": "bagging",
    "classify.estimators.ForestClassifier": "forest_classifier",
    "classify.estimators.TabPFN": "tabpfn",
    "classify.imputing.ForestImputer": "forest_imputer",
    "forecast.boosting.NGBoostForecaster": "ngboost_forecaster",
    "forecast.counts.NegativeBinomial": "negative_binomial",
    "forecast.counts.Tilted": "tilted_counts",
    "forecast.models.ForestForecaster": "forest_forecaster",
    "forecast.models.LassoForecaster": "lasso_forecaster",
    "forecast.models.PCRForecaster": "pcr_forecaster",
    "scaling.Standardizer": "standardizer",
    "trajectory.imputation.Normal": "multivariate_normal",
    "trajectory.outlook.Outlook": "fitted_trajectory",
    "trees.Trees": "trees",
}
# Written where skops expects a module. No such module exists.
_STABLE_PREFIX = "oct-pipeline"
_SCHEMA_FILE = "schema.json"


def own_types() -> list[str]:
    """The full paths of our classes that a saved study may hold."""
    return [f"{_PACKAGE}.{path}" for path in CLASS_PATHS.values()]


def with_stable_names(archive: bytes) -> bytes:
    """A skops archive with our classes under their stable names."""
    new_names = {f"{_PACKAGE}.{path}": f"{_STABLE_PREFIX}.{name}" for name, path in CLASS_PATHS.items()}
    return _renamed(archive, new_names, compression=zipfile.ZIP_DEFLATED)


def with_class_paths(archive: bytes) -> bytes:
    """A saved archive of any format with our classes under their present paths, ready for skops to load."""
    stored = {f"{_STABLE_PREFIX}.{name}": name for name in CLASS_PATHS}
    stored |= {f"{_PACKAGE}.{path}": name for path, name in _FORMAT_1_NAMES.items()}
    new_names = {old: f"{_PACKAGE}.{CLASS_PATHS[name]}" for old, name in stored.items()}
    return _renamed(archive, new_names, compression=zipfile.ZIP_STORED)


def _renamed(archive: bytes, new_names: Mapping[str, str], *, compression: int) -> bytes:
    def rename(node: dict) -> dict:
        if new_name := new_names.get(f"{node.get('__module__')}.{node.get('__class__')}"):
            node["__module__"], node["__class__"] = new_name.rsplit(".", 1)
        return node

    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(result, "w", compression) as target:
        for name in source.namelist():
            content = source.read(name)
            if name == _SCHEMA_FILE:
                content = json.dumps(json.loads(content, object_hook=rename)).encode()
            target.writestr(name, content, compresslevel=1)
    return result.getvalue()
