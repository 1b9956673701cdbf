"""What a diff was given: something stored, something to run, or a mistake."""

import os
from dataclasses import dataclass
from pathlib import Path

from twinrun.errors import TwinrunError
from twinrun.recording.storage import is_trace
from twinrun.stored.formats import TENSOR_SUFFIXES, head, holds_tensors, is_shard_index, log_format

WHAT_COMPARES = (
    "Diff compares two scripts, commands, run folders or traces; two checkpoints (torch, Lightning, safetensors, "
    ".npy, .npz, or folders of them); or two logs (TensorBoard events, metrics.csv, trainer_state.json, or folders "
    "of them)."
)
_SCRIPT_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz", ".ipynb", ".sh")
_TRAINER_ARGUMENTS = "training_args.bin"  # in torch's format, but a config


@dataclass(frozen=True, kw_only=True)
class Stored:
    """A file or a folder. A Trainer's folder holds both tensors and logs."""

    path: Path
    tensor_files: list[Path]
    log_files: list[Path]
    other_files: list[Path]

    @property
    def kind(self) -> str:
        return "logs" if self.log_files else "tensors"

    @property
    def own_tensor_files(self) -> list[Path]:
        """Beside logs, those in subfolders are left out: they are the checkpoints along the way."""
        if not self.log_files:
            return self.tensor_files
        return [path for path in self.tensor_files if path.parent == self.path]


def find_stored(text: str) -> Stored | None:
    """Return None for what diff runs or replays: a script, a command, a run folder or a trace."""
    path = Path(text)
    try:
        if os.path.isdir(text):  # noqa: PTH112  (Path raises on long text)
            return _in_folder(path)
        if os.path.isfile(text):  # noqa: PTH113
            return _in_file(path)
    except OSError as error:
        raise TwinrunError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None
    if path.suffix in TENSOR_SUFFIXES and len(text.split()) == 1:
        raise TwinrunError(f"There is no file {text}. Check its path.")
    return None


def stored_pair(texts: list[str]) -> tuple[Stored, Stored] | None:
    """Return the sides of a diff if both are stored, and None if neither is."""
    sides = [find_stored(text) for text in texts]
    stored = [side for side in sides if side]
    if not stored:
        return None
    first = stored[0]
    if len(texts) == 1:
        raise TwinrunError(f"{first.path} holds {first.kind}, and cannot be run again. Give a second side like it.")
    if len(stored) == 1:
        other = texts[sides.index(None)]
        if len(other.split()) == 1 and not os.path.lexists(other):
            raise TwinrunError(f"There is no file or folder {other}. Check its path.")
        raise TwinrunError(f"{first.path} holds {first.kind}, but the other side is one to run. {WHAT_COMPARES}")
    a, b = stored
    if not (a.own_tensor_files and b.own_tensor_files) and not (a.log_files and b.log_files):
        raise TwinrunError(f"{a.path} holds {a.kind}, but {b.path} holds {b.kind}. {WHAT_COMPARES}")
    return a, b


def _in_file(path: Path) -> Stored | None:
    if path.suffix in _SCRIPT_SUFFIXES:
        return None
    if holds_tensors(path) or is_shard_index(path):
        return Stored(path=path, tensor_files=[path], log_files=[], other_files=[])
    if log_format(path):
        return Stored(path=path, tensor_files=[], log_files=[path], other_files=[])
    if path.suffix == ".onnx":
        raise TwinrunError(
            f"{path} needs inputs to run on. Give a script that runs it, or in Python: "
            f"twinrun.assert_same(model, {str(path)!r}, x). {WHAT_COMPARES}"
        )
    start = head(path)
    is_program = start.startswith(b"#!") or (not path.suffix and (os.access(path, os.X_OK) or b"\0" not in start))
    if is_program:
        return None
    raise TwinrunError(f"{path} is no script, checkpoint or log. {WHAT_COMPARES}")


def _in_folder(folder: Path) -> Stored | None:
    if is_trace(folder) or (folder / "settings.yaml").is_file():  # the second is a run folder
        return None
    tensor_files = []
    log_files = []
    other_files = []
    for path in _files_below(folder):
        if log_format(path):
            log_files.append(path)
        elif is_shard_index(path) or (holds_tensors(path) and path.name != _TRAINER_ARGUMENTS):
            tensor_files.append(path)
        else:
            other_files.append(path)
    if not tensor_files and not log_files:
        raise TwinrunError(
            f"{folder} is neither a run folder nor a trace, and holds no tensors or logs. {WHAT_COMPARES}"
        )
    return Stored(path=folder, tensor_files=tensor_files, log_files=log_files, other_files=other_files)


def _files_below(folder: Path) -> list[Path]:
    """Links are followed, as a model hub's cache consists of them. Hidden files are other tools' own."""

    def refuse(error: OSError) -> None:
        raise error

    files = []
    visited = {folder.resolve()}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        shown = [name for name in sorted(folders) if not name.startswith(".") or name == ".hydra"]
        folders[:] = [name for name in shown if Path(parent, name).resolve() not in visited]
        visited |= {Path(parent, name).resolve() for name in folders}
        for name in sorted(names):
            path = Path(parent, name)
            is_lost_checkpoint = path.suffix in TENSOR_SUFFIXES and not path.exists()  # a broken link
            if not name.startswith(".") and (path.is_file() or is_lost_checkpoint):
                files.append(path)
    return files
