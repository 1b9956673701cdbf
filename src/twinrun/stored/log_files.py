"""Read one file of logs: TensorBoard's events, a CSV with a `step` column, or a Trainer's state."""

import csv
import io
import json
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.tensorflow_stub import errors
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import PyRecordReader_New
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data
from tensorboard.util.tensor_util import make_ndarray

from twinrun.stored.configs import Configs, flat
from twinrun.stored.formats import log_format
from twinrun.stored.tensor_files import reading
from twinrun.stored.wording import damaged

# The Trainer logs its configs as text. They get the names of the files that hold the same.
_TRAINER_TEXTS = {"args/text_summary": "training_args", "model_config/text_summary": "config"}


@dataclass
class Points:
    """In the order of writing."""

    steps: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))

    def add(self, step: int, value: float) -> None:
        self.steps.append(step)
        self.values.append(value)


@dataclass
class LogFile:
    points: defaultdict[str, Points] = field(default_factory=lambda: defaultdict(Points))
    configs: Configs = field(default_factory=dict)
    other_tags: set[str] = field(default_factory=set)  # of histograms, images and text
    is_cut_short: bool = False
    started: float = 0.0  # by the clock, if the file tells


def read_log(path: Path) -> LogFile:
    with reading(path):
        match log_format(path):
            case "events":
                return _read_events(path)
            case "csv":
                return _read_csv(path)
            case _:
                return _read_trainer_state(path)


def _read_events(path: Path) -> LogFile:
    log = LogFile()
    for event in _events(path, log):
        log.started = log.started or event.wall_time
        for value in event.summary.value:
            if value.HasField("simple_value"):
                log.points[value.tag].add(event.step, value.simple_value)
            else:
                _add_summary(log, event.step, value)
    return log


def _events(path: Path, log: LogFile) -> Iterator[Any]:
    """This is the reader below TensorBoard's EventFileLoader, which takes any damaged record for the file's end."""
    reader = PyRecordReader_New(str(path.absolute()))
    while True:
        try:
            reader.GetNext()
        except errors.OutOfRangeError:
            return
        except errors.DataLossError as error:
            if "has truncated record" not in error.message:
                raise damaged(path, "a record fails its checksum") from None
            log.is_cut_short = True
            return
        yield Event.FromString(reader.record())


def _add_summary(log: LogFile, step: int, value: Any) -> None:
    plugin = value.metadata.plugin_data
    is_scalar = plugin.plugin_name == "scalars" or value.tag in log.points  # only the first need name its plugin
    if is_scalar and value.HasField("tensor"):
        log.points[value.tag].add(step, make_ndarray(value.tensor).item())
    elif value.tag == SESSION_START_INFO_TAG:
        hparams = parse_session_start_info_plugin_data(plugin.content).hparams
        log.configs["hparams"] = {key: getattr(own, own.WhichOneof("kind")) for key, own in sorted(hparams.items())}
    elif value.tag in _TRAINER_TEXTS:
        with suppress(ValueError):  # another program's text under the same tag
            log.configs[_TRAINER_TEXTS[value.tag]] = flat(json.loads(value.tensor.string_val[0]))
            return
        log.other_tags.add(value.tag)
    elif plugin.plugin_name != "hparams":
        log.other_tags.add(value.tag)


def _read_csv(path: Path) -> LogFile:
    """A last line with no line end may stop within a number, so its last cell is left out."""
    whole_lines, _, rest = path.read_text(encoding="utf-8-sig").rpartition("\n")
    log = LogFile(is_cut_short=bool(rest))
    rows = csv.reader(io.StringIO(whole_lines))
    header = next(rows, [])
    last = next(csv.reader([rest]), [])[:-1]
    has_step = "step" in header[: len(last)]
    padded = [last + [""] * (len(header) - len(last))] if has_step else []
    for row in chain(rows, padded):
        if not row or row == header:  # a restart may write the header again
            continue
        if len(row) != len(header):
            raise damaged(path, f"line {rows.line_num} has {len(row)} cells, and the header {len(header)}")
        cells = dict(zip(header, row, strict=True))
        step = int(float(cells.pop("step")))
        for tag, cell in cells.items():
            if not cell:
                continue
            try:
                value = float(cell)
            except ValueError:
                log.other_tags.add(tag)
            else:
                log.points[tag].add(step, value)
    return log


def _read_trainer_state(path: Path) -> LogFile:
    state = json.loads(path.read_bytes())
    log = LogFile()
    for record in state.pop("log_history"):
        step = record.pop("step")
        for tag, value in record.items():
            if isinstance(value, int | float):
                log.points[tag].add(step, value)
            else:
                log.other_tags.add(tag)
    log.configs["trainer_state"] = flat(state)
    return log
