"""Visual acuity in any of the scales that clinics use."""

import re
from typing import Literal

import numpy as np

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.errors import InputError
from oct_pipeline.tables.headers import plain

Scale = Literal["letters", "logmar", "decimal", "snellen"]

# The usual stand-ins for vision below the chart. All are 0 letters.
OFF_CHART_LOGMAR = {
    **dict.fromkeys(("cf", "fc", "countingfingers", "countfingers"), 1.9),
    **dict.fromkeys(("hm", "handmotion", "handmovement", "handmovements"), 2.3),
    **dict.fromkeys(("lp", "pl", "lightperception"), 2.7),
    **dict.fromkeys(("nlp", "npl", "nolightperception"), 3.0),
}
_SNELLEN = re.compile(r"([1-6]|20)\s*/\s*(\d+(?:[.,]\d+)?)\s*(?:([+-])\s*(\d)?)?")
_NAMES = {"va", "bcva", "ucva", "cdva", "udva", "acuity", "visus", "logmar", "snellen", "etdrs", "letters"}
_NOT_LEVELS = {"change", "diff", "difference", "delta", "gain", "gained", "loss", "lost", "sd", "date", "improved"}
_NAMED_SCALES: dict[str, Scale] = {
    "letters": "letters",
    "logmar": "logmar",
    "log": "logmar",
    "decimal": "decimal",
    "snellen": "snellen",
}
_RANGES = {"letters": (0, 110), "logmar": (-0.5, 3), "decimal": (0.001, 2.5)}


def letters_from_logmar(logmar: np.ndarray) -> np.ndarray:
    return np.maximum(85 - 50 * logmar, 0).round(6)


def is_named_as_acuity(column: str) -> bool:
    return bool(_words(column) & _NAMES) and not _words(column) & _NOT_LEVELS


def has_notation(table: ClinicTable, column: str) -> bool:
    """Whether the column holds Snellen fractions, or CF and its like among numbers or under an acuity's name."""
    if table.cells[column].dtype.kind != "O":
        return False
    texts = table.cells[column].dropna().unique()
    if len(texts) > 500 or not (written := [text for text in texts if _written_logmar(text) is not None]):
        return False
    return is_named_as_acuity(column) or sum("/" in text for text in written) > len(texts) / 2


def find_scale(table: ClinicTable, column: str) -> Scale:
    """The scale of the column's bare numbers, from its name or from values that fit only one scale."""
    read = table.number_reader(column)
    numbers = table.mapped(column, lambda text: np.nan if (value := read(text)) is None else value)
    numbers = numbers[np.isfinite(numbers)]
    if not numbers.size:
        return "snellen"
    if named := {_NAMED_SCALES[word] for word in _words(column) & _NAMED_SCALES.keys()} - {"snellen"}:
        return min(named)
    if numbers.max() > 3 and not ((numbers < 3) & (numbers % 1 != 0)).any() and "snellen" not in _words(column):
        return "letters"
    if numbers.min() < 0 and numbers.max() <= 3:
        return "logmar"
    doubt = "mix scales" if numbers.max() > 3 else "may be logMAR or decimal acuity, which run opposite ways"
    raise InputError(
        f"{table.name}: the values of {column} {doubt}; state its acuity scale (letters, logmar or decimal)"
    )


def read_logmar(table: ClinicTable, column: str, scale: Scale) -> np.ndarray:
    read = table.number_reader(column)

    def logmar(text: str) -> float:
        if (written := _written_logmar(text)) is not None:
            return written
        if (value := read(text)) is None:
            is_date = re.fullmatch(r"\d{4}-\d\d-\d\d.*|\d+[-. ]+[A-Za-z]{3}|[A-Za-z]{3}[-. ]+\d+", text)
            raise InputError(f'"{text}" is not an acuity' + bool(is_date) * "; a spreadsheet made a date of a fraction")
        if np.isnan(value):
            return value
        if scale == "snellen" or not _RANGES[scale][0] <= value <= _RANGES[scale][1]:
            raise InputError(f'"{text}" is not an acuity on the scale {scale}')
        return value if scale == "logmar" else (85 - value) / 50 if scale == "letters" else -np.log10(value)

    return table.mapped(column, logmar)


def read_letters(table: ClinicTable, column: str, scale: Scale) -> np.ndarray:
    return letters_from_logmar(read_logmar(table, column, scale))


def _written_logmar(text: str) -> float | None:
    if fraction := _SNELLEN.fullmatch(text):
        distance, size, sign, extra = fraction.groups()
        letters = int(f"{sign}{extra or 1}") if sign else 0
        ratio = float(size.replace(",", ".")) / float(distance)
        return float(np.log10(ratio)) - 0.02 * letters if ratio else None
    return OFF_CHART_LOGMAR.get(plain(text))


def _words(column: str) -> set[str]:
    return set(re.findall("[a-z]+", column.lower()))
