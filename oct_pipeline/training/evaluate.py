"""`evaluate`: a model against labels, by patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.progress import track

from oct_pipeline.errors import InputError
from oct_pipeline.files import write_csv, write_file
from oct_pipeline.outputs import check_output_folder, claim_output_folder
from oct_pipeline.reports import notebook
from oct_pipeline.reports.model_pages import Overlay, evaluation_page
from oct_pipeline.segmentation.inference import Segmenter
from oct_pipeline.tables.ids import patient_key
from oct_pipeline.tensors import DeviceName
from oct_pipeline.training.datasets import read_dataset
from oct_pipeline.training.labels import LabelledScan, anatomy_of
from oct_pipeline.training.metrics import over_patients, pooled, tallies
from oct_pipeline.training.overlays import overlay
from oct_pipeline.training.paired_models import paired_differences, verdict
from oct_pipeline.training.unseen_patients import unseen_scans

_WORST_DRAWN, _WORST_OF_A_PATIENT = 12, 3
# In ranking the worst B-scans, an A-scan left unmeasured counts as a miss of this size.
_UNMEASURED_UM = 40


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The tables that `evaluate` wrote into `out`, and what a reader of them must know.

    `metrics` has each measure's mean over patients, and `patients` and `scans` have the measures of each; distances
    are in microns. With two models, `differences` has the first less the second, and `verdict` says it in words.

    >>> from oct_pipeline.training.simulated_labels import write_simulated_labels
    >>> evaluation = evaluate(data=write_simulated_labels("one-eye", patients=1), out="one-score", device="cpu")
    >>> evaluation.patients["patient"].unique().tolist()
    ['simulated-0']
    """

    metrics: pd.DataFrame
    patients: pd.DataFrame
    scans: pd.DataFrame
    failures: pd.DataFrame
    notes: tuple[str, ...]
    out: Path
    differences: pd.DataFrame | None = None
    verdict: str = ""

    def _repr_html_(self) -> str:
        words = " ".join([self.verdict, "Mean errors.", *self.notes])
        return notebook.summary(words, self.metrics.query("measure == 'error_um'"))


def evaluate(
    model: str | Path = "compact",
    *,
    data: str | Path,
    out: str | Path,
    against: str | Path | None = None,
    manifest: str | Path | None = None,
    exports: str | Path | None = None,
    all_patients: bool = False,
    device: DeviceName = "auto",
    progress: bool = False,
) -> Evaluation:
    """Measure a segmenter against labels: surfaces and the fovea in microns, layers and lesions by Dice.

    Args:
        model: a shipped model's name, a model file, or the folder that `train` wrote.
        data: labelled B-scans, as for `train`. A results folder needs scans that a reader accepted.
        out: the folder for the tables and the report.
        against: a second model, measured on the same patients and compared with the first.
        manifest: a table that supplies patient ids for exports.
        exports: where the exports of a results folder are, if they have moved.
        all_patients: also score the patients that a model trained on.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        progress: show a progress bar.

    >>> from oct_pipeline.training.simulated_labels import write_simulated_labels
    >>> result = evaluate(data=write_simulated_labels("labelled", patients=2), out="scores", device="cpu")
    >>> bool(result.metrics.set_index(["name", "measure"]).loc[("ilm", "error_um"), "mean"] < 4)
    True
    """
    data, out = Path(data), Path(out)
    models = [model] if against is None else [model, against]
    inputs = [data, manifest, exports, *models]
    check_output_folder(out, "evaluate", inputs=inputs)
    segmenters = _named_segmenters(models, device)
    scans, failures = read_dataset(data, manifest=manifest, exports=exports, reviewed_only=True)
    scans, notes = unseen_scans(scans, models, all_patients=all_patients)
    if nameless := len({scan.volume for scan in scans if not scan.patient}):
        notes.append(f"Scans without a patient id count as a patient each ({nameless}); --manifest supplies ids.")
    anatomy = anatomy_of(scans)
    spellings: dict[str, str] = {}
    patients = [spellings.setdefault(patient_key(scan.patient), scan.patient) or scan.volume for scan in scans]

    table = pd.DataFrame(
        {"patient": patients[index], "image": scans[index].name, "model": name, "index": index, **tally._asdict()}
        for index in track(range(len(scans)), "B-scans", console=Console(stderr=True), disable=not progress)
        for name, segmenter in segmenters.items()
        for tally in tallies(segmenter(scans[index].as_scan()), scans[index])
    )
    by_patient = pooled(table, ["patient", "model"])
    by_scan = pooled(table, ["patient", "image", "model"])
    first, *others = segmenters
    differences = paired_differences(by_patient, first, others[0], anatomy) if others else None
    result = Evaluation(
        metrics=over_patients(by_patient, anatomy),
        patients=by_patient[["patient", "name", "measure", "value", "model"]],
        scans=by_scan[["patient", "image", "name", "measure", "value", "model"]],
        failures=pd.DataFrame(failures, columns=["source", "reason"]),
        notes=tuple(notes),
        out=out,
        differences=differences,
        verdict="" if differences is None else verdict(differences, first, others[0], anatomy),
    )
    worst = _worst(table[table["model"] == first], scans, segmenters[first])
    title = f"{' against '.join(segmenters)}, on {data.absolute().name}"
    page = evaluation_page(title, result, anatomy, worst, bscans=len(scans))

    claim_output_folder(out, "evaluate", inputs=inputs)
    (out / "differences.csv").unlink(missing_ok=True)
    for name in ("metrics", "patients", "scans", "failures", "differences"):
        if getattr(result, name) is not None:
            write_csv(out / f"{name}.csv", getattr(result, name))
    write_file(out / "report.html", page)
    return result


def _named_segmenters(models: Sequence[str | Path], device: DeviceName) -> dict[str, Segmenter]:
    """Each under the name of its file or folder, with the start of its checksum if that does not tell them apart."""
    segmenters = [Segmenter(model, device=device) for model in models]
    checksums = [segmenter.model.sha256[:8] for segmenter in segmenters]
    if len(set(checksums)) < len(models):
        raise InputError("--model and --against are the same model")
    names = [Path(model).absolute().name for model in models]
    if len(set(names)) < len(models):
        names = [f"{name}:{checksum}" for name, checksum in zip(names, checksums, strict=True)]
    return dict(zip(names, segmenters, strict=True))


def _worst(table: pd.DataFrame, scans: Sequence[LabelledScan], segmenter: Segmenter) -> list[Overlay]:
    """The B-scans with the largest surface errors, or if no surface is labelled, with the most wrong pixels."""
    keys = ["index", "patient"]
    surfaces = table[table["name"] != "fovea"]
    errors = surfaces.query("measure == 'error_um'").groupby(keys)["total"].sum()
    counts = surfaces.query("measure == 'measured'").groupby(keys)[["total", "over"]].sum()
    misses = ((errors + _UNMEASURED_UM * (counts["over"] - counts["total"])) / counts["over"]).dropna()
    unit = "µm"
    if misses.empty:
        overlaps = table.query("measure == 'dice'").groupby(keys)[["total", "over"]].sum()
        misses, unit = overlaps["over"] - overlaps["total"], "wrong pixels"
    each = max(_WORST_OF_A_PATIENT, _WORST_DRAWN // table["patient"].nunique())
    worst = misses.sort_values(ascending=False).groupby("patient").head(each).head(_WORST_DRAWN)
    return [
        overlay(f"{scans[index].name} · patient {patient} · {miss:.1f} {unit}", scans[index], segmenter)
        for (index, patient), miss in worst.items()
    ]
