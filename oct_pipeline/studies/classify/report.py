"""The words and figures of a classification study's report."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from oct_pipeline.clinic_words import model_words, predictor_words
from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Item, Picture, Section, Table, with_intervals
from oct_pipeline.studies.characteristics import characteristics_table
from oct_pipeline.studies.classify.metrics import CALL_METRICS, net_benefit
from oct_pipeline.studies.classify.prediction import class_words
from oct_pipeline.studies.classify.scoring import verdict
from oct_pipeline.studies.classify.targets import Classes
from oct_pipeline.studies.config import ClassifyConfig
from oct_pipeline.studies.findings import BASELINE, SELECTED, Scorecard
from oct_pipeline.studies.saved import SavedStudy

Tables = Mapping[str, pd.DataFrame]
_SCORE_WORDS = {"auc": "AUC", "f1": "F1 score"}
_MOST_SEARCHES_LISTED = 20


def summary(metrics: pd.DataFrame, classes: Classes, config: ClassifyConfig, winner: str) -> str:
    chosen = metrics.iloc[0]
    sentences = [verdict(chosen, "On patients that it had not seen")]
    if "test_auc" in chosen:
        sentences.append(verdict(chosen, "On the test set", "test_"))
    counts = zip(classes.meanings, np.bincount(classes.codes), strict=True)
    listed = ", ".join(f"{meaning} ({count} rows)" for meaning, count in counts)
    sentences.append(f"The classes of {predictor_words(config.target)} are {listed}.")
    sentences.append(f"The saved model is {model_words(winner)}.")
    return " ".join(sentences)


def performance(
    tables: Tables, classes: Classes, config: ClassifyConfig, winner: str, fold_winners: Sequence[str]
) -> list[Section]:
    metrics = tables["metrics.csv"]
    meanings = class_words(classes.names, config)
    caption = "Out of fold, with 95 % intervals by patient."
    if SELECTED in set(metrics["model"]):
        wins = ", ".join(f"{model_words(name)} {count}" for name, count in Counter(fold_winners).most_common())
        caption += (
            " Quote the first row: it includes the choice of a model, made in each fold from the training rows alone"
            f" ({wins}). On all training rows that choice fell on {model_words(winner)}, which is saved. The best of"
            " the other rows would be flattered by being picked."
        )
    items: list[Item] = [*_metric_tables(metrics.assign(chosen=metrics["model"] == winner), meanings, caption)]
    spread = metrics[["model"]].copy()
    for name in ("auc", *CALL_METRICS):
        pairs = metrics[[f"{name}_fold_mean", f"{name}_fold_sd"]].to_numpy()
        spread[name] = [f"{mean:.3f} ± {sd:.3f}".replace("nan ± nan", "–") for mean, sd in pairs]
    items.append(Table(spread, f"Mean and standard deviation over the {len(fold_winners)} folds."))
    items.append(_curves(tables["predictions.csv"], list(metrics["model"]), classes.names, meanings, "Out of fold"))
    title = "Test set" if "test_auc" in metrics else "People's calls"
    return [Section("Performance", items), Section(title, _test_set(tables, meanings))]


def score_sections(scorecard: Scorecard, saved: SavedStudy) -> list[Section]:
    classes = saved.models[scorecard.metrics["model"][0]].classes
    meanings = class_words(classes, saved.config)
    names = {SELECTED: "Saved model"}
    metrics, predictions = (table.replace({"model": names}) for table in (scorecard.metrics, scorecard.predictions))
    items: list[Item] = [*_metric_tables(metrics, meanings, "With 95 % intervals by patient.")]
    if predictions["observed"].nunique() > 1:
        items.append(_curves(predictions, list(metrics["model"]), classes, meanings, "On these rows"))
    return [Section("Performance", items)]


def _metric_tables(metrics: pd.DataFrame, meanings: list[str], caption: str) -> list[Table]:
    shown = with_intervals(metrics)
    calibration = (
        f" Calibration is of the probability of {meanings[-1]}: the intercept is what its log odds lack, ideally 0,"
        " and the slope is ideally 1, and less if the probabilities are too extreme."
    )
    if len(meanings) == 2:
        calls = f"The calls at the tuned threshold. The positive class is {meanings[1]}."
    else:
        calls = "The calls, each class against the rest, weighted by class size. The AUC is the mean over the classes."
    ranking = shown.filter(["model", "chosen", "auc", "calibration_intercept", "calibration_slope", "brier"])
    tables = [
        Table(ranking, caption + calibration),
        Table(shown[["model", "recall", "specificity", "ppv", "npv", "accuracy", "f1", "g_mean"]], calls),
    ]
    if len(meanings) > 2:
        tables.append(Table(shown.filter(regex="^(model$|macro_|weighted_auc)"), "The other averages."))
    return tables


def _test_set(tables: Tables, meanings: list[str]) -> list[Item]:
    items: list[Item] = []
    if "test_predictions.csv" in tables:
        tested = (
            tables["metrics.csv"]
            .filter(regex="^(model$|test_)")
            .rename(columns=lambda name: name.removeprefix("test_"))
        )
        rows = tables["test_predictions.csv"]["line"].nunique()
        caption = f"{rows} rows that played no part in any choice. The first row is the saved model: quote that one."
        items += _metric_tables(tested.replace({"model": {SELECTED: "Saved model"}}), meanings, caption)
    if "repeats.csv" in tables:
        repeats = tables["repeats.csv"].set_index("split")[["auc", *CALL_METRICS, "setting"]]
        overall = repeats.drop(columns="setting").agg(["mean", "std"]).rename({"std": "deviation"})
        caption = "The winning learner, tuned, selected and thresholded again on each of several random splits."
        items.append(Table(pd.concat([repeats, overall]).reset_index(names="split"), caption))
    if "human.csv" in tables:
        caption = (
            "Against people's calls. The difference has a 95 % interval from resampling patients. The plain p is the"
            " test of two proportions; it and McNemar's take rows as independent."
        )
        items.append(Table(with_intervals(tables["human.csv"].rename(columns={"column": "calls of"})), caption))
    return items


def development(tables: Tables, config: ClassifyConfig, too_often_missing: list[str]) -> Section:
    items: list[Item] = ["These steps made the saved model. Their scores guided its choices, so they flatter it."]
    if too_often_missing:
        listed = "; ".join(map(predictor_words, too_often_missing))
        items.append(f"Dropped for being missing in over {config.max_missing:.0%} of the training rows: {listed}.")
    if "screening.csv" in tables:
        items.append(
            Table(
                tables["screening.csv"],
                "The screen: p over 0.05, no entry into the lasso, or a variance inflation over 10.",
            )
        )
    search = tables["search.csv"]
    if len(search) > _MOST_SEARCHES_LISTED:
        grid = search.pivot_table(config.score, ["model", "search"], "oversampling", "max", sort=False).reset_index()
        items.append(Table(grid, f"The best {_SCORE_WORDS[config.score]} in the inner folds, by oversampling."))
    else:
        items.append(Table(search, "The best of each search in the inner folds."))
    if "forward_selection.csv" in tables:
        steps = tables["forward_selection.csv"]
        best = steps[config.score].idxmax()
        kept = "; ".join(map(predictor_words, ", ".join(steps["added"][: best + 1]).split(", ")))
        with charts.drawing(f"Forward selection kept: {kept}.", size=(5.5, 2.4)) as plot:
            plot.axes[0].plot(steps["size"], steps[config.score], marker=".")
            plot.axes[0].axvline(steps["size"][best], **charts.GUIDE)
            plot.axes[0].set(xlabel="predictors, in order of their SHAP values", ylabel=_SCORE_WORDS[config.score])
        items.append(plot.picture)
    return Section("Development", items)


def characteristics(tables: Tables) -> Section:
    items: list[Item] = [
        characteristics_table(tables[name], f"By {by}")
        for by in ("class", "split")
        if (name := f"characteristics_by_{by}.csv") in tables
    ]
    if "eye_symmetry.csv" in tables:
        caption = "The correlation between a patient's two eyes, with a 95 % interval."
        items.append(Table(with_intervals(tables["eye_symmetry.csv"]), caption))
    return Section("Characteristics", items)


def methods(config: ClassifyConfig, test_rows: int) -> str:
    compared = ", ".join(map(model_words, config.models))
    searches = " and ".join(config.search)
    steps = {
        f"dropped predictors missing in over {config.max_missing:.0%}": config.max_missing < 1,
        f"filled gaps with {'medians' if config.imputer == 'median' else 'chained forests (miceforest)'}": True,
        "screened the predictors by Pearson's r, the lasso and variance inflation": config.screen,
        f"compared {compared} by {_SCORE_WORDS[config.score]} in {config.inner_folds} inner folds": True,
        f"tuned each by {searches} search with a budget of {config.budget} fits": bool(config.search),
        f"tried oversampling ({', '.join(config.oversampling)}) of inner training rows": (
            config.oversampling != ("none",)
        ),
        f"tuned the winner by {' then '.join(config.refine)} search": bool(config.refine),
        "added predictors in order of their SHAP values": config.forward_selection,
        f"calibrated the scores by Platt's method, and set the threshold ({config.threshold})": True,
    }
    text = (
        f"Using training rows alone, the procedure {'; '.join(step for step, done in steps.items() if done)}. It was"
        f" repeated whole in each of {config.folds} stratified folds of patients. The AUC's interval comes from"
        " resampling patients; those of shares and of calibration from variances by patient. The baseline always gives"
        " the classes' shares."
    )
    if test_rows:
        return f"A stratified {config.test_share:.0%} of the patients ({test_rows} rows) were the test set. {text}"
    return text


def departures(config: ClassifyConfig) -> list[str]:
    """From the paper behind the config's preset."""
    searched = bool(config.search or config.refine)
    by_preset = {
        "pterygium-bcva": {
            "the AUC comes from scores rather than hard calls, and the probabilities are calibrated.": True,
            "settings, ensembles and the threshold are chosen in inner folds of the training rows.": True,
            "under separation, the logistic coefficients are Firth's.": "logistic" in config.models,
        },
        "myopia-cataract": {
            "a patient's two eyes never lie on both sides of a split.": True,
            "the cross-validated AUC includes the choice of model, settings, predictors and threshold.": True,
            f"those choices use {config.inner_folds} inner folds rather than 10.": config.inner_folds != 10,
            "forward selection skips sizes: after the first few, it steps by about a third.": config.forward_selection,
            "gaps get the forests' mean, from one imputation in each outer fold.": config.imputer == "miceforest",
            "TabPFN is not among the models.": "tabpfn" not in config.models,
            "the candidate predictors and the searches' ranges are our choice, and the default budget is small.": True,
            "the probabilities are calibrated.": True,
        },
        "axial-length": {
            "a patient's two eyes never lie on both sides of a split.": True,
            "the model is chosen by cross-validation, not by its test score, and the test set is opened once.": True,
            "the searches' ranges are our choice, and the default budget is small.": searched,
            "the probabilities are calibrated, and the threshold is tuned on training rows.": True,
            "the symmetry of the eyes is one correlation for each predictor, with each pair entered both ways.": True,
            "the model is not compared with people, since no column of their calls is named.": not config.human,
            "tests against people are two-sided, and those of F1 and the AUC resample patients.": bool(config.human),
        },
    }
    return [text for text, holds in by_preset.get(config.preset or "", {}).items() if holds]


