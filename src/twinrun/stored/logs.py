"""Join the log files of one run into curves."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twinrun.errors import TwinrunError
from twinrun.stored.configs import Configs
from twinrun.stored.formats import LogFormat, log_format
from twinrun.stored.log_files import LogFile, Points, read_log

_FINEST_FIRST: tuple[LogFormat, ...] = ("events", "csv", "trainer_state")

# The folders that Lightning, the Trainer and SummaryWriter make for a run or a restart. They are no part of a tag.
_RUN_FOLDER = re.compile(r"lightning_logs|runs|version_\d+|checkpoint-\d+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d.*")
_HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")  # SummaryWriter.add_hparams names one after the clock


@dataclass(frozen=True)
class Curve:
    """Sorted by step. The points of a step that was logged more than once are in their order of writing."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]


@dataclass
class Log:
    curves: dict[str, Curve] = field(default_factory=dict)
    configs: Configs = field(default_factory=dict)
    other_tags: set[str] = field(default_factory=set)  # of what is no curve
    cut_short: list[Path] = field(default_factory=list)


def read_logs(files: Sequence[Path]) -> Log:
    """A curve that was logged in two formats is taken from the first of them."""
    log = Log()
    for wanted in _FINEST_FIRST:
        known = {bare_tag(tag) for tag in log.curves}
        curves = _read_format([path for path in files if log_format(path) == wanted], log)
        log.curves |= {tag: curve for tag, curve in curves.items() if bare_tag(tag) not in known}
    return log


def bare_tag(tag: str) -> str:
    """The Trainer's `train/loss` and `eval/loss` in TensorBoard are `loss` and `eval_loss` in its state."""
    return tag.removeprefix("train/").replace("/", "_")


def in_order(path: Path) -> list[str]:
    """A key that sorts version_9 before version_10."""
    return [part.zfill(20) for part in re.split(r"(\d+)", str(path))]


def source_name(path: Path) -> str:
    """Name a file alike in every run: `hparams` for version_3/hparams.yaml."""
    return "/".join(name for name in path.with_suffix("").parts if not _RUN_FOLDER.fullmatch(name))


def _read_format(files: list[Path], log: Log) -> dict[str, Curve]:
    labels = _labels(files)
    if files and log_format(files[0]) == "trainer_state":
        files = _latest_states(files)
    read = {path: read_log(path) for path in files}
    pieces: dict[str, list[tuple[Path, Points]]] = defaultdict(list)
    for path in sorted(files, key=lambda path: (read[path].started, in_order(path))):
        _keep_extras(path, read[path], log)
        for tag, points in read[path].points.items():
            pieces[labels[path] + tag].append((path, points))
    return {tag: _joined(tag, own) for tag, own in pieces.items()}


def _keep_extras(path: Path, file: LogFile, log: Log) -> None:
    log.configs |= file.configs
    log.other_tags |= file.other_tags
    if file.is_cut_short:
        log.cut_short.append(path)


def _labels(files: list[Path]) -> dict[Path, str]:
    """Return what goes before each file's tags: the folders that set it apart, such as `train/` and `val/`."""
    folders = {}
    for path in files:
        names = [name for name in path.parent.parts if not _RUN_FOLDER.fullmatch(name)]
        folders[path] = ["hparams" if _HPARAMS_FOLDER.fullmatch(name) else name for name in names]
    shared = 0
    for names_at_depth in zip(*folders.values(), strict=False):
        if len(set(names_at_depth)) > 1:
            break
        shared += 1
    labels = {path: "".join(f"{name}/" for name in names[shared:]) for path, names in folders.items()}
    tables = {path.name for path in files if path.suffix == ".csv"}
    if len(tables) > 1:
        return {path: f"{label}{path.stem}/" for path, label in labels.items()}
    return labels


def _latest_states(files: list[Path]) -> list[Path]:
    """Each of a Trainer's states holds the history up to it, and the one outside the checkpoints is the last."""
    in_checkpoints = [path for path in files if path.parent.name.startswith("checkpoint-")]
    latest = {path.parent.parent / path.name: path for path in sorted(in_checkpoints, key=in_order)}
    latest |= {path: path for path in files if path not in in_checkpoints}
    return list(latest.values())


def _joined(tag: str, pieces: list[tuple[Path, Points]]) -> Curve:
    first_path, first = pieces[0]
    for path, points in pieces[1:]:
        begins_anew = points.steps[0] <= first.steps[0] < points.steps[-1]
        if begins_anew and path.parent != first_path.parent:
            raise TwinrunError(
                f"{first_path.parent} and {path.parent} both log {tag} from the start, so they are two runs. "
                "Give the folder of one."
            )
    steps = np.concatenate([np.asarray(points.steps) for _, points in pieces])
    values = np.concatenate([np.asarray(points.values) for _, points in pieces])
    order = steps.argsort(kind="stable")
    return Curve(steps=steps[order], values=values[order])
