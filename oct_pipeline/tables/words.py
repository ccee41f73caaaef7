"""The words that people type for nothing, for yes and no, for a sex and for an eye. All are in lower case."""

import re
from collections.abc import Mapping
from typing import Literal, TypeVar

Meaning = TypeVar("Meaning")

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "*na", "<na>", "nan", "nat", "null", "\\n", "missing", "not done", "not recorded"}
    | {"-", "--", "–", "—", ".", "?", "/", "#n/a", "#value!", "#div/0!", "#null!", "#num!", "#ref!"}
)
# Missing among numbers and dates. Elsewhere these can be categories in their own right.
MISSING_NUMBERS = frozenset(
    {"unknown", "unk", "nd", "n.d.", "nk", "not available", "not applicable", "not measured"} | {"nt", "not tested"}
)

_YES = ("yes", "y", "true", "t", "1", "1.0", "1,0", "present", "positive", "pos", "+", "ja", "oui", "si", "sí", "wahr")
_NO = ("no", "n", "false", "f", "0", "0.0", "0,0", "absent", "negative", "neg", "-", "nein", "non", "falsch")
ANSWERS = dict.fromkeys((*_YES, "✓", "✔", "√", "☑"), 1.0) | dict.fromkeys((*_NO, "✗", "✘", "☐"), 0.0)
SEXES = {"f": "female", "female": "female", "woman": "female", "m": "male", "male": "male", "man": "male"}

EYES: dict[str, Literal["OD", "OS", "unknown"]] = {
    **dict.fromkeys(("od", "o.d.", "r", "re", "rt", "right", "right eye", "rechts", "droit", "derecho"), "OD"),
    **dict.fromkeys(("os", "o.s.", "l", "le", "lt", "left", "left eye", "links", "gauche", "izquierdo"), "OS"),
    **dict.fromkeys(("og", "oi", "oe", "li", "la"), "OS"),
    "ra": "OD",
    **{"od.": "OD", "os.": "OS", "r.": "OD", "l.": "OS"},
    "unknown": "unknown",
}
BOTH_EYES = frozenset({"ou", "o.u.", "both", "both eyes", "be", "bilateral"})


def legend(heading: str, words: Mapping[str, Meaning]) -> dict[str, Meaning]:
    """The codes that a heading explains, as in `Eye (left=1, right=2)` or `Smoker 1=yes 2=no`.

    The first code goes with the first of `words`, and so on. Empty unless there are as many of each.
    """
    tokens = re.findall(r"\d+|[^\W\d_]+", heading.lower())
    codes = [token for token in tokens if token.isdigit()]
    meanings = [words[token] for token in tokens if token in words and not token.isdigit()]
    if len(set(codes)) == len(codes) == len(meanings) == len(set(meanings)):
        return dict(zip(codes, meanings, strict=True))
    return {}
