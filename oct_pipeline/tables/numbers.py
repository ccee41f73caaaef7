"""Numbers with a decimal point or comma, and with or without marks between the thousands."""

import math
import re
from collections.abc import Iterable

from oct_pipeline.errors import InputError

_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’ \xa0\u202f])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", re.ASCII)
THOUSANDS_OR_DECIMAL = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""1,234 and 1.234 are a little over one in some countries, and over a thousand in others."""


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The marks that some number among `texts` shows to be decimal ones."""
    marks = set()
    for text in texts:
        if ("," in text or "." in text) and not re.fullmatch(THOUSANDS_OR_DECIMAL, text):
            if _PLAIN.fullmatch(text):
                marks.add("," if "," in text else ".")
            elif grouped := _GROUPED.fullmatch(text):
                marks.add((grouped[3] or {",": ".", ".": ","}[grouped[1]])[0])
    return marks


def parse_number(text: str, marks: set[str]) -> float | None:
    """None if `text` is no number. `marks` are the decimal marks seen around it."""
    text = text.replace("−", "-")
    if re.fullmatch(THOUSANDS_OR_DECIMAL, text):
        if "," in text and len(marks) != 1:
            raise InputError(f'"{text}" may have a decimal comma or be in the thousands; say which mark is the decimal')
        is_decimal = (marks == {","}) == ("," in text)
        return float(re.sub("[.,]", "." if is_decimal else "", text))
    if not _PLAIN.fullmatch(text):
        if not (grouped := _GROUPED.fullmatch(text)):
            return None
        text = text.replace(grouped[1], "")
    value = float(text.replace(",", "."))
    return value if math.isfinite(value) else None
