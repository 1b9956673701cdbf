"""TwinrunError, which twinrun reports without a traceback, and helpers for the wording of messages."""

import difflib
import errno
import re
import shlex
from collections.abc import Iterable

# torch's CPU allocator and CUDA's libraries raise a plain RuntimeError, so only the words tell.
_NO_MEMORY = re.compile(
    r"can't allocate memory|not enough memory|out of memory|bad_alloc|_ALLOC_FAILED|Storage size calculation overflowed"
)


class TwinrunError(Exception):
    """Bad input or trouble. The message names the cause and the fix."""


def shortage(error: BaseException | None) -> str | None:
    """Return a message if an error, or any of its causes, means that memory or the disk ran out."""
    while error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            place = f" at {error.filename}" if error.filename else ""
            return f"The disk is full{place} ({error.strerror}). Free some space, or write to another disk."
        if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error))):
            place = " on the GPU" if re.search("CUDA|CUBLAS|CUDNN", str(error)) else ""
            wanted = re.search(r"(?i)allocate ([\d.]+ \w+)", str(error))
            request = f", when asking for {wanted[1]}" if wanted else ""
            return f"Out of memory{place}{request}. Use a smaller model, batch or table."
        error = error.__cause__ or error.__context__
    return None


def describe(error: BaseException) -> str:
    """Return the reason that is stored with a failed run."""
    return str(error) if isinstance(error, TwinrunError) else shortage(error) or f"{type(error).__name__}: {error}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the sentence that follows "there is no `word`": the likely choice, or some of them."""
    choices = list(choices)
    if (likely := _likely(word, choices)) is not None:
        return f"Did you mean {likely!r}?"
    return f"Choose from {listing(map(repr, choices), 20)}."


def suggest_key(key: str, keys: Iterable[str]) -> str:
    """Like `suggest`, for a dotted key. Only its last name is compared, as all the keys of a group begin alike."""
    group, _, name = key.rpartition(".")
    keys = list(keys)
    siblings = [own for own in keys if own.rpartition(".")[0] == group and not own.endswith("_target_")]
    by_name = {own.rpartition(".")[2]: own for own in (*keys, *siblings)}  # of two alike, the sibling wins
    if (likely := _likely(name, by_name)) is not None:
        return f"Did you mean {by_name[likely]!r}?"
    return f"There are {listing(siblings, 12)}." if group and siblings else "`twinrun train --cfg job` lists them."


def _likely(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` misspells by a letter or two, if there is one."""
    by_case = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_case, n=1, cutoff=0.75)
    return by_case[close[0]] if close else None


def listing(words: Iterable[str], most: int = 8) -> str:
    words = list(words)
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def list_setting(key: str, *items: str) -> str:
    """Spell KEY=[ITEM,...] so that it can be pasted into a shell."""
    quoted = ",".join('"' + item.replace('"', '""') + '"' if "," in item or '"' in item else item for item in items)
    setting = f"{key}=[{quoted}]"
    return setting if shlex.quote(quoted) == quoted else shlex.quote(setting)
