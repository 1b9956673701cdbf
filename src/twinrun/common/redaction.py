"""Keep secrets out of all that twinrun prints or stores. People attach its reports and traces to bug reports.

A secret is the value of a secret variable or flag, wherever that turns up; text in the well-known shape of a token; or
a literal that is given a secret's name.
"""

import dataclasses
import hashlib
import mmap
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# These names always mean a secret. Others that end in `token` or `key` may as well be `pad_token` or `sort_key`.
_SURE_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(^|_)(pass|dsn|cookie)$|(api|access|private)_?key$"
    r"|(^|(hf|hub|api|auth|access|wandb|github|bearer)_?)token$"
)
_POSSIBLE_NAME = re.compile(r"(token|key|auth|authorization)$")
_SUSPECT_VARIABLE = re.compile(
    r"TOKEN(?!S|IZER)|SECRET|PASSW|PASS\b|PWD|AUTH|KEY|COOKIE|SESSION|PRIVATE", re.IGNORECASE
)
_LONG_CODE = re.compile(r"(?=[\w+=-]*\d)[\w+=-]{24}")
_CODE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.:~-]{16,}")
_NO_SECRET = re.compile(
    r"[-+.\de]*|true|false|none|null|\$\{?\w+\}?|[A-Z_]+_(TOKEN|KEY|SECRET|PASSWORD)", re.IGNORECASE
)
_SHORTEST = 6  # to hide a shorter value wherever it occurs would garble the rest

# In each pattern, the last group is the secret. Each begins with a literal, which makes the search of a long log quick.
_SHAPES = [
    re.compile(rb"(%b(?<![A-Za-z0-9]%b)%b)" % (start, start, rest))
    for start, rest in [
        (rb"hf_", rb"[A-Za-z0-9]{20,}"),  # Hugging Face
        (rb"sk-", rb"(?=[\w-]*\d)[\w-]{20,}"),  # OpenAI, Anthropic
        (rb"gh[opsur]_", rb"[A-Za-z0-9]{20,}"),  # GitHub
        (rb"github_pat_", rb"\w{20,}"),
        (rb"glpat-", rb"[\w-]{20,}"),  # GitLab
        (rb"A[KS]IA", rb"[A-Z0-9]{16}\b"),  # AWS
        (rb"AIza", rb"[\w-]{35}"),  # Google
        (rb"xox[abprs]-", rb"[\w-]{10,}"),  # Slack
        (rb"wandb_v1_", rb"\w{20,}"),
        (rb"dapi", rb"[0-9a-f]{32}"),  # Databricks
        (rb"eyJ", rb"[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,}"),  # a JSON web token
    ]
] + [
    re.compile(rb"://[^\s/:@'\"]*:([^\s/@'\"]+)@"),  # a login within an address
    re.compile(rb"Bearer +([\w.~+/=-]{16,})"),
    re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----([^-<]+)"),
]
_NAMED = re.compile(
    rb"(?i)(?:token|key|secret|password|passwd)(?:\\?['\"]\]?)?(?: ?[:=] ?| )(\\?['\"])?([^\s'\"\\,;(){}\[\]<>]{%d,})"
    % _SHORTEST
)
_NAME_BEFORE = re.compile(rb"[\w.-]*$")
_OUR_PATHS = ("folder", "patch", "patch_root")  # fields that must go on leading to a file
HIDDEN = "<hidden "
_learnt: set[str] = set()


def is_secret(name: str, value: str) -> bool:
    """Whether a variable, a flag or a key holds a secret."""
    name = re.sub(r"\W", "_", name.lower()).strip("_")
    if _NO_SECRET.fullmatch(value) or _is_path(value):
        return False
    return bool(_SURE_NAME.search(name) or (_POSSIBLE_NAME.search(name) and _CODE.fullmatch(value)))


