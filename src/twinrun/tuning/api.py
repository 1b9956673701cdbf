"""`twinrun.tune`."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from twinrun.common.arguments import StrPath
from twinrun.comparing.api import require_devices
from twinrun.errors import TwinrunError
from twinrun.training.arguments import hydra_app, single_precision, table_overrides

if TYPE_CHECKING:
    from pandas import DataFrame

    from twinrun.tuning.result import Tuning


def tune(
    *overrides: str,
    data: DataFrame | None = None,
    seconds: float | None = None,
    trials: int | None = None,
    threads: int | None = None,
    out: StrPath | None = None,
    resume: StrPath | None = None,
    launcher: Literal["local", "slurm", "submitit_local"] = "local",
    shards: int | None = None,
    submitit: Mapping[str, Any] | None = None,
    config_dir: StrPath | None = None,
    config_name: str = "config",
    trust: bool = False,
    say: Callable[[str], None] | None = None,
) -> Tuning:
    """Search for settings, and save an ensemble of the winner: tune("data.target=rent", data=frame, seconds=30)."""
    began = time.time()
    from twinrun.common.cores import available_cores
    from twinrun.common.files import output_folder
    from twinrun.comparing.shards import Cluster
    from twinrun.training.report import describe_table
    from twinrun.tuning.design import check_limit, plan_search, plan_to_resume
    from twinrun.tuning.report import save_tuning
    from twinrun.tuning.search import run_search

    check_limit(seconds, trials)
    cluster = Cluster.of(launcher, shards, submitit, threads)
    threads = threads or (1 if cluster else available_cores())
    with table_overrides(data, overrides) as texts, single_precision():
        if resume is None:
            search, space, table = plan_search(hydra_app(config_dir, config_name), texts, seconds, trials)
        elif texts or out or config_dir or config_name != "config":
            raise TwinrunError("--resume takes the settings and the folder from the stored search. Remove the others.")
        else:
            (search, space, table), out = plan_to_resume(Path(resume), seconds, trials, trust), resume
        require_devices([search.start], cluster)
        if say and table.scaled:
            say(describe_table(table))
        tuning = run_search(search, space, table, output_folder(out, "tune"), threads, cluster, began, say)
    save_tuning(tuning)
    return tuning
