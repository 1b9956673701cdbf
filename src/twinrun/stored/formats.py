"""Tell a file's format. This imports no heavy library, as every diff asks it first."""

import re
import zipfile
from pathlib import Path
from typing import Literal

TensorFormat = Literal["torch", "safetensors", "npy", "npz"]
LogFormat = Literal["events", "csv", "trainer_state"]

TENSOR_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".npy", ".npz")
_OLD_TORCH = bytes.fromhex("8a0a6cfc9c46f9206aa85019")  # the pickled number that began its files before 1.6


def head(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def tensor_format(path: Path) -> TensorFormat | None:
    """Go by the content, as people give checkpoints any name."""
    start = head(path)
    if start.startswith(b"\x93NUMPY"):
        return "npy"
    if start[2:].startswith(_OLD_TORCH):
        return "torch"
    if start[4:].startswith(b"\0\0\0\0{"):  # the length of a header, and then its JSON
        return "safetensors"
    if not start.startswith(b"PK"):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:  # it is cut short, so only its first member can tell
        return "torch" if b"/data.pkl" in start else None
    if any(name.endswith("/data.pkl") for name in names):
        return "torch"
    if names and all(name.endswith(".npy") for name in names):
        return "npz"
    return None


def holds_tensors(path: Path) -> bool:
    """A damaged checkpoint counts by its name, so that it is refused and not overlooked."""
    is_weights = re.fullmatch(r"(pytorch|adapter)_model.*\.bin", path.name)
    return path.suffix in TENSOR_SUFFIXES or bool(is_weights) or tensor_format(path) is not None


def is_shard_index(path: Path) -> bool:
    return path.name.endswith((".safetensors.index.json", ".bin.index.json"))


def log_format(path: Path) -> LogFormat | None:
    if "tfevents" in path.name:
        return "events"
    if path.suffix == ".json" and ("trainer_state" in path.name or b'"log_history"' in head(path)):
        return "trainer_state"
    if path.suffix == ".csv":
        header = head(path, 2**20).partition(b"\n")[0]
        if b"step" in header.strip().split(b","):
            return "csv"
    return None
