"""Reading and writing checkpoints, which hold tensors and plain data only, unless the user's code adds more."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from twinrun.common.files import atomic
from twinrun.errors import TwinrunError, shortage

FORMAT = 2


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as draft, draft.open("wb") as stream:
        torch.save(checkpoint | {"twinrun_format": FORMAT}, stream)


def read_checkpoint(path: Path, trusted: bool = False) -> dict[str, Any]:
    advice = "Restore it from a copy, or train again."
    if not path.is_file():
        raise TwinrunError(f"The checkpoint {path} is missing. {advice}")
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load skips the checksums, and would load flipped bits
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=not trusted)
        version = checkpoint["twinrun_format"]
    except Exception as error:  # torch raises many types, depending on where the damage lies
        raise TwinrunError(shortage(error) or f"The checkpoint {path} is damaged or not twinrun's. {advice}") from error
    if version > FORMAT:
        raise TwinrunError(f"{path} has format {version}, from a newer twinrun. Upgrade twinrun.")
    return checkpoint
