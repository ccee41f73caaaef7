"""`run`: from folders of exports to a feature table and a report."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from oct_pipeline.batch.apply_reviews import reviewed_rows
from oct_pipeline.batch.choose_workers import open_pool
from oct_pipeline.batch.one_scan import Job, SurfaceSource, Task, current_versions
from oct_pipeline.batch.report import write_report
from oct_pipeline.batch.resume import Entry, claim, stamp
from oct_pipeline.batch.scheduling import work_through
from oct_pipeline.batch.sources import find_sources
from oct_pipeline.biomarkers.settings import Center, Reflectivity, Settings
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_csv
from oct_pipeline.readers.discovery import Source
from oct_pipeline.readers.manifest import Details
from oct_pipeline.reports import notebook
from oct_pipeline.results.failures import Failure
from oct_pipeline.results.feature_table import feature_table, write_features
from oct_pipeline.results.inputs import write_inputs
from oct_pipeline.results.layout import CORRECTIONS
from oct_pipeline.results.pseudonyms import Pseudonyms
from oct_pipeline.segmentation.model_file import load_model, shipped_models
from oct_pipeline.tensors import DeviceName, choose_device
from oct_pipeline.workers import Pool, check_workers


@dataclass(frozen=True, eq=False)
class RunResult:
    """The tables that `run` wrote into `out`."""

    features: pd.DataFrame
    failures: pd.DataFrame
    out: Path
    work: Counter[str] = field(default_factory=Counter)
    """How many series were `segmented`, only `measured`, `resumed` as they were, or `failed`."""

    def _repr_html_(self) -> str:
        shown = self.features[["source", "patient", "eye", "date", "qc", "retina_center_point", "choroid_subfoveal"]]
        return notebook.summary(f"{len(shown)} scans and {len(self.failures)} failures in {self.out}", shown)


def run(
    inputs: str | Path | Sequence[str | Path],
    *,
    out: str | Path,
    model: str | Path = "compact",
    device: DeviceName = "auto",
    center: Center = Settings.center,
    surfaces: SurfaceSource = "model",
    manifest: str | Path | None = None,
    eye: str | None = None,
    spacing_um: Sequence[float] | None = None,
    direction: str | None = None,
    reflectivity: Reflectivity = Settings.reflectivity,
    subrpe_depth_um: float = Settings.subrpe_depth_um,
    rsap_window_um: float = Settings.rsap_window_um,
    min_coverage: float = Settings.min_coverage,
    workers: int | None = None,
    scheduler: str | None = None,
    pseudonym_key: str | Path | None = None,
    progress: bool = False,
) -> RunResult:
    """Segment and measure every scan in `inputs` (files, or folders searched to any depth), writing into `out`.

    `eye`, `spacing_um` (axial, lateral, between B-scans) and `direction` describe plain images and nothing else.
    An input that gives no row is listed in `failures`, and the batch goes on. If none gives a row, only
    `failures.csv` is written. Raises `InputError` for a bad call.

    What an earlier run into `out` finished is not done again. Scans are shared among `workers` processes (by default
    as many as pay off), or sent to the Dask `scheduler`. With the secret in the file `pseudonym_key`, patient ids
    and source paths are replaced by pseudonyms. Corrections and decisions that `review` left in `out` are applied.
    """
    settings = Settings(
        center=center,
        reflectivity=reflectivity,
        subrpe_depth_um=subrpe_depth_um,
        rsap_window_um=rsap_window_um,
        min_coverage=min_coverage,
    )
    for_stacks = Details.parse(eye=eye, spacing_um=spacing_um, direction=direction)
    if surfaces not in ("model", "device"):
        raise InputError(f'surfaces is "{surfaces}"; choose model or device')
    check_workers(workers, scheduler)
    choose_device("auto" if scheduler and device == "cuda" else device)
    inputs, out = [inputs] if isinstance(inputs, str | Path) else inputs, Path(out)
    sources, details, failures = find_sources(inputs, manifest)
    pseudonyms = Pseudonyms.from_file(pseudonym_key)
    # A shipped model goes by its name, since a cluster's workers have their own copies.
    place = model if model in shipped_models() else Path(model).absolute()
    used, sha256 = (place, load_model(model).sha256) if surfaces == "model" else (None, None)
    job = Job(used, sha256, current_versions(), settings, pseudonyms, device, out.absolute())

    with claim(job) as ledger, contextlib.ExitStack() as stack:

        @cache
        def executor(sources: int) -> Pool:
            pool = open_pool(device, sources=sources, workers=workers, scheduler=scheduler)
            return stack.enter_context(contextlib.closing(pool))

        done: list[tuple[Task, Entry]] = []
        rows: list[dict[str, Any]] = []
        work: Counter[str] = Counter()
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), disable=not progress) as bar:
            exports = bar.add_task("Exports", total=len(sources))
            for step in work_through(_tasks(sources, details, for_stacks), ledger, executor):
                if isinstance(step.result, Failure):
                    failures.append(step.result)
                else:
                    done.append((step.task, step.result))
                work[step.work] += 1
                bar.advance(exports, step.ends_source)
            reviews = bar.add_task("Reviews", total=len(done), visible=(out / CORRECTIONS).exists())
            for row in reviewed_rows(job, done):
                if isinstance(row, Failure):
                    failures.append(row)
                else:
                    rows.append(row)
                bar.advance(reviews)

        listed = pd.DataFrame(list(map(pseudonyms.failure, failures)), columns=["source", "reason"])
        result = RunResult(feature_table(rows), listed, out, work)
        write_csv(out / "failures.csv", result.failures)
        if rows:
            write_features(out, result.features)
            if not pseudonyms.key:
                write_inputs(out, inputs)
            write_report(out, result.features, result.failures)
    return result


def _tasks(sources: Sequence[Source], details: Mapping[Source, Details], for_stacks: Details) -> list[Task]:
    # The XML files of one folder share its images, which may be thousands.
    images = {key: stamp(paths) for key, paths in {id(source.images): source.images for source in sources}.items()}
    return [
        Task(source, details.get(source, Details()), for_stacks, stamp([source.path]) + images[id(source.images)])
        for source in sources
    ]
