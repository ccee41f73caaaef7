"""`run`: from folders of exports to a feature table and a report."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from oct_pipeline.batch.choose_workers import open_pool
from oct_pipeline.batch.one_scan import Job, SeriesToRead, SurfaceSource, current_versions
from oct_pipeline.batch.outside_segmentation import check_segmentations
from oct_pipeline.batch.resume import file_stamp
from oct_pipeline.batch.sources import find_sources
from oct_pipeline.batch.update_folder import FolderUpdate
from oct_pipeline.biomarkers.settings import Center, Reflectivity, Settings
from oct_pipeline.errors import InputError
from oct_pipeline.outputs import check_output_folder, claim_output_folder
from oct_pipeline.readers.discovery import Source
from oct_pipeline.readers.manifest import Details
from oct_pipeline.reports import notebook
from oct_pipeline.results.failures import Failure, failure_table
from oct_pipeline.results.layout import OWN_FILES, OWN_FOLDERS, SCANS
from oct_pipeline.results.lock import holding
from oct_pipeline.results.pseudonyms import Pseudonyms, keep_to_one_key
from oct_pipeline.segmentation.model_file import load_model, shipped_models
from oct_pipeline.tensors import DeviceName, choose_device
from oct_pipeline.workers import Pool, check_workers

# A folder called "scans" may be the user's own, and only gains files that no reader takes.
_WRITES = {*OWN_FILES, *OWN_FOLDERS} - {SCANS}


@dataclass(frozen=True, eq=False)
class RunResult:
    """What `run` gives back.

    Args:
        features: the folder's whole feature table, with the rows of earlier inputs. Thickness is in microns.
        failures: `source` and `reason` for each of this run's inputs that gave no row.
        out: the results folder.
        work: how many series were `segmented`, only `measured`, `resumed` as they were, or `failed`; and how many rows
            of earlier runs were `kept` without being named, or `dropped`.
        dropped: the sources of the dropped rows.
        changed: in words, each earlier row whose patient, eye, date or images changed, or whose export now fails.

    >>> import oct_pipeline as op
    >>> geometry = op.Geometry.raster(bscans=1, ascans=256, axial_um=3.87, lateral_um=11.5, bscan_um=0)
    >>> _ = Path("line.vol").write_bytes(op.vol_file(op.SimulatedEye(seed=1).scan(geometry)[0]))
    >>> result = op.run("line.vol", out="first-run")
    >>> len(result.features), len(result.failures), dict(result.work)
    (1, 0, {'segmented': 1})
    """

    features: pd.DataFrame
    failures: pd.DataFrame
    out: Path
    work: Counter[str] = field(default_factory=Counter)
    dropped: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()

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
    segmentations: str | Path | None = None,
    manifest: str | Path | None = None,
    eye: str | None = None,
    spacing_um: Sequence[float] | None = None,
    direction: str | None = None,
    each_image: bool = False,
    reflectivity: Reflectivity = Settings.reflectivity,
    subrpe_depth_um: float = Settings.subrpe_depth_um,
    rsap_window_um: float = Settings.rsap_window_um,
    min_coverage: float = Settings.min_coverage,
    workers: int | None = None,
    scheduler: str | None = None,
    pseudonym_key: str | Path | None = None,
    drop_others: bool = False,
    progress: bool = False,
) -> RunResult:
    """Segment and measure every scan in `inputs`, and write the feature table and a report into `out`.

    An input that gives no row is listed in `failures`, and the batch goes on. If none gives a row, only `failures.csv`
    is written. What an earlier run into `out` finished is not done again, the rows of its other inputs stay, and the
    corrections and decisions of `review` are applied.

    Args:
        inputs: exports, or folders that are searched to any depth.
        out: a new or empty folder, or one that `run` wrote.
        model: a shipped model's name, a model file, or the folder that `train` wrote.
        device: `auto`, `cpu` or `cuda`.
        center: what the ETDRS grid is centred on: `fovea`, `scan` or `device`.
        surfaces: `model` to segment, or `device` to use the export's own lines.
        segmentations: a folder of NIfTI files made elsewhere, whose surfaces and lesions replace those.
        manifest: a table that gives sources their patient, date, eye, spacing or axial length.
        eye: `OD`, `OS` or `unknown`; for plain images only, as are the next two.
        spacing_um: microns between rows, between columns and, for a volume, between B-scans.
        direction: how the B-scans lie, such as `horizontal-inferior-first`.
        each_image: take every plain image as a line scan of its own, instead of each folder as a volume.
        reflectivity: `normalised` removes each B-scan's gain; `raw` does not.
        subrpe_depth_um: the depth of the slab under Bruch's membrane, in microns.
        rsap_window_um: the width of the RSAP's median filter, in microns.
        min_coverage: the share of a subfield, from 0.05 to 1, that must be measured for it to have a value.
        workers: the number of processes; by default as many as pay off.
        scheduler: the address of a Dask scheduler, whose workers then do the scans.
        pseudonym_key: a file with a secret, which turns patient ids and paths into pseudonyms.
        drop_others: drop the rows of earlier inputs that are not among `inputs`. Their journals are kept.
        progress: show progress bars.

    Raises:
        InputError: for a bad call, or if rows of other inputs in `out` were made with another model or settings.

    >>> import oct_pipeline as op
    >>> geometry = op.Geometry.raster(bscans=1, ascans=256, axial_um=3.87, lateral_um=11.5, bscan_um=0)
    >>> _ = Path("line.vol").write_bytes(op.vol_file(op.SimulatedEye(seed=1, eye="OS").scan(geometry)[0]))
    >>> run("line.vol", out="results").features[["source", "eye"]].to_numpy().tolist()
    [['line.vol', 'OS']]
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
    inputs = [inputs] if isinstance(inputs, str | Path) else list(inputs)
    out = Path(out)
    check_output_folder(out, "run", inputs=[*inputs, manifest, pseudonym_key, model, segmentations], writes=_WRITES)
    segmentation_stamp = file_stamp(check_segmentations(Path(segmentations))) if segmentations else ""
    sources, details, manifest_failures = find_sources(inputs, manifest, each_image=each_image)
    pseudonyms = Pseudonyms.from_file(pseudonym_key)
    # A shipped model goes by its name, since a cluster's workers have their own copies.
    model_place = model if model in shipped_models() else Path(model).absolute()
    job = Job(
        model=model_place if surfaces == "model" else None,
        model_sha256=load_model(model).sha256 if surfaces == "model" else None,
        versions=current_versions(),
        settings=settings,
        pseudonyms=pseudonyms,
        device=device,
        out=out.absolute(),
        segmentations=Path(segmentations).absolute() if segmentations else None,
    )

    claim_output_folder(out, "run")
    with holding(out), contextlib.ExitStack() as stack:

        def pool_for(sources_left: int) -> Pool:
            pool = open_pool(device, sources=sources_left, workers=workers, scheduler=scheduler)
            return stack.enter_context(contextlib.closing(pool))

        keep_to_one_key(out, pseudonyms, (source.name for source in sources))
        first_series = _first_series(sources, details, for_stacks, segmentation_stamp)
        update = FolderUpdate(job, inputs, first_series, drop_others=drop_others)
        for failure in manifest_failures:
            update.add_failure(failure)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), disable=not progress) as bar:
            update.process_scans(pool_for, bar)
            update.apply_reviews(bar)
        features = update.write_tables()
    failures = failure_table(Failure(failure.place.source, failure.reason) for failure in update.failures)
    return RunResult(features, failures, out, update.work, tuple(update.dropped), tuple(update.changed))


def _first_series(
    sources: Sequence[Source], details: Mapping[Source, Details], for_stacks: Details, segmentation_stamp: str
) -> list[SeriesToRead]:
    # The XML files of one folder share one tuple of its images, which may be thousands.
    image_stamps: dict[int, str] = {}
    first_series = []
    for source in sources:
        if id(source.images) not in image_stamps:
            image_stamps[id(source.images)] = file_stamp(source.images)
        stamp = file_stamp([source.path]) + image_stamps[id(source.images)] + segmentation_stamp
        first_series.append(SeriesToRead(source, details.get(source, Details()), for_stacks, stamp))
    return first_series
