"""Ask Slurm what submitit does not tell: which jobs are queued, and which resources its parameters request."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from typing import Any


def queued_scripts() -> dict[str, str] | None:
    """Return the batch script of each of the user's waiting and running jobs, by job id. None if squeue fails.

    submitit asks sacct, which needs an accounting database that not every cluster has.
    """
    command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i|%o"]
    unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        listing = subprocess.run(command, env=unfiltered, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    return {job: script for job, _, script in (line.partition("|") for line in listing.splitlines())}


def arrays_of(jobs: Iterable[str]) -> list[str]:
    return sorted({job.partition("_")[0] for job in jobs})


def cancel(jobs: Iterable[str]) -> None:
    if arrays := arrays_of(jobs):
        subprocess.run(["scancel", "--quiet", *arrays], check=False)


def asks_for_gpus(parameters: Mapping[str, Any]) -> bool:
    options = _sbatch_options(parameters)
    return any(name.startswith("gpus") for name in options) or "gpu" in str(options.get("gres"))


def asks_for_memory(parameters: Mapping[str, Any]) -> bool:
    return not _sbatch_options(parameters).keys().isdisjoint(("mem", "mem_gb", "mem_per_cpu", "mem_per_gpu"))


def _sbatch_options(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return sbatch's options, which submitit takes as NAME, as slurm_NAME, or in slurm_additional_parameters."""
    options = {**parameters, **(parameters.get("slurm_additional_parameters") or {})}
    return {
        name.removeprefix("slurm_").replace("-", "_"): value for name, value in options.items() if value is not None
    }
