"""The options with which `cohort`, `predict` and `validate` are told how to read a table."""

import re
from typing import Annotated, Literal

from typer import BadParameter, Option

DateOrder = Annotated[Literal["dmy", "mdy", "ymd"] | None, Option(help="For dates like 01/02/2024.")]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The decimal mark, for numbers like 1,234.")]
RightEye = Annotated[str | None, Option(metavar="CODE", help="The right eye's code, as in 0 and 1.")]
Missing = Annotated[
    list[str] | None, Option(metavar="[COLUMN=]TEXT", help="Another spelling of a missing value, such as 999.")
]
Columns = Annotated[
    list[str] | None, Option(metavar="NAME=HEADING", help="This table's heading for one of the study's columns.")
]
Units = Annotated[
    list[str] | None, Option(metavar="COLUMN=UNIT", help="A unit or acuity scale other than that in training.")
]
Recode = Annotated[
    list[str] | None, Option(metavar="COLUMN:TEXT=VALUE", help="What a code or word stands for, as in sex:1=male.")
]
Model = Annotated[str | None, Option(metavar="NAME", help="Another of the study's models than the chosen.")]
AllowOtherFeatures = Annotated[
    bool, Option("--allow-other-features", help="Accept features of another segmenter or other settings.")
]


def by_column(given: list[str] | None) -> dict[str, str]:
    """Values such as `va=logmar`. The column's name may itself hold an equals sign."""
    return {column: value.lower() for column, _, value in (_checked(text).rpartition("=") for text in given or ())}


def headings(given: list[str] | None) -> dict[str, str]:
    """Values such as `eye=Eye (R=1)`."""
    outside_brackets = r"=(?![^(]*\))"
    pairs = (re.split(outside_brackets, _checked(text), maxsplit=1) for text in given or ())
    return {pair[0]: "".join(pair[1:]) for pair in pairs}


def recodings(given: list[str] | None) -> dict[str, dict[str, str]]:
    """Values such as `sex:1=male`."""
    found: dict[str, dict[str, str]] = {}
    for text in given or ():
        if not (parts := re.fullmatch(r"(.+?):(.*)=(.+)", text)):
            raise BadParameter(f'"{text}" must be written as in sex:1=male')
        found.setdefault(parts[1], {})[parts[2]] = parts[3]
    return found


def missing_values(given: list[str] | None) -> dict[str, list[str]]:
    codes: dict[str, list[str]] = {}
    for column, _, code in (text.rpartition("=") for text in given or ()):
        codes.setdefault(column or "*", []).extend([code] if code else [])
    return codes


def _checked(text: str) -> str:
    if "=" not in text:
        raise BadParameter(f'"{text}" needs an equals sign, as in va=logmar')
    return text
