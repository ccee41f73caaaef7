"""Visual acuity in any of the scales that clinics use."""

import re
from collections.abc import Callable
from typing import Literal, get_args

import numpy as np

from oct_pipeline.cohort.clinic_table import ClinicTable
from oct_pipeline.cohort.description import listed
from oct_pipeline.errors import InputError
from oct_pipeline.tables.headers import plain

Scale = Literal["letters", "logmar", "decimal", "snellen", "6/x", "20/x"]
"""What a column's bare numbers are. `snellen` has none; `6/x` and `20/x` have Snellen denominators."""
SCALES: tuple[str, ...] = get_args(Scale)
LETTERS_ENDING = "_letters"
"""Of the column that `cohort` adds beside an acuity on another scale."""

# The usual stand-ins for vision below the chart. All are 0 letters.
OFF_CHART_LOGMAR = {
    **dict.fromkeys(("cf", "fc", "countingfingers", "countfingers", "fingercounting", "fz", "cld", "cd"), 1.9),
    **dict.fromkeys(("hm", "handmotion", "handmovement", "handmovements", "hbw", "vblm", "mm"), 2.3),
    **dict.fromkeys(("lp", "pl", "lightperception", "perceptionoflight", "ls", "lux"), 2.7),
    **dict.fromkeys(("nlp", "npl", "nolightperception", "noperceptionoflight", "nullalux"), 3.0),
}
# Snellen's 6/12 and 20/40, or tenths such as 2,5/10; then letters more or fewer, or "part" of the line.
_FRACTION = re.compile(
    r"(\d{1,2}(?:[.,]\d+)?)\s*/\s*(\d{1,4}(?:[.,]\d+)?)\s*(?:([+-])\s*(\d)?|p|pt|part)?", re.IGNORECASE
)
# Without an acuity's heading, a fraction could be a blood pressure or a score out of ten.
_SNELLEN = re.compile(r"([1-6]|20)\s*/\s*(?!10$)")
_PART = re.compile(r"(?<=\d)\s*(pp?|pt|part)$", re.IGNORECASE)
_TEST_DISTANCE = re.compile(r"\s*(at|@)?\s*\d+([.,]\d+)?\s*(m|cm|ft|')$", re.IGNORECASE)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(rf"\d{{4}}-\d\d-\d\d.*|\d+[-. ]+{_MONTH}|{_MONTH}[-. ]+\d+|[1-4]\d{{4}}", re.IGNORECASE)
_ACUITY_WORDS = {"va", "bcva", "ucva", "bscva", "cdva", "udva", "acuity", "vision", "visus", "avsc", "avcc", "mavc"}
_ACUITY_WORDS |= {"logmar", "snellen", "etdrs", "letters"}
# With one of these in its heading, a column is about acuity without being one.
_OTHER_QUANTITIES = {
    "change",
    "diff",
    "difference",
    "delta",
    "gain",
    "gained",
    "loss",
    "lost",
    "sd",
    "date",
    "improved",
}
_OTHER_QUANTITIES |= {"thickness", "severity", "group", "category", "method", "slope", "ratio"}
_RANGES = {"letters": (0, 110), "logmar": (-0.5, 3), "decimal": (0.001, 2.5), "6/x": (2, 1200), "20/x": (8, 4000)}
_DENOMINATORS = {
    "6/x": (3, 3.8, 4, 4.8, 5, 6, 7.5, 9, 9.5, 12, 15, 18, 19, 24, 30, 36, 38, 48, 60, 76, 96, 120),
    "20/x": (10, 12.5, 15, 16, 20, 25, 30, 32, 40, 50, 60, 63, 70, 80, 100, 125, 150, 160, 200, 250, 320, 400, 800),
}


def is_named_as_acuity(heading: str) -> bool:
    words = _words(heading)
    return bool(words & _ACUITY_WORDS) and not words & _OTHER_QUANTITIES


