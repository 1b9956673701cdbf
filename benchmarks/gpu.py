"""python -m benchmarks.gpu: the batched engine on a GPU against the CPU, as the table for docs/benchmarks.md."""

import argparse
from functools import partial
from statistics import median

import numpy as np
import torch

import twinrun
from benchmarks.measure import scratch_folder
from twinrun.common.cores import available_cores

SHAPES = (
    # hidden, batch size, epochs, seeds on the GPU, seeds on the CPU
    ("[10,20,8]", 5, 100, 1024, 1024),
    ("[256,256]", 32, 20, 1024, 64),
    ("[2048,2048]", 32, 5, 64, 4),
)


def per_run(overrides: list[str], engine: str, seeds: int) -> tuple[float, np.ndarray]:
    """Return the milliseconds, without the report, and one arm's scores."""
    compare = partial(twinrun.compare, "data.shuffle=false,true", *overrides, engine=engine)
    compare(seeds=2)  # starts CUDA, or compiles the kernel
    studies = [compare(seeds=seeds) for _ in range(3)]
    return 1000 * median(study.seconds for study in studies) / (2 * seeds), np.array(studies[0].arms[0].scores)


def row(accelerator: str, hidden: str, batch_size: int, epochs: int, gpu_seeds: int, cpu_seeds: int) -> str:
    shape = [f"model.hidden={hidden}", f"data.batch_size={batch_size}", f"trainer.max_epochs={epochs}"]
    gpu, gpu_scores = per_run([*shape, f"trainer.accelerator={accelerator}"], "batched", gpu_seeds)
    cpu, cpu_scores = per_run(shape, "auto", cpu_seeds)
    apart = np.abs(gpu_scores[:cpu_seeds] / cpu_scores - 1).max()
    model = f"`{hidden}`, batch {batch_size}, {epochs} epochs"
    return f"| {model} | {gpu:,.2f} | {cpu:,.2f} | {cpu / gpu:.1f}x | {apart:.0e} |"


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
