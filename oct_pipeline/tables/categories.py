"""One spelling for each category, however people typed it."""

import re
from collections.abc import Mapping, Sequence

from oct_pipeline.tables.words import ANSWERS, EYES, MISSING_NUMBERS, SEXES

# These stand beside yes and no, or the two sexes, as a category of their own.
_NEITHER = {"u", "other", "unsure", "not known"}
_ANSWER_WORDS = {word: "yes" if value else "no" for word, value in ANSWERS.items()}


def spellings(counts: Mapping[str, int], known: Sequence[str] = ()) -> dict[str, str]:
    """For each text of a column, its category's name. `counts` says how often each text occurs.

    Texts are one category if they differ only in case or in the marks between words, or are the same whole number,
    sex, eye or answer. The name is one of the `known` levels, or `female`, `male`, `OD` or `OS`, or the commonest text.
    """
    words = {text.lower() for text in known or counts} - MISSING_NUMBERS - _NEITHER
    families: tuple[Mapping[str, str], ...] = (SEXES, EYES, _ANSWER_WORDS)
    synonyms = next((family for family in families if len(words) > 1 and words <= family.keys()), {})

    def key(text: str) -> str:
        whole = _whole_number(text).casefold()
        return synonyms.get(whole) or re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", " ", whole)

    names = {key(text): _whole_number(text) for text in sorted(counts, key=lambda text: (counts[text], text))}
    if synonyms is not _ANSWER_WORDS:
        names |= {name: name for name in synonyms.values()}
    exact = {level.casefold(): level for level in known}
    names |= {key(level): level for level in known}
    return {text: exact.get(text.casefold(), names[key(text)]) for text in counts}


def _whole_number(text: str) -> str:
    return re.sub(r"^(\d+)[.,]0$", r"\1", text)