def has_notation(table: ClinicTable, column: str) -> bool:
    """Whether the column holds mostly Snellen fractions, or any fraction or CF and its like under an acuity's name."""
    if table.cells[column].dtype.kind in "bmM" or table.plain_numbers(column) is not None:
        return False
    texts = table.distinct(column)
    is_named = any(map(is_named_as_acuity, (column, table.heading(column)))) or table.stated_unit(column) in SCALES
    if not is_named and len(texts) > 500:
        return False
    if is_named and (any(map(_PART.search, texts)) or sum(map(_is_converted_fraction, texts)) > len(texts) / 4):
        return True
    written = [text for text in texts if _written_logmar(text) is not None]
    return bool(written) and (is_named or sum(bool(_SNELLEN.match(text)) for text in written) > len(texts) / 2)


def bare_numbers(table: ClinicTable, column: str) -> np.ndarray:
    """The column's numbers, with NaN for fractions, CF and any other text."""
    if (numbers := table.plain_numbers(column)) is not None:
        return numbers
    read = _number_reader(table, column)
    return table.mapped(column, lambda text: np.nan if (value := read(text)) is None else value)


def named_scale(heading: str) -> str | None:
    """The scale that a heading names."""
    words = _words(heading)
    if denominator := re.search(r"\b(6|20)\s*/\s*(?:x|\W|$)", heading.lower()):
        return f"{denominator[1]}/x"
    for word, scale in (("letters", "letters"), ("logmar", "logmar"), ("log", "logmar"), ("decimal", "decimal")):
        if word in words:
            return scale
    return None


def evident_scale(table: ClinicTable, column: str) -> str | None:
    """The scale of the column's bare numbers, if its heading, its copy in letters or its values leave no doubt."""
    numbers = bare_numbers(table, column)
    numbers = numbers[np.isfinite(numbers)]
    # What is larger than any acuity is refused when it is read.
    if not (numbers <= _RANGES["20/x"][1]).any():
        return "snellen"
    if scale := named_scale(table.heading(column)) or _scale_of_copy(table, column):
        return scale
    if numbers.max() <= 3:
        return "logmar" if numbers.min() < 0 else None
    return None if why_not_letters(table, column) else "letters"


def why_not_letters(table: ClinicTable, column: str) -> str | None:
    """What speaks against taking the column's bare numbers for letters."""
    numbers = bare_numbers(table, column)
    numbers = numbers[np.isfinite(numbers)]
    small, large = numbers[numbers <= 3], numbers[numbers > 3]
    if not large.size:
        return "may be logMAR or decimal acuity, which run opposite ways" if small.any() else None
    _check_only_letters(table, column)
    if "etdrs" in _words(table.heading(column)):
        return None
    has_fractions = table.plain_numbers(column) is None and any("/" in text for text in table.distinct(column))
    if has_fractions or "snellen" in _words(table.heading(column)) or are_denominators(numbers):
        return "may be letters or Snellen denominators, which run opposite ways"
    return None


def _check_only_letters(table: ClinicTable, column: str) -> None:
    """Refuse logMAR or decimal values among letters. No statement of a scale can mend that."""
    numbers = bare_numbers(table, column)
    large = numbers[numbers > 3]
    is_odd = (numbers <= 3) & (numbers % 1 != 0)
    # Averaged letters have fractions throughout.
    if is_odd.any() and large.size and (large % 1 == 0).mean() > 0.9:
        lines = listed(list(map(str, table.cells.index[is_odd])), 6)
        raise InputError(
            f"{table.name}: the values of {table.heading(column)} mix scales: some are letters, but not those on line "
            f"{lines}; put them all on one scale (letters are 85 - 50 logMAR)"
        )


def are_denominators(numbers: np.ndarray) -> bool:
    """Whether all are lines of a Snellen chart, in a way that letters would hardly be by chance."""
    distinct = np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) < 3:
        return False
    metric = np.isin(distinct, _DENOMINATORS["6/x"]).all() and (distinct % 5 != 0).sum() >= 2
    in_feet = np.isin(distinct, _DENOMINATORS["20/x"]).all() and (distinct.max() >= 100 or len(numbers) >= 30)
    return bool(metric or in_feet)


