"""python -m benchmarks.gpu: the batched engine on a GPU against the CPU, as the table for docs/benchmarks.md."""

import argparse
from functools import partial

import numpy as np
import torch

import twinrun
from benchmarks.measure import medians, scratch_folder
from twinrun.cores import available_cores

SHAPES = (
    # hidden, batch size, epochs, seeds on the GPU, seeds on the CPU
    ("[10,20,8]", 5, 100, 1024, 1024),
    ("[256,256]", 32, 20, 1024, 64),
    ("[2048,2048]", 32, 5, 64, 4),
)


def row(accelerator: str, hidden: str, batch_size: int, epochs: int, *seeds: int) -> str:
    shape = (f"model.hidden={hidden}", f"data.batch_size={batch_size}", f"trainer.max_epochs={epochs}")
    studies = {}

    def compare(device: str, engine: str, count: int) -> None:
        arms = ("data.shuffle=false,true", f"trainer.accelerator={device}", *shape)
        studies[engine] = twinrun.compare(*arms, seeds=count, engine=engine)

    sides = [partial(compare, accelerator, "batched"), partial(compare, "cpu", "auto")]
    for side in sides:
        side(2)  # starts CUDA, and compiles the kernel
    times = medians(*(partial(side, count) for side, count in zip(sides, seeds, strict=True)))
    gpu, cpu = (1000 * time / (2 * count) for time, count in zip(times, seeds, strict=True))
    ours, theirs = (np.array(studies[engine].arms[0].scores[: min(seeds)]) for engine in ("batched", "auto"))
    apart = np.abs(ours / theirs - 1).max()
    return (
        f"| `{hidden}`, batch {batch_size}, {epochs} epochs | {gpu:.3g} | {cpu:.3g} | {cpu / gpu:.1f}x | {apart:.0e} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="with the CPU on both sides, and two seeds")
    rehearse = parser.parse_args().rehearse
    device = "a rehearsal on the CPU" if rehearse else torch.cuda.get_device_name()
    print(
        f"Milliseconds per run of a whole study: {device}, torch {torch.__version__}, {available_cores()} CPU cores.\n"
    )
    print("| Model | GPU | CPU | Speed-up | Largest relative difference in score |\n| --- | --- | --- | --- | --- |")
    with scratch_folder():
        for hidden, batch_size, epochs, *seeds in SHAPES:
            sizes = (1, 2, 2) if rehearse else (epochs, *seeds)
            print(row("cpu" if rehearse else "gpu", hidden, batch_size, *sizes), flush=True)
