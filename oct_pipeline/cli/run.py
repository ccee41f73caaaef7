from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import oct_pipeline
from oct_pipeline.biomarkers.settings import Center, Reflectivity, Settings
from oct_pipeline.cli.outcome import finish_run, plain_errors


def run(
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Exports, or folders searched to any depth.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the results go.")],
    model: Annotated[str, Option(metavar="NAME|PATH", help="A shipped model, or the output of train.")] = "compact",
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where to compute.")] = "auto",
    center: Annotated[Center, Option(help="What the ETDRS grid is centred on.")] = Settings.center,
    surfaces: Annotated[Literal["model", "device"], Option(help="Segment, or use the export's own lines.")] = "model",
    manifest: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV with patient, date, eye, spacing or direction by source.")
    ] = None,
    eye: Annotated[str | None, Option(metavar="OD|OS|unknown", help="Required for plain images.")] = None,
    spacing: Annotated[
        tuple[float, float, float] | None,
        Option(metavar="AXIAL LATERAL BSCAN", help="In microns. Required for plain images."),
    ] = None,
    direction: Annotated[
        str | None,
        Option(
            help="For plain images: horizontal-inferior-first (HEYEX's order, the default), "
            "horizontal-superior-first, vertical-left-first, vertical-right-first, or vertical for a line scan."
        ),
    ] = None,
    reflectivity: Annotated[Reflectivity, Option(help="Remove each B-scan's gain, or not.")] = Settings.reflectivity,
    subrpe_depth_um: Annotated[float, Option(help="Depth of the slab under BM.")] = Settings.subrpe_depth_um,
    rsap_window_um: Annotated[float, Option(help="Width of the RSAP's median filter.")] = Settings.rsap_window_um,
    min_coverage: Annotated[float, Option(help="Share of a subfield that must be measured.")] = Settings.min_coverage,
) -> None:
    """Turn exports into a feature table and a report."""
    with plain_errors():
        result = oct_pipeline.run(
            inputs,
            out=out,
            model=model,
            device=device,
            center=center,
            surfaces=surfaces,
            manifest=manifest,
            eye=eye,
            spacing_um=spacing,
            direction=direction,
            reflectivity=reflectivity,
            subrpe_depth_um=subrpe_depth_um,
            rsap_window_um=rsap_window_um,
            min_coverage=min_coverage,
            progress=True,
        )
    finish_run(result)