def scale_question(table: ClinicTable, column: str) -> InputError:
    doubt = why_not_letters(table, column) or "may be on any scale"
    option = table.conventions.option("unit", column, "6/x" if "denominators" in doubt else "logmar")
    return InputError(
        f"{table.name}: the values of {table.heading(column)} {doubt}; state its scale, as in {option}. "
        "The scales are letters, logmar, decimal, 6/x and 20/x; write none if it is no acuity"
    )


def read_acuity(table: ClinicTable, column: str, *, written_in: str, unit: str) -> np.ndarray:
    """The column in `unit`: letters, logmar or decimal. Its bare numbers are on the scale `written_in`."""
    read = _number_reader(table, column)
    if written_in == "letters":
        _check_only_letters(table, column)

    def understood(text: str) -> float | None:
        logmar = _written_logmar(text)
        return read(text) if logmar is None else logmar

    def acuity(text: str) -> float:
        if (logmar := _written_logmar(text)) is not None:
            return from_logmar(logmar, unit)
        if _is_converted_fraction(text):
            raise InputError(f'"{text}" is not an acuity; a spreadsheet made a date of a fraction')
        if (value := read(text)) is None:
            raise InputError(f'"{text}" is not an acuity{table.remedies(column, text, understood)}')
        if np.isnan(value):
            return value
        if written_in == "snellen" or not _RANGES[written_in][0] <= value <= _RANGES[written_in][1]:
            other = table.conventions.option("unit", column, "SCALE")
            raise InputError(
                f'"{text}" is not an acuity on the scale {written_in}{table.remedies(column, text, understood)}. '
                f"If the column has another scale, state that with {other}"
            )
        return value if written_in == unit else from_logmar(to_logmar(value, written_in), unit)

    return table.mapped(column, acuity).astype(float)


def to_logmar(value: np.ndarray | float, scale: str) -> np.ndarray:
    if scale == "letters":
        return np.asarray((85 - value) / 50)
    if scale == "decimal":
        return -np.log10(value)
    if scale in _DENOMINATORS:
        return np.log10(value / float(scale.removesuffix("/x")))
    return np.asarray(value)


def from_logmar(logmar: np.ndarray | float, unit: str) -> float:
    if unit == "letters":
        return round(max(85 - 50 * float(logmar), 0.0), 6)
    return 10 ** -float(logmar) if unit == "decimal" else float(logmar)


def _number_reader(table: ClinicTable, column: str) -> Callable[[str], float | None]:
    """Also reads 0,8p, a line that was read in part."""
    read = table.number_reader(column)
    return lambda text: read(_PART.sub("", text))


def _is_converted_fraction(text: str) -> bool:
    """Whether `text` is what a spreadsheet makes of 6/9 or 6/60: a date, or its count of days."""
    return bool(_DATE.fullmatch(text))


def _scale_of_copy(table: ClinicTable, column: str) -> str | None:
    """The scale that `cohort` was told, as the copy in letters that it wrote beside the column shows."""
    copy = table.find(table.heading(column) + LETTERS_ENDING)
    if not copy or (letters := table.plain_numbers(copy)) is None:
        return None
    numbers = bare_numbers(table, column)
    both = np.isfinite(numbers) & np.isfinite(letters)
    with np.errstate(divide="ignore", invalid="ignore"):
        made = {scale: (85 - 50 * to_logmar(numbers[both], scale)).clip(0) for scale in _RANGES}
    fitting = [scale for scale, values in made.items() if np.allclose(values, letters[both], atol=0.01)]
    return fitting[0] if len(fitting) == 1 else None


def _written_logmar(text: str) -> float | None:
    if fraction := _FRACTION.fullmatch(text):
        distance, size, sign, extra = fraction.groups()
        letters = int(f"{sign}{extra or 1}") if sign else 0
        above, below = (float(number.replace(",", ".")) for number in (distance, size))
        is_acuity = 0 < above <= min(20, _RANGES["decimal"][1] * below)
        return float(np.log10(below / above)) - 0.02 * letters if is_acuity else None
    return OFF_CHART_LOGMAR.get(plain(_TEST_DISTANCE.sub("", text)))


def _words(heading: str) -> set[str]:
    """Also the words of `BaselineVA`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return set(re.findall("[a-z]+", f"{heading} {parted}".lower()))
