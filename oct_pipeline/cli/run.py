from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import oct_pipeline
from oct_pipeline.biomarkers.settings import Center, Reflectivity, Settings
from oct_pipeline.cli.options import Device, Direction, EachImage, Eye, Inputs, Manifest, PseudonymKey, Spacing
from oct_pipeline.cli.outcome import finish_run, plain_errors


def run(
    inputs: Inputs,
    out: Annotated[Path, Option(metavar="DIR", help="Where the results go.")],
    model: Annotated[str, Option(metavar="NAME|PATH", help="A shipped model, or the output of train.")] = "compact",
    device: Device = "auto",
    center: Annotated[Center, Option(help="What the ETDRS grid is centred on.")] = Settings.center,
    surfaces: Annotated[Literal["model", "device"], Option(help="Segment, or use the export's own lines.")] = "model",
    segmentations: Annotated[
        Path | None, Option(metavar="DIR", help="Measure these NIfTI masks (corrected, or from nnU-Net) instead.")
    ] = None,
    manifest: Manifest = None,
    eye: Eye = None,
    spacing: Spacing = None,
    direction: Direction = None,
    each_image: EachImage = False,
    reflectivity: Annotated[Reflectivity, Option(help="Remove each B-scan's gain, or not.")] = Settings.reflectivity,
    subrpe_depth_um: Annotated[float, Option(help="Depth of the slab under BM.")] = Settings.subrpe_depth_um,
    rsap_window_um: Annotated[float, Option(help="Width of the RSAP's median filter.")] = Settings.rsap_window_um,
    min_coverage: Annotated[float, Option(help="Share of a subfield that must be measured.")] = Settings.min_coverage,
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes on this machine. By default, as many as pay off.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Send the scans to this Dask scheduler.")] = None,
    pseudonym_key: PseudonymKey = None,
    drop_others: Annotated[
        bool, Option("--drop-others", help="Drop the rows of earlier inputs that are not named now.")
    ] = False,
) -> None:
    """Turn exports into a feature table and a report. Repeat the command to resume, or to add new exports."""
    with plain_errors():
        result = oct_pipeline.run(
            inputs,
            out=out,
            model=model,
            device=device,
            center=center,
            surfaces=surfaces,
            segmentations=segmentations,
            manifest=manifest,
            eye=eye,
            spacing_um=spacing,
            direction=direction,
            each_image=each_image,
            reflectivity=reflectivity,
            subrpe_depth_um=subrpe_depth_um,
            rsap_window_um=rsap_window_um,
            min_coverage=min_coverage,
            workers=workers,
            scheduler=scheduler,
            pseudonym_key=pseudonym_key,
            drop_others=drop_others,
            progress=True,
        )
    finish_run(result)
