"""Keep the values of secret environment variables out of traces and reports."""

import hashlib
import re

_SECRET_NAME = re.compile(
    r"TOKEN(?!S|IZER)|SECRET|PASSW|PASS\b|PWD|CREDENTIAL|AUTH|KEY|COOKIE|SESSION|PRIVATE|DSN", re.I
)
_SECRET_VALUE = re.compile(r"://\S*@|(?=[\w+=-]*\d)[\w+=-]{24}")  # a login within an address, or a long code


def is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or (not name.endswith("PATH") and _SECRET_VALUE.search(value)))


def shown(name: str, value: str) -> str:
    """A secret leaves twelve bits of a hash: enough to see that two differ, and too few to tell what they are."""
    if not is_secret(name, value):
        return value
    return f"<hidden {hashlib.sha256(value.encode(errors='replace')).hexdigest()[:3]}>"
