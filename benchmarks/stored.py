"""python -m benchmarks.stored [GIGABYTES]: diff's memory on two large checkpoints, and its time on long logs.

It writes three files of 4 GB to the temporary folder, and deletes them. Times are of the CPU, on one thread.
"""

import math
import sys
from pathlib import Path
from time import process_time

import torch
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from benchmarks.measure import peak_megabytes, scratch_folder, seconds, show
from twinrun.stored.api import diff_stored
from twinrun.stored.sides import stored_pair

LARGEST = 256  # MB, as for an embedding. The other tensors have 64
STEPS = 250_000  # with two curves on each of two sides, a million points


def diff(a: str, b: str, verdict: str) -> None:
    torch.set_num_threads(1)
    assert diff_stored(*stored_pair([a, b])).verdict == verdict


def write_checkpoints(gigabytes: float) -> None:
    layer = torch.randn(4096, 4096)
    weights = {f"layers.{n}.weight": layer + n / 100 for n in range(int((gigabytes * 1024 - LARGEST) / 64))}
    weights["embedding.weight"] = layer.repeat(LARGEST // 64, 1)
    torch.save(weights, "a.pt")
    save_file(weights, "same.safetensors")
    for tensor in weights.values():
        tensor += 1e-3
    save_file(weights, "tuned.safetensors")


def write_logs(folder: Path, milestone: int) -> None:
    folder.mkdir()
    with (folder / "events.out.tfevents.0").open("wb") as file, folder.with_suffix(".csv").open("w") as table:
        writer = RecordWriter(file)
        print("step,lr,loss", file=table)
        for step in range(STEPS):
            rate = 0.1 if step < milestone else 0.01
            values = {"lr": rate, "loss": rate + math.exp(-step / STEPS)}
            print(step, *values.values(), sep=",", file=table)
            for tag, value in values.items():
                event = Event(wall_time=step, step=step, summary={"value": [{"tag": tag, "simple_value": value}]})
                writer.write(event.SerializeToString())


def load_events() -> None:
    for path in Path().glob("*/events.*"):
        sum(1 for _ in LegacyEventFileLoader(str(path)).Load())


def measure_checkpoints(gigabytes: float) -> None:
    write_checkpoints(gigabytes)
    ready = "from benchmarks.stored import *"
    idle = peak_megabytes(ready)
    for other, verdict in (("same.safetensors", "identical"), ("tuned.safetensors", "different")):
        work = f"Path('seconds').write_text(str(seconds(lambda: diff('a.pt', {other!r}, {verdict!r}), process_time)))"
        added = peak_megabytes(f"{ready}; {work}") - idle
        show(f"{verdict}, 2 x {gigabytes:g} GB: added peak memory / the largest tensor", added, LARGEST, "MB")
        loading = seconds(lambda: [torch.load("a.pt", weights_only=True).clear() for _ in range(2)], process_time)
        show(f"{verdict}: time / torch.load of two such files", float(Path("seconds").read_text()), loading)


def measure_logs() -> None:
    write_logs(Path("a"), STEPS)
    write_logs(Path("b"), STEPS // 2)
    loading = seconds(load_events, process_time)
    for what, a, b in (("events", "a", "b"), ("CSV", "a.csv", "b.csv")):
        ours = seconds(lambda a=a, b=b: diff(a, b, "different"), process_time)
        show(f"a million points as {what} / TensorBoard's loader", ours, loading)


if __name__ == "__main__":
    with scratch_folder():
        measure_checkpoints(float(sys.argv[1]) if sys.argv[1:] else 4)
    with scratch_folder():
        measure_logs()
