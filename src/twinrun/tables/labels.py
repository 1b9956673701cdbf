"""Which spellings of a category are one label."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

_WORD = re.compile(r"[^\W\d_]+")
_SHORT_WORDS = frozenset({"no", "ok", "ja", "si", "sí"})
_CASINGS = (str.islower, str.isupper, str.istitle)
# Spellings of a gap that are also somebody's label: North America or sodium, a null allele, a missing tooth.
_GAPS_OR_LABELS = frozenset({"na", "null", "missing"})


@lru_cache(maxsize=20_000)  # each prediction looks up all of a model's categories
def label_key(label: str) -> str:
    """Normalise a label, so that ' Café.' equals 'café' and '7.0' equals '7'. A single letter keeps its case."""
    key = " ".join(unicodedata.normalize("NFKC", label).split())
    key = key.casefold().removesuffix(".") if len(key) > 1 else key
    whole, point, fraction = key.partition(".")
    return whole if point and whole.lstrip("-").isdigit() and not fraction.strip("0") else key


def by_key(spellings: Iterable[str]) -> dict[str, list[str]]:
    """Gather the distinct spellings under their keys, in the order in which they come."""
    gathered = defaultdict(list)
    for spelling in dict.fromkeys(spellings):
        gathered[label_key(spelling)].append(spelling)
    return gathered


def case_may_matter(spellings: Sequence[str]) -> bool:
    """Whether spellings with one key are codes that differ in letter case, as AA and Aa, or mW and MW do.

    A word means the same in capitals, so Yes and YES are no such codes.
    """
    if len(spellings) < 2 or len(set(map(_capitals, spellings))) < 2:
        return False
    key = label_key(spellings[0])
    letters = "".join(_WORD.findall(key))
    could_be_a_word = key in _SHORT_WORDS or (len(letters) > 2 and len(set(letters)) > 1)
    words = [word for spelling in spellings for word in _WORD.findall(spelling)]
    return not (could_be_a_word and all(any(has(word) for has in _CASINGS) for word in words))


def gaps_or_labels(gaps: Iterable[str], labels: Sequence[str]) -> list[str]:
    """Return the spellings of a gap that are written as the labels beside them are, like NA among EU and APAC."""
    words = [label for label in labels if len(label) > 1]
    candidates = (gap for gap in dict.fromkeys(gaps) if gap.casefold() in _GAPS_OR_LABELS)
    return [gap for gap in candidates if any(has(gap) and any(map(has, words)) for has in _CASINGS)]


def find_places(labels: Sequence[str], categories: Sequence[str], spellings: Mapping[str, str]) -> list[int]:
    """Return each label's index among a model's categories, or -1. `spellings` maps their other spellings to them.

    A spelling that training did not see is matched by its key, unless several categories have that key.
    """
    place_of = {category: place for place, category in enumerate(categories)}
    as_written = {spelling: place_of[category] for spelling, category in spellings.items()} | place_of
    folded = {key: place_of[alike[0]] for key, alike in by_key(categories).items() if len(alike) == 1}
    return [as_written[label] if label in as_written else folded.get(label_key(label), -1) for label in labels]


def _capitals(spelling: str) -> tuple[bool, ...]:
    return tuple(letter.isupper() for letter in unicodedata.normalize("NFKC", spelling) if letter.isalpha())
