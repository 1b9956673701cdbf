"""Where two command lines differ, option by option."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence

from twinrun.checkout.edits import Edit, Part
from twinrun.recording.command import SCRIPTS

_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
_SETTING = re.compile(r"(--?[A-Za-z][\w.-]*|[+~]*[A-Za-z_][\w./@]*)=.*", re.DOTALL)
Key = tuple[str, int]  # an option's name, or "" for a positional argument; and how many such came before it


def argument_parts(a: Sequence[str], b: Sequence[str], are_versions: Callable[[str, str], bool]) -> list[Part]:
    """Each item is an option with its values, quoted as for a shell. The order is B's.

    `are_versions` says whether two words name versions of one file, which then count as the same word.
    """
    old, new = _options(a), _options(b)
    order = list(new)
    for previous, key in zip([None, *old], old, strict=False):
        if key not in new:
            order.insert(order.index(previous) + 1 if previous else 0, key)
    parts: list[Part] = []
    for key in order:
        in_a, in_b = old.get(key), new.get(key)
        if in_a and in_b and _agree(in_a, in_b, are_versions):
            parts.append(shlex.join(in_b))
        else:
            texts = [None if words is None else shlex.join(words) for words in (in_a, in_b)]
            parts.append((Edit("argument", key[0] or f"argument {key[1]}", texts[0], texts[1]),))
    return parts


def _options(words: Sequence[str]) -> dict[Key, list[str]]:
    options: dict[Key, list[str]] = {}
    counts, open_option = Counter[str](), None
    for word in words:
        setting, is_option = _SETTING.fullmatch(word), _OPTION.fullmatch(word)
        if open_option and not (setting or is_option or word.endswith(SCRIPTS)):
            open_option.append(word)
            continue
        name = setting[1].lstrip("+~") if setting else word if is_option else ""
        options[name, counts[name]] = own = [word]
        counts[name] += 1
        open_option = own if is_option else None
    return options


def _agree(a: list[str], b: list[str], are_versions: Callable[[str, str], bool]) -> bool:
    """--lr=0.1 is --lr 0.1."""
    a, b = ([*words[0].split("=", 1), *words[1:]] for words in (a, b))
    return len(a) == len(b) and all(x == y or are_versions(x, y) for x, y in zip(a, b, strict=True))
