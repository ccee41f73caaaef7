"""The words and figures of a classification study's report."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from oct_pipeline.reports import charts
from oct_pipeline.reports.study_page import Item, Picture, Section, Table, with_intervals
from oct_pipeline.studies.classify.cross_validation import BASELINE, gathered
from oct_pipeline.studies.classify.metrics import CALL_METRICS, net_benefit
from oct_pipeline.studies.classify.targets import Classes
from oct_pipeline.studies.config import ClassifyConfig
from oct_pipeline.studies.work import Arrays

Tables = Mapping[str, pd.DataFrame]
_SHOWN = ["auc", "auc_low", "auc_high", *CALL_METRICS, "brier"]


def summary(metrics: pd.DataFrame, classes: Classes, config: ClassifyConfig) -> str:
    best = metrics.iloc[0]
    counts = zip(classes.meanings, np.bincount(classes.codes), strict=True)
    test = f" On the test set it is {best['test_auc']:.3f}." if "test_auc" in best else ""
    return (
        f"The classes of {config.target} are {', '.join(f'{meaning} ({count} rows)' for meaning, count in counts)}. "
        f"Out of fold, the AUC is {best['auc']:.3f} (95 % interval {best['auc_low']:.3f} to {best['auc_high']:.3f}), "
        f"where chance is 0.5.{test} The saved model is {best['setting'] or best['model']}."
    )


def performance(
    tables: Tables, classes: Classes, config: ClassifyConfig, folds: Sequence[Arrays], final: Arrays
) -> list[Section]:
    metrics = tables["metrics.csv"].set_index("model")
    averaging = (
        f'The positive class is "{classes.meanings[1]}".'
        if len(classes.names) == 2
        else "The AUC is the macro average; the others are weighted by class size."
    )
    wins = ", ".join(f"{name} {count}" for name, count in Counter(str(fold["winner"]) for fold in folds).most_common())
    choice = f" The row 'selected' is the whole procedure, which chose anew in each fold ({wins})." * (len(metrics) > 2)
    spread = {
        name: [
            f"{mean:.3f} ± {sd:.3f}".replace("nan ± nan", "–")
            for mean, sd in metrics[[f"{name}_fold_mean", f"{name}_fold_sd"]].to_numpy()
        ]
        for name in ("auc", *CALL_METRICS)
    }
    items: list[Item] = [
        Table(with_intervals(metrics[_SHOWN].reset_index()), f"Out of fold. {averaging}{choice}"),
        Table(
            pd.DataFrame({"model": metrics.index} | spread), f"Mean and standard deviation over the {len(folds)} folds."
        ),
    ]
    if len(classes.names) > 2:
        items.append(
            Table(metrics.filter(regex="^(macro_|weighted_auc)").reset_index(), "The other averages, out of fold.")
        )
    items.append(_curves(folds, classes, list(metrics.index)))
    sections = [Section("Performance", items)]
    tested: list[Item] = []
    if "test_auc" in metrics:
        shown = metrics[[f"test_{name}" for name in _SHOWN]].set_axis(_SHOWN, axis=1).reset_index()
        caption = f"{len(final['rows'])} rows that played no part in any choice. Quote the first row, not the best one."
        tested.append(Table(with_intervals(shown), caption))
    if "repeats.csv" in tables:
        repeats = tables["repeats.csv"].set_index("split")[["auc", *CALL_METRICS, "setting"]]
        repeats = pd.concat([repeats, repeats.drop(columns="setting").agg(["mean", "std"])]).reset_index(names="split")
        caption = "The winning learner, tuned, selected and thresholded again on each of several random splits."
        tested.append(Table(repeats, caption))
    if "human.csv" in tables:
        tested.append(Table(tables["human.csv"], "Against people's calls: p is the test of two proportions."))
    return [*sections, Section("Test set" if "test_auc" in metrics else "People's calls", tested)]


def development(tables: Tables, config: ClassifyConfig, gappy: list[str]) -> Section:
    items: list[Item] = ["These steps made the saved model. Their scores guided its choices, so they flatter it."]
    if gappy:
        items.append(
            f"Dropped for being missing in over {config.max_missing:.0%} of the training rows: {', '.join(gappy)}."
        )
    if "screening.csv" in tables:
        items.append(
            Table(tables["screening.csv"], "The screen: p over 0.05, no entry into the lasso, or a VIF over 10.")
        )
    search = tables["search.csv"]
    if len(search) > 20:
        grid = search.pivot_table(config.score, ["model", "search"], "oversampling", "max", sort=False).reset_index()
        items.append(Table(grid, f"The best {config.score.upper()} in the inner folds, by oversampling."))
    else:
        items.append(Table(search, "The best of each search in the inner folds."))
    if "forward_selection.csv" in tables:
        steps = tables["forward_selection.csv"]
        best = steps[config.score].idxmax()
        with charts.drawing(
            f"Forward selection kept {', '.join(steps['added'][: best + 1])}.", size=(5.5, 2.4)
        ) as plot:
            plot.axes[0].plot(steps["size"], steps[config.score], marker=".")
            plot.axes[0].axvline(steps["size"][best], **charts.GUIDE)
            plot.axes[0].set(xlabel="predictors, in order of their SHAP values", ylabel=config.score.upper())
        items.append(plot.picture)
    return Section("Development", items)


def characteristics(tables: Tables) -> Section:
    caption = "By {}: mean ± SD, or count and share. The tests treat rows as independent, as the papers do."
    found = [(by, tables.get(f"characteristics_by_{by}.csv")) for by in ("class", "split")]
    return Section("Characteristics", [Table(table, caption.format(by)) for by, table in found if table is not None])


def methods(config: ClassifyConfig, classes: Classes, tested: int) -> str:
    steps = {
        f"dropped predictors missing in over {config.max_missing:.0%}": config.max_missing < 1,
        f"filled gaps with {'medians' if config.imputer == 'median' else 'chained forests (miceforest)'}": True,
        "screened the predictors by Pearson's r, the lasso and variance inflation": config.screen,
        f"compared {', '.join(config.models)} by {config.score.upper()} in {config.inner_folds} inner folds": True,
        f"tuned each by {' and '.join(config.search)} search with a budget of {config.budget} fits": bool(
            config.search
        ),
        f"tried oversampling ({', '.join(config.oversampling)}) of inner training rows": (
            config.oversampling != ("none",)
        ),
        f"tuned the winner by {' then '.join(config.refine)} search": bool(config.refine),
        "added predictors in order of their SHAP values": config.forward_selection,
        f"calibrated the scores by Platt's method, and set the threshold ({config.threshold})": True,
    }
    return bool(
        tested
    ) * f"A stratified {config.test_share:.0%} of the patients ({tested} rows) were set aside as a test set. " + (
        f"Using training rows alone, the procedure {'; '.join(step for step, done in steps.items() if done)}. It was"
        f" repeated whole in each of {config.folds} stratified folds of patients, and the intervals come from"
        " resampling patients. The baseline always gives the classes' shares."
    )


def departures(config: ClassifyConfig) -> list[str]:
    found = {
        "a patient's eyes never straddle a split, and every choice is made inside the training rows.": True,
        "the AUC comes from scores rather than hard calls, and the probabilities are calibrated.": True,
        "the searches' ranges are our choice, and their default budget is small.": bool(config.search or config.refine),
    }
    return [text for text, holds in found.items() if holds]


def _curves(folds: Sequence[Arrays], classes: Classes, models: list[str]) -> Picture:
    y = classes.codes[gathered(folds, "rows")]
    chosen, binary = gathered(folds, f"proba_{models[0]}"), len(classes.names) == 2
    caption = "Out of fold: ROC curves; calibration in tenths or fifths, with 95 % intervals; and the decision curve."
    with charts.drawing(caption, 3, size=(3.6, 3.4)) as plot:
        roc, calibration, decision = plot.axes
        for label in range(binary, len(classes.names)):
            truth, probability, name = y == label, chosen[:, label], models[0] if binary else classes.meanings[label]
            roc.plot(*roc_curve(truth, probability)[:2], label=name, linewidth=2, zorder=3)
            bins = pd.qcut(pd.Series(probability).rank(method="first"), 10 if len(y) >= 300 else 5, labels=False)
            parts = pd.DataFrame({"predicted": probability, "observed": truth}).groupby(bins)
            mean, count = parts.mean(), parts.size()
            shrunk = (mean["observed"] * count + 2) / (count + 4)
            calibration.errorbar(
                mean["predicted"], mean["observed"], 1.96 * np.sqrt(shrunk * (1 - shrunk) / (count + 4)), marker="."
            )
            thresholds = np.linspace(0.01, 0.9, 90)
            (line,) = decision.plot(thresholds, net_benefit(truth, probability, thresholds), label=name)
            everyone = net_benefit(truth, np.ones(len(y)), thresholds)
            decision.plot(thresholds, everyone, ":", color=line.get_color(), label="act on all" if binary else None)
        for name in [name for name in models[1:] if binary and name != BASELINE]:
            roc.plot(*roc_curve(y, gathered(folds, f"proba_{name}")[:, 1])[:2], label=name, linewidth=0.8)
        for axes in (roc, calibration):
            axes.plot([0, 1], [0, 1], **charts.GUIDE)
        decision.axhline(0, **charts.GUIDE)
        roc.set(xlabel="1 − specificity", ylabel="recall")
        calibration.set(xlabel="predicted probability", ylabel="observed share", ylim=(-0.03, 1.03))
        decision.set(
            xlabel="threshold probability",
            ylabel="net benefit",
            ylim=(-0.05, 0.05 + np.bincount(y)[binary:].max() / len(y)),
        )
        roc.legend(loc="lower right")
        decision.legend()
    return plot.picture