def learn(variables: Mapping[str, str], arguments: Sequence[str]) -> None:
    """Remember the secrets in a command, so that they are hidden wherever they turn up."""
    _learnt.update(value for name, value in variables.items() if _may_be_secret(name, value))
    named = [(name, "=", value) for name, value in variables.items()]
    for word, following in zip(arguments, [*arguments[1:], "-"], strict=False):
        if "=" in word:
            named.append(word.partition("="))
        elif word.startswith("-") and not following.startswith("-"):
            named.append((word, " ", following))
    for name, separator, value in named:
        if is_secret(name, value) and len(value) >= _SHORTEST:
            _learnt.add(value)
        elif value and (is_secret(name, value) or "passw" in name.lower()):  # it is only hidden beside its name
            _learnt.add(name + separator + value)


def shown(name: str, value: str) -> str:
    """Return what may be shown of a variable's value."""
    return _mark(value.encode(errors="replace")) if _may_be_secret(name, value) else redact(value)


def redact(text: str) -> str:
    content = text.encode(errors="surrogatepass")
    for start, end in reversed(_spans(content)):
        content = content[:start] + _mark(content[start:end]).encode() + content[end:]
    return content.decode(errors="surrogatepass")


def redacted(value: T) -> T:
    """Return an answer with all its text redacted. This comes before any of it is wrapped or shortened."""
    result: Any = value
    if isinstance(value, str):
        result = redact(value)
    elif isinstance(value, dict):
        result = {redacted(key): redacted(item) for key, item in value.items()}
    elif type(value) in (list, tuple):
        result = type(result)(map(redacted, result))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.init and field.name not in _OUR_PATHS]
        result = dataclasses.replace(value, **{name: redacted(getattr(value, name)) for name in names})
    return result  # type: ignore[no-any-return]


def redact_log(path: Path) -> None:
    """Overwrite each secret with as many stars, since a trace refers to its logs by position."""
    if not path.exists() or not path.stat().st_size:
        return
    with path.open("r+b") as file:
        for start, end in _spans(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)):
            file.seek(start)
            file.write(b"*" * (end - start))


def _may_be_secret(name: str, value: str) -> bool:
    """Of a variable that the answer lists, little is lost by hiding too much."""
    is_suspect = _SUSPECT_VARIABLE.search(name) or _LONG_CODE.search(value)
    return is_secret(name, value) or bool(is_suspect and not _is_path(value))


def _is_path(value: str) -> bool:
    return value.startswith(("/", "./", "~/")) and os.path.exists(os.path.expanduser(value.partition(":")[0]))  # noqa: PTH110, PTH111


def _mark(secret: bytes) -> str:
    """It has twelve bits of a hash: enough to see that two differ, and too few to tell what they are."""
    return f"{HIDDEN}{hashlib.sha256(secret).hexdigest()[:3]}>"


def _spans(content: bytes | mmap.mmap) -> list[tuple[int, int]]:
    """Return where the secrets are, in order, and with those that overlap joined."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(_find(content)):
        if joined and start <= joined[-1][1]:
            start, earlier_end = joined.pop()
            end = max(end, earlier_end)
        joined.append((start, end))
    return joined


def _find(content: bytes | mmap.mmap) -> Iterator[tuple[int, int]]:
    for value in _known_values():
        yield from (found.span() for found in re.finditer(re.escape(value), content))
    for shape in _SHAPES:
        yield from (found.span(1) for found in shape.finditer(content))
    for found in _NAMED.finditer(content):
        if _is_literal_secret(content, found):
            yield found.span(2)


def _is_literal_secret(content: bytes | mmap.mmap, found: re.Match[bytes]) -> bool:
    """In `token = tokens[0]` or "next token: Paris" the value is no secret. A flag's value, or a long code, is one."""
    before = _NAME_BEFORE.search(content[max(found.start() - 40, 0) : found.start()])
    name = ((before[0] if before else b"") + re.split(rb"\W", found[0])[0]).decode(errors="replace")
    value = found[2].decode(errors="replace")
    is_password = bool(found[1]) and not name.lower().endswith("token")
    is_flag = name.startswith("--")
    return is_secret(name, value) and (is_password or is_flag or bool(_CODE.fullmatch(value)))


def _known_values() -> list[bytes]:
    environment = tuple(os.environ.items())
    return [os.fsencode(value) for value in _learnt | _secrets_among(environment) if len(value) >= _SHORTEST]


@lru_cache(maxsize=1)
def _secrets_among(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    return frozenset(value for name, value in variables if is_secret(name, value))
