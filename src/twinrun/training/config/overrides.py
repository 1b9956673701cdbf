"""Make what people type fit Hydra's grammar, which rejects accents and brackets in bare values."""

import csv
import re
from pathlib import Path

from twinrun.errors import TwinrunError

_FOLDERS = {"resume", "hydra.run.dir", "hydra.sweep.dir"}
_TEXTS = {"data.path", "data.target", "data.group", "data.order_by", "data.sheet", "data.delimiter"}
_LISTS = {"data.ignore", "data.numeric", "data.categorical", "data.dates", "data.missing", "data.not_missing"}
_QUOTED = re.compile(r"""'.*'|".*\"""", re.DOTALL)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_override(text: str) -> bool:
    """Tell KEY=VALUE from a path such as lr=0.1/run, and from a command such as 'SEED=1 python a.py'."""
    return (
        bool(re.match(r"[+~]*[a-z][\w./@]*=", text))
        and not _exists(text)
        and not re.search(r"\s\S+\.py\b|\s-m\s", text)
    )


def quote(text: str) -> str:
    """Quote for Hydra, where backslashes are special only before a quote."""
    return "'" + re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + ("\\'" if m[2] else ""), text) + "'"


def literal(text: str) -> str:
    """Quote, and keep OmegaConf from reading ${...} as an interpolation."""
    return quote(re.sub(r"(\\*)\$\{", lambda m: 2 * m[1] + "\\${", text))


def quote_values(override: str, sweep: bool) -> str:
    """Quote the paths and column names in an override. In a sweep, commas still separate values."""
    prefix, equals, value = override.partition("=")
    key = key_of(override)
    if not equals and not override.startswith("~"):
        raise TwinrunError(f"{override!r} is not a setting. Write KEY=VALUE, for example data.shuffle=false.")
    if value == "null" and key in ("scheduler", "callbacks", "logger"):
        return f"{prefix}=none"  # Hydra takes null for a group only in a file
    if value == "null" or _QUOTED.fullmatch(value):
        return override
    if key in _LISTS:
        bracketed = re.fullmatch(r"\[(.*)\]", value, re.DOTALL)
        lists = re.split(r"\]\s*,\s*\[", bracketed[1]) if bracketed else [value]
        return f"{prefix}=" + ",".join(f"[{','.join(map(literal, _items(items)))}]" for items in lists)
    if key in _FOLDERS | _TEXTS:
        whole = not sweep or key in _FOLDERS - {"resume"} or key == "data.delimiter" or _exists(value)
        values = [value] if whole else value.split(",")
        is_path = key in _FOLDERS or key == "data.path"
        return f"{prefix}=" + ",".join(quote(v) if is_path and not _exists(v) else literal(v) for v in values)
    return override


def label(overrides: str) -> str:
    """Return a readable end for a folder's name: '_shuffle=false' for 'data.shuffle=false'."""
    parts = []
    for override in re.split(r",(?=[+~]*[\w./]+=)", overrides):
        key, _, value = override.partition("=")
        name = key.rpartition(".")[2].lstrip("+~")
        value = Path(value.strip("'\"")).stem if key in ("data.path", "resume") else value
        if key.endswith("._target_"):
            name, value = key.split(".")[-2].lstrip("+"), value.rpartition(".")[2]
        value = re.sub(r"[^\w.+-]+", "-", value).strip("-") if value.isprintable() else ""
        value = value.lower() if value in ("True", "False") else value  # Hydra respells them in a sweep
        if value and key not in ("launcher", "data", "trust"):
            parts.append(value if key in ("experiment", "data.path") else f"{name}={value}")
    return ("_" + ",".join(parts))[:70].encode("ascii", "ignore").decode() if parts else ""


def _items(text: str) -> list[str]:
    quotechar = "'" if text.lstrip().startswith("'") or ",'" in text.replace(" ", "") else '"'
    return [item.strip() for row in csv.reader([text], quotechar=quotechar, skipinitialspace=True) for item in row]


def _exists(path: str) -> bool:
    try:
        return Path(path).exists()
    except OSError:
        return False
