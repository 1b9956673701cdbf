"""Phrases that the answers share."""

from pathlib import Path

from twinrun.errors import TwinrunError


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def damaged(path: Path, reason: object) -> TwinrunError:
    first_line = str(reason).strip().partition("\n")[0][:200]
    return TwinrunError(
        f"{path} is damaged, or is not what its name says ({first_line}). "
        "Copy it again, or wait until it is fully written."
    )
