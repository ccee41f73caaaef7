"""What `predict` gives for a classification study."""

import numpy as np
import pandas as pd

from oct_pipeline.clinic_words import predictor_words
from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Section
from oct_pipeline.studies.classify.classifier import Classifier
from oct_pipeline.studies.classify.targets import cut_meanings
from oct_pipeline.studies.config import ClassifyConfig, StudyConfig
from oct_pipeline.studies.data.encoding import owners
from oct_pipeline.studies.saved import SavedStudy


def class_words(classes: list[str], config: StudyConfig) -> list[str]:
    """What each of a model's classes means, as in "Axial length 26 or more"."""
    assert isinstance(config, ClassifyConfig)
    target = predictor_words(config.target)
    if config.improved:
        return ["acuity not improved", "acuity improved"]
    if config.cuts:
        return [f"{target} {meaning}" for meaning in cut_meanings(cuts_of(classes, config))]
    return [f"{target} = {name}" for name in classes]


def cuts_of(classes: list[str], config: ClassifyConfig) -> tuple[float, ...]:
    """The cuts that made these classes. In format 1, the study of `other_cuts` was saved with the main one's config."""
    return config.cuts if len(classes) == len(config.cuts) + 1 else config.other_cuts


def prepare(table: ClinicTable, saved: SavedStudy) -> ClinicTable:
    return table


def predict(model: Classifier, x: np.ndarray, table: ClinicTable, saved: SavedStudy, *, explain: bool) -> pd.DataFrame:
    z = model.preparation.transform(x)
    found = pd.DataFrame(model.proba_of_scaled(z), columns=[f"probability_{name}" for name in model.classes])
    found["predicted"] = np.array(model.classes, object)[model.calls_of_scaled(z)]
    if not explain:
        return found
    shares = pd.DataFrame(_explained(model, x)[1], columns=[f"shap_{predictor.name}" for predictor in saved.predictors])
    return pd.concat([found, shares], axis=1)


def draw(
    model: Classifier, x: np.ndarray, table: ClinicTable, saved: SavedStudy, *, rows: np.ndarray, captions: list[str]
) -> Section:
    owner = owners(saved.predictors)
    meanings = class_words(model.classes, saved.config)
    pictures = []
    for values, label, shares, probabilities, caption in zip(
        x[rows], *_explained(model, x[rows]), model.predict_proba(x[rows]), captions, strict=True
    ):
        names = [
            f"{predictor_words(predictor.name)} = {predictor.describe(values[owner == place])}"
            for place, predictor in enumerate(saved.predictors)
        ]
        with charts.drawing(caption, size=(7, 1 + charts.row_height(names) * min(len(names), 8))) as plot:
            charts.contributions(plot.axes[0], shares, names, "share in the log odds")
            plot.axes[0].set_title(f"probability of {charts.short(meanings[label], 60)}: {probabilities[label]:.2f}")
        pictures.append(plot.picture)
    return Section("Explanations", pictures)


def _explained(model: Classifier, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the positive class or, among more than two, the predicted one; and the shares in its log odds."""
    labels = np.ones(len(x), int) if len(model.classes) == 2 else model.predict(x)
    return labels, model.shap_values(x)[np.arange(len(x)), :, labels]
