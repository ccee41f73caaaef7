"""The arguments and options that several verbs share."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option
from typer.core import TyperCommand

_NUMBER = re.compile(r"nan|[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?")

Inputs = Annotated[list[Path], Argument(metavar="INPUT...", help="Exports, or folders searched to any depth.")]
Manifest = Annotated[
    Path | None, Option(metavar="FILE", help="A CSV with patient, date, eye, spacing or axial length by source.")
]
Eye = Annotated[str | None, Option(metavar="OD|OS|unknown", help="Required for plain images.")]
Spacing = Annotated[
    tuple[float, float, float] | None,
    Option(metavar="AXIAL LATERAL BSCAN", help="In microns. Required for plain images; line scans need only two."),
]
Direction = Annotated[
    str | None,
    Option(
        help="For plain images: horizontal-inferior-first (HEYEX's order), horizontal-superior-first, "
        "vertical-left-first, vertical-right-first, or vertical for a line scan. Without it a volume is taken in "
        "HEYEX's order, and goes to review."
    ),
]
EachImage = Annotated[bool, Option("--each-image", help="Take every plain image as a line scan of its own.")]
PseudonymKey = Annotated[
    Path | None, Option(metavar="FILE", help="A file with a secret that turns patient ids and paths into pseudonyms.")
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where to compute.")]
Data = Annotated[
    Path, Option(metavar="DIR", help="A folder with labels.csv, exports with device lines, or a results folder.")
]
Exports = Annotated[
    Path | None, Option(metavar="DIR", help="Where the exports of a results folder are, if they have moved.")
]


class Verb(TyperCommand):
    """Lets `--spacing` have two numbers, though the parser only knows options with a fixed number of values."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--spacing" in args:
            third = args.index("--spacing") + 3
            if len(args) == third or (len(args) > third and not _NUMBER.fullmatch(args[third])):
                args = [*args[:third], "0", *args[third:]]
        return super().parse_args(ctx, args)
