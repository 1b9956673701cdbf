"""Run an unmodified script with its seeds shifted."""

import math
import shutil
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from twinrun.comparing.engines.script_scores import ScriptScore, printed_score, recorded_loss
from twinrun.comparing.plan import Arm, Plan
from twinrun.errors import TwinrunError
from twinrun.recording.command import Command
from twinrun.recording.launch import Starter, record
from twinrun.recording.options import Options
from twinrun.training.folder import RunFolder


def run_seed(
    plan: Plan, arm: Arm, seed: int, logs: Path, starter: Starter, cancel: threading.Event
) -> tuple[ScriptScore, int]:
    """Return the score and the number of updates. Seed 0 is the script as it is written.

    A script that crashes has not diverged, and says nothing about which arm is better, so it ends the study.
    """
    assert arm.command is not None
    if is_run(arm.command):
        command, options = Command(arm.command, ["-m", "twinrun.training.replay", arm.command, str(seed)]), Options()
    else:
        command, options = arm.relocated or Command.parse(arm.command, plan.python), Options(seed_shift=seed)
    # One thread, so that scores do not depend on how many scripts run side by side.
    command = replace(command, environment={"OMP_NUM_THREADS": "1"} | command.environment)
    logs.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=logs))
    try:
        trace = record(command, folder, options, cancel, starter)
        if not trace.steps:
            raise TwinrunError(f"{arm.command} never trained, so it has no score to compare. Try `twinrun diff`.")
        if is_run(arm.command):
            loss = "mse_loss" if RunFolder(Path(arm.command)).read_result().task == "regression" else "cross_entropy"
            score = ScriptScore(printed_score(trace, r"^val/loss (\S+)").series, "the validation loss", loss)
        else:
            score = printed_score(trace, plan.metric) if plan.metric else recorded_loss(trace)
    except TwinrunError as error:
        if seed == plan.first_seed:
            raise
        raise TwinrunError(f"With its seeds shifted by {seed}, {error}") from None
    if all(map(math.isfinite, score.series)):
        shutil.rmtree(folder)  # the logs of runs that diverged stay
    on_gpu = trace.ending.environment.get("device", "cpu") != "cpu"
    return replace(score, on_gpu=on_gpu, notes=command.notes), len(trace.steps)


def is_run(text: str) -> bool:
    return RunFolder(Path(text[:255])).holds_run
