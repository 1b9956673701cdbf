"""The one error that twinrun reports without a traceback."""

import difflib
from collections.abc import Iterable


class TwinrunError(Exception):
    """Bad input or trouble. The message names the cause and the fix."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the sentence that follows "there is no `word`": the nearest choice, or some of them."""
    choices = list(choices)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {listing(map(repr, choices), 20)}."


def listing(words: Iterable[str], most: int = 8) -> str:
    words = list(words)
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest
