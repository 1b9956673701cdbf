"""The one error that twinrun reports without a traceback."""

import difflib
import shlex
from collections.abc import Iterable


class TwinrunError(Exception):
    """Bad input or trouble. The message names the cause and the fix."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the sentence that follows "there is no `word`": the nearest choice, or some of them."""
    choices = list(choices)
    if close := [c for c in choices if c.endswith(f".{word}")] or difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {listing(map(repr, choices), 20)}."


def listing(words: Iterable[str], most: int = 8) -> str:
    words = list(words)
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def list_setting(key: str, item: str) -> str:
    """Spell KEY=[ITEM] so that it can be pasted into a shell."""
    if "," in item or '"' in item:
        item = '"' + item.replace('"', '""') + '"'
    setting = f"{key}=[{item}]"
    return setting if shlex.quote(item) == item else shlex.quote(setting)