def _curves(
    predictions: pd.DataFrame, models: list[str], classes: list[str], meanings: list[str], setting: str
) -> Picture:
    """Of the first model; with two classes, the ROC curves of the others too."""
    by_model = dict(list(predictions.groupby("model")))
    chosen = by_model[models[0]]
    binary = len(classes) == 2
    thresholds = np.linspace(0.01, 0.9, 90)
    caption = f"{setting}: ROC curves; calibration in tenths or fifths, with 95 % intervals; and the decision curve."
    with charts.drawing(caption, 3, size=(3.6, 3.4)) as plot:
        roc, calibration, decision = plot.axes
        prevalences = []
        for name, meaning in list(zip(classes, meanings, strict=True))[1 if binary else 0 :]:
            truth = (chosen["observed"] == name).to_numpy()
            if not truth.any():
                continue
            probability = chosen[f"probability_{name}"].to_numpy()
            label = charts.short(model_words(models[0]) if binary else meaning)
            roc.plot(*roc_curve(truth, probability)[:2], label=label, linewidth=2, zorder=3)
            charts.calibration(calibration, probability, truth, chosen["patient"].to_numpy())
            (line,) = decision.plot(thresholds, net_benefit(truth, probability, thresholds), label=label)
            everyone = net_benefit(truth, np.ones(len(truth)), thresholds)
            decision.plot(thresholds, everyone, ":", color=line.get_color(), label="act on all" if binary else None)
            prevalences.append(truth.mean())
        for name in [name for name in models[1:] if binary and name != BASELINE]:
            other = by_model[name]
            curve = roc_curve(other["observed"] == classes[1], other[f"probability_{classes[1]}"])
            roc.plot(*curve[:2], label=model_words(name), linewidth=0.8)
        for axes in (roc, calibration):
            axes.plot([0, 1], [0, 1], **charts.GUIDE)
        decision.axhline(0, **charts.GUIDE)
        roc.set(xlabel="1 − specificity", ylabel="sensitivity")
        calibration.set(xlabel="predicted probability", ylabel="observed share", ylim=(-0.03, 1.03))
        decision.set(xlabel="threshold probability", ylabel="net benefit", ylim=(-0.05, 0.05 + max(prevalences)))
        roc.legend(loc="lower right", fontsize=7)
        decision.legend(fontsize=7)
    return plot.picture
