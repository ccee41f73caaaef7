"""Units of measurement, as headings and cells name them."""

import re

DAYS_A_YEAR = 365.25
# Units that convert into each other, with their sizes.
_FAMILIES = (
    {"um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400.0},
    {"days": 1.0, "weeks": 7.0, "months": DAYS_A_YEAR / 12, "years": DAYS_A_YEAR},
    {"nl": 1.0, "mm3": 1e3},
    {"kg": 1.0, "lb": 0.45359237},
)
_OTHERS = ("mmhg", "mm2", "%", "db", "dioptres", "mg", "mg/dl", "mmol/l", "mmol/mol", "g/l", "g/dl", "umol/l")
_SCALES = ("letters", "logmar", "decimal", "snellen", "6/x", "20/x")
_SPELLINGS = {
    **{unit: unit for units in (*_FAMILIES, _OTHERS, _SCALES) for unit in units},
    **dict.fromkeys(("micron", "microns"), "um"),
    **dict.fromkeys(("day",), "days"),
    **dict.fromkeys(("week", "wk", "wks"), "weeks"),
    **dict.fromkeys(("month", "mo", "mos"), "months"),
    **dict.fromkeys(("year", "yr", "yrs", "y"), "years"),
    **dict.fromkeys(("dpt", "diopters"), "dioptres"),
    **dict.fromkeys(("etdrs", "etdrsletters"), "letters"),
    "mm³": "mm3",
    "mm²": "mm2",
    "lbs": "lb",
    "inches": "in",
}
_IN_BRACKETS = re.compile(r"(.+?)\s*[(\[]([^()\[\]]+)[)\]]")
_LAST_WORD = re.compile(r"(?:^|(?<![\d\W_])[\s_,]+)([^\W_]{2,})$")
_AFTER_NUMBER = re.compile(r"([-+−]?[\d.,]+)\s*([^\d\s.,].*)")


def unit_named(text: str) -> str | None:
    """The usual spelling of the unit `text`, or None if it is not one that we know."""
    if text in ("D", "d"):
        return "dioptres" if text == "D" else "days"
    return _SPELLINGS.get("".join(text.casefold().replace("μ", "u").split()))


def heading_unit(heading: str) -> str | None:
    """The unit in a heading such as `CMT (µm)`, `length_mm` or `weeks`."""
    if match := _IN_BRACKETS.fullmatch(heading):
        return unit_named(match[2])
    match = _LAST_WORD.search(heading)
    return unit_named(match[1]) if match and match[1].lower() != "in" else None


def without_unit(heading: str) -> str:
    """The heading without a unit in brackets at its end."""
    match = _IN_BRACKETS.fullmatch(heading)
    return match[1] if match and unit_named(match[2]) else heading


def heading_legend(heading: str) -> str:
    """The bracket of a heading such as `Smoker (1=yes, 2=no)`, or else nothing."""
    match = _IN_BRACKETS.fullmatch(heading)
    return match[2] if match and "=" in match[2] else ""


def legend_codes(heading: str) -> dict[str, str]:
    """What each number stands for, in a heading such as `Sex (1=M 2=F)` or `Drug (none=0, sham dose=1)`."""
    text = heading_legend(heading)
    if re.match(r"\s*\d+\s*=", text):
        return dict(re.findall(r"(\d+)\s*=\s*(.+?)[\s,;/]*(?=\b\d+\s*=|$)", text))
    return {code: words for words, code in re.findall(r"([^\s,;/=][^,;=]*?)\s*=\s*(\d+)", text)}


def bare_name(heading: str) -> str:
    """The heading without a unit or a legend in brackets at its end."""
    match = _IN_BRACKETS.fullmatch(heading)
    return match[1] if match and heading_legend(heading) else without_unit(heading)


def split_unit(text: str) -> tuple[str, str | None]:
    """A cell such as `250 µm` as its number's text and its unit. Any other cell comes back whole."""
    match = _AFTER_NUMBER.fullmatch(text)
    if match and match[2] != "d" and (unit := unit_named(match[2])):
        return match[1], unit
    return text, None


def conversion_factor(source: str, target: str) -> float | None:
    """What to multiply by to turn one unit into another, or None if that cannot be done."""
    if source == target:
        return 1.0
    for sizes in _FAMILIES:
        if source in sizes and target in sizes:
            return sizes[source] / sizes[target]
    return None
