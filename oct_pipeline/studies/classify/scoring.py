"""How good a classifier is, whether out of fold, on a test set or on a new table."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from oct_pipeline.errors import InputError
from oct_pipeline.studies import verdict as words
from oct_pipeline.studies.classify import metrics as measures
from oct_pipeline.studies.classify.classifier import Classifier
from oct_pipeline.studies.classify.prediction import class_words, cuts_of
from oct_pipeline.studies.config import ClassifyConfig
from oct_pipeline.studies.data.dataset import Dataset
from oct_pipeline.studies.data.folds import with_interval
from oct_pipeline.studies.findings import BASELINE, Scorecard
from oct_pipeline.studies.saved import SavedStudy
from oct_pipeline.tables.words import ANSWERS


def score(saved: SavedStudy, data: Dataset, *, model: str | None = None) -> Scorecard:
    config = saved.config
    assert isinstance(config, ClassifyConfig)
    name = model or next(iter(saved.models))
    classifier: Classifier = saved.models[name]
    y = _class_codes(data.y, classifier.classes, config)
    z = classifier.preparation.transform(data.x)
    shares = saved.baseline.get("shares") or np.bincount(y, minlength=len(classifier.classes)) / len(y)
    answers = {
        name: (classifier.proba_of_scaled(z), classifier.calls_of_scaled(z)),
        BASELINE: baseline_answers(np.array(shares), len(y)),
    }
    metrics = pd.DataFrame(
        {"model": each, "chosen": each == name}
        | classifier_metrics(y, *answer, data.groups, seed=config.seed, is_baseline=each == BASELINE)
        for each, answer in answers.items()
    )
    predictions = pd.concat(
        [
            data.identity().assign(model=each, **prediction_columns(y, *answer, classifier.classes))
            for each, answer in answers.items()
        ],
        ignore_index=True,
    )
    count, counted = rarest_class(y, data.groups, class_words(classifier.classes, config))
    return Scorecard(
        metrics,
        predictions,
        verdict(metrics.iloc[0], "On these patients"),
        words.too_few_to_validate(count, counted=counted),
    )


def verdict(model: Mapping[str, float], setting: str, prefix: str = "") -> str:
    """From a row of the metrics. `setting` opens the sentence."""
    if np.isnan(model[f"{prefix}auc"]):
        return f"{setting}, the model cannot be compared with the baseline (chance), since all are of one class."
    verb = words.comparison(model[f"{prefix}auc_gain_low"], model[f"{prefix}auc_gain_high"])
    return (
        f"{setting}, the model {verb} the baseline (chance): its area under the ROC curve (AUC) is"
        f" {words.with_interval(model, f'{prefix}auc')} against 0.5."
    )


def rarest_class(y: np.ndarray, patients: np.ndarray, names: list[str]) -> tuple[int, str]:
    """How many patients the rarest class has, and what to call them in a warning."""
    counts = [len(set(patients[y == code])) for code in range(len(names))]
    return min(counts), f"events (patients with {names[int(np.argmin(counts))]})"


def baseline_answers(shares: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities and calls that use no predictor: the classes' shares, and the commonest class."""
    return np.tile(shares, (rows, 1)), np.full(rows, shares.argmax())


def prediction_columns(
    y: np.ndarray, probabilities: np.ndarray, calls: np.ndarray, classes: list[str]
) -> dict[str, np.ndarray]:
    names = np.array(classes, object)
    by_class = {f"probability_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
    return {"observed": names[y], **by_class, "predicted": names[calls]}


def classifier_metrics(
    y: np.ndarray, probabilities: np.ndarray, calls: np.ndarray, patients: np.ndarray, *, seed: int, is_baseline: bool
) -> dict[str, float]:
    """Every metric, and for the main ones a 95 % interval by patient as `<name>_low` and `<name>_high`."""
    classes = probabilities.shape[1]
    found = with_interval("auc", measures.auc_of(y, probabilities, is_baseline=is_baseline), patients, seed=seed)
    found |= {f"auc_gain{end}": np.nan if is_baseline else found[f"auc{end}"] - 0.5 for end in ("", "_low", "_high")}
    found |= measures.call_metrics(y, calls, classes)
    found |= measures.call_intervals(y, calls, classes, patients, seed=seed)
    found |= measures.probability_metrics(y, probabilities)
    return found | measures.calibration_metrics(y == classes - 1, probabilities[:, -1], patients, slope=not is_baseline)


def _class_codes(outcome: np.ndarray, classes: list[str], config: ClassifyConfig) -> np.ndarray:
    """The place among the model's `classes` of each label, or of each measurement if the classes are cut from one."""
    if config.cuts:
        return np.digitize(outcome.astype(float), cuts_of(classes, config))

    def key(label: str) -> object:
        return ANSWERS.get(label.lower(), label.casefold())

    codes = {key(name): code for code, name in enumerate(classes)}
    if unknown := {label for label in outcome if key(label) not in codes}:
        raise InputError(f'{config.target} has "{min(unknown)}", but the model\'s classes are {", ".join(classes)}')
    return np.array([codes[key(label)] for label in outcome])
